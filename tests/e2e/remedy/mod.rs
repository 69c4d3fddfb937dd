//! Actions on real brokers. The probe plugin wishes for whatever a test says.

mod crashes;
mod fleet;
mod one_broker;
mod outages;
mod relay;
mod state_dir;
mod throttles;

use std::{env, fs, net::SocketAddr, os::unix::fs::PermissionsExt, process::Command};

use brokerguard::{
    model::{ActionState, Stage},
    remedy::{ActionsOverview, HistoryEvent},
};
use brokerguard_lab::*;

use crate::{sandbox::probe, setup::with_acls};

const PRODUCE: &str = "producer_byte_rate";
const COPIERS: &str = "remote.log.manager.copier.thread.pool.size";
const LEASES: &str = "__brokerguard_leases";

/// An agent with no policy but the probe, which is allowed every action.
struct Guard {
    agent: Agent,
    /// `[jmx]`, `[kafka]` and `[remedy]`.
    config: String,
}

impl Guard {
    fn new(node: &Node, bootstrap: SocketAddr, kafka: &str, remedy: &str) -> Self {
        let config = format!(
            "{}\n[kafka]\nbootstrap = '{bootstrap}'\n{kafka}\n[remedy]\n{remedy}\n\
             throttleable = [{{ client_id = 'batch*', floor = 50000 }}]",
            node.jmx.toml()
        );
        let guard = Self { agent: Agent::stopped(""), config };
        guard.agent.install_plugin("probe.wasm", &probe("probe", "one"));
        guard
    }

    /// As the user `agent`, on the listener of a [`secured`] cluster.
    fn logged_in(node: &Node, remedy: &str) -> Self {
        let guard = Self::new(
            node,
            node.listener("LOGIN"),
            "properties_file = 'client.properties'",
            remedy,
        );
        let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=\
            org.apache.kafka.common.security.plain.PlainLoginModule required username=\"agent\" password=\"secret\";";
        guard.agent.folder().write("client.properties", login);
        guard
    }

    /// `wishes` is the inside of a TOML array.
    fn configure(&self, mode: &str, wishes: &str) {
        // A table for `rules` would make the agent compile it.
        let off = brokerguard::policy::built_in_names().filter(|name| *name != "rules");
        let off = String::from_iter(off.map(|name| format!("policy.{name}.mode = 'off'\n")));
        self.agent.configure(&format!(
            "{off}policy_defaults.hold = '0s'\n\
             bean = [{{ name = 'test.input', pattern = 'java.lang:type=Threading', attribute = 'ThreadCount' }}]\n\
             [policy.probe]\nmode = '{mode}'\nallow = {:?}\nsettings = {{ do = 'wish', wishes = [{wishes}] }}\n{}",
            brokerguard::model::ActionKind::NAMES,
            self.config
        ));
    }

    /// This starts the agent if it is not running.
    fn wish_in(&self, mode: &str, wishes: &str) {
        self.configure(mode, wishes);
        if brokerguard::daemon::control::status(&self.agent.socket()).is_err() {
            self.agent.start();
        }
    }

    fn wish(&self, wishes: &str) {
        self.wish_in("enforce", wishes);
    }

    #[track_caller]
    fn wait_for(&self, stage: Stage, holds: impl Fn(&ActionState) -> bool) -> ActionState {
        let is_it = |action: &ActionState| action.state == stage && holds(action);
        let actions = || self.agent.status().actions;
        wait_until(&format!("an action that is {stage}"), actions, |all| all.iter().any(is_it))
            .into_iter()
            .find(is_it)
            .unwrap()
    }

    #[track_caller]
    fn holds_at(&self, value: u32) -> ActionState {
        self.wait_for(Stage::Active, |action| action.value == Some(value.into()))
    }

    #[track_caller]
    fn wait_for_obstacle(&self, stage: Stage, words: &str) -> ActionState {
        self.wait_for(stage, |action| action.obstacle.as_ref().is_some_and(|it| it.contains(words)))
    }

    #[track_caller]
    fn actions(&self, arguments: &[&str]) -> String {
        let output = self.agent.run(&[&["actions"], arguments].concat());
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{text}\n{}", self.agent.log());
        text
    }

    fn overview(&self) -> ActionsOverview {
        serde_json::from_str(&self.actions(&["list", "--json"])).unwrap()
    }

    #[track_caller]
    fn lets_go(&self) {
        self.wish("");
        wait_until(
            "every undo",
            || self.overview(),
            |it| it.actions.is_empty() && it.leases.is_empty(),
        );
    }

    fn kill(&self) {
        self.agent.process().signal(Signal::KILL);
        self.agent.process().wait();
    }
}

fn throttle(client: &str, rate: u32) -> String {
    format!("{{ kind = 'throttle-producer', target.client_id = {client:?}, value = {rate} }},")
}

fn grow_copiers() -> &'static str {
    "{ kind = 'resize-pool', target.pool = 'copier', value = 100 },"
}

fn shed(count: u32) -> String {
    format!("{{ kind = 'shed-leaders', value = {count} }},")
}

/// The user `agent` has the ACLs of docs/kafka-access.md and those for the lease topic.
fn secured(builder: ClusterBuilder) -> Cluster {
    let cluster = with_acls(builder).start();
    for (operations, resource, name) in [
        (&["DESCRIBE", "DESCRIBE_CONFIGS"][..], "CLUSTER", "kafka-cluster"),
        (&["DESCRIBE", "DESCRIBE_CONFIGS"], "TOPIC", "*"),
        (&["DESCRIBE"], "GROUP", "*"),
        (&["CREATE", "READ", "WRITE", "DELETE"], "TOPIC", LEASES),
    ] {
        operations.iter().for_each(|it| cluster.driver().allow("User:agent", it, resource, name));
    }
    cluster
}

/// Runs a proposal's lines in a shell, with Kafka's own tools.
fn by_hand(cluster: &Cluster, lines: &[String]) {
    let tools = Scratch::new("tools");
    for (name, classes) in [
        ("configs", "kafka.admin.ConfigCommand"),
        ("reassign-partitions", "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"),
        ("leader-election", "org.apache.kafka.tools.LeaderElectionCommand"),
    ] {
        let jvm = cluster.tool_command(classes);
        let words = [jvm.get_program()]
            .into_iter()
            .chain(jvm.get_args())
            .map(|it| format!("'{}'", it.display()));
        let script = format!("#!/bin/sh\nexec {} \"$@\"\n", Vec::from_iter(words).join(" "));
        let path = tools.write(&format!("kafka-{name}.sh"), script);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", tools.display(), env::var("PATH").unwrap());
    assert!(!lines.is_empty());
    run(Command::new("sh").args(["-ec", &lines.join("\n")]).env("PATH", path));
}
