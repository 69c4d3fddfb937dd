//! The port that Prometheus scrapes: `[prometheus]`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use serde::{Deserialize, Deserializer, de::Error};
use smart_default::SmartDefault;

use super::{
    export::check_key_pair,
    toml_file::{Invalid, require},
};

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prometheus {
    #[serde(deserialize_with = "address")]
    #[default((Ipv4Addr::LOCALHOST, 9404).into())]
    pub listen: SocketAddr,
    /// Without it, the port has only liveness and readiness.
    #[default(true)]
    pub metrics: bool,
    pub names: Names,
    /// Which of jmx_exporter's series for each partition are served.
    pub partitions: PartitionDetail,
    /// Whether jmx_exporter's names come with those of kafka_exporter.
    #[default(true)]
    pub kafka_exporter: bool,
    pub fail_without_broker: Option<bool>,
    /// Counters carry the time of their round. Gauges never do, since Prometheus would then go on
    /// showing one that has ended.
    pub timestamps: bool,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub client_ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub allow_plaintext: bool,
    pub allow_anonymous: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Names {
    #[default]
    Otel,
    JmxExporter,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionDetail {
    None,
    /// What can be known without a read of every replica in every round.
    #[default]
    Usual,
    All,
}

impl Prometheus {
    pub fn serves_exporter_names(&self) -> bool {
        self.metrics && self.names == Names::JmxExporter
    }

    /// Whether a scrape fails while the broker cannot be read. jmx_exporter dies with its broker,
    /// and its users' alerts rely on `up` being 0 then.
    pub fn fails_without_broker(&self) -> bool {
        self.fail_without_broker.unwrap_or(self.names == Names::JmxExporter)
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let has_tls = self.cert_file.is_some();
        let has_password = self.password_file.is_some();
        check_key_pair("prometheus", has_tls, self.key_file.is_some())?;
        let message = "a client certificate needs TLS; set cert_file and key_file too";
        require(has_tls || self.client_ca_file.is_none(), "prometheus.client_ca_file", message)?;
        if let Some(name) = &self.username {
            require(has_password, "prometheus.username", "needs password_file too")?;
            let is_valid = !name.is_empty() && !name.contains(':');
            require(is_valid, "prometheus.username", "must not be empty or have a colon")?;
        } else {
            require(!has_password, "prometheus.password_file", "needs username too")?;
        }
        let message = "this is only for names = \"jmx_exporter\"; use export.partitions instead";
        let is_used = self.names == Names::JmxExporter || self.partitions == PartitionDetail::Usual;
        require(is_used, "prometheus.partitions", message)?;

        if !self.metrics || self.listen.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        let message = "an address beyond loopback needs TLS; set cert_file and key_file, or allow_plaintext = true";
        require(has_tls || self.allow_plaintext, "prometheus.listen", message)?;
        let message = "an address beyond loopback needs a login; set username and password_file, or client_ca_file, or allow_anonymous = true";
        let has_login = has_password || self.client_ca_file.is_some();
        require(has_login || self.allow_anonymous, "prometheus.listen", message)
    }
}

/// No name is resolved, so the config alone says whether the address is loopback.
fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let text = match text.trim().split_once(':') {
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        _ => text.trim().into(),
    };
    let address = text.parse::<SocketAddr>().ok().filter(|address| address.port() != 0);
    address
        .ok_or_else(|| D::Error::custom("write an IP address and a port, as in \"127.0.0.1:9404\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TLS: &str = "cert_file = 'c'\nkey_file = 'k'\n";
    const LOGIN: &str = "username = 'u'\npassword_file = 'p'\n";

    fn check(listen: &str, rest: &[&str]) -> Result<(), Invalid> {
        let text = format!("listen = '{listen}'\n{}", rest.concat());
        toml::from_str::<Prometheus>(&text).unwrap().check()
    }

    #[test]
    fn loopback_needs_nothing() {
        for listen in ["127.0.0.1:1", "localhost:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(check(listen, &[]), Ok(()));
        }
    }

    #[test]
    fn any_other_address_needs_tls_and_a_login_or_a_waiver_for_each() {
        let (plain, open) = ("allow_plaintext = true\n", "allow_anonymous = true\n");
        for listen in ["0.0.0.0:1", ":1", "[::]:1", "192.0.2.1:1"] {
            for lacking in [&[][..], &[TLS], &[LOGIN], &[plain], &[open], &[TLS, plain]] {
                assert_eq!(check(listen, lacking).unwrap_err().key, "prometheus.listen");
            }
            let mutual = [TLS, "client_ca_file = 'a'"];
            for enough in [[TLS, LOGIN], [TLS, open], [LOGIN, plain], [plain, open], mutual] {
                assert_eq!(check(listen, &enough), Ok(()));
            }
            assert_eq!(check(listen, &["metrics = false"]), Ok(()));
        }
    }

    #[test]
    fn a_key_that_would_do_nothing_is_refused() {
        for key in ["cert_file", "key_file", "client_ca_file", "username", "password_file"] {
            let refused = check("127.0.0.1:1", &[key, " = 'x'"]).unwrap_err();
            assert_eq!(refused.key, format!("prometheus.{key}"));
        }
        let refused = check("127.0.0.1:1", &["partitions = 'all'"]).unwrap_err();
        assert_eq!(refused.key, "prometheus.partitions");
    }

    #[test]
    fn an_address_is_an_ip_address_and_a_port() {
        for listen in ["9404", "broker:9404", "127.0.0.1", "127.0.0.1:0", "::1:9404"] {
            assert!(toml::from_str::<Prometheus>(&format!("listen = '{listen}'")).is_err());
        }
    }
}
