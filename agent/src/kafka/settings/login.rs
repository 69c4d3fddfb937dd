//! The `sasl.*` keys.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::{
    LoginFiles, Properties,
    error::{PropertiesError, Result, ValueError},
    identity,
    jaas::{self, Jaas},
    kerberos, tls_client,
};
use crate::{
    files,
    kafka::{
        error::quote,
        sasl::{Hash, Login, TokenEndpoint, TokenSource},
    },
    tls::Secret,
};

const JAAS: &str = "sasl.jaas.config";
const MECHANISM: &str = "sasl.mechanism";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const URLENCODE: &str = "sasl.oauthbearer.header.urlencode";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const BEARER_KEYS: [&str; 5] = [URL, URLENCODE, CLIENT_ID, CLIENT_SECRET, SCOPE];
/// What Java's `URLEncoder` escapes.
const FORM_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_');

/// The JAAS login module, from the properties or else from a JAAS file.
pub(super) struct Module {
    pub(super) jaas: Jaas,
    /// How messages refer to it.
    origin: String,
}

impl Module {
    pub(super) fn read(file: &Properties, files: &LoginFiles) -> Result<Self> {
        let properties = file.resolved(&[JAAS])?;
        let mut module = Self { jaas: Jaas::default(), origin: properties.origin(JAAS) };
        if let Some(text) = properties.get(JAAS) {
            let jaas = jaas::parse(text);
            module.jaas = jaas.map_err(|error| properties.error(JAAS, ValueError::Jaas(error)))?;
        } else if let Some(path) = &files.jaas {
            let unreadable = |cause| PropertiesError::Unreadable { path: path.clone(), cause };
            let jaas = jaas::parse_file(&files::read_text(path).map_err(unreadable)?);
            module.origin = format!("{}: {}", path.display(), jaas::FILE_SECTION);
            module.jaas = jaas.map_err(|error| module.error(ValueError::Jaas(error)))?;
        }
        Ok(module)
    }

    pub(super) fn is_missing(&self) -> bool {
        self.jaas.module.is_empty()
    }

    pub(super) fn is_kerberos(&self) -> bool {
        self.jaas.module.ends_with("Krb5LoginModule")
    }

    pub(super) fn required(&self, name: &'static str) -> Result<String> {
        match self.jaas.options.get(name) {
            Some(value) => Ok(value.clone()),
            None if self.is_missing() => Err(self.error(ValueError::NoJaas)),
            None => Err(self.error(ValueError::MissingOption(name))),
        }
    }

    pub(super) fn error(&self, reason: ValueError) -> PropertiesError {
        PropertiesError::Value { origin: self.origin.clone(), reason, is_quoted: false }
    }
}

pub(super) fn read(file: &Properties, files: &LoginFiles) -> Result<Login> {
    let properties = file.resolved(&[MECHANISM])?;
    let module = Module::read(file, files)?;
    let jaas = &module.jaas;
    let required = |name| module.required(name);
    let password = || required("password").map(Secret::new);
    let delegated = jaas.options.get("tokenauth").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let scram = |hash| {
        Ok(Login::Scram { hash, user: required("username")?, password: password()?, delegated })
    };
    let refuse = |reason| Err(properties.error(MECHANISM, reason));
    match properties.get(MECHANISM).map(str::to_uppercase).as_deref() {
        Some("PLAIN") => Ok(Login::Plain { user: required("username")?, password: password()? }),
        Some("SCRAM-SHA-256") => scram(Hash::Sha256),
        Some("SCRAM-SHA-512") => scram(Hash::Sha512),
        Some("OAUTHBEARER") => bearer(&file.resolved(&BEARER_KEYS)?, jaas),
        None if !module.is_kerberos() && !module.is_missing() => refuse(ValueError::NoMechanism),
        None | Some("GSSAPI") => Ok(Login::Kerberos(kerberos::read(file, &module, files)?)),
        Some(other) => refuse(ValueError::UnknownMechanism(quote(other))),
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
        return Err(properties.error(URL, ValueError::NoTokenUrl));
    }
    let extensions = prefixed("unsecuredLoginExtension_");
    Ok(Login::Bearer { source: TokenSource::Unsecured(options), extensions })
}

fn token_source(properties: &Properties, url: &str, options: &Properties) -> Result<TokenSource> {
    let invalid = || properties.error(URL, ValueError::InvalidUrl);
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
    let either = |key, option| properties.get(key).or(options.get(option)).map(String::from);
    let required = |key, option| {
        let reason = ValueError::MissingCredential { key, option };
        either(key, option).ok_or_else(|| properties.error(JAAS, reason))
    };
    let mut client_id = required(CLIENT_ID, "clientId")?;
    let mut secret = required(CLIENT_SECRET, "clientSecret")?;
    match properties.get(URLENCODE).map(str::to_lowercase).as_deref() {
        None | Some("false") => {}
        Some("true") => {
            client_id = form_encoded(&client_id);
            secret = form_encoded(&secret);
        }
        Some(_) => return Err(properties.error(URLENCODE, ValueError::NotBoolean)),
    }
    Ok(TokenSource::Endpoint(Box::new(TokenEndpoint {
        url,
        client_id,
        secret: Secret::new(secret),
        scope: either(SCOPE, "scope"),
        tls: tls_client(options, identity(options)?)?,
    })))
}

fn form_encoded(text: &str) -> String {
    utf8_percent_encode(text, FORM_ESCAPED).to_string().replace("%20", "+")
}
