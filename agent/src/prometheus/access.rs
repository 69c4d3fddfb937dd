//! The certificate of the port, and who may see `/metrics`.

use std::{path::PathBuf, sync::Arc};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{Digest, SHA256, digest},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use tokio_rustls::TlsAcceptor;

use crate::{
    config::{Prometheus, toml_file::Invalid},
    files,
    model::{Certificate, text::printable},
    tls::{self, Identity, Store},
};

pub(super) struct Access {
    pub config: Prometheus,
    pub files: Files,
    pub tls: Option<TlsAcceptor>,
    /// The expiry of any of these would end the scrapes.
    pub certificates: Vec<Certificate>,
    /// The digest of `username:password`, so that a comparison takes the same time for any guess.
    login: Option<Digest>,
}

/// What the files held at one moment.
#[derive(PartialEq)]
pub(super) struct Files {
    cert: Option<File>,
    key: Option<File>,
    client_ca: Option<File>,
    password: Option<File>,
}

#[derive(PartialEq)]
struct File {
    key: &'static str,
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Files {
    pub(super) fn read(config: &Prometheus) -> Result<Self, Invalid> {
        Ok(Self {
            cert: File::read("prometheus.cert_file", &config.cert_file)?,
            key: File::read("prometheus.key_file", &config.key_file)?,
            client_ca: File::read("prometheus.client_ca_file", &config.client_ca_file)?,
            password: File::read("prometheus.password_file", &config.password_file)?,
        })
    }
}

impl File {
    fn read(key: &'static str, path: &Option<PathBuf>) -> Result<Option<Self>, Invalid> {
        let Some(path) = path else { return Ok(None) };
        let mut file = Self { key, path: path.clone(), bytes: Vec::new() };
        file.bytes = files::read(path, files::SMALL).map_err(|error| file.invalid(error))?;
        Ok(Some(file))
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn invalid(&self, fault: impl std::fmt::Display) -> Invalid {
        Invalid::new(self.key, printable(&format!("{}: {fault}", self.name())))
    }

    fn store(&self) -> Store {
        Store::from_bytes(&self.path, self.bytes.clone(), None)
    }

    fn password(&self) -> Result<String, Invalid> {
        let text = files::decode_text(&self.bytes).map_err(|error| self.invalid(error))?;
        // A file that is rewritten in place is empty for a moment.
        match text.trim() {
            "" => Err(self.invalid("it is empty; write the password into it")),
            password => Ok(password.into()),
        }
    }
}

impl Access {
    pub(super) fn new(config: &Prometheus, files: Files) -> Result<Self, Invalid> {
        let mut login = None;
        if let (Some(name), Some(file)) = (&config.username, &files.password) {
            login = Some(digest(&SHA256, format!("{name}:{}", file.password()?).as_bytes()));
        }
        let mut certificates = Vec::new();
        let mut authorities = None;
        if let Some(file) = &files.client_ca {
            let trusted = file.store().certificates().map_err(|error| file.invalid(error.fault))?;
            // A bundle may well keep an authority that has been replaced.
            let described = trusted.iter().filter_map(|each| tls::describe(&file.name(), each));
            certificates.extend(described.max_by_key(|each| each.expires));
            authorities = Some(trusted);
        }
        let mut acceptor = None;
        if let (Some(cert), Some(key)) = (&files.cert, &files.key) {
            let identity = Identity::new(&cert.store(), &key.store()).map_err(|error| {
                let faulty = if error.path == key.path { key } else { cert };
                faulty.invalid(error.fault)
            })?;
            certificates.extend(identity.certificate(&cert.name()));
            let server = tls::server(identity, authorities)
                .map_err(|error| files.client_ca.as_ref().unwrap_or(cert).invalid(error))?;
            acceptor = Some(Arc::new(server).into());
        }
        Ok(Self { config: config.clone(), files, tls: acceptor, certificates, login })
    }

    pub(super) fn accepts_login(&self, authorization: Option<&HeaderValue>) -> bool {
        let Some(expected) = &self.login else { return true };
        authorization.and_then(basic_login).is_some_and(|given| {
            verify_slices_are_equal(digest(&SHA256, &given).as_ref(), expected.as_ref()).is_ok()
        })
    }
}

fn basic_login(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok();
    login.filter(|_| scheme.eq_ignore_ascii_case("basic"))
}
