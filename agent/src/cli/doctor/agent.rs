//! The agent's own side: its user, files, plugins, state folder and process.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::net::UnixStream;

use super::report::{Item, Link};
use crate::{
    cli::{
        host::{AGENT_USER, Account, Leave},
        validate,
    },
    config::{Config, DEFAULT_PATH},
    daemon::{Status, control::Unanswered},
    engine::AGENT_POLICY,
    policy::Lineup,
    remedy::{Journal, Trouble},
};

/// For the compiled plugins, and for what a restart must not lose.
const LEAST_ROOM: u64 = 64 << 20;

/// Whom the agent runs as, or would. Root can read what that user cannot, so it must be known.
pub(super) async fn user(path: &Path, config: &Config) -> anyhow::Result<Account> {
    let peer = UnixStream::connect(&config.socket).await.and_then(|stream| stream.peer_cred());
    let running =
        peer.ok().and_then(|peer| Account::of_process(format!("/proc/{}", peer.pid()?).as_ref()));
    let owner = || Account::named(&fs::metadata(&config.state_dir).ok()?.uid().to_string());
    let packaged = || Account::named(AGENT_USER).filter(|_| path == Path::new(DEFAULT_PATH));
    running.or_else(packaged).or_else(owner).map_or_else(Account::current, Ok)
}

pub(super) fn files(path: &Path, config: &Config, agent: &Account) -> Vec<Item> {
    let (public, secret) = named_files(config);
    let named = public.into_iter().chain(secret.iter().copied()).cloned();
    let plugins = crate::files::list(&config.plugin_dir, "wasm").unwrap_or_default();
    let all = Config::files(path).unwrap_or_default().into_iter().chain(named).chain(plugins);
    let shut = BTreeSet::from_iter(all.filter_map(|file| agent.obstacle(&file, Leave::Read)));

    let is_open = |file: &&PathBuf| fs::metadata(file).is_ok_and(|it| it.mode() & 0o004 != 0);
    let closed = shut.iter().map(|shut| {
        Link::Files.fail(format!(
            "{} is closed to {agent}, the agent's user; let it read that",
            shut.display()
        ))
    });
    let open = secret.into_iter().filter(is_open).map(|file| {
        Link::Files.warn(format!(
            "{} is a secret that every user may read; give it mode 0400",
            file.display()
        ))
    });
    let items: Vec<_> = closed.chain(open).collect();
    match items.is_empty() {
        true => vec![Link::Files.pass(format!("{agent} may read the config and its credentials"))],
        false => items,
    }
}

/// Those that anyone may read, and the secrets.
fn named_files(config: &Config) -> (BTreeSet<&PathBuf>, BTreeSet<&PathBuf>) {
    let Config { jmx, otlp, kafka, routes, .. } = config;
    let mut public = vec![&jmx.ca_file, &jmx.cert_file, &jmx.keystore_file, &jmx.truststore_file];
    public.extend([&jmx.truststore_password_file, &otlp.ca_file, &otlp.cert_file]);
    public.extend(kafka.iter().map(|kafka| &kafka.properties_file));
    let mut secret = vec![&jmx.password_file, &jmx.key_file, &jmx.key_password_file];
    secret.extend([&jmx.keystore_password_file, &otlp.headers_file, &otlp.key_file]);
    for route in routes.all() {
        public.extend([&route.ca_file, &route.cert_file]);
        secret.extend([&route.key_file, &route.webhook_url_file]);
        secret.extend([&route.webhook_headers_file, &route.alertmanager_headers_file]);
    }
    (public.into_iter().flatten().collect(), secret.into_iter().flatten().collect())
}

pub(super) fn plugins(config: &Config, lineup: &Lineup) -> Vec<Item> {
    let names: Vec<_> = lineup.plugins().map(|plugin| &*plugin.manifest().name).collect();
    let loaded =
        (!names.is_empty()).then(|| Link::Plugins.pass(format!("loaded: {}", names.join(", "))));
    let errors =
        validate::plugin_errors(config, lineup).into_iter().map(|it| Link::Plugins.fail(it));
    let routed = !config.routes.all().is_empty();
    let routes = validate::route_warnings(config, lineup).into_iter().filter(|_| routed);
    loaded.into_iter().chain(errors).chain(routes.map(|it| Link::Notifiers.warn(it))).collect()
}

pub(super) fn state_folder(folder: &Path, agent: &Account) -> Vec<Item> {
    let (link, shown) = (Link::State, folder.display());
    let nearest = folder.ancestors().find(|it| it.try_exists().unwrap_or(true)).unwrap_or(folder);
    let is_shut = agent.obstacle(nearest, Leave::Fill).is_some();
    let item = match statvfs(nearest) {
        _ if is_shut && nearest != folder => link.warn(format!(
            "{shown} does not exist; the systemd unit makes it, or else create it for {agent}"
        )),
        _ if is_shut || nearest.is_file() => link
            .fail(format!("{agent} cannot write in {shown}; make it a folder that this user owns")),
        Err(error) => link.skip(format!("cannot look at {shown}: {error}; run this as root")),
        Ok(disk) if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => link.fail(format!(
            "{shown} is on a read-only file system; set state_dir to another folder"
        )),
        Ok(disk) if disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM => {
            link.warn(format!("{shown} has less than {} MiB free; make room", LEAST_ROOM >> 20))
        }
        Ok(_) => link.pass(format!("{agent} can write in {shown}")),
    };
    vec![item]
}

/// A running agent has the journal locked, and tells of damage in a finding.
pub(super) fn journal(state_dir: &Path, status: &Result<Status, Unanswered>) -> Option<Item> {
    let damaged = |why: &str| Link::State.fail(format!("{why}. {}", Trouble::JOURNAL_ADVICE));
    match status {
        Ok(status) => {
            let mut own = status.findings.iter().filter(|it| &*it.policy == AGENT_POLICY);
            own.find(|it| &*it.rule == Trouble::JOURNAL_DAMAGED).map(|it| damaged(&it.summary))
        }
        Err(error) if !error.is_not_running() => None,
        Err(_) if state_dir.join("journal").try_exists().is_ok_and(|exists| !exists) => None,
        Err(_) => Some(match Journal::open(state_dir, false).map(|journal| journal.history()) {
            Ok(Ok(_)) => Link::State.pass("the journal is intact"),
            Ok(Err(why)) => damaged(&why),
            Err(error) => Link::State.skip(error),
        }),
    }
}

/// The running agent has the last word, since its sandbox and its variables may differ from ours.
pub(super) fn daemon(config: &Config, status: Result<Status, Unanswered>) -> Vec<Item> {
    let status = match status {
        Ok(status) => status,
        Err(error) if error.is_not_running() => {
            let socket = config.socket.display();
            return vec![Link::Agent.warn(format!("none runs at {socket}; start it"))];
        }
        Err(error) => return vec![Link::Agent.warn(error)],
    };
    let head = match &status.broker.error {
        Some(error) => Link::Agent.fail(format!("it runs, and does not see the broker: {error}")),
        None if status.rounds == 0 => {
            Link::Agent.skip("it runs, and its first round has not ended")
        }
        None => Link::Agent.pass("it runs, and sees the broker"),
    };
    // The audit and the list of features have said these.
    let is_new = |warning: &&String| {
        config.jmx.warning() != Some(warning) && !warning.starts_with("copy lag is an estimate")
    };
    [head]
        .into_iter()
        .chain(status.warnings.iter().filter(is_new).map(|it| Link::Agent.warn(it)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::{super::report::Level, *};
    use crate::{daemon::control, model::Alert};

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

        let (policy, rule) = (AGENT_POLICY.into(), Trouble::JOURNAL_DAMAGED.into());
        let findings = vec![Alert { policy, rule, ..Alert::default() }];
        assert_eq!(level(Ok(Status { findings, ..Status::default() })), Some(Level::Fail));
        assert_eq!(level(Ok(Status::default())), None);
    }

    #[test]
    fn the_secrets_of_the_collector_and_the_routes_must_be_the_agents_to_read() {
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
