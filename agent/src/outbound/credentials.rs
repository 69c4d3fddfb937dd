//! Headers and certificates, from files that may be rotated at any time.

use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use reqwest::Url;
use rustls::ClientConfig;

use crate::{
    config::toml_file::Invalid,
    files,
    model::{Certificate, text::printable},
    tls::{self, Identity, NameCheck, Store},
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
#[derive(Clone, Debug, PartialEq)]
pub struct FileSet {
    pub headers: Option<NamedFile>,
    pub ca: Option<NamedFile>,
    pub cert: Option<NamedFile>,
    pub key: Option<NamedFile>,
}

/// Their contents at one moment.
#[derive(PartialEq)]
pub struct Files {
    headers: Option<Contents>,
    authorities: Option<Contents>,
    identity: Option<(Contents, Contents)>,
}

#[derive(PartialEq)]
struct Contents {
    file: NamedFile,
    bytes: Vec<u8>,
}

pub struct Credentials {
    pub headers: HeaderMap,
    pub tls: ClientConfig,
    pub certificates: Vec<Certificate>,
}

impl Files {
    pub fn read(set: &FileSet) -> Result<Self, Invalid> {
        let read = |file: &Option<NamedFile>| file.as_ref().map(Contents::read).transpose();
        Ok(Self {
            headers: read(&set.headers)?,
            authorities: read(&set.ca)?,
            identity: read(&set.cert)?.zip(read(&set.key)?),
        })
    }

    /// The file's headers win over `given`. `section` is that of the config.
    pub fn parse(
        &self,
        section: &str,
        url: &Url,
        given: &HeaderMap,
    ) -> Result<Credentials, Invalid> {
        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.extend(given.clone());
        headers
            .extend(self.headers.as_ref().map(Contents::headers).transpose()?.unwrap_or_default());

        let mut certificates = Vec::new();
        let trusted = match &self.authorities {
            Some(ca) => {
                let trusted = ca.store().certificates().map_err(|e| ca.file.invalid(e.fault))?;
                // A bundle may well keep an authority that has been replaced.
                let last = trusted.iter().filter_map(|each| tls::expiry(each)).max();
                certificates.extend(last.map(|expires| Certificate { name: ca.name(), expires }));
                trusted
            }
            None if url.scheme() == "https" => tls::system_roots(),
            None => Vec::new(),
        };
        let mut identity = None;
        if let Some((cert, key)) = &self.identity {
            let own = Identity::new(&cert.store(), &key.store()).map_err(|error| {
                if error.path == key.file.path { key } else { cert }.file.invalid(error.fault)
            })?;
            let name = cert.name();
            certificates.extend(own.expires().map(|expires| Certificate { name, expires }));
            identity = Some(own);
        }
        let tls = tls::client(trusted, NameCheck::Dialled, identity);
        let tls = tls.map_err(|error| Invalid::new(section, error))?;
        Ok(Credentials { headers, tls, certificates })
    }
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

    fn headers(&self) -> Result<HeaderMap, Invalid> {
        let text = files::decode_text(&self.bytes).map_err(|error| self.file.invalid(error))?;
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

/// The fault never quotes the header, any part of which may be a secret.
pub fn add_header(map: &mut HeaderMap, name: &str, value: &str) -> Result<(), &'static str> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| "has no valid header name")?;
    let value = HeaderValue::try_from(value.trim()).ok();
    let value = value.filter(|value| value.to_str().is_ok_and(|text| !text.is_empty()));
    let mut value = value.ok_or("has no value in printable ASCII")?;
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err("sets a header that belongs to the protocol");
    }
    if map.len() >= HEADERS_LIMIT {
        return Err("is past the limit of 100 headers");
    }
    value.set_sensitive(true);
    map.insert(name, value);
    Ok(())
}
