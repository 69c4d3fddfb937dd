//! Each file that the manual shows is read by what would read it in use.

use std::{fs, path::Path, process::Command};

use brokerguard::{collect::JmxAccess, daemon::Setup, files, kafka::Client};
use brokerguard_lab::*;
use toml::Table;

use super::{
    all_hold,
    page::{CHECKOUT, Page, examples},
};
use crate::sandbox::probe;

/// The policies that the examples take a reader to have written.
const THEIRS: [&str; 2] = ["hot-topics", "my-policy"];
/// It has an entry, with no key, for brokerguard/kafka-1.example@EXAMPLE.COM.
const KEYTAB: &[u8] =
    b"\x05\x02\0\0\0\x2d\0\x02\0\x0bEXAMPLE.COM\0\x0bbrokerguard\0\x0fkafka-1.example";

/// An agent's folder, with the files that the examples name.
fn furnished() -> Agent {
    let agent = Agent::stopped("");
    for (name, source) in [
        ("jmx.password", &JmxPort::password_file()),
        ("ca.pem", &Pki::shared().ca_pem),
        ("truststore.p12", &Pki::shared().truststore_p12),
        ("agent.pem", &Pki::agent().cert_pem),
        ("agent.key", &Pki::agent().key_pem),
        ("metrics.crt", &Pki::agent().cert_pem),
        ("metrics.key", &Pki::agent().key_pem),
        ("metrics.password", &JmxPort::password_file()),
    ] {
        agent.folder().write(name, fs::read(source).unwrap());
    }
    let properties = Page::named("docs/kafka-access.md").example("The properties file");
    agent.folder().write("client.properties", properties.replace("...", STORE_PASSWORD));
    agent.folder().write("brokerguard.keytab", KEYTAB);
    agent.folder().write("krb5.conf", "[libdefaults]\ndefault_realm = EXAMPLE.COM\n");
    agent.folder().write("otlp.headers", "Name: value");
    agent.folder().write("payments-slack.url", "https://hooks.example/secret\n");
    agent.folder().write("teams.url", "https://teams.example/secret\n");
    agent.folder().write("pagerduty.key", "secret\n");
    agent
}

/// What `validate` checks, but with the built-in policies compiled once for all examples.
fn validate(example: &str, more: &[(&str, &str)]) -> Result<(), String> {
    let (agent, mut config) = (furnished(), example.replace("$CREDENTIALS_DIRECTORY/", ""));
    let table: Table = example.parse().map_err(|error| format!("{error}"))?;
    for name in THEIRS.iter().filter(|name| example.contains(&format!("[policy.{name}"))) {
        let plugin = probe(name, "1");
        config = config.replace("9f2c…", &files::digest(&plugin)["sha256:".len()..]);
        agent.install_plugin(&format!("{name}.wasm"), &plugin);
    }
    if !table.contains_key("jmx") {
        config += &JmxPort::new(JmxSetup::default()).toml();
    }
    agent.configure(&format!("{config}\n{}", crate::service::PROBE_INPUT));
    more.iter().for_each(|(name, text)| drop(agent.folder().write(name, text)));

    let setup =
        Setup::load(&agent.folder().join("brokerguard.toml")).map_err(|it| it.to_string())?;
    let config = &setup.config;
    JmxAccess::load(&config.jmx).map_err(|invalid| invalid.message)?;
    if let Some(kafka) = &config.kafka {
        Client::new(kafka).check().map_err(|error| error.to_string())?;
    }
    let policy_set =
        warm_loader(setup.series_names()).scan_to_end(&config.plugin_dir, &config.policies());
    let invalid =
        policy_set.invalid().iter().chain(policy_set.unknown_sections()).map(|it| &*it.message);
    invalid.chain(policy_set.errors()).next().map_or(Ok(()), |fault| Err(fault.into()))
}

/// With the policy that it configures.
fn play(scenario: &str) -> Result<(), String> {
    let table: Table = scenario.parse().map_err(|error| format!("{error}"))?;
    let policy = table.get("policy").and_then(|named| named.as_table()?.keys().next());
    let folder = Scratch::new("scenario");
    let mut command = agent_command();
    command.args(["plugin", "test", policy.ok_or("it names no policy")?]);
    command.arg(folder.write("example.toml", scenario)).env("XDG_CACHE_HOME", &*folder);
    let output = command.output().unwrap();
    output.status.success().then_some(()).ok_or(format!("{output:?}"))
}

#[test]
fn every_config_is_valid_and_every_scenario_passes() {
    // That guide's files need the policy that it builds, so `authoring` runs them.
    let blocks = examples("toml").filter(|it| !it.place.starts_with("docs/write-a-policy.md"));
    all_hold(blocks.map(|block| match block.body.contains("[[expect]]") {
        true => (block.place, play(block.body)),
        false => (block.place, validate(block.body, &[])),
    }));
    let packaged = fs::read_to_string(Path::new(CHECKOUT).join("packaging/brokerguard.toml"));
    assert_eq!(validate(&packaged.unwrap(), &[]), Ok(()));
    for wrong in
        ["intervl = '1s'\n", "[policy.capacity.settings]\nnonsense = 1\n", "[policy.none]\n"]
    {
        assert!(validate(wrong, &[]).is_err(), "{wrong}");
    }
}

#[test]
fn every_properties_and_headers_file_is_taken() {
    let kafka = "[kafka]\nbootstrap = '127.0.0.1:9093'\nproperties_file = 'example'\nkrb5_file = 'krb5.conf'\n";
    let otlp = "[otlp]\nendpoint = 'https://collector.example'\nheaders_file = 'example'\n";
    for (language, config) in [("properties", kafka), ("http", otlp)] {
        all_hold(examples(language).map(|block| {
            let file = block.body.replace("...", STORE_PASSWORD).replace("/etc/brokerguard/", "");
            (block.place, validate(config, &[("example", &file)]))
        }));
        assert!(validate(config, &[("example", "wrong\nsecurity.protocol=wrong")]).is_err());
    }
}

#[test]
fn systemd_takes_every_drop_in() {
    let unit = fs::read_to_string(Path::new(CHECKOUT).join("packaging/brokerguard.service"));
    let unit = unit.unwrap().replace("/usr/bin/brokerguard", "/bin/true");
    let verify = |drop_in: &str| {
        let folder = Scratch::new("unit");
        folder.write("brokerguard.service.d/example.conf", drop_in);
        let mut command = Command::new("systemd-analyze");
        command.args(["verify", "--man=no"]).arg(folder.write("brokerguard.service", &unit));
        // A wrong key is only warned of, and this machine's own units may be warned of too.
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        (output.status.success() && !said.contains("brokerguard")).then_some(()).ok_or(said)
    };
    all_hold(examples("ini").map(|block| (block.place, verify(block.body))));
    assert!(verify("[Service]\nLoadCredentail=a:/b").is_err());
}

#[test]
fn every_json_example_is_json() {
    let parse = |text| serde_json::from_str::<serde_json::Value>(text).map_err(|it| it.to_string());
    all_hold(examples("json").map(|block| (block.place, parse(block.body).map(drop))));
}
