//! Which of the broker's listeners the agent uses.

use std::{net::IpAddr, process::Command};

use anyhow::{Context, bail};
use itertools::Itertools;

use crate::{
    cli::host::Broker,
    files,
    kafka::{Address, ClientFile, LoginFiles},
};

const ADVERTISED: &str = "advertised.listeners";
const PROTOCOLS: &str = "listener.security.protocol.map";
const RESERVED: [&str; 2] = ["controller.listener.names", "control.plane.listener.name"];

pub(super) struct Listener {
    pub name: String,
    pub protocol: String,
    /// The value for `kafka.bootstrap`.
    pub address: Address,
    /// The host that clients are given, if any is. An empty one stands for this machine's name.
    advertised: Option<String>,
}

/// The listeners that serve clients, in the order written.
pub(super) fn all(broker: &Broker) -> anyhow::Result<Vec<Listener>> {
    broker.require(&["listeners", PROTOCOLS])?;
    broker.require(&RESERVED)?;
    let mut bound = urls(broker, "listeners")?;
    if bound.is_empty() {
        bound.push(("PLAINTEXT".into(), "", 9092));
    }
    // Only TLS and Kerberos need the advertised host, so `server_name` insists on it.
    let is_known = broker.require(&[ADVERTISED]).is_ok();
    let mut advertised = if is_known { urls(broker, ADVERTISED)? } else { Vec::new() };
    if advertised.is_empty() {
        advertised.clone_from(&bound);
    }
    let reserved = RESERVED.map(|key| broker.list(key)).concat();
    bound.retain(|(name, ..)| !reserved.iter().any(|each| each.eq_ignore_ascii_case(name)));

    let listeners = bound.into_iter().map(|(name, host, port)| {
        let mapped = broker.list(PROTOCOLS).into_iter().find_map(|pair| {
            pair.rsplit_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case(&name))
        });
        let protocol = mapped.map_or(name.clone(), |(_, protocol)| protocol.trim().to_uppercase());
        let known_as = advertised.iter().find(|(own, ..)| *own == name);
        let host = if is_any(host) { "127.0.0.1" } else { host };
        Listener {
            advertised: known_as.map(|&(_, host, _)| if is_any(host) { "" } else { host }.into()),
            address: Address { host: host.into(), port },
            name,
            protocol,
        }
    });
    Ok(listeners.collect())
}

/// None means that every listener needs a `client` file.
pub(super) fn choose<'a>(
    all: &'a [Listener],
    broker: &Broker,
    name: Option<&str>,
    client: Option<&ClientFile>,
) -> anyhow::Result<Option<&'a Listener>> {
    let wanted = client.map_or("PLAINTEXT", |client| &client.protocol);
    let fitting = all.iter().filter(|each| {
        name.is_none_or(|name| each.name.eq_ignore_ascii_case(name)) && each.protocol == wanted
    });
    // These are the drawbacks, the worst first. Among equal listeners, the first is chosen.
    let chosen = fitting.min_by_key(|each| {
        [
            client.is_some_and(|client| each.would_refuse(client, broker)),
            each.advertised.is_none(),
            each.advertised.as_deref().is_some_and(is_loopback),
            each.is_between_brokers(broker),
        ]
    });
    if chosen.is_none() && (name.is_some() || client.is_some()) {
        let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
        let fix = "check --listener and --client-properties";
        bail!("the broker has no {wanted} listener{named}, only {}; {fix}", describe(all));
    }
    Ok(chosen)
}

/// The broker's `krb5.conf` serves the agent too, but its JAAS file holds the broker's own login.
pub(super) fn login_files(broker: &Broker) -> LoginFiles {
    let brokers = broker.process.as_ref().and_then(|process| {
        let flag = process.system_properties().remove(LoginFiles::KRB5_FLAG)?;
        Some(process.absolute(flag.as_ref())).filter(|file| file.is_file())
    });
    let callers = LoginFiles::from_environment();
    LoginFiles { krb5: callers.krb5.or(brokers), jaas: callers.jaas }
}

pub(super) fn describe(all: &[Listener]) -> String {
    let mut each = all.iter().map(|it| format!("{} ({}, {})", it.name, it.address, it.protocol));
    if all.is_empty() { "none".into() } else { each.join(", ") }
}

impl Listener {
    /// The name that clients know it by, if TLS or Kerberos needs it and `address` has another.
    pub(super) fn server_name(
        &self,
        broker: &Broker,
        client: Option<&ClientFile>,
    ) -> anyhow::Result<Option<String>> {
        if !self.protocol.ends_with("SSL") && !client.is_some_and(ClientFile::uses_kerberos) {
            return Ok(None);
        }
        broker.require(&[ADVERTISED])?;
        let name = match self.advertised.as_deref() {
            Some("") => Some(machine_name(broker)),
            name => name.map(String::from),
        };
        Ok(name.filter(|name| *name != self.address.host))
    }

    /// The inter-broker listener often has its own authority and logins, which no client is given.
    fn is_between_brokers(&self, broker: &Broker) -> bool {
        let named = broker.get("inter.broker.listener.name");
        let name = named.or(broker.get("security.inter.broker.protocol")).unwrap_or("PLAINTEXT");
        self.name.eq_ignore_ascii_case(name)
    }

    fn would_refuse(&self, client: &ClientFile, broker: &Broker) -> bool {
        let own = |key| broker.get(&format!("listener.name.{}.{key}", self.name.to_lowercase()));
        let client_auth = match self.protocol.as_str() {
            "SSL" => own("ssl.client.auth").or(broker.get("ssl.client.auth")),
            // Kafka applies the broker-wide key to no listener that has a login.
            "SASL_SSL" => own("ssl.client.auth"),
            _ => None,
        };
        let wants_certificate = client_auth.is_some_and(|it| it.eq_ignore_ascii_case("required"));
        if wants_certificate && !client.has_certificate {
            return true;
        }
        let offered = own("sasl.enabled.mechanisms").or(broker.get("sasl.enabled.mechanisms"));
        let mut offered = offered.unwrap_or("GSSAPI").split(',').map(str::trim);
        client.mechanism.as_ref().is_some_and(|used| !offered.any(|each| each == used))
    }
}

/// What Kafka advertises where it is given no host: the name of this machine's first address.
fn machine_name(broker: &Broker) -> String {
    let contained = broker.process.as_ref().filter(|process| process.has_own("uts"));
    if let Some(process) = contained
        && let Ok(Ok(name)) =
            process.user.act(|| files::read_text(&process.locate("/etc/hostname".as_ref())))
    {
        return name.trim().into();
    }
    let short = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let look_up = |database: &str, key: &str, column: usize| {
        let output = Command::new("getent").args([database, "--", key]).output().ok()?;
        String::from_utf8(output.stdout).ok()?.split_whitespace().nth(column).map(String::from)
    };
    match look_up("ahostsv4", &short, 0) {
        Some(address) => look_up("hosts", &address, 1).unwrap_or(address),
        None => short,
    }
}

fn is_any(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// If brokers advertise such a host, the agent can reach no other broker.
fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn urls<'a>(broker: &'a Broker, key: &str) -> anyhow::Result<Vec<(String, &'a str, u16)>> {
    let bad = |url: &str| {
        let hint = if url.contains("${") {
            "; declare its provider in config.providers"
        } else if url.contains(['"', '\'']) {
            "; in a properties file, put no quotes around a value"
        } else {
            ""
        };
        format!("{}: {key}: {url:?} is not NAME://HOST:PORT{hint}", broker.file.display())
    };
    broker.list(key).into_iter().map(|url| parse(url).with_context(|| bad(url))).collect()
}

fn parse(url: &str) -> Option<(String, &str, u16)> {
    let (name, address) = url.split_once("://")?;
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    // Kafka takes no other characters in a host.
    if !host.chars().all(|c| c.is_ascii_alphanumeric() || "-%._:".contains(c)) {
        return None;
    }
    Some((name.to_uppercase(), host, port.parse().ok()?))
}
