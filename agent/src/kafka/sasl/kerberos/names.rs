//! A broker's service principal, formed as Java's client forms it.

use std::{
    iter,
    net::{IpAddr, ToSocketAddrs},
};

use itertools::Itertools;

/// What the names depend on.
pub(super) trait Directory {
    /// A value of `krb5.conf`.
    fn setting(&self, section: &str, key: &str) -> Option<String>;
    fn addresses(&self, host: &str) -> Vec<IpAddr>;
    fn name(&self, address: IpAddr) -> Option<String>;
    fn own_host(&self) -> String;
}

impl Directory for super::library::Session {
    fn setting(&self, section: &str, key: &str) -> Option<String> {
        Self::setting(self, section, key)
    }

    fn addresses(&self, host: &str) -> Vec<IpAddr> {
        (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect()
    }

    fn name(&self, address: IpAddr) -> Option<String> {
        super::library::reverse_lookup(address)
    }

    fn own_host(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into()
    }
}

/// The host of the service principal for a client that dials `host`.
pub(super) fn service_host(directory: &impl Directory, host: &str) -> String {
    let name = match host.parse() {
        Ok(address) => confirmed_name(directory, address).unwrap_or(host.into()),
        Err(_) => completed(directory, host).unwrap_or(host.into()),
    };
    name.trim_end_matches('.').to_lowercase()
}

/// No client of a real cluster dials loopback, so the broker's principal has one of these instead.
pub(super) fn other_hosts(directory: &impl Directory, host: &str) -> Vec<String> {
    if host != "localhost" && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return Vec::new();
    }
    let own = directory.own_host();
    let names = canonical_name(directory, &own).into_iter().chain([own]);
    names.map(|name| name.to_lowercase()).filter(|name| name != "localhost").unique().collect()
}

/// `client` is the agent's own principal.
pub(super) fn principal(
    directory: &impl Directory,
    service: &str,
    host: &str,
    client: &str,
) -> String {
    let domains = host.match_indices('.').flat_map(|(at, _)| [&host[at..], &host[at + 1..]]);
    let realm = (iter::once(host).chain(domains))
        .find_map(|name| directory.setting("domain_realm", name))
        .or_else(|| directory.setting("libdefaults", "default_realm"));
    let own_realm = client.rsplit_once('@').map_or("", |(_, realm)| realm);
    format!("{service}/{host}@{}", realm.as_deref().unwrap_or(own_realm))
}

/// A short name gets its domain. An alias stays as it is.
fn completed(directory: &impl Directory, host: &str) -> Option<String> {
    let setting = directory.setting("libdefaults", "dns_canonicalize_hostname");
    if setting.is_some_and(|value| ["false", "no"].contains(&&*value.to_lowercase())) {
        return None;
    }
    let start = format!("{}.", host.to_lowercase());
    canonical_name(directory, host).filter(|name| name.to_lowercase().starts_with(&start))
}

fn canonical_name(directory: &impl Directory, host: &str) -> Option<String> {
    // Java prefers IPv4.
    let address = directory.addresses(host).into_iter().min_by_key(IpAddr::is_ipv6)?;
    confirmed_name(directory, address)
}

/// A name counts only if it leads back to the address.
fn confirmed_name(directory: &impl Directory, address: IpAddr) -> Option<String> {
    directory.name(address).filter(|name| directory.addresses(name).contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds the settings of `krb5.conf`, whose keys differ from section to section.
    struct Fake(&'static [(&'static str, &'static str)]);

    impl Directory for Fake {
        fn setting(&self, _: &str, key: &str) -> Option<String> {
            self.0.iter().find(|(own, _)| *own == key).map(|(_, value)| value.to_string())
        }

        fn addresses(&self, host: &str) -> Vec<IpAddr> {
            let is_known =
                ["k1", "k1.dc.example", "alias.example"].contains(&&*host.to_lowercase());
            Vec::from_iter(is_known.then_some([192, 0, 2, 1].into()))
        }

        fn name(&self, _: IpAddr) -> Option<String> {
            Some("K1.dc.example".into())
        }

        fn own_host(&self) -> String {
            "k1".into()
        }
    }

    #[test]
    fn a_short_name_and_an_address_are_completed_but_an_alias_is_not() {
        for (dialled, expected) in [
            ("k1", "k1.dc.example"),
            ("192.0.2.1", "k1.dc.example"),
            ("192.0.2.2", "192.0.2.2"),
            ("Alias.example", "alias.example"),
            ("unknown.example.", "unknown.example"),
        ] {
            assert_eq!(service_host(&Fake(&[]), dialled), expected);
        }
        assert_eq!(service_host(&Fake(&[("dns_canonicalize_hostname", "false")]), "k1"), "k1");
    }

    #[test]
    fn only_loopback_stands_for_this_hosts_own_names() {
        assert_eq!(other_hosts(&Fake(&[]), "127.0.0.1"), ["k1.dc.example", "k1"]);
        assert!(other_hosts(&Fake(&[]), "192.0.2.1").is_empty());
    }

    #[test]
    fn the_realm_is_that_of_the_longest_domain_or_else_the_default() {
        let realm = |settings| principal(&Fake(settings), "kafka", "k1.dc.example", "agent@OWN");
        assert_eq!(realm(&[]), "kafka/k1.dc.example@OWN");
        assert!(realm(&[("default_realm", "USUAL")]).ends_with("@USUAL"));
        assert!(realm(&[("default_realm", "USUAL"), (".example", "A")]).ends_with("@A"));
        assert!(realm(&[(".example", "A"), ("dc.example", "B")]).ends_with("@B"));
    }
}
