use std::process::Command;

use brokerguard_lab::*;
use serde_json::Value;

use super::{as_restricted_user, with_acls};

pub(super) struct DoctorReport(Value);

impl DoctorReport {
    pub(super) fn of(agent: &Agent) -> Self {
        let output = agent.run(&["doctor", "--json"]);
        let report = json_of(&output);
        let code =
            ["ok", "warning", "critical", "unknown"].iter().position(|&it| report["verdict"] == it);
        assert_eq!(output.status.code(), code.map(|code| code as i32));
        Self(report)
    }

    fn find(&self, level: &str, link: &str, words: &str) -> Option<&Value> {
        self.0["items"].as_array().unwrap().iter().find(|item| {
            item["level"] == level
                && item["link"] == link
                && item["text"].as_str().unwrap().contains(words)
        })
    }

    #[track_caller]
    pub(super) fn has(&self, level: &str, link: &str, words: &str) -> &Value {
        self.find(level, link, words)
            .unwrap_or_else(|| panic!("no {level} {link} {words}: {:#}", self.0))
    }
}

#[test]
fn doctor_reports_each_fault_until_its_fix_is_applied() {
    let folder = Scratch::new("doctor");
    let sink = Sink::start();
    let access = folder.write("access", format!("{JMX_USER} readonly\nadmin readwrite\n"));
    let cluster = with_acls(Cluster::builder(KAFKA_4_1))
        .roles(&[Role::Controller, Role::Broker])
        .jvm_flag(&format!("-Dcom.sun.management.jmxremote.access.file={}", access.display()))
        .start();
    let node = cluster.node(2);
    let collector = Collector::stopped(Security::Plain);
    let alertmanager = Alertmanager::running(Security::Plain);
    sink.answer("/", Answer::Status(404));
    let agent = Agent::running(&format!(
        "{}{}[otlp]\nendpoint = {:?}\nprotocol = 'grpc'\n\
         [policy.capacity]\nallow = ['throttle-producer']\n[policy.saturation]\nallow = ['shed-leaders']\n\
         [[route]]\nseverity = 'critical'\nalertmanager_urls = [{:?}, 'http://127.0.0.1:{}']\nwebhook_url = {:?}",
        node.jmx.toml(),
        as_restricted_user(node, &folder),
        collector.grpc_endpoint(),
        alertmanager.url(),
        free_port(),
        sink.url("/hook"),
    ));
    agent.stop();
    agent.install_plugin("broken.wasm", b"not wasm");

    let report = DoctorReport::of(&agent);
    report.has("pass", "jmx", "broker 2");
    report.has("warn", "jmx-audit", "admin may write");
    report.has("warn", "jmx-audit", "keyStorePassword is a JVM flag");
    report.has("pass", "log-dirs", node.log_dirs[0].to_str().unwrap());
    report.has("fail", "collector", "start it");
    report.has("pass", "notifiers", &format!("{} answers", alertmanager.url()));
    report.has("fail", "notifiers", "cannot be reached");
    report.has("pass", "notifiers", "the webhook at");
    report.has("fail", "plugins", "broken.wasm");
    report.has("warn", "agent", "start it");
    report.has("off", "features", "run an agent on each controller");
    assert!(sink.taken("/hook").is_empty() && alertmanager.alerts().is_empty());

    let admin = folder.write("admin.properties", "");
    let bootstrap = cluster.bootstrap();
    let for_actions = "lacks Alter on Cluster, AlterConfigs on Cluster, Create on Topic";
    let lacking = ["Describe on Group *", for_actions].map(|it| report.has("fail", "acls", it));
    for command in lacking.iter().flat_map(|item| item["commands"].as_array().unwrap()) {
        let command = command.as_str().unwrap().replace('\'', "");
        let command = command.replace(&node.listener("LOGIN").to_string(), &bootstrap);
        let command = command.replace("admin.properties", admin.to_str().unwrap());
        cluster
            .tool("org.apache.kafka.tools.AclCommand", &Vec::from_iter(command.split(' ').skip(1)));
    }
    collector.start();
    wait_for("the grants to apply", || {
        DoctorReport::of(&agent).find("fail", "acls", "").cloned().map_or(Ok(()), Err)
    });
    let report = DoctorReport::of(&agent);
    report.has("pass", "acls", "grants for shed-leaders, throttle-producer");
    report.has("note", "acls", "name an open transaction");
    report.has("pass", "collector", "takes metrics");
    report.has("pass", "collector", "takes logs");
    assert!(collector.points().is_empty());

    super::check::a_controller_is_judged_through_any_broker(&cluster);
}

#[test]
fn doctor_audits_the_cluster() {
    let cluster = Cluster::builder(KAFKA_4_1).start();
    let topic = Topic::new("orders").set("leader.replication.throttled.replicas", "0:1");
    cluster.driver().create_topic(topic);
    cluster.driver().set_broker_config(Some(1), "leader.replication.throttled.rate", Some("1000"));
    let agent = Agent::beside(cluster.node(1), "");

    let report = wait_for("the throttle to be set", || {
        let report = DoctorReport::of(&agent);
        report
            .find("warn", "cluster", "1 broker (1) and 1 topic (orders)")
            .is_some()
            .then_some(report)
    });
    report.has("note", "cluster", "only one replica: 1 topic (orders)");
    report.has("pass", "limits", "file descriptors");
    report.has("pass", "limits", "memory maps");
    for command in report.has("warn", "cluster", "throttle")["commands"].as_array().unwrap() {
        let command = command.as_str().unwrap().replace('\'', "");
        let command = command.replace(" --command-config admin.properties", "");
        cluster.tool("kafka.admin.ConfigCommand", &Vec::from_iter(command.split(' ').skip(1)));
    }
    wait_for("the throttle to be gone", || {
        DoctorReport::of(&agent).find("pass", "cluster", "no replication throttle").cloned()
    });
}

#[test]
fn doctor_audits_jmx_as_far_as_it_can_connect() {
    let jvm = StandIn::start(JmxSetup::open());
    let agent = Agent::running(&jvm.jmx.toml());
    let report = DoctorReport::of(&agent);
    report.has("fail", "jmx", "no Kafka beans");
    report.has("warn", "jmx-audit", "TLS is off");
    report.has("warn", "jmx-audit", "authentication is off");
    report.has("pass", "jmx-audit", "loopback only");

    agent.stop();
    agent.configure(&JmxPort { setup: JmxSetup::default(), ..jvm.jmx.clone() }.toml());
    let report = DoctorReport::of(&agent);
    report.has("fail", "jmx", "it is plaintext, not TLS");
    report.has("skip", "jmx-audit", "needs JMX");

    // The JDK puts a plaintext registry on all interfaces, whatever it is told.
    let identity = Pki::shared().issue_for_days("broker", 10);
    let setup = JmxSetup { registry_tls: false, same_port: false, identity, ..JmxSetup::default() };
    let jvm = StandIn::start(setup);
    agent.configure(&jvm.jmx.toml());
    let report = DoctorReport::of(&agent);
    report.has("warn", "jmx-audit", "beyond loopback");
    report.has("warn", "jmx-audit", "the broker's JMX certificate expires at");
}

#[test]
fn the_command_that_doctor_prints_gives_jmx_a_filter_at_the_next_start() {
    let folder = Scratch::new("doctor");
    let file = folder.write("management.properties", "# No filter, and no line end.");
    let flag = format!("-Dcom.sun.management.config.file={}", file.display());
    let start = || StandIn::on(JmxPort::new(JmxSetup::default()), &[&flag]);
    let jvm = start();
    let agent = Agent::running(&jvm.jmx.toml());
    agent.stop();
    let report = DoctorReport::of(&agent);
    let command = &report.has("warn", "jmx-audit", "no deserialization filter")["commands"][0];
    run(Command::new("sh").args(["-c", &command.as_str().unwrap().replace("sudo ", "")]));
    DoctorReport::of(&agent).has("skip", "jmx-audit", "changed since the broker started");

    let jvm = start();
    agent.configure(&jvm.jmx.toml());
    DoctorReport::of(&agent).has("pass", "jmx-audit", "only the classes that its filter lists");
}

#[test]
fn doctor_tries_the_collector_in_the_running_agents_own_environment() {
    let collector = Collector::running(Security::Plain);
    let agent = Agent::stopped(&JmxPort::new(JmxSetup::default()).toml());
    let mut command = agent.command(&["run"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http_endpoint());
    agent.start_as(command);
    DoctorReport::of(&agent).has("pass", "collector", "takes metrics");
    agent.stop();
    DoctorReport::of(&agent).has("off", "features", "export, since");
}
