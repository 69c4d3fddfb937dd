//! Audits the security of the broker's JMX. Whoever may write to it can run code in the broker.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use brokerguard_jmx::Authentication;
use itertools::Itertools;

use super::report::{CheckResult, Component};
use crate::{
    cli::host::{JmxFlags, SERIAL_FILTER, SERIAL_FILTER_KEY, is_allow_list},
    model::text::quoted,
};

const AUDIT: Component = Component::JmxAudit;
pub(super) const UNREADABLE_FIX: &str =
    "run this as root, and restart the broker if the file has changed";
const RUN_INIT: &str = "run `brokerguard init --new-jmx` to create secure settings";

/// Where possible, this holds what the JVM was seen to do, and not what its settings say.
#[derive(Clone)]
pub(super) struct JmxSecurity {
    pub tls: bool,
    pub checked: Authentication,
    /// The registry's and the connector's sockets.
    pub bound: Vec<SocketAddr>,
    /// The access file, or why it is not known.
    pub roles: Result<HashMap<String, String>, String>,
    pub password_property: Option<String>,
    pub flags: JmxFlags,
    pub working_dir: PathBuf,
}

pub(super) fn judge(security: &JmxSecurity) -> Vec<CheckResult> {
    let tls = if security.tls {
        AUDIT.pass("TLS is on")
    } else {
        AUDIT.warn(format!("TLS is off; {RUN_INIT}"))
    };
    let filter = filter(&security.flags, &security.working_dir);
    let mut items = vec![tls, login(security.checked), addresses(&security.bound), filter];
    if security.checked.password {
        items.push(roles(&security.roles));
    }
    if !security.flags.is_on("local.only") {
        items.push(AUDIT.warn("the JDK's local connector has no login, and accepts remote clients; remove com.sun.management.jmxremote.local.only=false"));
    }
    if let Some(key) = &security.password_property {
        items.push(AUDIT.warn(format!("{key} is a JVM flag, which other users can see; move it to the file named by com.sun.management.jmxremote.ssl.config.file")));
    }
    items
}

fn login(checked: Authentication) -> CheckResult {
    match (checked.password, checked.certificate) {
        (true, true) => AUDIT.pass("JMX requires a password and a certificate"),
        (true, false) => AUDIT.pass("JMX requires a password"),
        (false, true) => AUDIT.warn("JMX has no login, so there are no roles and any trusted certificate may write; set com.sun.management.jmxremote.authenticate=true"),
        (false, false) => AUDIT.warn(format!("authentication is off, so anyone who connects may write; {RUN_INIT}")),
    }
}

/// Checks which classes a client may have the JVM deserialize.
fn filter(flags: &JmxFlags, working_dir: &Path) -> CheckResult {
    let key = format!("com.sun.management.jmxremote.{SERIAL_FILTER_KEY}");
    if flags.system("java.specification.version") == Some("1.8") {
        return AUDIT.off(format!(
            "the deserialization filter is off, because Java 8 ignores {key}; run the broker on a newer Java"
        ));
    }
    let pass = AUDIT.pass("JMX deserializes only the classes that its filter lists");
    match flags.get(SERIAL_FILTER_KEY) {
        None | Some("") => {}
        Some(pattern) if is_allow_list(pattern) => return pass,
        Some(_) => return AUDIT.warn(format!(
            "the deserialization filter allows every class that it does not name; set {key} to a list of classes that ends in !*"
        )),
    }
    let Some(file) = &flags.file else {
        let why =
            flags.read_error.as_deref().unwrap_or("its JDK's management.properties is not known");
        return AUDIT
            .skip(format!("cannot check the deserialization filter: {why}; {UNREADABLE_FIX}"));
    };
    // With no filter of its own, JMX has that of the whole JVM.
    if flags.system("jdk.serialFilter").is_some_and(is_allow_list) {
        return pass;
    }
    let open = "JMX has no deserialization filter, so a client that connects can make the broker deserialize any class";
    if !flags.has_own_file() {
        return AUDIT.warn(format!("{open}; set {key}, or {RUN_INIT}"));
    }
    let line = quoted(&format!("{key}={SERIAL_FILTER}"));
    let file = quoted(&working_dir.join(file).to_string_lossy());
    let fix = "add a filter with this command, and restart the broker when it is safe to stop";
    let commands = vec![format!("printf '\\n%s\\n' {line} | sudo tee -a {file}")];
    CheckResult { commands, ..AUDIT.warn(format!("{open}; {fix}:")) }
}

pub(super) fn addresses(bound: &[SocketAddr]) -> CheckResult {
    if bound.is_empty() {
        return AUDIT
            .skip("cannot check where JMX listens, since its sockets are not in /proc/net");
    }
    let open = bound.iter().filter(|address| !address.ip().is_loopback()).join(" and ");
    if open.is_empty() {
        return AUDIT.pass("JMX listens on loopback only");
    }
    AUDIT.warn(format!("JMX listens beyond loopback, at {open}; set com.sun.management.jmxremote.host=127.0.0.1 and, with TLS, registry.ssl=true"))
}

fn roles(roles: &Result<HashMap<String, String>, String>) -> CheckResult {
    let roles = match roles {
        Ok(roles) => roles,
        Err(why) => return AUDIT.skip(format!("cannot check whether a role may write: {why}")),
    };
    let writers = roles.iter().filter(|(_, access)| access.trim_start().starts_with("readwrite"));
    let writers = writers.map(|(role, _)| role).sorted().collect_vec();
    if writers.is_empty() {
        return AUDIT.pass("every role is read-only");
    }
    let fix = "the agent only reads, so change readwrite to readonly in the JMX access file";
    AUDIT.warn(format!("the role {} may write; {fix}", writers.iter().join(", ")))
}

#[cfg(test)]
mod tests {
    use super::{super::report::Level, *};

    #[test]
    fn each_weakness_gives_exactly_one_result() {
        let role = |access: &str| Ok([("a".to_owned(), access.to_owned())].into());
        let in_jdk_file = |key: &str, value: &str| {
            let filter =
                (format!("com.sun.management.jmxremote.{SERIAL_FILTER_KEY}"), SERIAL_FILTER.into());
            let file = [filter, (format!("com.sun.management.jmxremote.{key}"), value.into())];
            JmxFlags::new(HashMap::new(), Some("/jdk".as_ref()), |_| Ok(file.clone().into()))
        };
        let filter = |pattern| in_jdk_file(SERIAL_FILTER_KEY, pattern);
        let secure = JmxSecurity {
            tls: true,
            checked: Authentication { certificate: true, password: true },
            bound: vec!["127.0.0.1:1".parse().unwrap(), "[::1]:2".parse().unwrap()],
            roles: role("readonly"),
            password_property: None,
            flags: filter(SERIAL_FILTER),
            working_dir: "/".into(),
        };
        let weaknesses = |security| {
            Vec::from_iter(judge(&security).into_iter().filter(|it| it.level != Level::Pass))
        };
        assert_eq!(weaknesses(secure.clone()), []);
        let certificate = Authentication { certificate: true, password: false };
        let any = "[::]:2".parse().unwrap();
        for (security, level, words) in [
            (JmxSecurity { tls: false, ..secure.clone() }, Level::Warn, "TLS is off"),
            (
                JmxSecurity { checked: Authentication::default(), ..secure.clone() },
                Level::Warn,
                "authentication is off",
            ),
            (
                JmxSecurity { checked: certificate, ..secure.clone() },
                Level::Warn,
                "there are no roles",
            ),
            (
                JmxSecurity { bound: vec![secure.bound[0], any], ..secure.clone() },
                Level::Warn,
                "at [::]:2;",
            ),
            (JmxSecurity { bound: Vec::new(), ..secure.clone() }, Level::Skip, "where JMX listens"),
            (
                JmxSecurity { roles: role("readwrite create x.*"), ..secure.clone() },
                Level::Warn,
                "a may write",
            ),
            (
                JmxSecurity { roles: Err("closed".into()), ..secure.clone() },
                Level::Skip,
                "may write: closed",
            ),
            (JmxSecurity { flags: filter(""), ..secure.clone() }, Level::Warn, "no deserial"),
            (
                JmxSecurity { flags: filter("!a.*"), ..secure.clone() },
                Level::Warn,
                "allows every class",
            ),
            (
                JmxSecurity { flags: filter("*;!*"), ..secure.clone() },
                Level::Warn,
                "allows every class",
            ),
            (
                JmxSecurity { flags: JmxFlags::default(), ..secure.clone() },
                Level::Skip,
                "management.properties is not known",
            ),
            (
                JmxSecurity { flags: in_jdk_file("local.only", "false"), ..secure.clone() },
                Level::Warn,
                "local connector",
            ),
            (
                JmxSecurity { password_property: Some("p".into()), ..secure.clone() },
                Level::Warn,
                "p is a JVM flag",
            ),
        ] {
            let weaknesses = weaknesses(security);
            assert!(
                matches!(&weaknesses[..], [weakness] if weakness.level == level && weakness.text.contains(words)),
                "{weaknesses:?}"
            );
        }
    }
}
