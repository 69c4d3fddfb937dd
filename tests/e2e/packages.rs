//! What `scripts/package` makes of the test build, installed as an operator would.

mod machine;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use brokerguard::{daemon::Status, model::Stage};
use brokerguard_lab::*;
use machine::Machine;

use crate::docs::page::{CHECKOUT, Page};

const AS_AGENT: &str =
    "setpriv --reuid brokerguard --regid brokerguard --init-groups --no-new-privs --inh-caps=-all";
const UNIT: &str = "/usr/lib/systemd/system/brokerguard.service";
const SETTING: &str =
    r#"setting() { sed -n "s/^$1=//p" /usr/lib/systemd/system/brokerguard.service; }"#;
const SUDO: &str = r#"sudo() { "$@"; }"#;
const PID: &str = "/run/agent.pid";
const KNOWN_TO_RPM_4_14: [&str; 4] =
    ["CompressedFileNames", "FileDigests", "PayloadFilesHavePrefix", "TildeInVersions"];
const THROTTLE: &str = r#"
[policy.probe]
mode = "enforce"
allow = ["throttle-producer"]
settings.do = "wish"
settings.wishes = [{ kind = "throttle-producer", target = { client_id = "packaged" }, value = 50000 }]

[remedy]
throttleable = [{ client_id = "packaged", floor = "1KiB" }]
"#;
/// Each holds on its own line, so that `sh -e` sees it fail.
const IS_INSTALLED_AND_IDLE: &str = r#"
test "$(id -u brokerguard)" -gt 0
test "$(stat -c '%U %a' /usr/bin/brokerguard /etc/brokerguard /etc/brokerguard/plugins | uniq)" = 'root 755'
test -z "$(find /etc/systemd -name 'brokerguard*')"
test -n "$(find /usr/lib/brokerguard/compiled -type f)"
test -s /usr/share/bash-completion/completions/brokerguard
zcat /usr/share/man/man1/brokerguard.1.gz | grep -q '^\.TH'
"#;

static PACKAGES: LazyLock<Scratch> = LazyLock::new(|| {
    let out = Scratch::new("packages");
    progress("scripts/package");
    run(package_command().arg("--out").arg(&*out));
    out
});

fn package_command() -> Command {
    let mut command = Command::new(Path::new(CHECKOUT).join("scripts/package"));
    command.arg("--binary").arg(agent_command().get_program());
    // The test build is linked against this machine's glibc.
    let glibc = run(Command::new("getconf").arg("GNU_LIBC_VERSION"));
    command.env("BROKERGUARD_GLIBC", glibc.trim().trim_start_matches("glibc "));
    command
}

/// A script that does what the manual says under that heading, among the packages.
fn follow(heading: &str) -> String {
    let steps = Page::named("docs/install.md").example(heading);
    format!("{SUDO}\ncd {}\n{steps}", PACKAGES.display())
}

#[test]
fn the_unit_is_hardened_to_2_0_or_better() {
    let unit = Path::new(CHECKOUT).join("packaging/brokerguard.service");
    // The threshold counts in tenths.
    run(Command::new("systemd-analyze")
        .args(["security", "--offline=true", "--threshold=20"])
        .arg(unit));
}

#[test]
fn a_binary_that_needs_a_newer_glibc_than_stated_is_refused() {
    let output = package_command().env("BROKERGUARD_GLIBC", "2.17").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("the packages state 2.17"), "{message}");
}

#[test]
fn the_manual_states_the_glibc_that_the_packages_are_built_for() {
    let script = fs::read_to_string(Path::new(CHECKOUT).join("scripts/package")).unwrap();
    let glibc = script.split("${BROKERGUARD_GLIBC:-").nth(1).unwrap().split('}').next().unwrap();
    let manual = fs::read_to_string(&Page::named("docs/install.md").path).unwrap();
    assert!(manual.contains(&format!("glibc {glibc} or newer")), "the manual states another glibc");
}

#[test]
fn the_deb_does_the_main_job_as_its_own_user_with_the_log_dirs_closed() {
    let (install, machine) = (follow("From the deb"), Machine::new());
    machine.run(&format!("{install}{IS_INSTALLED_AND_IDLE}"));
    let complaints = machine.run(&format!("systemd-analyze verify --man=no {UNIT} 2>&1"));
    assert!(!complaints.contains("brokerguard"), "{complaints}");
    machine.run("touch /etc/brokerguard/proof");
    assert!(!Path::new("/etc/brokerguard/proof").exists(), "the real machine was changed");

    // A cluster of its own, since a throttle has the broker meter every client.
    let cluster = Cluster::builder(KAFKA_4_1).set("quota.window.num", 3).start();
    let collector = Collector::running(Security::Plain);
    let (node, folder) = (cluster.node(1), Scratch::new("deb"));
    close_log_dir(&machine, &node.log_dirs[0]);
    configure(&machine, node, &collector, &folder);
    let agent = start(&machine, &folder.join("agent.log"));
    wait_until("the broker", || status(&machine), |status| status.broker.up);

    cluster.driver().create_topic("packaged");
    cluster.driver().produce("packaged", 25);
    let arrives = |name: &str, labels: &[(&str, &str)], holds: fn(f64) -> bool| {
        wait_until(name, || collector.latest(name, labels), |value| value.is_some_and(holds));
    };
    arrives("kafka.topic.message.count", &[("topic", "packaged")], |count| count == 25.0);
    arrives("kafka.log_dir.usable", &[], |bytes| bytes > 0.0);
    arrives("brokerguard.finding", &[("rule", "under-replicated")], |count| count == 0.0);
    arrives("brokerguard.finding", &[("rule", "disk-low")], |_| true);
    assert_eq!(machine.run("stat -c %U /run/brokerguard/control.sock"), "brokerguard");
    let compiled_here = machine.run("find /var/lib/brokerguard -path '*/compiled/*' -type f");
    assert_eq!(compiled_here, "", "the package has the built-in policies compiled");
    machine.run(&format!("{AS_AGENT} brokerguard ping"));

    an_upgrade_keeps_a_throttle_and_a_stop_undoes_it(&machine, agent, cluster.driver(), &folder);

    let kept =
        "cat /etc/brokerguard/brokerguard.toml; cd /var/lib/brokerguard; cksum journal node.json";
    let before = machine.run(kept);
    machine.run("dpkg --purge brokerguard\ntest ! -e /usr/bin/brokerguard");
    assert_eq!(machine.run(kept), before);
}

fn an_upgrade_keeps_a_throttle_and_a_stop_undoes_it(
    machine: &Machine,
    agent: Process,
    driver: &Driver,
    folder: &Scratch,
) {
    let _traffic = driver.start_producer(Producer::to("packaged").client_id("packaged").rate(300));
    let quota = || driver.quota(&[("client-id", "packaged")], "producer_byte_rate");
    let held =
        || status(machine).actions.into_iter().find(|it| it.state == Stage::Active).map(|it| it.id);
    folder.write("hot-topics.wasm", crate::sandbox::probe("probe", "1"));
    folder.write("throttle.toml", THROTTLE);
    let add_plugin = Page::named("docs/plugins.md").example("Installing one");
    machine.run(&format!(
        "{SUDO}\ncd {}\n{add_plugin}\
         install -m 644 throttle.toml /etc/brokerguard/conf.d\n\
         {AS_AGENT} brokerguard reload",
        folder.display()
    ));
    wait_until("the throttle", quota, Option::is_some);
    let id = wait_for("the action", held);

    let config = "cat /etc/brokerguard/brokerguard.toml /etc/brokerguard/conf.d/*";
    let before = machine.run(config);
    machine.run(&follow("From the deb"));
    assert_eq!(machine.run(config), before);
    machine
        .run(&format!("{SETTING}\nkill -s $(setting RestartKillSignal | cut -c4-) $(cat {PID})"));
    assert!(agent.wait().success(), "{}", agent.log());
    assert!(quota().is_some(), "{}", agent.log());

    let agent = start(machine, &folder.join("upgraded.log"));
    assert_eq!(wait_for("the action to be adopted", held), id);
    assert!(quota().is_some(), "{}", agent.log());
    machine.run(&format!("kill $(cat {PID})"));
    assert!(agent.wait().success(), "{}", agent.log());
    wait_until("the throttle to be undone", quota, Option::is_none);
}

fn status(machine: &Machine) -> Status {
    serde_json::from_str(&machine.run("brokerguard status --json")).unwrap()
}

/// 0750 and the broker's own, in folders that anyone may pass through.
fn close_log_dir(machine: &Machine, dir: &Path) {
    for (each, mode) in dir.ancestors().zip([0o750, 0o755, 0o711]) {
        fs::set_permissions(each, Permissions::from_mode(mode)).unwrap();
    }
    let listed = machine.shell(&format!("{AS_AGENT} ls {}", dir.display())).output().unwrap();
    assert!(String::from_utf8_lossy(&listed.stderr).contains("Permission denied"), "{listed:?}");
}

/// The example config, with the lab's ports, and its secrets readable by the agent's group.
fn configure(machine: &Machine, node: &Node, collector: &Collector, folder: &Scratch) {
    let example = machine.run("cat /usr/share/doc/brokerguard/packaging/brokerguard.toml");
    let config = example
        .replace("127.0.0.1:9999", &node.jmx.address.to_string())
        .replace("127.0.0.1:9092", &node.address().to_string())
        .replace("http://127.0.0.1:4318", &collector.http_endpoint());
    let lab = format!("interval = '1s'\njmx.timeout = '30s'\n{}", crate::service::PROBE_INPUT);
    let files: [(&str, PathBuf); 6] = [
        ("brokerguard.toml", folder.write("brokerguard.toml", config)),
        ("conf.d/lab.toml", folder.write("lab.toml", lab)),
        ("jmx.password", JmxPort::password_file()),
        ("ca.pem", Pki::shared().ca_pem.clone()),
        ("agent.pem", Pki::agent().cert_pem.clone()),
        ("agent.key", Pki::agent().key_pem.clone()),
    ];
    for (name, source) in files {
        let source = source.display();
        machine.run(&format!("install -m 640 -g brokerguard {source} /etc/brokerguard/{name}"));
    }
}

/// As the installed unit says, less the sandbox that only systemd can give.
fn start(machine: &Machine, log: &Path) -> Process {
    let script = format!(
        "{SETTING}\n\
         echo $$ >{PID}\n\
         install -d -o $(setting User) -g $(setting Group) /var/lib/$(setting StateDirectory) /run/$(setting RuntimeDirectory)\n\
         exec {AS_AGENT} $(setting ExecStart)"
    );
    let agent = Process::spawn(machine.shell(&script), log);
    agent.wait_for_log("is running");
    agent
}

#[test]
fn the_rpm_installs_upgrades_and_leaves_the_config_when_erased() {
    // No rpm has installed this machine's own libraries, so rpm does not know that they are there.
    let rpm = r#"rpm() { command rpm --dbpath /run/rpm --nodeps "$@"; }"#;
    let (install, machine) = (follow("From the rpm"), Machine::new());
    let needs = machine.run(&format!(
        "{rpm}\n{install}{IS_INSTALLED_AND_IDLE}\n\
         echo mine >/etc/brokerguard/brokerguard.toml\n\
         rpm --upgrade --replacepkgs brokerguard-*.rpm\n\
         brokerguard --version\n\
         command rpm --dbpath /run/rpm --query --requires brokerguard\n\
         rpm --erase brokerguard\n\
         test ! -e /usr/lib/brokerguard\n\
         test ! -e /usr/bin/brokerguard"
    ));
    assert!(needs.contains("glibc >= "), "{needs}");
    let features = needs.lines().filter_map(|line| line.strip_prefix("rpmlib(")?.split_once(')'));
    for (feature, _) in features {
        assert!(KNOWN_TO_RPM_4_14.contains(&feature), "RHEL 8 may not install this: {needs}");
    }
    assert_eq!(machine.run("cat /etc/brokerguard/brokerguard.toml"), "mine");
}

#[test]
fn the_tarball_unpacks_over_usr_local_with_a_unit_that_finds_its_binary() {
    let (install, machine) = (follow("From the tarball"), Machine::new());
    machine.run(&format!(
        "{install}{install}\
         sha256sum --check SHA256SUMS\n\
         systemd-analyze verify --man=no /usr/local/lib/systemd/system/brokerguard.service"
    ));
    assert_eq!(
        machine.run(&format!("{AS_AGENT} brokerguard --version")),
        concat!("brokerguard ", env!("CARGO_PKG_VERSION"))
    );
}
