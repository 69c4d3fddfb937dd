//! The broker, as `/proc` and its `server.properties` show it.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use crate::{
    cli::host::{Account, JmxFlags, Leave},
    files,
};

const MAIN_CLASSES: [&str; 2] = ["kafka.Kafka", "io.confluent.support.metrics.SupportedKafka"];
/// The JVM reads flags from these before its command line.
const FLAG_VARIABLES: [&str; 2] = ["JAVA_TOOL_OPTIONS=", "JDK_JAVA_OPTIONS="];

#[derive(Default)]
pub(super) struct Broker {
    pub file: PathBuf,
    pub properties: HashMap<String, String>,
    /// These are known only of one that runs.
    pub pid: Option<u32>,
    pub account: Option<Account>,
    pub jmx: JmxFlags,
    pub unit: Option<String>,
    pub has_own_network: bool,
}

impl Broker {
    pub(super) fn described_by(file: &Path) -> anyhow::Result<Self> {
        Self::with(file, files::read_properties(file), &[])
    }

    /// The one with that `pid`, or else the only one under `proc`.
    pub(super) fn find(proc: &Path, pid: Option<u32>) -> anyhow::Result<Self> {
        let launched = |pid: u32| Some((pid, Launch::read(&proc.join(pid.to_string()))?));
        let mut found: Vec<_> = match pid {
            Some(pid) => Vec::from_iter(launched(pid)),
            None => (fs::read_dir(proc).context("cannot list the processes")?)
                .filter_map(|entry| launched(entry.ok()?.file_name().to_str()?.parse().ok()?))
                .collect(),
        };
        found.sort_by_key(|(pid, _)| *pid);
        match (&found[..], pid) {
            ([(pid, launch)], _) => Self::running(proc, *pid, launch),
            ([], Some(pid)) => {
                bail!("there is no process {pid} that runs kafka.Kafka; correct --pid")
            }
            ([], None) => bail!(
                "no Kafka broker is in sight; start it, run this as root, or describe it with --properties and --broker-user"
            ),
            _ => {
                let each = found.iter().map(|(pid, it)| format!("--pid {pid} for {}", it.file));
                bail!("several brokers run here; say which: {}", Vec::from_iter(each).join(", "))
            }
        }
    }

    fn running(proc: &Path, pid: u32, launch: &Launch) -> anyhow::Result<Self> {
        let folder = proc.join(pid.to_string());
        // Through these links a path means what it means to the broker, even in a container.
        let read = |path: &Path| match path.strip_prefix("/") {
            Ok(rest) => files::read_properties(&folder.join("root").join(rest))
                .or_else(|_| files::read_properties(path)),
            Err(_) => files::read_properties(&folder.join("cwd").join(path)),
        };
        let inherited = words(&folder.join("environ")).into_iter().filter_map(|variable| {
            shlex::split(FLAG_VARIABLES.iter().find_map(|name| variable.strip_prefix(name))?)
        });
        let flags = inherited.flatten().chain(launch.flags.iter().cloned());
        let system = flags.filter_map(|flag| Some(setting(flag.strip_prefix("-D")?))).collect();
        let network = |folder: &Path| fs::read_link(folder.join("ns/net")).ok();
        let networks = network(&folder).zip(network(&proc.join("self")));
        let file = Path::new(&launch.file);
        let shown = fs::read_link(folder.join("cwd")).unwrap_or_default().join(file);
        Ok(Self {
            pid: Some(pid),
            account: Account::of_process(&folder),
            jmx: JmxFlags::new(system, read),
            unit: unit(&fs::read_to_string(folder.join("cgroup")).unwrap_or_default()),
            has_own_network: networks.is_some_and(|(its, ours)| its != ours),
            ..Self::with(&shown, read(file), &launch.overrides)?
        })
    }

    fn with(
        file: &Path,
        read: io::Result<HashMap<String, String>>,
        overrides: &[String],
    ) -> anyhow::Result<Self> {
        let shown = file.display();
        let mut properties = read.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                anyhow::anyhow!("cannot read {shown}; run this as root")
            }
            _ => anyhow::anyhow!("cannot read {shown}: {error}"),
        })?;
        properties.extend(overrides.iter().map(|each| setting(each)));
        let broker = Self { file: file.into(), properties, ..Self::default() };
        if broker.get("process.roles").or(broker.get("zookeeper.connect")).is_none() {
            bail!(
                "{shown} has neither process.roles nor zookeeper.connect; name the broker's server.properties"
            );
        }
        Ok(broker)
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        let items = self.get(key).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    pub(super) fn is_only_a_controller(&self) -> bool {
        self.list("process.roles") == ["controller"]
    }

    pub(super) fn log_dirs(&self) -> Vec<&str> {
        let mut lists = ["log.dirs", "log.dir"].into_iter().map(|key| self.list(key));
        lists.find(|dirs| !dirs.is_empty()).unwrap_or(vec!["/tmp/kafka-logs"])
    }

    /// Only tiered storage gives the agent a reason to list them.
    pub(super) fn closed_log_dir(&self, agent: &Account) -> Option<String> {
        self.get("remote.log.storage.system.enable")
            .filter(|it| it.eq_ignore_ascii_case("true"))?;
        let dirs = self.log_dirs().into_iter().filter(|_| !self.is_only_a_controller());
        let shut = dirs.filter_map(|dir| agent.obstacle(dir.as_ref(), Leave::List)).next()?;
        Some(format!(
            "{} is closed to {agent}, so copy lag is an estimate. For the exact figure, let that user list the log dirs and the folders in them.",
            shut.display()
        ))
    }
}

/// A command line of the form `java FLAGS kafka.Kafka FILE [--override KEY=VALUE]...`.
struct Launch {
    flags: Vec<String>,
    file: String,
    overrides: Vec<String>,
}

impl Launch {
    fn read(folder: &Path) -> Option<Self> {
        let words = words(&folder.join("cmdline"));
        // A wrapper such as sudo or an init has the same words after its own name.
        Path::new(words.first()?).file_name().filter(|name| *name == "java")?;
        let main = words.iter().position(|word| MAIN_CLASSES.contains(&&**word))?;
        let (file, rest) = words[main + 1..].split_first()?;
        let rest =
            rest.iter().map(|word| word.trim_start_matches("--override").trim_start_matches('='));
        let overrides = rest.filter(|word| !word.is_empty()).map(String::from).collect();
        Some(Self { flags: words[..main].into(), file: file.clone(), overrides })
    }
}

fn words(file: &Path) -> Vec<String> {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

fn setting(text: &str) -> (String, String) {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    (key.into(), value.into())
}

fn unit(cgroups: &str) -> Option<String> {
    let mut groups = cgroups.lines().filter(|line| line.contains("/system.slice/"));
    groups
        .find_map(|line| line.rsplit('/').next().filter(|it| it.ends_with(".service")))
        .map(Into::into)
}
