//! Headers and certificates, from files that may be rotated at any time.

use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::CertificateDer};

use super::Server;
use crate::{
    config::toml_file::Invalid,
    files,
    model::{Certificate, text::printable},
    tls::{self, Identity, NameCheck, Secret, Store},
};

const USER_AGENT: &str = concat!("brokerguard/", env!("CARGO_PKG_VERSION"));
/// Servers refuse far less than this.
const HEADERS_LIMIT: usize = 100;
/// The transport sets these, and any other value would break the request.
const RESERVED_HEADERS: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "grpc-encoding",
    "te",
    "transfer-encoding",
];

/// A path, and the key or variable that names it.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedFile {
    pub key: String,
    pub path: PathBuf,
}

impl NamedFile {
    pub fn invalid(&self, fault: impl std::fmt::Display) -> Invalid {
        Invalid::new(&self.key, printable(&format!("{}: {fault}", self.path.display())))
    }
}

/// The files for one server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileSet {
    /// A key or token that belongs in the body of a request.
    pub secret: Option<NamedFile>,
    pub headers: Option<NamedFile>,
    pub ca: Option<NamedFile>,
    pub cert: Option<NamedFile>,
    pub key: Option<NamedFile>,
}

/// The contents of a [`FileSet`] at one moment.
#[derive(PartialEq)]
pub(super) struct FileContents {
    secret: Option<Contents>,
    headers: Option<Contents>,
    authorities: Option<Contents>,
    identity: Option<(Contents, Contents)>,
}

#[derive(PartialEq)]
struct Contents {
    file: NamedFile,
    bytes: Vec<u8>,
}

impl FileContents {
    pub(super) fn read(set: &FileSet) -> Result<Self, Invalid> {
        let read = |file: &Option<NamedFile>| file.as_ref().map(Contents::read).transpose();
        Ok(Self {
            secret: read(&set.secret)?,
            headers: read(&set.headers)?,
            authorities: read(&set.ca)?,
            identity: read(&set.cert)?.zip(read(&set.key)?),
        })
    }

    pub(super) fn headers(&self, server: &Server) -> Result<HeaderMap, Invalid> {
        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.extend(server.headers.clone());
        if let Some(file) = &self.headers {
            headers.extend(file.headers()?);
        }
        Ok(headers)
    }

    pub(super) fn secret(&self) -> Result<Secret, Invalid> {
        let Some(contents) = &self.secret else { return Ok(Secret::default()) };
        match contents.text()?.trim() {
            "" => Err(contents.file.invalid("it is empty; write the secret into it")),
            text => Ok(Secret::new(text)),
        }
    }

    /// Also returns the certificates whose expiry would break the connection.
    pub(super) fn tls(&self, server: &Server) -> Result<(ClientConfig, Vec<Certificate>), Invalid> {
        let mut certificates = Vec::new();
        let trusted = match &self.authorities {
            Some(ca) => {
                let trusted = ca.store().certificates().map_err(|e| ca.file.invalid(e.fault))?;
                // A bundle may well keep an authority that has been replaced.
                let described = trusted.iter().filter_map(|each| tls::describe(&ca.name(), each));
                certificates = Vec::from_iter(described.max_by_key(|each| each.expires));
                trusted
            }
            None if server.url.scheme() == "https" => tls::system_roots(),
            None => Vec::new(),
        };
        let mut identity = None;
        if let Some((cert, key)) = &self.identity {
            let own = Identity::new(&cert.store(), &key.store()).map_err(|error| {
                let faulty = if error.path == key.file.path { key } else { cert };
                faulty.file.invalid(error.fault)
            })?;
            if let Some(certificate) = own.certificate(&cert.name()) {
                certificates.push(certificate);
            }
            identity = Some(own);
        }
        let tls = match self.authorities {
            // An operator's own file is often one self-signed certificate, which rustls refuses.
            Some(_) => tls::client(trusted, NameCheck::Host, identity),
            None => strict_client(trusted, identity),
        };
        Ok((tls.map_err(|error| Invalid::new(server.key, error))?, certificates))
    }
}

/// rustls checks the server itself. The lenient checks of `tls::client` are not for public servers.
fn strict_client(
    trusted: Vec<CertificateDer<'static>>,
    identity: Option<Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let own = tls::client(Vec::new(), NameCheck::Host, identity)?.client_auth_cert_resolver;
    Ok(ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_cert_resolver(own))
}

impl Contents {
    fn read(file: &NamedFile) -> Result<Self, Invalid> {
        let bytes = files::read(&file.path, files::SMALL).map_err(|error| file.invalid(error))?;
        Ok(Self { file: file.clone(), bytes })
    }

    fn name(&self) -> String {
        self.file.path.display().to_string()
    }

    fn store(&self) -> Store {
        Store::from_bytes(&self.file.path, self.bytes.clone(), None)
    }

    fn text(&self) -> Result<String, Invalid> {
        files::decode_text(&self.bytes).map_err(|error| self.file.invalid(error))
    }

    fn headers(&self) -> Result<HeaderMap, Invalid> {
        let text = self.text()?;
        let mut headers = HeaderMap::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let (name, value) = line.split_once([':', '=']).unwrap_or_default();
                add_header(&mut headers, name, value).map_err(|fault| {
                    self.file.invalid(format!("line {number} {fault}; write `Name: value`"))
                })?;
            }
        }
        // A file that is rewritten in place is empty for a moment.
        if headers.is_empty() {
            return Err(self.file.invalid("it holds no header; write `Name: value` on each line"));
        }
        Ok(headers)
    }
}

/// It never quotes the header, any part of which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("has no valid header name")]
    Name,
    #[error("has no value in printable ASCII")]
    Value,
    #[error("sets a header that belongs to the protocol")]
    Reserved,
    #[error("is past the limit of {HEADERS_LIMIT} headers")]
    TooMany,
}

pub fn add_header(map: &mut HeaderMap, name: &str, value: &str) -> Result<(), HeaderError> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| HeaderError::Name)?;
    let value = HeaderValue::try_from(value.trim()).ok();
    let value = value.filter(|value| value.to_str().is_ok_and(|text| !text.is_empty()));
    let mut value = value.ok_or(HeaderError::Value)?;
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err(HeaderError::Reserved);
    }
    if map.len() >= HEADERS_LIMIT {
        return Err(HeaderError::TooMany);
    }
    value.set_sensitive(true);
    map.insert(name, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use rustls::{CertificateError, ClientConnection, Error, ServerConfig, ServerConnection};

    use super::*;

    type Authority = CertifiedIssuer<'static, KeyPair>;

    /// It can serve `localhost` itself, like a certificate from `openssl req -x509`.
    fn authority() -> Authority {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    /// Its common name is always `localhost`.
    fn issue(authority: &Authority, names: &[&str]) -> (CertificateDer<'static>, KeyPair) {
        let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
        let mut leaf = CertificateParams::new(names).unwrap();
        leaf.distinguished_name.push(DnType::CommonName, "localhost");
        let key = KeyPair::generate().unwrap();
        (leaf.signed_by(&key, authority).unwrap().der().clone(), key)
    }

    fn as_system_authority(authority: &Authority) -> ClientConfig {
        strict_client(vec![authority.der().clone()], None).unwrap()
    }

    fn as_ca_file(authority: &Authority) -> ClientConfig {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, authority.pem()).unwrap();
        let ca = Some(NamedFile { key: "ca_file".into(), path: file.path().into() });
        let files = &FileSet { ca, ..FileSet::default() };
        let url = &"https://localhost".parse().unwrap();
        let server = Server { key: "route", url, headers: &HeaderMap::new(), files };
        FileContents::read(files).unwrap().tls(&server).unwrap().0
    }

    fn handshake(client: ClientConfig, leaf: &CertificateDer, key: &KeyPair) -> Result<(), Error> {
        let chain = vec![leaf.clone().into_owned()];
        let server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.serialize_der().try_into().unwrap())?;
        let mut server = ServerConnection::new(server.into())?;
        let mut client = ClientConnection::new(client.into(), "localhost".try_into().unwrap())?;
        while client.is_handshaking() {
            let mut wire = Vec::new();
            client.write_tls(&mut wire).unwrap();
            server.read_tls(&mut &wire[..]).unwrap();
            server.process_new_packets()?;
            wire.clear();
            server.write_tls(&mut wire).unwrap();
            client.read_tls(&mut &wire[..]).unwrap();
            client.process_new_packets()?;
        }
        Ok(())
    }

    #[test]
    fn a_public_server_with_its_host_as_an_alternative_name_is_accepted() {
        let authority = authority();
        let (leaf, key) = issue(&authority, &["localhost"]);
        assert_eq!(handshake(as_system_authority(&authority), &leaf, &key), Ok(()));
    }

    #[test]
    fn a_public_server_with_only_a_common_name_is_refused() {
        let authority = authority();
        let (leaf, key) = issue(&authority, &[]);
        let outcome = handshake(as_system_authority(&authority), &leaf, &key);
        let Err(Error::InvalidCertificate(reason)) = outcome else { panic!("{outcome:?}") };
        assert!(matches!(reason, CertificateError::NotValidForNameContext { .. }), "{reason:?}");
    }

    #[test]
    fn a_self_signed_server_is_accepted_if_it_is_the_ca_file() {
        let own = authority();
        assert_eq!(handshake(as_ca_file(&own), own.der(), own.key()), Ok(()));
    }

    #[test]
    fn a_self_signed_server_is_refused_if_another_is_the_ca_file() {
        let own = authority();
        let outcome = handshake(as_ca_file(&authority()), own.der(), own.key());
        assert!(matches!(outcome, Err(Error::InvalidCertificate(_))), "{outcome:?}");
    }
}
