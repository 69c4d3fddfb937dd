//! The `sasl.*` keys.

use std::collections::BTreeMap;

use reqwest::Url;

use super::{
    Properties, identity,
    jaas::{self, Jaas},
    tls_client,
};
use crate::{
    kafka::{
        Result,
        error::quote,
        sasl::{Endpoint, Hash, Login, TokenSource},
    },
    tls::Secret,
};

const JAAS: &str = "sasl.jaas.config";
const MECHANISM: &str = "sasl.mechanism";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const SUPPORTED: &str = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

pub(super) fn read(properties: &Properties) -> Result<Login> {
    let jaas = properties.get(JAAS).map(jaas::parse).transpose();
    let jaas = jaas.map_err(|problem| properties.error(JAAS, problem))?;
    let jaas = jaas.unwrap_or(Jaas { module: String::new(), options: Default::default() });
    let required = |name: &str| {
        let value = jaas.options.get(name).cloned();
        value.ok_or_else(|| properties.error(JAAS, format!("needs {name}=\"...\"")))
    };
    let account = || Ok::<_, crate::kafka::Error>((required("username")?, required("password")?));
    let scram = |hash| {
        let delegated = jaas.options.get("tokenauth").is_some_and(|value| value == "true");
        let (user, password) = account()?;
        Ok(Login::Scram { hash, user, password: Secret::new(password), delegated })
    };
    let refuse =
        |problem: &str| Err(properties.error(MECHANISM, format!("{problem}; {SUPPORTED}")));
    match properties.get(MECHANISM).map(str::to_uppercase).as_deref() {
        Some("PLAIN") => {
            account().map(|(user, password)| Login::Plain { user, password: Secret::new(password) })
        }
        Some("SCRAM-SHA-256") => scram(Hash::Sha256),
        Some("SCRAM-SHA-512") => scram(Hash::Sha512),
        Some("OAUTHBEARER") => bearer(properties, &jaas),
        None if !jaas.module.ends_with("Krb5LoginModule") => {
            refuse("it is not set, and Kafka's default, Kerberos (GSSAPI), is not supported")
        }
        None | Some("GSSAPI") => refuse("Kerberos (GSSAPI) is not supported"),
        Some(other) => refuse(&format!("{} is not supported", quote(other))),
    }
}

fn bearer(properties: &Properties, jaas: &Jaas) -> Result<Login> {
    let prefixed = |prefix: &str| -> BTreeMap<String, String> {
        let options = jaas.options.iter();
        options.filter_map(|(k, v)| Some((k.strip_prefix(prefix)?.into(), v.clone()))).collect()
    };
    if let Some(url) = properties.get(URL) {
        let source = token_source(properties, url, &properties.with(jaas.options.clone()))?;
        return Ok(Login::Bearer { source, extensions: prefixed("extension_") });
    }
    let options = prefixed("unsecuredLogin");
    if !options.keys().any(|key| key.starts_with("StringClaim_")) {
        let fix = "set it to an https: or file: URL, since the agent runs no Java callback handler";
        return Err(properties.error(URL, format!("OAUTHBEARER needs a token; {fix}")));
    }
    let extensions = prefixed("unsecuredLoginExtension_");
    Ok(Login::Bearer { source: TokenSource::Unsecured(options), extensions })
}

fn token_source(properties: &Properties, url: &str, options: &Properties) -> Result<TokenSource> {
    let invalid = || properties.error(URL, "must be an https:, http: or absolute file: URL");
    let url = Url::parse(url).map_err(|_| invalid())?;
    match url.scheme() {
        "http" | "https" => {}
        "file" => {
            let token = Secret::read(&url.to_file_path().map_err(|()| invalid())?)?;
            return Ok(TokenSource::Given(Secret::new(token.reveal().trim())));
        }
        _ => return Err(invalid()),
    }
    // Kafka 4.1 gave the JAAS options keys of their own, which win.
    let either = |key: &str, option: &str| {
        properties.get(&format!("sasl.oauthbearer.{key}")).or(options.get(option)).map(String::from)
    };
    let required = |key: &str, option: &str| {
        let problem = format!("needs {option}=\"...\", or else set sasl.oauthbearer.{key}");
        either(key, option).ok_or_else(|| properties.error(JAAS, problem))
    };
    Ok(TokenSource::Endpoint(Box::new(Endpoint {
        url,
        client_id: required("client.credentials.client.id", "clientId")?,
        secret: Secret::new(required("client.credentials.client.secret", "clientSecret")?),
        scope: either("scope", "scope"),
        tls: tls_client(options, identity(options)?)?,
    })))
}
