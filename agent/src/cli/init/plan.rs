//! What `init` writes and what it tells the operator. This is also its `--json`.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Serialize, Serializer};

use super::{Options, broker_log, earlier::EarlierConfig, jmx, listeners, log_dirs, next_start};
use crate::{
    cli::{
        attach::{BROKER_DIR, Settings},
        host::{AGENT_USER, Broker},
    },
    config::DEFAULT_PATH,
    kafka::ClientFile,
    model::text::quoted,
    series::Timestamp,
};

/// What the plan depends on, besides the broker and the options.
pub(super) struct Situation<'a> {
    pub config: &'a Path,
    pub caller: &'a str,
    pub now: Timestamp,
    /// The id of any new JMX settings.
    pub id: &'a str,
    pub start: JmxStart,
    /// A config that is there already, of which only `[jmx]` is to change.
    pub earlier: Option<&'a EarlierConfig>,
}

/// How new JMX settings come into force.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JmxStart {
    /// By attach, now and after each start of the broker.
    Attach,
    /// By the broker's flags, at its next start.
    Flags,
    /// By attach, for as long as `try` runs.
    Trial,
}

#[derive(Default, Serialize)]
pub(super) struct Plan {
    pub found: Vec<String>,
    pub config: String,
    pub files: Vec<PlannedFile>,
    pub agent_user: String,
    pub broker_user: String,
    /// What the broker needs in its environment. With nothing here, it needs no restart.
    pub environment: BTreeMap<&'static str, String>,
    /// Whether `init` starts JMX in the running broker.
    pub attach: bool,
    pub steps: Vec<Step>,
    pub optional_steps: Vec<Step>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub caller: String,
    #[serde(skip)]
    pub existing_files: Vec<(Owner, PathBuf)>,
    /// A port that the broker is to open, and does not have now.
    #[serde(skip)]
    pub new_port: Option<u16>,
    /// The port of `kafka.bootstrap`.
    #[serde(skip)]
    pub kafka_port: Option<u16>,
    #[serde(skip)]
    pub config_path: PathBuf,
    /// Where the config is written. If it replaces an earlier one, it is first put beside that.
    #[serde(skip)]
    pub written_path: PathBuf,
    /// The folder of the broker's new JMX files, if it gets any.
    #[serde(skip)]
    pub broker_dir: Option<PathBuf>,
}

#[derive(Serialize)]
pub(super) struct PlannedFile {
    pub path: PathBuf,
    pub owner: Owner,
    #[serde(serialize_with = "octal")]
    pub mode: u32,
    #[serde(rename = "text", serialize_with = "unless_secret")]
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Owner {
    /// Whoever runs `init`, with the agent's group: the agent may read it, and not change it.
    Caller,
    Agent,
    Broker,
}

pub(super) enum Content {
    /// It may be there already.
    Folder,
    Public(String),
    Secret(Vec<u8>),
}

#[derive(Serialize)]
pub(super) struct Step {
    pub text: String,
    pub command: Option<String>,
}

#[derive(Default)]
pub(super) struct TomlTable(pub String);

impl Plan {
    /// A config in `/etc/brokerguard` is the service's. Any other keeps everything in its folder.
    pub(super) fn new(
        broker: &Broker,
        options: &Options,
        situation: &Situation,
    ) -> anyhow::Result<Self> {
        let Situation { config, caller, now, id, start, earlier } = *situation;
        let folder = config.parent().context("--config must name a file")?;
        let is_service = config == Path::new(DEFAULT_PATH);
        let usual = if is_service { BROKER_DIR.into() } else { folder.join("broker-jmx") };
        let broker_dir = path::absolute(options.broker_dir.as_ref().unwrap_or(&usual))?;
        let broker_dir = PathBuf::from_iter(broker_dir.components());
        let mut jmx = jmx::JmxPlan::new(&jmx::JmxInputs {
            flags: &broker.jmx,
            options: &options.jmx,
            agent_dir: folder,
            broker_dir: &broker_dir,
            marks: &Settings::marks(id, broker),
            now,
        })?;
        let own_user = broker.account.as_ref().map(|account| account.name.clone());
        let usual_agent = if is_service { AGENT_USER } else { caller };
        let usual_agent = earlier.map_or(usual_agent, |earlier| earlier.agent_user.as_str());
        let mut plan = Self {
            agent_user: options.agent_user.clone().unwrap_or(usual_agent.into()),
            broker_user: (options.broker_user.clone().or(own_user))
                .context("the broker's user is unknown; give --broker-user")?,
            caller: caller.into(),
            existing_files: jmx.existing_files,
            config_path: config.into(),
            written_path: earlier.map_or(config.into(), |_| config.with_added_extension("new")),
            attach: jmx.new_options.is_some() && start != JmxStart::Flags,
            ..Self::default()
        };
        plan.describe(broker);

        // An agent that already has the broker's rights needs no service to attach for it.
        let attaches_itself =
            !is_service && [&*plan.broker_user, "root"].contains(&&*plan.agent_user);
        let is_lasting = plan.attach && start == JmxStart::Attach;
        if is_lasting && attaches_itself {
            jmx.section.set("attach", true);
        }
        match earlier {
            Some(earlier) => plan.config = earlier.with_jmx(&jmx.section.0)?,
            None => plan.add_config(broker, options, situation, &jmx.section)?,
        }
        plan.add_public_file(plan.written_path.clone(), 0o640, plan.config.clone());
        let (agents, brokers): (Vec<_>, _) =
            jmx.files.into_iter().partition(|entry| entry.owner == Owner::Agent);
        plan.files.extend(agents);
        if let Some((flags, port)) = jmx.new_options {
            plan.add_folder(broker_dir.clone(), Owner::Broker, 0o700);
            plan.files.extend(brokers);
            if broker.process.is_some() && broker.jmx.port() != Some(port) {
                plan.new_port = Some(port);
            }
            if is_lasting && !attaches_itself {
                next_start::add_watcher(&mut plan, broker, &broker_dir, is_service)?;
            }
            next_start::add_flags(&mut plan, broker, flags);
            plan.broker_dir = Some(broker_dir);
        } else if !broker.jmx.is_secure() {
            plan.note("JMX stays open, so the config has jmx.insecure = true. To secure it later, run init again without --keep-jmx.");
        }
        match earlier {
            Some(_) => plan.replace_the_config(is_service),
            None => plan.start_the_agent(config, is_service),
        }
        Ok(plan)
    }

    fn add_config(
        &mut self,
        broker: &Broker,
        options: &Options,
        situation: &Situation,
        jmx: &TomlTable,
    ) -> anyhow::Result<()> {
        let own_folder =
            situation.config.parent().filter(|_| situation.config != Path::new(DEFAULT_PATH));
        self.config = "# Written by `brokerguard init`. A saved change applies at once.\n".into();
        if let Some(folder) = own_folder {
            self.keep_all_in(folder);
        }
        if situation.start != JmxStart::Trial {
            log_dirs::add_to_plan(self, broker, own_folder)?;
        }
        self.config += &format!("\n[jmx]\n{}", jmx.0);
        if situation.start != JmxStart::Trial {
            broker_log::add_to_plan(self, broker, own_folder.is_none());
        }
        self.add_kafka(broker, options)?;
        self.add_receivers(options)
    }

    /// Whether the new JMX settings are in force only after a restart of the broker.
    pub(super) fn waits_for_restart(&self) -> bool {
        self.broker_dir.is_some() && !self.attach
    }

    pub(super) fn user(&self, owner: Owner) -> &str {
        match owner {
            Owner::Caller => &self.caller,
            Owner::Agent => &self.agent_user,
            Owner::Broker => &self.broker_user,
        }
    }

    fn describe(&mut self, broker: &Broker) {
        let role = if broker.is_only_a_controller() { "controller" } else { "broker" };
        let id = broker.node_id().unwrap_or("with no fixed id");
        let process =
            broker.process.as_ref().map_or("".into(), |it| format!(", process {}", it.pid));
        let flags = &broker.jmx;
        let jmx = match (flags.port(), flags.is_on("ssl"), flags.is_secure()) {
            _ if broker.process.is_none() || flags.read_error.is_some() => "not known".into(),
            (None, ..) => "off".into(),
            (Some(port), false, _) => format!("open on port {port}, with no TLS"),
            (Some(port), _, false) => format!("open on port {port}, with no login"),
            (Some(port), ..) => format!("secure, on port {port}"),
        };
        self.found = vec![
            format!("Found {role} {id}{process}, user {}:", self.broker_user),
            format!("  settings   {}", broker.file.display()),
            format!("  log dirs   {}", broker.log_dirs().join(", ")),
            format!("  JMX        {jmx}"),
        ];
        if broker.has_own_network {
            self.note(
                "The broker has its own network, as in a container. Run the agent in that network.",
            );
        }
    }

    fn keep_all_in(&mut self, folder: &Path) {
        let mut paths = TomlTable::default();
        paths.set_path("state_dir", &folder.join("state"));
        paths.set_path("socket", &folder.join("run/control.sock"));
        paths.set_path("plugin_dir", &folder.join("plugins"));
        self.config += &format!("\n{}", paths.0);
        self.add_folder(folder.join("state"), Owner::Agent, 0o700);
        self.add_folder(folder.join("run"), Owner::Agent, 0o750);
    }

    fn add_kafka(&mut self, broker: &Broker, options: &Options) -> anyhow::Result<()> {
        if broker.is_only_a_controller() {
            self.note("`brokerguard check` cannot see the quorum from this controller yet. Add [kafka], and set its bootstrap to any broker.");
            return Ok(());
        }
        let all = listeners::all(broker)?;
        self.found.push(format!("  listeners  {}", listeners::describe(&all)));
        let file = options.client_properties.as_deref().map(path::absolute).transpose()?;
        let client = file
            .as_deref()
            .map(|file| ClientFile::read(file, &listeners::login_files(broker)))
            .transpose()?;
        let name = options.listener.as_deref();
        let Some(listener) = listeners::choose(&all, broker, name, client.as_ref())? else {
            self.note("Every listener needs TLS or a login, so the config has no [kafka]. Consumer lag, exact copy lag, restart checks and actions are off. To turn them on, add [kafka] with a properties_file, or run init with --client-properties.");
            return Ok(());
        };
        let mut section = TomlTable::default();
        section.set("bootstrap", listener.address.to_string());
        self.kafka_port = Some(listener.address.port);
        if let Some(name) = listener.server_name(broker, client.as_ref())? {
            section.set("server_name", name);
        }
        if let Some((file, client)) = file.zip(client) {
            section.set_path("properties_file", &file);
            if let Some(file) = &client.login_files.krb5 {
                section.set_path("krb5_file", file);
            }
            if let Some(file) = &client.login_files.jaas {
                section.set_path("jaas_file", file);
            }
            let files = [vec![file], client.stores, client.secrets].concat();
            self.existing_files.extend(files.into_iter().map(|file| (Owner::Agent, file)));
        }
        self.config += &format!("\n[kafka]\n{}", section.0);
        if broker.get("authorizer.class.name").is_some() {
            self.note("The broker checks ACLs. `doctor` prints the grants that the agent lacks.");
        }
        Ok(())
    }

    fn add_receivers(&mut self, options: &Options) -> anyhow::Result<()> {
        for url in options.otlp_endpoint.iter().chain(&options.alertmanager) {
            let has_login = !url.username().is_empty() || url.password().is_some();
            ensure!(
                matches!(url.scheme(), "http" | "https") && !has_login,
                "--otlp-endpoint and --alertmanager take a URL such as http://HOST:PORT, with no password in it"
            );
        }
        let text = |url: &reqwest::Url| url.as_str().trim_end_matches('/').to_owned();
        if let Some(endpoint) = &options.otlp_endpoint {
            let mut otlp = TomlTable::default();
            otlp.set("endpoint", text(endpoint));
            if endpoint.port() == Some(4317) {
                otlp.set("protocol", "grpc");
            }
            self.config += &format!("\n[otlp]\n{}\n", otlp.0);
        } else {
            self.config += "\n# Where metrics go. This overrides OTEL_EXPORTER_OTLP_ENDPOINT.\n\
                            # [otlp]\n# endpoint = \"http://127.0.0.1:4318\"\n\n";
            self.note("Nothing is exported until you set otlp.endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT for the agent.");
        }
        if options.alertmanager.is_empty() {
            self.config += "# Where alerts go.\n# [[route]]\n# alertmanager_urls = [\"http://alerts.example:9093\"]\n";
        } else {
            let urls = toml::Value::from(Vec::from_iter(options.alertmanager.iter().map(text)));
            self.config += &format!("[[route]]\nalertmanager_urls = {urls}\n");
        }
        Ok(())
    }

    /// The running agent takes the new config by itself, but nothing that goes with its start.
    fn replace_the_config(&mut self, is_service: bool) {
        let text = |path: &Path| quoted(&path.to_string_lossy());
        if self.waits_for_restart() {
            let command = format!("mv {} {}", text(&self.written_path), text(&self.config_path));
            self.step("Give the agent its new config.", Some(command));
        } else if self.attach {
            let command = is_service
                .then(|| "systemctl daemon-reload && systemctl restart brokerguard".into());
            self.step(
                "Restart the agent, so that this lasts beyond a restart of the broker.",
                command,
            );
        }
        let command = format!("brokerguard doctor --config {}", text(&self.config_path));
        self.step("Check the setup.", Some(command));
        self.note("Only [jmx] changes in the config.");
    }

    fn start_the_agent(&mut self, config: &Path, is_service: bool) {
        let flag = format!("--config {}", quoted(&config.to_string_lossy()));
        if is_service {
            self.step("Start the agent.", Some("systemctl enable --now brokerguard".into()));
            self.step("Check the setup.", Some("brokerguard doctor".into()));
        } else {
            let start = format!("Start the agent, as {}.", self.agent_user);
            self.step(start, Some(format!("brokerguard run {flag}")));
            self.step("Check the setup.", Some(format!("brokerguard doctor {flag}")));
        }
    }

    pub(super) fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    pub(super) fn step(&mut self, text: impl Into<String>, command: Option<String>) {
        self.steps.push(Step { text: text.into(), command });
    }

    pub(super) fn add_public_file(&mut self, path: PathBuf, mode: u32, text: String) {
        let content = Content::Public(text);
        self.files.push(PlannedFile { path, owner: Owner::Caller, mode, content });
    }

    pub(super) fn add_folder(&mut self, path: PathBuf, owner: Owner, mode: u32) {
        self.files.push(PlannedFile { path, owner, mode, content: Content::Folder });
    }
}

impl TomlTable {
    pub(super) fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.0 += &format!("{key} = {}\n", value.into());
    }

    pub(super) fn set_path(&mut self, key: &str, path: &Path) {
        self.set(key, &*path.to_string_lossy());
    }
}

impl Content {
    pub(super) fn public(&self) -> Option<&str> {
        if let Self::Public(text) = self { Some(text) } else { None }
    }
}

fn octal<S: Serializer>(mode: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{mode:04o}"))
}

fn unless_secret<S: Serializer>(content: &Content, serializer: S) -> Result<S::Ok, S::Error> {
    content.public().serialize(serializer)
}
