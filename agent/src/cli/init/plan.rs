//! What `init` writes and what it tells the operator. This is also its `--json`.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Serialize, Serializer};

use super::{Options, broker::Broker, jmx, listeners};
use crate::{
    cli::host::AGENT_USER, config::DEFAULT_PATH, files, model::text::quoted, series::Timestamp,
};

/// Apart from the agent's folder and from Kafka's: the broker does not start without it, so it
/// must outlive the removal of the one and the upgrade of the other.
const BROKER_DIR: &str = "/etc/brokerguard-jmx";
const COLLECTOR: &str = "http://127.0.0.1:4318";
const VARIABLE: &str = "KAFKA_JMX_OPTS";

#[derive(Default, Serialize)]
pub(super) struct Plan {
    pub found: Vec<String>,
    pub config: String,
    pub files: Vec<Entry>,
    pub agent_user: String,
    pub broker_user: String,
    /// What the broker needs in its environment. With nothing here, it needs no restart.
    pub environment: BTreeMap<&'static str, String>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub caller: String,
    #[serde(skip)]
    pub borrowed: Vec<(Owner, PathBuf)>,
    /// A port that the broker is to open, and does not have now.
    #[serde(skip)]
    pub new_port: Option<u16>,
}

#[derive(Serialize)]
pub(super) struct Entry {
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

/// The folders of the agent's files and of the broker's.
pub(super) struct Places {
    pub agent: PathBuf,
    pub broker: PathBuf,
}

/// The lines of one TOML table.
#[derive(Default)]
pub(super) struct Section(String);

impl Plan {
    /// A config in `/etc/brokerguard` is the service's. Any other gets a folder that holds everything.
    pub(super) fn new(
        config: &Path,
        broker: &Broker,
        caller: &str,
        options: &Options,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let folder = config.parent().context("--config must name a file")?;
        let is_service = config == Path::new(DEFAULT_PATH);
        let usual = if is_service { BROKER_DIR.into() } else { folder.join("broker-jmx") };
        let places = Places {
            agent: folder.into(),
            broker: path::absolute(options.broker_dir.as_ref().unwrap_or(&usual))?,
        };
        let jmx = jmx::design(&broker.jmx, &options.jmx, &places, now)?;
        let own_user = broker.account.as_ref().map(|account| account.name.clone());
        let usual_agent = if is_service { AGENT_USER } else { caller };
        let mut plan = Self {
            agent_user: options.agent_user.clone().unwrap_or(usual_agent.into()),
            broker_user: (options.broker_user.clone().or(own_user))
                .context("cannot tell the broker's user; give --broker-user")?,
            caller: caller.into(),
            borrowed: jmx.borrowed,
            ..Self::default()
        };
        plan.describe(broker);

        plan.config = "# Written by `brokerguard init`. A saved change applies at once.\n".into();
        if !is_service {
            plan.keep_all_in(folder);
        }
        plan.config += &format!("\n[jmx]\n{}", jmx.section.0);
        plan.add_kafka(broker, options)?;
        plan.add_receivers(options)?;
        let content = Content::Public(plan.config.clone());
        plan.files.push(Entry { path: config.into(), owner: Owner::Caller, mode: 0o640, content });
        let (agents, brokers): (Vec<_>, _) =
            jmx.files.into_iter().partition(|entry| entry.owner == Owner::Agent);
        plan.files.extend(agents);
        if let Some((flags, port)) = jmx.change {
            plan.add_folder(places.broker, Owner::Broker, 0o700);
            plan.files.extend(brokers);
            plan.new_port =
                Some(port).filter(|_| broker.pid.is_some() && broker.jmx.port() != Some(port));
            plan.change_the_broker(broker, flags);
        } else if !broker.jmx.is_guarded() {
            plan.notes.push("JMX stays open, so the config has jmx.insecure = true.".into());
        }
        plan.start_the_agent(config, is_service);
        Ok(plan)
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
        let id = broker.get("node.id").or(broker.get("broker.id")).unwrap_or("with no fixed id");
        let process = broker.pid.map(|pid| format!(", process {pid}")).unwrap_or_default();
        let flags = &broker.jmx;
        let jmx = match (flags.port(), flags.is_on("ssl"), flags.is_guarded()) {
            _ if broker.pid.is_none() || flags.unread.is_some() => "not known".into(),
            (None, ..) => "off".into(),
            (Some(port), false, _) => format!("open on port {port}, with no TLS"),
            (Some(port), _, false) => format!("open on port {port}, with no login"),
            (Some(port), ..) => format!("guarded, on port {port}"),
        };
        self.found = vec![
            format!("Found {role} {id}{process}, user {}:", self.broker_user),
            format!("  settings   {}", broker.file.display()),
            format!("  log dirs   {}", broker.log_dirs().join(", ")),
            format!("  JMX        {jmx}"),
        ];
        if broker.has_own_network {
            self.notes.push("The broker has a network of its own, as in a container. Run the agent in that network, and mount the broker's JMX files there at the same path.".into());
        }
    }

    fn keep_all_in(&mut self, folder: &Path) {
        let mut paths = Section::default();
        paths.set_path("state_dir", &folder.join("state"));
        paths.set_path("socket", &folder.join("run/control.sock"));
        paths.set_path("plugin_dir", &folder.join("plugins"));
        self.config += &format!("\n{}", paths.0);
        self.add_folder(folder.join("state"), Owner::Agent, 0o700);
        self.add_folder(folder.join("run"), Owner::Agent, 0o750);
    }

    fn add_kafka(&mut self, broker: &Broker, options: &Options) -> anyhow::Result<()> {
        if broker.is_only_a_controller() {
            self.notes.push("For `brokerguard check` to see the quorum from a controller, add [kafka] with any broker as its bootstrap.".into());
            return Ok(());
        }
        let all = listeners::all(broker)?;
        self.found.push(format!("  listeners  {}", listeners::describe(&all)));
        let file = options.client_properties.as_deref().map(path::absolute).transpose()?;
        let protocol = file.as_deref().map(protocol_of).transpose()?;
        let Some(listener) =
            listeners::choose(&all, options.listener.as_deref(), protocol.as_deref())?
        else {
            self.notes.push("Every listener needs TLS or a login, so the config has no [kafka]: no consumer lag, exact copy lag, restart checks or actions. Add it with a properties_file, as --client-properties does.".into());
            return Ok(());
        };
        let mut section = Section::default();
        section.set("bootstrap", &*listener.address);
        listener.server_name.iter().for_each(|name| section.set("server_name", &**name));
        file.iter().for_each(|file| section.set_path("properties_file", file));
        self.borrowed.extend(file.map(|file| (Owner::Agent, file)));
        self.config += &format!("\n[kafka]\n{}", section.0);
        if broker.get("authorizer.class.name").is_some() {
            self.notes.push(
                "The broker checks ACLs. `doctor` prints the grants that the agent lacks.".into(),
            );
        }
        Ok(())
    }

    fn add_receivers(&mut self, options: &Options) -> anyhow::Result<()> {
        for url in options.otlp_endpoint.iter().chain(&options.alertmanager) {
            ensure!(
                matches!(url.scheme(), "http" | "https")
                    && url.username().is_empty()
                    && url.password().is_none(),
                "--otlp-endpoint and --alertmanager take a URL such as http://HOST:PORT, with no password in it"
            );
        }
        let (mut otlp, endpoint) = (Section::default(), options.otlp_endpoint.as_ref());
        let text = |url: &reqwest::Url| url.as_str().trim_end_matches('/').to_owned();
        otlp.set("endpoint", endpoint.map_or(COLLECTOR.into(), text));
        if endpoint.is_some_and(|url| url.port() == Some(4317)) {
            otlp.set("protocol", "grpc");
        }
        self.config += &format!("\n[otlp]\n{}\n", otlp.0);
        let mut route = Section::default();
        route.set("alertmanager_urls", Vec::from_iter(options.alertmanager.iter().map(text)));
        self.config += &match options.alertmanager.is_empty() {
            true => "# Who is told of findings.\n# [[route]]\n# alertmanager_urls = [\"http://alerts.example:9093\"]\n".into(),
            false => format!("[[route]]\n{}", route.0),
        };
        Ok(())
    }

    fn change_the_broker(&mut self, broker: &Broker, flags: String) {
        let place = match &broker.unit {
            Some(unit) => format!(
                "the environment of {unit} (`systemctl edit {unit}`, as Environment= with the whole setting in quotes)"
            ),
            None => "the broker's environment, but not in a shell that runs Kafka's tools".into(),
        };
        let text = format!(
            "Set this in {place}. Drop JMX_PORT and every other com.sun.management flag, since they would override it."
        );
        self.step(text, Some(format!("{VARIABLE}=\"{flags}\"")));
        self.environment.insert(VARIABLE, flags);
        let restart =
            broker.unit.as_ref().map(|unit| format!("systemctl restart {}", quoted(unit)));
        self.step("Restart the broker, when the cluster can spare it.".into(), restart);
        if let Some(port) = broker.jmx.port() {
            self.notes.push(format!(
                "After the restart, whatever else reads JMX on port {port} is locked out."
            ));
        }
    }

    fn start_the_agent(&mut self, config: &Path, is_service: bool) {
        let (start, doctor) = match quoted(&config.to_string_lossy()) {
            _ if is_service => {
                ("systemctl enable --now brokerguard".into(), "brokerguard doctor".into())
            }
            path => (
                format!("brokerguard run --config {path}"),
                format!("brokerguard doctor --config {path}"),
            ),
        };
        let as_user = if is_service { String::new() } else { format!(", as {}", self.agent_user) };
        self.step(format!("Start the agent{as_user}."), Some(start));
        self.step("Check every link.".into(), Some(doctor));
    }

    fn step(&mut self, text: String, command: Option<String>) {
        self.steps.push(Step { text, command });
    }

    fn add_folder(&mut self, path: PathBuf, owner: Owner, mode: u32) {
        self.files.push(Entry { path, owner, mode, content: Content::Folder });
    }
}

impl Section {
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

fn protocol_of(file: &Path) -> anyhow::Result<String> {
    let properties =
        files::read_properties(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(properties.get("security.protocol").map_or("PLAINTEXT", |it| it.trim()).to_uppercase())
}

fn octal<S: Serializer>(mode: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{mode:04o}"))
}

fn unless_secret<S: Serializer>(content: &Content, serializer: S) -> Result<S::Ok, S::Error> {
    content.public().serialize(serializer)
}
