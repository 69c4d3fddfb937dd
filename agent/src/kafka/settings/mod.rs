//! What a `client.properties` says about TLS and logging in. Any other key is ignored.

mod client_file;
mod error;
mod jaas;
mod kerberos;
mod keytab;
mod login;
mod login_files;
mod properties;

use std::{path::Path, sync::Arc};

pub use client_file::ClientFile;
use error::{Result, ValueError};
pub use login_files::LoginFiles;
use properties::Properties;
use rustls::ClientConfig;

use super::sasl::Login;
use crate::{
    model::Certificate,
    tls::{self, Identity, NameCheck, Store},
};

const TLS_KEYS: [&str; 9] = [
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
];

#[derive(Default)]
pub(super) struct Security {
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) certificate: Option<Certificate>,
    pub(super) login: Option<Login>,
    pub(super) principal: Option<String>,
}

impl Security {
    pub(super) fn load(path: &Path, files: &LoginFiles) -> Result<Self> {
        let file = Properties::read(path)?;
        let protocol = file.protocol()?;
        let sasl = protocol.starts_with("SASL");
        let login = if sasl { Some(login::read(&file, files)?) } else { None };
        let user = login.as_ref().and_then(Login::user);
        if !protocol.ends_with("SSL") {
            return Ok(Self { login, principal: user, ..Self::default() });
        }
        let properties = file.resolved(&TLS_KEYS)?;
        let identity = identity(&properties)?;
        let own = identity.as_ref();
        let certificate =
            own.and_then(|it| it.certificate("the key store of kafka.properties_file"));
        let principal = if sasl { user } else { own.and_then(Identity::subject) };
        let tls = Some(tls_client(&properties, identity)?.into());
        Ok(Self { tls, certificate, login, principal })
    }
}

fn tls_client(properties: &Properties, identity: Option<Identity>) -> Result<ClientConfig> {
    let trusted = match store(properties, "ssl.truststore", "certificates")? {
        Some(store) => store.certificates()?,
        None => tls::system_roots(),
    };
    let skips_name_check = properties.is_blank("ssl.endpoint.identification.algorithm");
    let name = if skips_name_check { NameCheck::Any } else { NameCheck::Host };
    tls::client(trusted, name, identity)
        .map_err(|error| properties.error("ssl", ValueError::Tls(error)))
}

fn identity(properties: &Properties) -> Result<Option<Identity>> {
    let Some(key) = store(properties, "ssl.keystore", "key")? else { return Ok(None) };
    let key = key.with_key_password(properties.secret("ssl.key.password"));
    let chain = inline(properties, "ssl.keystore.certificate.chain");
    Ok(Some(Identity::new(chain.as_ref().unwrap_or(&key), &key)?))
}

/// A store's type is recognised by its contents, so `ssl.*.type` is not read.
fn store(properties: &Properties, prefix: &str, inline_key: &str) -> Result<Option<Store>> {
    let location = format!("{prefix}.location");
    let inline_key = format!("{prefix}.{inline_key}");
    match (properties.get(&location), inline(properties, &inline_key)) {
        (None, inline) => Ok(inline),
        (Some(path), None) => {
            let password = properties.secret(&format!("{prefix}.password"));
            Ok(Some(Store::read(&properties.resolve(path), password)?))
        }
        _ => Err(properties.error(&location, ValueError::Conflict(inline_key))),
    }
}

fn inline(properties: &Properties, key: &str) -> Option<Store> {
    let pem = properties.get(key)?;
    Some(Store::from_bytes(properties.origin(key).as_ref(), pem.into(), None))
}

#[cfg(test)]
mod tests;
