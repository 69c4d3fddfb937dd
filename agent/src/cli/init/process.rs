//! A broker's process, as `/proc` shows it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use procfs_core::{FromRead, ProcessCGroups};

use crate::{
    cli::host::{setting, words},
    files,
};

const MAIN_CLASSES: [&str; 2] = ["kafka.Kafka", "io.confluent.support.metrics.SupportedKafka"];

/// A process whose command line is `java FLAGS kafka.Kafka FILE [--override KEY=VALUE]...`.
pub(super) struct Process {
    pub pid: u32,
    pub folder: PathBuf,
    pub file: String,
    pub overrides: HashMap<String, String>,
    /// It is empty if it cannot be read.
    pub environment: HashMap<String, String>,
    flags: Vec<String>,
}

impl Process {
    pub(super) fn read(proc: &Path, pid: u32) -> Option<Self> {
        let folder = proc.join(pid.to_string());
        let command = words(&folder.join("cmdline")).ok()?;
        // A wrapper such as sudo or an init has the same words after its own name.
        Path::new(command.first()?).file_name().filter(|name| *name == "java")?;
        let command = with_argument_files(&folder, command);
        let main = command.iter().position(|word| MAIN_CLASSES.contains(&&**word))?;
        let (file, rest) = command[main + 1..].split_first()?;
        let overrides = rest.iter().filter_map(|word| match word.strip_prefix('-') {
            Some(option) => option.trim_start_matches('-').strip_prefix("override="),
            None => Some(word.as_str()),
        });
        let environment = words(&folder.join("environ")).unwrap_or_default();
        Some(Self {
            pid,
            file: file.clone(),
            overrides: overrides.map(setting).collect(),
            environment: environment.iter().map(|variable| setting(variable)).collect(),
            flags: command[..main].into(),
            folder,
        })
    }

    /// Where we find the file that the process knows as `path`.
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        locate(&self.folder, path)
    }

    /// The absolute path, as the process sees it.
    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        fs::read_link(self.folder.join("cwd")).unwrap_or_default().join(path)
    }

    /// Its `-D` flags. The JVM takes them in this order, and the last one counts.
    pub(super) fn system_properties(&self) -> HashMap<String, String> {
        let from = |variable: &str| {
            self.environment.get(variable).and_then(|text| shlex::split(text)).unwrap_or_default()
        };
        let flags = [
            from("JAVA_TOOL_OPTIONS"),
            with_argument_files(&self.folder, from("JDK_JAVA_OPTIONS")),
            self.flags.clone(),
            from("_JAVA_OPTIONS"),
        ];
        flags.iter().flatten().filter_map(|flag| flag.strip_prefix("-D")).map(setting).collect()
    }

    pub(super) fn java_home(&self) -> Option<PathBuf> {
        Some(fs::read_link(self.folder.join("exe")).ok()?.parent()?.parent()?.into())
    }

    pub(super) fn unit(&self) -> Option<String> {
        let cgroups = ProcessCGroups::from_file(self.folder.join("cgroup")).ok()?;
        let mut paths = cgroups.into_iter().map(|cgroup| cgroup.pathname);
        let path = paths.find(|it| it.contains("/system.slice/") && it.ends_with(".service"))?;
        path.rsplit('/').next().map(String::from)
    }

    /// Whether its namespace of that `kind`, such as `net`, is known to differ from ours.
    pub(super) fn has_own(&self, kind: &str) -> bool {
        let namespace = |folder: &Path| fs::read_link(folder.join("ns").join(kind)).ok();
        let both = namespace(&self.folder).zip(namespace(&self.folder.with_file_name("self")));
        both.is_some_and(|(its, ours)| its != ours)
    }
}

/// Through these links a path means what it means to the process, even in a container.
fn locate(folder: &Path, path: &Path) -> PathBuf {
    let Ok(rest) = path.strip_prefix("/") else { return folder.join("cwd").join(path) };
    let inside = folder.join("root").join(rest);
    if inside.exists() { inside } else { path.into() }
}

/// The launcher replaces `@FILE` by the words in that file.
fn with_argument_files(folder: &Path, words: Vec<String>) -> Vec<String> {
    let in_file = |word: &str| {
        let text = files::read_text(&locate(folder, word.strip_prefix('@')?.as_ref())).ok()?;
        shlex::split(&text.replace('\r', ""))
    };
    words.into_iter().flat_map(|word| in_file(&word).unwrap_or(vec![word])).collect()
}
