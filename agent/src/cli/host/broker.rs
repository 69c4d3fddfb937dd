//! The broker, as `/proc` and its `server.properties` show it.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::{Account, JmxFlags, Process};
use crate::files::{self, config_providers::Providers, trim_like_java};

#[derive(Default)]
pub(crate) struct Broker {
    pub file: PathBuf,
    /// The references to config providers are filled in.
    properties: HashMap<String, String>,
    /// The keys with a reference that could not be filled in, and the reason for each.
    unresolved: HashMap<String, String>,
    /// The remaining fields are known only for a running broker.
    pub process: Option<Process>,
    pub account: Option<Account>,
    /// What is in force, as far as it is known. An attach can change it.
    pub jmx: JmxFlags,
    /// What its flags say.
    pub jmx_at_start: JmxFlags,
    pub unit: Option<String>,
    pub has_own_network: bool,
}

impl Broker {
    /// There is no process, so references are filled in from this command's own environment.
    pub(crate) fn from_file(file: &Path) -> anyhow::Result<Self> {
        Self::with(file, &Providers::in_this_process(&read(file, file)?, &|path| path.into()))
    }

    /// Finds the broker with that `pid`, or else the only one under `proc`.
    pub(crate) fn find(proc: &Path, pid: Option<u32>) -> anyhow::Result<Self> {
        let mut found: Vec<_> = match pid {
            Some(pid) => Vec::from_iter(Process::read(proc, pid)),
            None => processes(proc)?,
        };
        found.sort_by_key(|process| process.pid);
        if found.len() > 1 {
            let each = found.iter().map(|it| format!("--pid {} for {}", it.pid, it.file));
            bail!("several brokers run here; choose one: {}", Vec::from_iter(each).join(", "));
        }
        let process = found.pop().with_context(|| match pid {
            Some(pid) => format!("there is no process {pid} that runs kafka.Kafka; correct --pid"),
            None => "no running Kafka broker was found; start it, or run this as root. `init` can also take --properties and --broker-user".into(),
        })?;
        let account = Account::of_process(&process.folder);
        Ok(Self { account, ..Self::running(process)? })
    }

    /// Every broker whose settings can be read, without its `account`.
    pub(crate) fn all(proc: &Path) -> anyhow::Result<Vec<Self>> {
        Ok(processes(proc)?.into_iter().filter_map(|it| Self::running(it).ok()).collect())
    }

    /// Its user chooses which files are read, so they are read as that user.
    fn running(process: Process) -> anyhow::Result<Self> {
        let described = process.user.act(|| Self::describe(&process));
        let described = described.context("cannot become the broker's user")??;
        Ok(Self { process: Some(process), ..described })
    }

    fn describe(process: &Process) -> anyhow::Result<Self> {
        let file = process.absolute(process.file.as_ref());
        let mut properties = read(&process.locate(process.file.as_ref()), &file)?;
        properties.extend(process.overrides.clone());
        let providers = Providers {
            properties: &properties,
            locate: &|path| process.locate(path.as_ref()),
            variable: &|name| process.environment.get(name).cloned(),
        };
        let described = Self::with(&file, &providers)?;
        let home = process.java_home();
        let jmx = JmxFlags::new(process.system_properties(), home.as_deref(), |path| {
            files::read_properties(&process.locate(path))
        });
        Ok(Self {
            jmx_at_start: jmx.clone(),
            jmx,
            unit: process.unit(),
            has_own_network: process.has_own("net"),
            ..described
        })
    }

    fn with(file: &Path, providers: &Providers) -> anyhow::Result<Self> {
        let mut broker = Self { file: file.into(), ..Self::default() };
        for (key, written) in providers.properties {
            let value = providers.expand(written).unwrap_or_else(|why| {
                broker.unresolved.insert(key.clone(), why.to_string());
                written.clone()
            });
            broker.properties.insert(key.clone(), value);
        }
        if broker.get("process.roles").or(broker.get("zookeeper.connect")).is_none() {
            bail!(
                "{} has neither process.roles nor zookeeper.connect; give the path of the broker's server.properties",
                file.display()
            );
        }
        broker.require(&["process.roles"])?;
        Ok(broker)
    }

    /// Fails if a reference hides the value of one of `keys`.
    pub(crate) fn require(&self, keys: &[&str]) -> anyhow::Result<()> {
        for &key in keys {
            if let Some(why) = self.unresolved.get(key) {
                bail!(
                    "{}: {key}: {why}. Run this as root while the broker runs, or give --properties a copy with the value filled in",
                    self.file.display()
                );
            }
        }
        Ok(())
    }

    /// An empty value counts as none.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| trim_like_java(value)).filter(|it| !it.is_empty())
    }

    pub(crate) fn list(&self, key: &str) -> Vec<&str> {
        let items = self.get(key).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    pub(crate) fn node_id(&self) -> Option<&str> {
        self.get("node.id").or(self.get("broker.id"))
    }

    pub(crate) fn is_only_a_controller(&self) -> bool {
        self.list("process.roles") == ["controller"]
    }

    pub(crate) fn log_dirs(&self) -> Vec<&str> {
        let mut lists = ["log.dirs", "log.dir"].into_iter().map(|key| self.list(key));
        lists.find(|dirs| !dirs.is_empty()).unwrap_or(vec!["/tmp/kafka-logs"])
    }

    pub(crate) fn is_tiered(&self) -> anyhow::Result<bool> {
        const KEY: &str = "remote.log.storage.system.enable";
        self.require(&[KEY])?;
        Ok(self.get(KEY).is_some_and(|value| value.eq_ignore_ascii_case("true")))
    }
}

/// Every Kafka process, also those whose settings cannot be read.
pub(crate) fn processes(proc: &Path) -> anyhow::Result<Vec<Process>> {
    let entries = fs::read_dir(proc).context("cannot list the processes")?;
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(|pid| Process::read(proc, pid)).collect())
}

/// `shown` is the path under which the broker knows the file.
fn read(path: &Path, shown: &Path) -> anyhow::Result<HashMap<String, String>> {
    let shown = shown.display();
    files::read_properties(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow::anyhow!(
            "cannot read {shown}; run this as root, and check that the broker's user can read it"
        ),
        _ => anyhow::anyhow!("cannot read {shown}: {error}"),
    })
}
