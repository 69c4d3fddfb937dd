//! The user that the agent runs as, and the files that this user must be able to read.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio::net::UnixStream;

use super::{AGENT_USER, Account, Permission};
use crate::{
    config::{Config, DEFAULT_PATH},
    files,
    kafka::{ClientFile, LoginFiles},
    runtime,
};

/// The running agent's folder in `/proc`.
pub(crate) fn agent_process(config: &Config) -> Option<PathBuf> {
    let peer = async { UnixStream::connect(&config.socket).await?.peer_cred() };
    let pid = runtime::block_on(peer).ok()?.ok()?.pid()?;
    Some(format!("/proc/{pid}").into())
}

/// The user that the agent runs as, or would run as. It may read less than the caller can.
pub(crate) fn agent_user(path: &Path, config: &Config) -> anyhow::Result<Account> {
    let running = agent_process(config).and_then(|folder| Account::of_process(&folder));
    let owner = || Account::named(&fs::metadata(&config.state_dir).ok()?.uid().to_string());
    let is_service = path == Path::new(DEFAULT_PATH);
    let packaged = || if is_service { Account::named(AGENT_USER) } else { None };
    running.or_else(packaged).or_else(owner).map_or_else(Account::current, Ok)
}

/// Every file that the agent reads, except the main config.
pub(crate) struct NamedFiles {
    /// This includes the secrets.
    pub files: BTreeSet<PathBuf>,
    pub secrets: BTreeSet<PathBuf>,
    /// They need not exist.
    pub folders: [PathBuf; 2],
}

impl NamedFiles {
    pub(crate) fn of(path: &Path, config: &Config) -> Self {
        let Config { jmx, otlp, kafka, routes, .. } = config;
        let mut public =
            vec![&jmx.ca_file, &jmx.cert_file, &jmx.keystore_file, &jmx.truststore_file];
        public.extend([&jmx.truststore_password_file, &otlp.ca_file, &otlp.cert_file]);
        let mut secret = vec![&jmx.password_file, &jmx.key_file, &jmx.key_password_file];
        secret.extend([&jmx.keystore_password_file, &otlp.headers_file, &otlp.key_file]);
        if let Some(prometheus) = &config.prometheus {
            public.extend([&prometheus.cert_file, &prometheus.client_ca_file]);
            secret.extend([&prometheus.key_file, &prometheus.password_file]);
        }
        for route in routes.all() {
            public.extend([&route.ca_file, &route.cert_file]);
            secret.extend(route.secret_files());
        }
        let mut all = BTreeSet::from_iter(public.into_iter().flatten().cloned());
        let mut secrets = BTreeSet::from_iter(secret.into_iter().flatten().cloned());

        if let Some(kafka) = kafka
            && let Some(properties) = &kafka.properties_file
        {
            let client = ClientFile::read(properties, &LoginFiles::of(kafka)).unwrap_or_default();
            all.insert(properties.clone());
            all.extend(client.stores);
            secrets.extend(client.secrets);
        }
        let drop_ins = path.with_file_name("conf.d");
        all.extend(files::list(&drop_ins, "toml").unwrap_or_default());
        all.extend(files::list(&config.plugin_dir, "wasm").unwrap_or_default());
        all.extend(secrets.iter().cloned());
        Self { files: all, secrets, folders: [drop_ins, config.plugin_dir.clone()] }
    }

    /// Returns the cause and the fix for each file or folder that is closed to `agent`.
    pub(crate) fn closed_to(&self, agent: &Account) -> Vec<String> {
        let files = self.files.iter().filter_map(|file| agent.obstacle(file, Permission::Read));
        let folders = self.folders.iter().filter_map(|dir| agent.obstacle(dir, Permission::List));
        let closed = BTreeSet::from_iter(files.chain(folders));
        let problem = format!("is closed to {agent}, the agent's user; let that user read it");
        closed.iter().map(|path| format!("{} {problem}", path.display())).collect()
    }
}
