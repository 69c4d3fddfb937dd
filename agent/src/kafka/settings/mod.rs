//! What a `client.properties` says about TLS and logging in. Any other key is ignored.

mod jaas;
mod login;
mod properties;

use std::{path::Path, sync::Arc};

use properties::Properties;
use rustls::ClientConfig;

use super::{Result, error::quote, sasl::Login};
use crate::{
    series::Timestamp,
    tls::{self, Identity, NameCheck, Store},
};

#[derive(Default)]
pub(super) struct Security {
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) certificate_expires: Option<Timestamp>,
    pub(super) login: Option<Login>,
    pub(super) principal: Option<String>,
}

impl Security {
    pub(super) fn load(path: &Path) -> Result<Self> {
        const KEY: &str = "security.protocol";
        let properties = Properties::load(path)?;
        let protocol = properties.get(KEY).unwrap_or("PLAINTEXT");
        let (sasl, tls) = match &*protocol.to_uppercase() {
            "PLAINTEXT" => (false, false),
            "SSL" => (false, true),
            "SASL_PLAINTEXT" => (true, false),
            "SASL_SSL" => (true, true),
            _ => {
                let fix = "use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
                return Err(properties.error(KEY, format!("{} is unknown; {fix}", quote(protocol))));
            }
        };
        let login = sasl.then(|| login::read(&properties)).transpose()?;
        let user = login.as_ref().and_then(Login::user);
        if !tls {
            return Ok(Self { login, principal: user, ..Self::default() });
        }
        let identity = identity(&properties)?;
        let certificate_expires = identity.as_ref().and_then(Identity::expires);
        let principal = if sasl { user } else { identity.as_ref().and_then(Identity::subject) };
        let tls = Some(tls_client(&properties, identity)?.into());
        Ok(Self { tls, certificate_expires, login, principal })
    }
}

fn tls_client(properties: &Properties, identity: Option<Identity>) -> Result<ClientConfig> {
    let trusted = match store(properties, "ssl.truststore", "certificates")? {
        Some(store) => store.certificates()?,
        None => tls::system_roots(),
    };
    let name = match properties.is_blank("ssl.endpoint.identification.algorithm") {
        true => NameCheck::Any,
        false => NameCheck::Dialled,
    };
    tls::client(trusted, name, identity).map_err(|error| properties.error("ssl", error))
}

fn identity(properties: &Properties) -> Result<Option<Identity>> {
    let Some(key) = store(properties, "ssl.keystore", "key")? else { return Ok(None) };
    let key = key.with_key_password(properties.secret("ssl.key.password"));
    let chain = inline(properties, "ssl.keystore.certificate.chain");
    Ok(Some(Identity::new(chain.as_ref().unwrap_or(&key), &key)?))
}

/// A store's type is told from its contents, so `ssl.*.type` is not read.
fn store(properties: &Properties, prefix: &str, inline_key: &str) -> Result<Option<Store>> {
    let (location, inline_key) = (format!("{prefix}.location"), format!("{prefix}.{inline_key}"));
    match (properties.get(&location), inline(properties, &inline_key)) {
        (None, inline) => Ok(inline),
        (Some(path), None) => {
            let password = properties.secret(&format!("{prefix}.password"));
            Ok(Some(Store::read(&properties.resolve(path), password)?))
        }
        _ => Err(properties.error(&location, format!("set this or {inline_key}, not both"))),
    }
}

fn inline(properties: &Properties, key: &str) -> Option<Store> {
    let pem = properties.get(key)?;
    Some(Store::from_bytes(properties.origin(key).as_ref(), pem.into(), None))
}

#[cfg(test)]
mod tests;
