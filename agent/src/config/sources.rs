//! What the agent reads: `[jmx]`, `[kafka]` and `[[bean]]`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use brokerguard_jmx::ObjectName;
use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer, de::Error};
use smart_default::SmartDefault;

use super::{
    toml_file::{Invalid, require},
    units,
};
use crate::model::Bean;
use crate::series::is_series_name;

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Jmx {
    #[serde(deserialize_with = "loopback")]
    #[default((Ipv4Addr::LOCALHOST, 9999).into())]
    pub address: SocketAddr,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub truststore_file: Option<PathBuf>,
    pub truststore_password_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub keystore_file: Option<PathBuf>,
    pub keystore_password_file: Option<PathBuf>,
    pub key_password_file: Option<PathBuf>,
    #[serde(deserialize_with = "server_name")]
    pub server_name: Option<ServerName<'static>>,
    pub insecure: bool,
    /// The broker's `management.properties`. No flag names it if an attach started JMX.
    pub broker_settings_file: Option<PathBuf>,
    /// The agent starts JMX from that file after each start of the broker.
    pub attach: bool,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(5))]
    pub timeout: Duration,
}

impl Jmx {
    pub fn uses_tls(&self) -> bool {
        self.ca_file.is_some() || self.truststore_file.is_some()
    }

    pub fn has_certificate(&self) -> bool {
        self.cert_file.is_some() || self.keystore_file.is_some()
    }

    /// What `insecure = true` is letting through.
    pub fn warning(&self) -> Option<&'static str> {
        self.insecure.then_some(match (self.uses_tls(), &self.username) {
            (false, Some(_)) => "jmx.insecure = true: JMX is plaintext, so the password is not sent; set jmx.ca_file",
            (false, None) => "jmx.insecure = true: JMX is plaintext, so any local user can reach the broker's JVM",
            (true, _) => "jmx.insecure = true: JMX is accepted even if it asks for no password and no certificate",
        })
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let given = [
            ("username", self.username.is_some()),
            ("password_file", self.password_file.is_some()),
            ("ca_file", self.ca_file.is_some()),
            ("truststore_file", self.truststore_file.is_some()),
            ("truststore_password_file", self.truststore_password_file.is_some()),
            ("cert_file", self.cert_file.is_some()),
            ("key_file", self.key_file.is_some()),
            ("keystore_file", self.keystore_file.is_some()),
            ("keystore_password_file", self.keystore_password_file.is_some()),
        ];
        let has = |key: &str| given.contains(&(key, true));
        for (key, other) in [("truststore_file", "ca_file"), ("keystore_file", "cert_file")] {
            let message = format!("set this or jmx.{other}, not both");
            require(!(has(key) && has(other)), &format!("jmx.{key}"), &message)?;
        }
        for (key, needed) in [
            ("username", "password_file"),
            ("password_file", "username"),
            ("cert_file", "key_file"),
            ("key_file", "cert_file"),
            ("truststore_password_file", "truststore_file"),
            ("keystore_password_file", "keystore_file"),
        ] {
            let message = format!("needs jmx.{needed} too");
            require(!has(key) || has(needed), &format!("jmx.{key}"), &message)?;
        }
        let message =
            "a client certificate needs TLS; set this or jmx.truststore_file, to verify the broker";
        require(self.uses_tls() || !self.has_certificate(), "jmx.ca_file", message)?;
        let is_known = !self.attach || self.broker_settings_file.is_some();
        require(is_known, "jmx.attach", "needs jmx.broker_settings_file too")?;
        if !self.insecure {
            let message = "without this or jmx.truststore_file, JMX is plaintext; set one, or allow it with jmx.insecure = true";
            require(self.uses_tls(), "jmx.ca_file", message)?;
            let message = "without this or jmx.cert_file, JMX has no authentication; set one, or allow it with jmx.insecure = true";
            require(has("username") || self.has_certificate(), "jmx.username", message)?;
        }
        check_timeout(self.timeout, "jmx.timeout")
    }
}

pub(super) fn check_timeout(timeout: Duration, key: &str) -> Result<(), Invalid> {
    require((100..=60_000).contains(&timeout.as_millis()), key, "must be from 100ms to 1m")
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// This host's broker, as host and port.
    #[serde(deserialize_with = "host_and_port")]
    pub bootstrap: (String, u16),
    pub properties_file: Option<PathBuf>,
    /// What Kafka's tools get as `-Djava.security.krb5.conf`.
    pub krb5_file: Option<PathBuf>,
    /// What Kafka's tools get as `-Djava.security.auth.login.config`.
    pub jaas_file: Option<PathBuf>,
    /// The name in the certificate and in the Kerberos principal of the broker at `bootstrap`.
    #[serde(default, deserialize_with = "server_name")]
    pub server_name: Option<ServerName<'static>>,
}

impl Bean {
    pub fn check(&self, index: usize) -> Result<(), Invalid> {
        let key = |name: &str| format!("bean[{index}].{name}");
        let spelling = "use up to 128 of a-z, 0-9, dots and underscores, and start with a letter";
        require(is_series_name(&self.name), &key("name"), spelling)?;
        self.pattern.parse::<ObjectName>().map_err(|error| Invalid::new(key("pattern"), error))?;
        let is_attribute = (1..=256).contains(&self.attribute.len());
        require(is_attribute, &key("attribute"), "must have from 1 to 256 bytes")?;
        let is_unit = self.unit.is_ascii() && self.unit.len() < 64;
        require(is_unit, &key("unit"), "must be at most 63 ASCII characters")?;
        let is_scale = self.scale.is_none_or(|scale| scale.is_normal() && scale > 0.0);
        require(is_scale, &key("scale"), "must be above 0")?;
        self.labels.keys().try_for_each(|label| {
            require(is_series_name(label), &key(&format!("labels.{label}")), spelling)
        })
    }
}

/// No name is resolved, so that no resolver can point the agent off this host.
fn loopback<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let (host, port) = host_and_port(deserializer)?;
    let ip = if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() };
    ip.map(|ip| SocketAddr::new(ip, port)).filter(|address| address.ip().to_canonical().is_loopback()).ok_or_else(|| {
        D::Error::custom(format!(
            "{host:?} is not a loopback address; run the agent on the broker's host and use \"127.0.0.1:{port}\""
        ))
    })
}

fn host_and_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(String, u16), D::Error> {
    let text = String::deserialize(deserializer)?;
    let parts = text.trim().rsplit_once(':').and_then(|(host, port)| {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let plausible = !host.is_empty() && !host.contains(['/', ',', ' ', '@']);
        Some((host.to_owned(), port.parse().ok().filter(|&port| plausible && port != 0)?))
    });
    parts.ok_or_else(|| D::Error::custom("write one host and its port, as in \"127.0.0.1:9092\""))
}

fn server_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<ServerName<'static>>, D::Error> {
    let name = ServerName::try_from(String::deserialize(deserializer)?);
    name.map(Some).map_err(|_| D::Error::custom("not a DNS name or an IP address"))
}
