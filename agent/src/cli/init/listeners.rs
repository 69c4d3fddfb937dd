//! Which of the broker's listeners the agent uses.

use std::net::IpAddr;

use anyhow::{Context, bail};

use super::broker::Broker;
use crate::kafka::Address;

pub(super) struct Listener {
    pub name: String,
    pub protocol: String,
    /// As `kafka.bootstrap`.
    pub address: String,
    /// The name that clients know it by, if it has TLS and that is not the host of `address`.
    pub server_name: Option<String>,
}

/// Those that serve clients, in the order written.
pub(super) fn all(broker: &Broker) -> anyhow::Result<Vec<Listener>> {
    let urls = |key| -> anyhow::Result<Vec<_>> {
        let bad =
            |url| format!("{}: {key}: {url:?} is not NAME://HOST:PORT", broker.file.display());
        broker.list(key).into_iter().map(|url| parse(url).with_context(|| bad(url))).collect()
    };
    let (mut bound, advertised) = (urls("listeners")?, urls("advertised.listeners")?);
    if bound.is_empty() {
        bound.push(("PLAINTEXT".into(), "", 9092));
    }
    let reserved = ["controller.listener.names", "control.plane.listener.name"];
    let reserved = reserved.map(|key| broker.list(key)).concat();
    bound.retain(|(name, ..)| !reserved.iter().any(|each| each.eq_ignore_ascii_case(name)));

    let listeners = bound.into_iter().map(|(name, host, port)| {
        let mapped = broker.list("listener.security.protocol.map").into_iter().find_map(|pair| {
            pair.rsplit_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case(&name))
        });
        let protocol = mapped.map_or(name.clone(), |(_, protocol)| protocol.trim().to_uppercase());
        let is_any = host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let host = if is_any { "127.0.0.1" } else { host };
        let known_as = advertised.iter().find(|(own, ..)| *own == name).map(|&(_, host, _)| host);
        // Kafka advertises this machine's name where it is given none.
        let machine = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let known_as = known_as.filter(|it| !it.is_empty()).map(String::from);
        let known_as = known_as.or_else(|| is_any.then(machine));
        Listener {
            server_name: known_as.filter(|it| protocol.ends_with("SSL") && it != host),
            address: Address { host: host.into(), port }.to_string(),
            name,
            protocol,
        }
    });
    Ok(listeners.collect())
}

/// `protocol` is that of the agent's client properties, if it has any. None means that every
/// listener needs such a file.
pub(super) fn choose<'a>(
    all: &'a [Listener],
    name: Option<&str>,
    protocol: Option<&str>,
) -> anyhow::Result<Option<&'a Listener>> {
    let wanted = protocol.unwrap_or("PLAINTEXT");
    let chosen = all.iter().find(|each| {
        name.is_none_or(|name| each.name.eq_ignore_ascii_case(name))
            && each.protocol.eq_ignore_ascii_case(wanted)
    });
    if chosen.is_none() && (name.is_some() || protocol.is_some()) {
        bail!(
            "the broker has no {wanted} listener{}, only {}; check --listener and --client-properties",
            name.map(|name| format!(" named {name}")).unwrap_or_default(),
            describe(all)
        );
    }
    Ok(chosen)
}

pub(super) fn describe(all: &[Listener]) -> String {
    let each = all.iter().map(|it| format!("{} ({}, {})", it.name, it.address, it.protocol));
    Some(Vec::from_iter(each).join(", ")).filter(|it| !it.is_empty()).unwrap_or("none".into())
}

fn parse(url: &str) -> Option<(String, &str, u16)> {
    let (name, address) = url.split_once("://")?;
    let (host, port) = address.rsplit_once(':')?;
    Some((name.to_uppercase(), host.trim_matches(['[', ']']), port.parse().ok()?))
}
