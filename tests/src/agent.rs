//! The agent, run and questioned as an operator would.

use std::{
    env, fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{Arc, LazyLock, Mutex},
};

use brokerguard::{
    config::Policies,
    daemon::{
        Status,
        control::{self, Current},
    },
    model::{Alert, AlertState},
    policy::{CompiledPolicy, KnownSeries, Loader, RULES_POLICY, Source},
    series::Labels,
};

use crate::{Node, Process, Scratch, locked, run, wait_for, wait_until};

/// Under this name, the lab's own binary is the agent. That spares every test run a second link.
pub const AGENT_NAME: &str = "brokerguard";
const NOBODY: u32 = 65_534;

/// The built-in policies, compiled once for all the agents of this process.
static COMPILED: LazyLock<Scratch> = LazyLock::new(|| {
    let folder = Scratch::new("compiled");
    Loader::new(Some(folder.join("compiled")), []).scan_to_end(&folder, &Policies::default());
    folder
});

/// The policy `rules` takes as long to compile as all the others, and few tests need it.
static RULES: LazyLock<(Scratch, CompiledPolicy)> = LazyLock::new(|| {
    let folder = Scratch::new("compiled-rules");
    let compiled =
        Loader::new(Some(folder.join("compiled")), []).compile(Source::BuiltIn(RULES_POLICY));
    (folder, compiled.expect("the policy rules"))
});

pub fn rules_policy() -> &'static CompiledPolicy {
    &RULES.1
}

/// A loader that finds the built-in policies compiled already.
pub fn warm_loader(series: impl IntoIterator<Item = KnownSeries>) -> Loader {
    Loader::new(Some(COMPILED.join("compiled")), series)
}

pub struct Agent {
    folder: Scratch,
    binary: Option<PathBuf>,
    user: Option<u32>,
    process: Mutex<Option<Arc<Process>>>,
}

impl Agent {
    /// `config` needs no paths of its own. Its interval is 1 s unless it names one.
    pub fn running(config: &str) -> Self {
        let agent = Self::stopped(config);
        agent.start();
        agent
    }

    /// With JMX and, on a broker, the Kafka listener. `config` holds the rest.
    pub fn beside(node: &Node, config: &str) -> Self {
        let kafka =
            node.role.is_broker().then(|| format!("[kafka]\nbootstrap = \"{}\"\n", node.address()));
        Self::with_jmx_alone(node, &format!("{config}\n{}", kafka.unwrap_or_default()))
    }

    pub fn with_jmx_alone(node: &Node, config: &str) -> Self {
        Self::running(&format!("{config}\n{}", node.jmx.toml()))
    }

    pub fn stopped(config: &str) -> Self {
        let agent = Self {
            folder: Scratch::new("agent"),
            binary: None,
            user: None,
            process: Mutex::default(),
        };
        agent.configure(config);
        agent
    }

    /// Runs that file, such as a release build, in place of the lab's own agent.
    pub fn with_binary(self, binary: &Path) -> Self {
        Self { binary: Some(binary.into()), ..self }
    }

    /// If the tests run as root, runs it and its commands as the user `nobody`.
    pub fn without_privilege(self) -> Self {
        if !rustix::process::geteuid().is_root() {
            return self;
        }
        self.seed_cache();
        let owner = format!("{NOBODY}:{NOBODY}");
        run(Command::new("chown").args(["-R", &owner]).arg(&*self.folder));
        // The build folder may be closed to that user.
        let (built, binary) = (agent_command(), self.folder.join("lab"));
        let linked = fs::hard_link(built.get_program(), &binary);
        linked.or_else(|_| fs::copy(built.get_program(), &binary).map(drop)).expect("a binary");
        Self { binary: Some(binary), user: Some(NOBODY), ..self }
    }

    /// Spares it, and the commands that use its cache, from compiling the policy `rules`.
    pub fn with_rules_compiled(self) -> Self {
        self.seed_cache();
        self.copy_to_cache(&RULES.0);
        self
    }

    /// Holds `brokerguard.toml`, `plugins/` and `state/`.
    pub fn folder(&self) -> &Scratch {
        &self.folder
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("run/control.sock")
    }

    /// Replaces the config file. A running agent takes it up by itself.
    pub fn configure(&self, config: &str) {
        let has_interval = config.lines().any(|line| line.trim_start().starts_with("interval"));
        let interval = if has_interval { "" } else { "interval = \"1s\"" };
        let paths =
            "state_dir = \"state\"\nsocket = \"run/control.sock\"\nplugin_dir = \"plugins\"";
        let draft = self.folder.write(".draft", format!("{interval}\n{paths}\n{config}\n"));
        chown(&draft, self.user, self.user).expect("an owner for the config");
        fs::rename(draft, self.folder.join("brokerguard.toml")).expect("a config");
    }

    pub fn install_plugin(&self, file_name: &str, bytes: &[u8]) -> PathBuf {
        self.folder.write(&format!("plugins/{file_name}"), bytes)
    }

    /// Returns once its first round has ended.
    pub fn start(&self) {
        self.start_as(self.command(&["run"]));
    }

    /// For a command with more to it than `run`, such as variables or another binary.
    pub fn start_as(&self, command: Command) {
        self.seed_cache();
        let process = Arc::new(Process::spawn(command, &self.folder.join("agent.log")));
        *locked(&self.process) = Some(process.clone());
        process.wait_for_log("is running");
        self.wait_for_status("its first round", |status| status.rounds > 0);
    }

    pub fn stop(&self) {
        assert!(self.process().stop().success(), "{}", self.log());
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// The latest run.
    pub fn process(&self) -> Arc<Process> {
        locked(&self.process).clone().expect("an agent that has been started")
    }

    pub fn log(&self) -> String {
        self.process().log()
    }

    /// `brokerguard ARGUMENTS --config` this agent's, with none of the machine's `OTEL_*` variables.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.binary.as_deref().map_or_else(agent_command, command_of);
        command.args(arguments).arg("--config").arg(self.folder.join("brokerguard.toml"));
        if let Some(user) = self.user {
            command.uid(user).gid(user).current_dir(&*self.folder);
        }
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().expect("the agent's binary")
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        control::status(&self.socket()).unwrap_or_else(|error| panic!("{error}\n{}", self.log()))
    }

    #[track_caller]
    pub fn metrics(&self, glob: &str) -> Vec<Current> {
        control::metrics(&self.socket(), glob)
            .unwrap_or_else(|error| panic!("{error}\n{}", self.log()))
    }

    /// The first series of that name which has these labels, among others.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let labels = Labels::new(labels.iter().copied());
        self.metrics(name).iter().find(|each| each.labels.includes(&labels)).map(|each| each.value)
    }

    /// Everything was judged, and no replica is at fault. Whether this machine is short of disk or
    /// of CPU is left aside.
    pub fn sees_healthy_replicas(&self) -> bool {
        let status = self.status();
        let is_fault = |alert: &Alert| matches!(&*alert.policy, "replica-health" | "agent");
        status.broker.up && status.undecided.is_empty() && !status.findings.iter().any(is_fault)
    }

    /// The first finding of `rule` that is firing.
    pub fn firing(&self, rule: &str) -> Option<Alert> {
        firing(&self.status(), rule)
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        wait_until(what, || self.status(), holds)
    }

    #[track_caller]
    pub fn wait_for_value(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        holds: impl Fn(f64) -> bool,
    ) -> f64 {
        wait_for(&format!("a value of {name} {labels:?}"), || match self.value(name, labels) {
            Some(value) if holds(value) => Ok(value),
            other => Err(other),
        })
    }

    #[track_caller]
    pub fn wait_for_firing(&self, rule: &str) -> Alert {
        wait_for(&format!("{rule} to fire"), || {
            let status = self.status();
            firing(&status, rule).ok_or((status.findings, status.undecided, status.warnings))
        })
    }

    #[track_caller]
    pub fn wait_for_resolved(&self, rule: &str) {
        wait_until(&format!("{rule} to resolve"), || self.firing(rule), Option::is_none);
    }

    /// Returns once `count` rounds have both begun and ended.
    #[track_caller]
    pub fn wait_for_rounds(&self, count: u64) {
        let last = self.status().rounds + 1 + count;
        self.wait_for_status("more rounds", |status| status.rounds >= last);
    }

    fn seed_cache(&self) {
        if !self.folder.join("state").exists() && self.binary.is_none() {
            self.copy_to_cache(&COMPILED);
        }
    }

    fn copy_to_cache(&self, from: &Scratch) {
        let cache = self.folder.join("state/compiled");
        let seed = || -> std::io::Result<()> {
            fs::create_dir_all(&cache)?;
            fs::set_permissions(&cache, fs::Permissions::from_mode(0o700))?;
            for file in fs::read_dir(from.join("compiled"))? {
                let file = file?;
                fs::copy(file.path(), cache.join(file.file_name()))?;
            }
            Ok(())
        };
        seed().expect("a copy of the compiled policies");
    }
}

/// `brokerguard`, with no arguments yet.
pub fn agent_command() -> Command {
    let this = env::current_exe().expect("the path of this program");
    let mut folders = this.ancestors().skip(1).take(2);
    let lab =
        folders.find_map(|folder: &Path| Some(folder.join("lab")).filter(|lab| lab.is_file()));
    command_of(&lab.expect("the lab's binary, which cargo builds with the tests"))
}

fn command_of(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    command.arg0(AGENT_NAME);
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"))
    {
        command.env_remove(name);
    }
    command
}

fn firing(status: &Status, rule: &str) -> Option<Alert> {
    let is_it = |alert: &&Alert| &*alert.rule == rule && alert.state == AlertState::Firing;
    status.findings.iter().find(is_it).cloned()
}
