//! How well the broker's own JMX is guarded. Whoever may write to it can run code in the broker.

use std::{collections::HashMap, net::SocketAddr};

use brokerguard_jmx::Authentication;

use super::report::{Item, Link};

const AUDIT: Link = Link::JmxAudit;
const RENEW: &str = "`brokerguard init --new-jmx` makes safe settings";

/// Where it can, this holds what the JVM was seen to do, not what it was told.
#[derive(Clone)]
pub(super) struct Guards {
    pub tls: bool,
    pub checked: Authentication,
    /// The registry's and the connector's sockets.
    pub bound: Vec<SocketAddr>,
    /// The access file, or why it is not known.
    pub roles: Result<HashMap<String, String>, String>,
    pub local_only: bool,
    pub password_property: Option<String>,
}

pub(super) fn judge(guards: &Guards) -> Vec<Item> {
    let tls = match guards.tls {
        true => AUDIT.pass("TLS is on"),
        false => AUDIT.warn(format!("TLS is off; {RENEW}")),
    };
    let login = match guards.checked {
        Authentication { password: true, certificate: true } => AUDIT.pass("it takes a password and a certificate"),
        Authentication { password: true, .. } => AUDIT.pass("it takes a password"),
        Authentication { certificate: true, .. } => AUDIT.warn(
            "with no login there are no roles, so any certificate that it trusts may write; set com.sun.management.jmxremote.authenticate=true",
        ),
        _ => AUDIT.warn(format!("authentication is off, so anyone who connects may write; {RENEW}")),
    };
    let reach = exposure(&guards.bound).unwrap_or_else(|| match guards.bound.is_empty() {
        true => AUDIT.skip("where it listens: its sockets are not in /proc/net"),
        false => AUDIT.pass("it listens on loopback only"),
    });
    let roles = guards.checked.password.then(|| roles(&guards.roles));
    let local = (!guards.local_only).then(|| {
        AUDIT.warn("the JDK's local connector, which has no login, takes remote peers; drop com.sun.management.jmxremote.local.only=false")
    });
    let password = guards.password_property.as_ref().map(|key| {
        AUDIT.warn(format!(
            "{key} is a JVM flag, which others can see; move it to the file of com.sun.management.jmxremote.ssl.config.file"
        ))
    });
    [tls, login, reach].into_iter().chain(roles).chain(local).chain(password).collect()
}

pub(super) fn exposure(bound: &[SocketAddr]) -> Option<Item> {
    let open = bound.iter().filter(|address| !address.ip().is_loopback()).map(ToString::to_string);
    let open = Some(Vec::from_iter(open).join(" and ")).filter(|open| !open.is_empty())?;
    Some(AUDIT.warn(format!(
        "it listens beyond loopback, at {open}; set com.sun.management.jmxremote.host=127.0.0.1 and, with TLS, registry.ssl=true"
    )))
}

fn roles(roles: &Result<HashMap<String, String>, String>) -> Item {
    let roles = match roles {
        Ok(roles) => roles,
        Err(why) => {
            return AUDIT.skip(format!("whether a role may write: {why}; run this as root"));
        }
    };
    let writers = roles.iter().filter(|(_, access)| access.trim_start().starts_with("readwrite"));
    let mut writers: Vec<_> = writers.map(|(role, _)| &**role).collect();
    writers.sort_unstable();
    match writers.is_empty() {
        true => AUDIT.pass("every role is read-only"),
        false => AUDIT.warn(format!(
            "{} may write; make that readonly in the JMX access file, since the agent only reads",
            writers.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::report::Level, *};

    #[test]
    fn each_gap_is_one_item_and_sound_guards_have_none() {
        let role = |access: &str| Ok([("a".to_owned(), access.to_owned())].into());
        let sound = Guards {
            tls: true,
            checked: Authentication { certificate: true, password: true },
            bound: vec!["127.0.0.1:1".parse().unwrap(), "[::1]:2".parse().unwrap()],
            roles: role("readonly"),
            local_only: true,
            password_property: None,
        };
        let gaps = |guards| {
            Vec::from_iter(judge(&guards).into_iter().filter(|it| it.level != Level::Pass))
        };
        assert_eq!(gaps(sound.clone()), []);
        let (certificate, any) =
            (Authentication { certificate: true, password: false }, "[::]:2".parse().unwrap());
        for (guards, level, words) in [
            (Guards { tls: false, ..sound.clone() }, Level::Warn, "TLS is off"),
            (
                Guards { checked: Authentication::default(), ..sound.clone() },
                Level::Warn,
                "authentication is off",
            ),
            (Guards { checked: certificate, ..sound.clone() }, Level::Warn, "there are no roles"),
            (
                Guards { bound: vec![sound.bound[0], any], ..sound.clone() },
                Level::Warn,
                "at [::]:2;",
            ),
            (Guards { bound: Vec::new(), ..sound.clone() }, Level::Skip, "where it listens"),
            (
                Guards { roles: role("readwrite create x.*"), ..sound.clone() },
                Level::Warn,
                "a may write",
            ),
            (
                Guards { roles: Err("shut".into()), ..sound.clone() },
                Level::Skip,
                "shut; run this as root",
            ),
            (Guards { local_only: false, ..sound.clone() }, Level::Warn, "local connector"),
            (
                Guards { password_property: Some("p".into()), ..sound.clone() },
                Level::Warn,
                "p is a JVM flag",
            ),
        ] {
            let gaps = gaps(guards);
            assert!(
                matches!(&gaps[..], [gap] if gap.level == level && gap.text.contains(words)),
                "{gaps:?}"
            );
        }
    }
}
