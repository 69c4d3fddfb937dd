//! The agent's own side: its user, files, plugins, state folder and process.

use std::{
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
    daemon::control,
    policy::Lineup,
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
    let jmx = &config.jmx;
    let properties = config.kafka.as_ref().and_then(|kafka| kafka.properties_file.clone());
    let public =
        [&jmx.ca_file, &jmx.cert_file, &jmx.truststore_file, &jmx.keystore_file, &properties];
    let secret =
        [&jmx.password_file, &jmx.key_file, &jmx.key_password_file, &jmx.keystore_password_file];
    let named = public.into_iter().chain(secret).flatten().cloned();
    let plugins = crate::files::list(&config.plugin_dir, "wasm").unwrap_or_default();
    let all = Config::files(path).unwrap_or_default().into_iter().chain(named).chain(plugins);
    let mut shut: Vec<_> = all.filter_map(|file| agent.obstacle(&file, Leave::Read)).collect();
    shut.dedup();

    let is_open = |file: &&PathBuf| fs::metadata(file).is_ok_and(|it| it.mode() & 0o004 != 0);
    let closed = shut.iter().map(|shut| {
        Link::Files.fail(format!(
            "{} is closed to {agent}, the agent's user; let it read that",
            shut.display()
        ))
    });
    let open = secret.into_iter().flatten().filter(is_open).map(|file| {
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

/// The running agent has the last word, since its sandbox and its variables may differ from ours.
pub(super) fn daemon(config: &Config) -> Vec<Item> {
    let status = match control::status(&config.socket) {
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
