//! What the operator is told when the agent cannot get in, and that it gets in once that is mended.

use std::fs;

use brokerguard::engine::Health;
use brokerguard_lab::*;

const WRONG: &str = "not-the-secret";

/// `toml` without the lines of `keys`, and with `more`.
fn changed(toml: &str, keys: &[&str], more: &str) -> String {
    let kept = toml.lines().filter(|line| !keys.iter().any(|key| line.starts_with(key)));
    kept.chain([more]).collect::<Vec<_>>().join("\n")
}

fn presenting(toml: &str, identity: &Identity) -> String {
    let files = format!("cert_file = {:?}\nkey_file = {:?}", identity.cert_pem, identity.key_pem);
    changed(toml, &["cert_file", "key_file"], &files)
}

/// The line is in the log once and in `status`, the agent runs on, and no secret is anywhere.
#[track_caller]
fn assert_explains(config: &str, words: &[&str]) -> Agent {
    let agent = Agent::running(config);
    let says_it = |line: &str| words.iter().all(|word| line.contains(word));
    let status = agent.wait_for_status(&format!("{words:?}"), |status| {
        status.broker.error.as_deref().is_some_and(says_it)
    });
    assert_eq!((status.health, status.broker.up), (Health::Unknown, false));
    agent.wait_for_rounds(1);

    let log = agent.log();
    assert_eq!(log.lines().filter(|line| says_it(line)).count(), 1, "{log}");
    let command_line =
        fs::read_to_string(format!("/proc/{}/cmdline", agent.process().pid())).unwrap();
    let shown = String::from_utf8(agent.run(&["status", "--json"]).stdout).unwrap();
    for secret in [JMX_PASSWORD, STORE_PASSWORD, WRONG] {
        assert!(![&log, &command_line, &shown].iter().any(|text| text.contains(secret)));
    }
    agent
}

#[test]
fn each_refusal_by_a_secured_jvm_names_its_setting() {
    let jvm = StandIn::start(JmxSetup::default());
    let good = jvm.jmx.toml();
    let stranger = Pki::new("stranger");
    let files = Scratch::new("files");
    let wrong = files.write("wrong", WRONG);
    let no_certificate = ["cert_file", "key_file"];
    let store = format!(
        "keystore_file = {:?}\nkeystore_password_file = {wrong:?}",
        Pki::agent().keystore_p12
    );

    let cases: [(String, &[&str]); 10] = [
        (
            changed(&good, &["password_file"], &format!("password_file = {wrong:?}")),
            &["login refused", "jmx.password_file"],
        ),
        (changed(&good, &["password_file", "username"], ""), &["requires a login", "jmx.username"]),
        (
            changed(&good, &["password_file"], "password_file = 'nowhere'"),
            &["jmx.password_file", "nowhere", "No such file"],
        ),
        (
            changed(&good, &["ca_file"], &format!("ca_file = {:?}", stranger.ca_pem)),
            &["not trusted", "jmx.ca_file"],
        ),
        (
            changed(&good, &[], "server_name = 'other.example'"),
            &["another name", "jmx.server_name"],
        ),
        (changed(&good, &no_certificate, ""), &["requires a client certificate", "jmx.cert_file"]),
        (presenting(&good, &stranger.issue("agent")), &["does not trust", "jmx.cert_file"]),
        (
            presenting(&good, &Pki::shared().issue_expired("agent")),
            &["agent's certificate has expired", "jmx.cert_file"],
        ),
        (
            changed(&good, &no_certificate, &store),
            &[".p12", "password is wrong", "jmx.keystore_password_file"],
        ),
        (
            changed(&good, &["ca_file", "cert_file", "key_file"], "insecure = true"),
            &["requires TLS", "jmx.ca_file"],
        ),
    ];
    for (config, words) in cases {
        assert_eq!(assert_explains(&config, words).value("kafka.broker.reachable", &[]), Some(1.0));
    }
}

#[test]
fn a_closed_port_is_a_broker_that_is_down() {
    let port = JmxPort::new(JmxSetup::default());
    let address = port.address.to_string();
    let agent = assert_explains(
        &port.toml(),
        &["registry port", &address, "connection refused", "jmx.address"],
    );
    assert_eq!(agent.value("kafka.broker.reachable", &[]), Some(0.0));
}

#[test]
fn an_expired_broker_certificate_is_blindness_until_the_broker_really_dies() {
    let identity = Pki::shared().issue_expired("broker");
    let jvm = StandIn::start(JmxSetup { identity, ..JmxSetup::default() });
    let config = format!("[policy_defaults]\nhold = '3s'\n{}", jvm.jmx.toml());
    let agent = Agent::running(&config);
    let blind = agent.wait_for_firing("blind");
    assert!(
        blind.summary.contains("broker's certificate has expired")
            && blind.summary.contains("keyStore")
    );
    assert!(agent.status().findings.iter().all(|each| &*each.rule != "broker-down"));

    drop(jvm);
    agent.wait_for_firing("broker-down");
}

#[test]
fn plaintext_that_the_config_permits_gives_a_warning() {
    let jvm = StandIn::start(JmxSetup::open());
    let guarded = JmxPort { setup: JmxSetup::default(), ..jvm.jmx.clone() };
    assert_explains(&guarded.toml(), &["plaintext, not TLS", "jmx.insecure"]);

    let agent = Agent::running(&jvm.jmx.toml());
    let status = agent.wait_for_status("the JVM", |status| status.broker.up);
    assert!(status.warnings.iter().any(|each| each.starts_with("jmx.insecure = true")));
    assert!(agent.log().contains("WARN jmx.insecure = true"), "{}", agent.log());
}

#[test]
fn a_jvm_that_checks_nothing_is_refused_whatever_the_agent_offers() {
    let jvm = StandIn::start(JmxSetup {
        client_certificate: false,
        password: false,
        ..JmxSetup::default()
    });
    let offering_all = JmxPort { setup: JmxSetup::default(), ..jvm.jmx.clone() };
    assert_explains(&offering_all.toml(), &["lets anyone in", "jmx.insecure"]);
}

#[test]
fn files_that_are_swapped_while_running_apply_at_the_next_connect() {
    let jvm = StandIn::start(JmxSetup::default());
    let files = Scratch::new("files");
    let put = |name: &str, from: &std::path::Path| files.write(name, fs::read(from).unwrap());
    let stores = format!(
        "truststore_file = {:?}\ntruststore_password_file = {store_password:?}\nkeystore_file = {:?}\nkeystore_password_file = {store_password:?}\npassword_file = {:?}",
        put("trust", &Pki::shared().truststore_jks()),
        put("keys", &Pki::shared().issue_expired("agent").keystore_p12),
        files.write("password", WRONG),
        store_password = files.write("store-password", format!("{STORE_PASSWORD}\r\n")),
    );
    let config =
        changed(&jvm.jmx.toml(), &["ca_file", "cert_file", "key_file", "password_file"], &stores);
    let agent = assert_explains(&config, &["has expired", "jmx.keystore_file"]);

    put("keys", &Pki::agent().keystore_jks());
    put("password", &JmxPort::password_file());
    agent.wait_for_status("the new files to work", |status| status.broker.up);
}

#[test]
fn a_renewed_certificate_ends_its_alert_with_no_restart() {
    let jvm = StandIn::start(JmxSetup::default());
    let files = Scratch::new("renewal");
    let install = |days| {
        let issued = Pki::shared().issue_for_days("agent", days);
        let copy = |name, path| files.write(name, fs::read(path).unwrap());
        Identity {
            cert_pem: copy("agent.pem", &issued.cert_pem),
            key_pem: copy("agent.key", &issued.key_pem),
            ..issued.clone()
        }
    };
    let jmx = presenting(&jvm.jmx.toml(), &install(7));
    let agent = Agent::running(&format!("policy_defaults.hold = '0s'\n{jmx}"));
    agent.wait_for_firing("certificate-expiring");
    install(365);
    agent.run(&["reload"]);
    agent.wait_for_resolved("certificate-expiring");
}
