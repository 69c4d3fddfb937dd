//! `try`, `init` and `attach` on running brokers. Each names its broker, since others run here too.

use std::{
    collections::BTreeSet,
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use brokerguard::daemon::Status;
use brokerguard_jmx::Session;
use brokerguard_lab::*;

/// What Kafka's start script gives a broker when `JMX_PORT` is not set.
const STOCK: &str = "-Dcom.sun.management.jmxremote=true \
    -Dcom.sun.management.jmxremote.authenticate=false -Dcom.sun.management.jmxremote.ssl=false";

#[test]
fn init_takes_open_jmx_to_secure_and_it_stays_so_across_restarts() {
    let cluster = Cluster::builder(KAFKA_4_4).jmx(JmxSetup::open()).start();
    let (node, host) = (cluster.node(1), Host::new());
    assert!(host.init(node, &["--keep-jmx"]).status.success());
    host.folder.write("conf.d/lab.toml", "interval = '1s'\njmx.timeout = '30s'");
    // The lab's agent has the policies compiled already.
    let compiled = Agent::with_jmx_alone(node, "");
    compiled.stop();
    let cache = compiled.folder().join("state/compiled");
    run(Command::new("cp").arg("-a").arg(cache).arg(host.folder.join("state")));
    let agent = host.start_agent();
    host.wait_for_broker();

    let reader = Session::connect(&node.jmx.options()).unwrap();
    assert_refused(&host.init(node, &[]), "would cut that program off");
    assert!(!host.folder.join("broker-jmx").exists());
    drop(reader);

    let pid = node.process().pid();
    let init = || host.init(node, &["--json"]);
    let plan = json_of(&wait_until("init to go ahead", init, |output| output.status.success()));
    let mut files = plan["files"].as_array().unwrap().iter();
    assert!(files.all(|file| Path::new(file["path"].as_str().unwrap()).exists()), "{plan}");
    assert_eq!(node.process().pid(), pid);
    assert!(Session::connect(&node.jmx.options()).is_err(), "JMX is still open");
    let is_secure = |status: &Status| !status.warnings.iter().any(|it| it.contains("insecure"));
    wait_for("the agent to use TLS", || host.status().filter(|it| it.broker.up && is_secure(it)));
    let report = String::from_utf8(host.command(&["doctor"]).output().unwrap().stdout).unwrap();
    assert!(report.contains("every role is read-only"), "{report}");
    assert!(report.contains("only the classes that its filter lists"), "{report}");
    assert!(!report.contains("controlRole"), "{report}");

    agent.stop();
    let _agent = host.start_agent();
    // The agent looks for the broker all through its start.
    node.restart();
    host.wait_for_broker();
    assert!(Session::connect(&node.jmx.options()).is_err(), "JMX is open again");
    node.restart_with_jmx(STOCK);
    host.wait_for_broker();
    assert!(!node.process().log().contains("Full thread dump"));

    // No flag of the broker names the port now, and it is the broker's own all the same.
    let port = node.jmx.address.port().to_string();
    let renewed = Host::new().init(node, &["--no-attach", "--new-jmx", "--jmx-port", &port]);
    let told = String::from_utf8_lossy(&renewed.stdout);
    assert!(renewed.status.success() && !told.contains("is in use"), "{renewed:?}");
}

#[test]
fn try_gives_a_verdict_and_leaves_the_broker_as_it_was() {
    let cluster = Cluster::builder(KAFKA_4_1).jmx(JmxSetup::open()).start();
    let (node, scratch) = (cluster.node(1), Scratch::new("try"));
    let try_it = || {
        let mut command = agent_command();
        command.args(["try", "--json", "--pid", &node.process().pid().to_string()]);
        Process::spawn(command, &scratch.join("log"))
    };

    let mut reader = Session::connect(&node.jmx.options()).unwrap();
    let sharing = try_it();
    wait_for("its agent", || folder_of(&sharing).is_some_and(|it| it.join("agent.log").exists()));
    sharing.signal(Signal::INT);
    assert_eq!(sharing.wait().code(), Some(130), "{}", sharing.log());
    reader.query(&"java.lang:type=Runtime".parse().unwrap()).expect("the reader's session");
    assert!(!attach_socket(node).exists() && folder_of(&sharing).is_none());

    node.restart_with_jmx(STOCK);
    let ports = listening_ports(node);
    let has_port = || listening_ports(node) != ports;
    let ended = try_it();
    wait_for("its JMX port", has_port);
    ended.stop();
    assert!(!has_port() && folder_of(&ended).is_none(), "{}", ended.log());

    let killed = try_it();
    wait_for("its JMX port", has_port);
    killed.signal(Signal::KILL);
    killed.wait();

    let whole = try_it();
    assert!(whole.wait().success(), "{}", whole.log());
    let status: Status = serde_json::from_str(&whole.log()).unwrap();
    assert!(status.broker.up && status.rounds >= 3 && status.actions.is_empty(), "{status:?}");
    assert!(status.policies.iter().all(|policy| policy.fuel > 0) && !status.policies.is_empty());
    assert_eq!((has_port(), folder_of(&whole), folder_of(&killed)), (false, None, None));
    let logs = fs::read_dir(&node.log_dirs[0]).unwrap().flatten();
    assert_eq!(logs.filter(|entry| entry.path().is_dir()).count(), 0, "a topic was created");
    assert!(!node.process().log().contains("Full thread dump"));
}

#[test]
fn a_broker_that_cannot_take_an_attach_is_left_unharmed() {
    let cluster = Cluster::builder(KAFKA_3_9).jmx(JmxSetup::open()).start();
    let (node, host) = (cluster.node(1), Host::new());
    node.freeze();
    assert_refused(&host.init(node, &[]), "stopped or frozen");
    node.thaw();
    assert!(Host::new().init(node, &["--no-attach"]).status.success());
    assert!(!attach_socket(node).exists());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_refused(&host.init(node, &["--jmx-port", &port]), "Port already in use");
    Session::connect(&node.jmx.options()).expect("the JMX that the broker had");
    assert_eq!(fs::read_dir(&*host.folder).unwrap().count(), 0);

    // This one meets a JVM that does not yet handle the signal.
    node.stop();
    node.launch();
    let init = || host.init(node, &[]);
    wait_until("init to find the process", init, |output| output.status.success());
    node.wait_until_ready();
    assert!(Session::connect(&node.jmx.options()).is_err(), "JMX is still open");
    assert!(!node.process().log().contains("Full thread dump"));

    node.restart_with_jmx(&format!("{STOCK} -XX:+DisableAttachMechanism"));
    let port = free_port().to_string();
    let plan = json_of(&Host::new().init(node, &["--json", "--jmx-port", &port]));
    assert!(plan["attach"] == false && plan["environment"]["KAFKA_JMX_OPTS"].is_string());
    assert!(plan["notes"][0].as_str().unwrap().contains("DisableAttachMechanism"), "{plan}");
    assert!(node.is_running() && !node.process().log().contains("Full thread dump"));
}

/// A folder for what `init` writes, and the commands that use its config.
struct Host {
    folder: Scratch,
}

impl Host {
    fn new() -> Self {
        Self { folder: Scratch::new("attach") }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = agent_command();
        command.args(arguments).arg("--config").arg(self.folder.join("brokerguard.toml"));
        command
    }

    fn init(&self, node: &Node, options: &[&str]) -> Output {
        let pid = node.process().pid().to_string();
        self.command(&["init", "--pid", &pid]).args(options).output().unwrap()
    }

    fn start_agent(&self) -> Process {
        let agent = Process::spawn(self.command(&["run"]), &self.folder.join("agent.log"));
        agent.wait_for_log("is running");
        agent
    }

    fn status(&self) -> Option<Status> {
        serde_json::from_slice(&self.command(&["status", "--json"]).output().ok()?.stdout).ok()
    }

    /// Waits until a round that began after this call has read the broker.
    fn wait_for_broker(&self) {
        let next = wait_for("the agent", || self.status()).rounds + 2;
        wait_for("the broker", || {
            self.status().is_some_and(|it| it.rounds >= next && it.broker.up)
        });
    }
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    assert!(!output.status.success() && errors(output).contains(words), "{output:?}");
}

fn attach_socket(node: &Node) -> PathBuf {
    format!("/tmp/.java_pid{}", node.process().pid()).into()
}

fn folder_of(trial: &Process) -> Option<PathBuf> {
    let prefix = format!("brokerguard-try-{}-", trial.pid());
    let mut entries = fs::read_dir("/tmp").unwrap().flatten();
    entries.find(|it| it.file_name().to_string_lossy().starts_with(&prefix)).map(|it| it.path())
}

/// The local addresses of the node's listening sockets, as the kernel spells them.
fn listening_ports(node: &Node) -> BTreeSet<String> {
    const LISTEN: &str = "0A";
    let folder = Path::new("/proc").join(node.process().pid().to_string());
    let open = fs::read_dir(folder.join("fd")).unwrap().flatten();
    let open = BTreeSet::from_iter(open.filter_map(|entry| fs::read_link(entry.path()).ok()));
    let tables = ["net/tcp", "net/tcp6"].map(|it| fs::read_to_string(folder.join(it)));
    let tables = String::from_iter(tables.into_iter().flatten());
    let rows = tables.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row[3] == LISTEN && open.contains(Path::new(&format!("socket:[{}]", row[9]))))
        .map(|row| row[1].to_owned())
        .collect()
}
