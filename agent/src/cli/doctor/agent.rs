//! Checks the agent itself: its user, files, plugins, state folder and process.

use std::{fs, io::ErrorKind, os::unix::fs::MetadataExt, path::Path};

use itertools::Itertools;
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::report::{CheckResult, Component};
use crate::{
    cli::{
        host::{Account, NamedFiles, Permission},
        validate,
    },
    config::Config,
    daemon::{Status, control::Unanswered},
    engine::AGENT_POLICY,
    model::{AgentRule, Severity},
    policy::PolicySet,
    remedy::{JOURNAL_ADVICE, Journal},
};

type StatusReply = Result<Status, Unanswered>;

/// The free space needed for the compiled plugins and the stored state.
const MIN_FREE: u64 = 64 << 20;

pub(super) fn files(path: &Path, config: &Config, agent: &Account) -> Vec<CheckResult> {
    let link = Component::Files;
    let mut named = NamedFiles::of(path, config);
    named.files.insert(path.into());
    let mut items = Vec::from_iter(named.closed_to(agent).iter().map(|it| link.fail(it)));
    for file in &named.files {
        let shown = file.display();
        let item = match fs::metadata(file) {
            Ok(found) if named.secrets.contains(file) && found.mode() & 0o004 != 0 => link.warn(
                format!("{shown} holds a secret that every user may read; give it mode 0400"),
            ),
            Ok(_) => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                link.fail(format!("{shown} does not exist; create it, or correct its path"))
            }
            Err(error) => link.skip(format!("cannot check {shown}: {error}; run this as root")),
        };
        items.push(item);
    }
    if items.is_empty() {
        items.push(link.pass(format!("{agent} may read the config and its credentials")));
    }
    items
}

pub(super) fn plugins(config: &Config, policies: &PolicySet) -> Vec<CheckResult> {
    let names = policies.plugins().map(|plugin| &plugin.manifest().name).join(", ");
    let mut items = Vec::new();
    if !names.is_empty() {
        items.push(Component::Plugins.pass(format!("loaded: {names}")));
    }
    let errors = validate::plugin_errors(config, policies);
    items.extend(errors.iter().map(|it| Component::Plugins.fail(it)));
    if !config.routes.all().is_empty() {
        let warnings = validate::route_warnings(config, policies);
        items.extend(warnings.iter().map(|it| Component::Notifiers.warn(it)));
    }
    items
}

pub(super) fn state_folder(folder: &Path, agent: &Account) -> CheckResult {
    let link = Component::State;
    let shown = folder.display();
    let nearest = folder.ancestors().find(|it| it.try_exists().unwrap_or(true)).unwrap_or(folder);
    let is_closed = agent.obstacle(nearest, Permission::Write).is_some();
    match statvfs(nearest) {
        _ if is_closed && nearest != folder => link.warn(format!(
            "{shown} does not exist; start the systemd unit, which creates it, or create it for {agent}"
        )),
        _ if is_closed || nearest.is_file() => link
            .fail(format!("{agent} cannot write in {shown}; make it a folder that this user owns")),
        Err(error) => link.skip(format!("cannot check {shown}: {error}; run this as root")),
        Ok(disk) if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => link.fail(format!(
            "{shown} is on a read-only file system; set state_dir to another folder"
        )),
        Ok(disk) if disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE => {
            link.warn(format!("{shown} has less than {} MiB free; free some space", MIN_FREE >> 20))
        }
        Ok(_) => link.pass(format!("{agent} can write in {shown}")),
    }
}

/// A running agent has the journal locked, and reports damage in a finding.
pub(super) fn journal(state_dir: &Path, status: &StatusReply) -> Option<CheckResult> {
    let damaged = |why: &str| Component::State.fail(format!("{why}. {JOURNAL_ADVICE}"));
    match status {
        Ok(status) => {
            let mut own = status.findings.iter().filter(|it| &*it.policy == AGENT_POLICY);
            Some(damaged(&own.find(|it| &*it.rule == AgentRule::JournalDamaged.name())?.summary))
        }
        Err(error) if !error.is_not_running() => None,
        Err(_) if state_dir.join("journal").try_exists().is_ok_and(|exists| !exists) => None,
        Err(_) => Some(match Journal::open(state_dir, false).map(|journal| journal.history()) {
            Ok(Ok(_)) => Component::State.pass("the journal is intact"),
            Ok(Err(why)) => damaged(&why.to_string()),
            Err(error) => Component::State.skip(error),
        }),
    }
}

/// Asks the running agent, since its sandbox and its variables may differ from this command's.
pub(super) fn daemon(config: &Config, status: StatusReply) -> Vec<CheckResult> {
    let link = Component::Agent;
    let socket = config.socket.display();
    let status = match status {
        Ok(status) => status,
        Err(error) if error.is_not_running() => {
            return vec![link.warn(format!("no agent runs at {socket}; start it"))];
        }
        Err(error) => return vec![link.warn(error)],
    };
    let head = match &status.broker.error {
        Some(error) => link.fail(format!("the agent cannot see the broker: {error}")),
        None if status.rounds == 0 => link.skip("the agent has not finished its first round"),
        None => link.pass("the agent runs and sees the broker"),
    };
    // The audit and the list of features already report these.
    let is_new = |warning: &&String| {
        config.jmx.warning() != Some(warning) && !warning.starts_with("copy lag is an estimate")
    };
    let mut items = vec![head];
    items.extend(status.warnings.iter().filter(is_new).map(|it| link.warn(it)));
    // Only the running agent knows that its alerts reach nobody, or that a policy has failed.
    for finding in &status.findings {
        let is_own = &*finding.policy == AGENT_POLICY && finding.is_live();
        if !is_own || &*finding.rule == AgentRule::JournalDamaged.name() {
            continue;
        }
        let text = format!("{}: {}. {}", finding.rule, finding.summary, finding.advice);
        match finding.severity {
            Severity::Critical => items.push(link.fail(text)),
            Severity::Warning => items.push(link.warn(text)),
            Severity::Info => {}
        }
    }
    items
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::{super::report::Level, *};
    use crate::{
        daemon::control,
        model::{AgentRule, Alert, AlertState},
    };

    #[test]
    fn a_damaged_journal_fails_whether_or_not_the_agent_runs() {
        let folder = tempfile::tempdir().unwrap();
        let level = |status| journal(folder.path(), &status).map(|item| item.level);
        let stopped = || control::status(&folder.path().join("control.sock"));
        assert_eq!(level(stopped()), None);
        drop(Journal::open(folder.path(), true).unwrap());
        assert_eq!(level(stopped()), Some(Level::Pass));
        fs::write(folder.path().join("journal"), "cut short").unwrap();
        assert_eq!(level(stopped()), Some(Level::Fail));

        let policy = AGENT_POLICY.into();
        let rule = AgentRule::JournalDamaged.name().into();
        let findings = vec![Alert { policy, rule, ..Alert::default() }];
        assert_eq!(level(Ok(Status { findings, ..Status::default() })), Some(Level::Fail));
        assert_eq!(level(Ok(Status::default())), None);
    }

    #[test]
    fn a_finding_about_the_running_agent_itself_is_shown() {
        let worst = |policy: &str| {
            let finding = Alert {
                policy: policy.into(),
                severity: Severity::Critical,
                state: AlertState::Firing,
                ..Alert::default()
            };
            let status = Status { rounds: 1, findings: vec![finding], ..Status::default() };
            daemon(&Config::default(), Ok(status)).pop().unwrap().level
        };
        assert_eq!([worst(AGENT_POLICY), worst("capacity")], [Level::Fail, Level::Pass]);
    }

    #[test]
    fn the_agent_must_be_able_to_read_the_files_of_the_client_properties() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o711)).unwrap();
        let write = |name: &str, text: &str, mode| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            path
        };
        let text = "security.protocol=SSL\nssl.keystore.location=keys\nssl.keystore.password=a\n\
                    ssl.truststore.location=gone";
        let client = write("client", text, 0o644);
        let keys = write("keys", "", 0o600);
        let kafka = format!("[kafka]\nbootstrap = 'k:1'\nproperties_file = {client:?}");
        let main = write("main.toml", &kafka, 0o644);
        let agent = Account::named("nobody").unwrap();
        let items = files(&main, &toml::from_str(&kafka).unwrap(), &agent);
        let about = |path: &Path| {
            items.iter().find(|it| it.text.starts_with(path.to_str().unwrap())).map(|it| it.level)
        };
        assert_eq!(about(&keys), Some(Level::Fail));
        assert_eq!(about(&folder.path().join("gone")), Some(Level::Fail));
        assert_eq!(about(&client), Some(Level::Warn));
    }

    #[test]
    fn the_agent_must_be_able_to_read_the_secrets_of_its_outputs() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o711)).unwrap();
        let secret = folder.path().join("secret");
        fs::write(&secret, "").unwrap();
        let agent = Account {
            name: "x".into(),
            uid: 54_321,
            gid: 54_321,
            groups: vec![],
            reads_all: false,
        };
        for key in ["[otlp]\nheaders_file", "[[route]]\nwebhook_url_file"] {
            let config: Config = toml::from_str(&format!("{key} = {secret:?}")).unwrap();
            for (mode, level) in [(0o600, Level::Fail), (0o644, Level::Warn)] {
                fs::set_permissions(&secret, fs::Permissions::from_mode(mode)).unwrap();
                let items = files(&folder.path().join("main.toml"), &config, &agent);
                let about = items.iter().find(|it| it.text.starts_with(secret.to_str().unwrap()));
                assert_eq!(about.map(|item| item.level), Some(level), "{items:?}");
            }
        }
    }
}
