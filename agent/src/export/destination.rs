//! Where each signal goes, from `[otlp]` and then from the standard `OTEL_*` variables.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use super::request::Signal;
use crate::{
    config::{
        Compression, Otlp, Protocol, Temporality,
        toml_file::{Invalid, require},
    },
    outbound::{self, Credentials, FileSet, Files, NamedFile, add_header},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The resource is repeated in every request.
const ATTRIBUTES_LIMIT: usize = 16 << 10;

/// Two are equal if their settings are. The contents of their files may differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub(super) targets: Vec<Target>,
    pub(super) temporality: Temporality,
    pub(super) attributes: BTreeMap<String, String>,
    pub(super) queue_size: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub signal: Signal,
    /// The key or variable that gave `url`.
    pub key: String,
    pub url: Url,
    pub protocol: Protocol,
    pub compression: Compression,
    pub timeout: Duration,
    pub headers: HeaderMap,
    pub files: FileSet,
}

impl Destination {
    /// Nothing if no endpoint is set. It checks the files too, and uses no network.
    pub fn resolve(
        config: &Otlp,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Invalid> {
        let env = Environment(&env);
        let mut targets = Vec::new();
        for signal in Signal::ALL {
            if signal == Signal::Metrics || config.events {
                targets.extend(Target::resolve(signal, config, &env)?);
            }
        }
        if targets.is_empty() {
            return Ok(None);
        }
        let preference = env.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE");
        Ok(Some(Self {
            targets,
            temporality: choose(config.temporality, preference, "cumulative or delta")?,
            attributes: attributes(config, &env)?,
            queue_size: config.queue_size.try_into().unwrap_or(usize::MAX),
        }))
    }
}

impl Target {
    fn resolve(signal: Signal, config: &Otlp, env: &Environment) -> Result<Option<Self>, Invalid> {
        let option = |name| env.option(signal, name);
        let endpoint = config.endpoint.clone();
        let endpoint = endpoint.map(|text| Setting { key: "otlp.endpoint".into(), text });
        let from_env = || option("ENDPOINT").filter(|_| !env.switches_off(signal));
        let Some(endpoint) = endpoint.or_else(from_env) else { return Ok(None) };
        let protocol = choose(config.protocol, option("PROTOCOL"), "http/protobuf or grpc")?;
        let insecure = option("INSECURE").is_some_and(|setting| setting.is("true"));
        let url = url(&endpoint, signal, protocol, insecure)?;

        let named = |key: &str, path: &Option<PathBuf>| {
            path.clone().map(|path| NamedFile { key: key.into(), path })
        };
        let tls_file = |key, path: &Option<PathBuf>, variable| {
            let is_tls = url.scheme() == "https";
            require(is_tls || path.is_none(), key, "needs an endpoint that starts with https://")?;
            let from_env = option(variable).filter(|_| is_tls);
            let from_env =
                from_env.map(|Setting { key, text }| NamedFile { key, path: text.into() });
            Ok::<_, Invalid>(named(key, path).or(from_env))
        };
        let target = Self {
            signal,
            protocol,
            compression: choose(config.compression, option("COMPRESSION"), "gzip or none")?,
            timeout: config.timeout.map_or_else(|| timeout(option("TIMEOUT")), Ok)?,
            headers: option("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            files: FileSet {
                headers: named("otlp.headers_file", &config.headers_file),
                ca: tls_file("otlp.ca_file", &config.ca_file, "CERTIFICATE")?,
                cert: tls_file("otlp.cert_file", &config.cert_file, "CLIENT_CERTIFICATE")?,
                key: tls_file("otlp.key_file", &config.key_file, "CLIENT_KEY")?,
            },
            key: endpoint.key,
            url,
        };
        if let (Some(alone), None) | (None, Some(alone)) = (&target.files.cert, &target.files.key) {
            return Err(Invalid::new(&alone.key, "set both a client certificate and its key"));
        }
        target.credentials(&Files::read(&target.files)?)?;
        Ok(Some(target))
    }

    pub(super) fn credentials(&self, files: &Files) -> Result<Credentials, Invalid> {
        files.parse("otlp", &self.url, &self.headers)
    }

    pub(super) fn host(&self) -> &str {
        outbound::host(&self.url)
    }

    pub(super) fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }
}

/// No error quotes `text`, which may hold a secret.
struct Setting {
    key: String,
    text: String,
}

impl Setting {
    fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    /// From `key=value,key=value`, with the values percent-encoded.
    fn pairs(&self) -> Result<Vec<(String, String)>, Invalid> {
        let entries = self.text.split(',').filter(|entry| !entry.trim().is_empty());
        let pairs = entries.map(|entry| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((key.trim().into(), percent_decode_str(value.trim()).decode_utf8().ok()?.into()))
        });
        pairs.collect::<Option<_>>().ok_or_else(|| {
            Invalid::new(&self.key, "write it as key=value,key=value, with %2C for a comma")
        })
    }
}

struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    fn get(&self, key: &str) -> Option<Setting> {
        let text = self.0(key)?.trim().to_owned();
        (!text.is_empty()).then(|| Setting { key: key.into(), text })
    }

    fn option(&self, signal: Signal, name: &str) -> Option<Setting> {
        self.get(&signal_variable(signal, name))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    fn switches_off(&self, signal: Signal) -> bool {
        let exporter = format!("OTEL_{}_EXPORTER", signal.name().to_uppercase());
        self.get("OTEL_SDK_DISABLED").is_some_and(|setting| setting.is("true"))
            || self.get(&exporter).is_some_and(|setting| setting.is("none"))
    }
}

fn signal_variable(signal: Signal, name: &str) -> String {
    format!("OTEL_EXPORTER_OTLP_{}_{name}", signal.name().to_uppercase())
}

fn choose<T: DeserializeOwned + Default>(
    configured: Option<T>,
    variable: Option<Setting>,
    choices: &str,
) -> Result<T, Invalid> {
    match (configured, variable) {
        (None, Some(Setting { key, text })) => {
            T::deserialize(text.to_lowercase().into_deserializer())
                .map_err(|_: value::Error| Invalid::new(key, format!("must be {choices}")))
        }
        (configured, _) => Ok(configured.unwrap_or_default()),
    }
}

fn url(
    setting: &Setting,
    signal: Signal,
    protocol: Protocol,
    insecure: bool,
) -> Result<Url, Invalid> {
    let Setting { key, text } = setting;
    let scheme = match protocol {
        Protocol::Grpc if !text.contains("://") && insecure => "http://",
        Protocol::Grpc if !text.contains("://") => "https://",
        _ => "",
    };
    let url = Url::parse(&format!("{scheme}{text}")).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.port() != Some(0));
    let mut url = url.ok_or_else(|| {
        Invalid::new(key, "not an endpoint; write one such as \"https://collector.example:4318\"")
    })?;
    require(
        url.username().is_empty() && url.password().is_none(),
        key,
        "must not hold a user or a password; put an Authorization header in otlp.headers_file",
    )?;

    if protocol == Protocol::Grpc {
        let is_bare = url.path() == "/" && url.query().is_none();
        require(is_bare, key, "has a path, but gRPC takes none; remove it, or use http/protobuf")?;
    } else if *key != signal_variable(signal, "ENDPOINT") {
        // Vendors give out the full address for metrics as often as the base.
        let base = url.path().trim_end_matches('/').trim_end_matches("/v1/metrics");
        url.set_path(&format!("{base}/v1/{}", signal.name()));
    }
    Ok(url)
}

fn timeout(variable: Option<Setting>) -> Result<Duration, Invalid> {
    let Some(Setting { key, text }) = variable else { return Ok(DEFAULT_TIMEOUT) };
    match text.parse() {
        // Zero asks for no limit.
        Ok(0) => Ok(LONGEST_TIMEOUT),
        Ok(millis @ 100..) => Ok(Duration::from_millis(millis).min(LONGEST_TIMEOUT)),
        _ => Err(Invalid::new(key, "must be a number of milliseconds, at least 100")),
    }
}

fn headers(variable: Setting) -> Result<HeaderMap, Invalid> {
    let mut headers = HeaderMap::new();
    for ((name, value), number) in variable.pairs()?.iter().zip(1..) {
        add_header(&mut headers, name, value)
            .map_err(|fault| Invalid::new(&variable.key, format!("entry {number} {fault}")))?;
    }
    Ok(headers)
}

fn attributes(config: &Otlp, env: &Environment) -> Result<BTreeMap<String, String>, Invalid> {
    let mut attributes = BTreeMap::new();
    if let Some(variable) = env.get("OTEL_RESOURCE_ATTRIBUTES") {
        attributes.extend(variable.pairs()?);
    }
    attributes.extend(env.get("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name.text)));
    attributes.extend(config.resource.clone());
    let bytes: usize = attributes.iter().map(|(key, value)| key.len() + value.len()).sum();
    require(
        bytes <= ATTRIBUTES_LIMIT,
        "otlp.resource",
        "the attributes exceed the limit of 16 KiB",
    )?;
    Ok(attributes)
}
