//! Finds the node's listeners and reads their certificates. It blocks, so no round runs it.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use itertools::Itertools;
use tokio::runtime::Handle;

use super::{
    endpoint::{self, Endpoint, Properties},
    sockets::{self, ListeningSocket},
};
use crate::{
    collect::host::mounts::read_proc_file,
    kafka::Client,
    tls::{self, PeekError, SentChain},
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Survey {
    /// This is the node's folder under `/proc`, if the agent can see it.
    pub process: Option<PathBuf>,
    pub kafka: KafkaAccess,
    /// These are used if neither the broker nor its file tells the listeners now.
    pub known: Option<Vec<Endpoint>>,
    pub wants_certificates: bool,
}

pub(super) enum KafkaAccess {
    /// The config has no `[kafka]`, or the node is not a broker.
    None,
    /// The listener did not serve the last round, so it is not asked again.
    Failing,
    Serving(Client, Handle),
}

pub(super) struct Found {
    pub endpoints: Vec<Endpoint>,
    /// By name, this has each TLS listener that was dialled.
    pub certificates: BTreeMap<String, Result<SentChain, PeekError>>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum SurveyError {
    #[error(
        "the broker does not tell its settings; check [kafka], and the ACL DescribeConfigs on the cluster"
    )]
    NotTold,
    #[error("the agent cannot read the node's properties file; let it read that file")]
    ClosedFile,
    #[error("`listeners` has a placeholder, or an address that is not on the agent's host")]
    NotUnderstood,
    #[error("they are not in the agent's network namespace; run the agent in the node's")]
    OtherNamespace,
}

impl Survey {
    pub(super) fn run(self) -> Result<Found, SurveyError> {
        let process = self.process.as_deref();
        if process.is_some_and(|process| !shares_network(process)) {
            return Err(SurveyError::OtherNamespace);
        }
        let endpoints = self.endpoints().or_else(|error| self.known.clone().ok_or(error))?;
        let sockets = sockets::listening().ok();
        let user = match process {
            Some(process) => user_of(process),
            None => {
                let sockets = sockets.as_deref().unwrap_or_default();
                Some(sole_user(&endpoints, sockets).ok_or(SurveyError::OtherNamespace)?)
            }
        };
        // The node may not have opened a port yet, and another program may have it.
        let is_open = |endpoint: &Endpoint| {
            let is_own = |it: &ListeningSocket| endpoint.is_served_by(it) && Some(it.user) == user;
            sockets.as_ref().is_none_or(|sockets| sockets.iter().any(is_own))
        };
        let mut certificates = BTreeMap::new();
        for endpoint in &endpoints {
            if self.wants_certificates && endpoint.is_tls && is_open(endpoint) {
                let peeked = tls::peek(&endpoint.name, endpoint.address_to_dial(), TIMEOUT);
                certificates.insert(endpoint.name.clone(), peeked);
            }
        }
        Ok(Found { endpoints, certificates })
    }

    /// The broker is asked first, because a listener can be added while it runs.
    fn endpoints(&self) -> Result<Vec<Endpoint>, SurveyError> {
        let from_file = || endpoint::properties_of(self.process.as_deref()?);
        let Some(properties) = self.ask_broker().or_else(from_file) else {
            return Err(match self.kafka {
                KafkaAccess::None => SurveyError::ClosedFile,
                _ => SurveyError::NotTold,
            });
        };
        endpoint::endpoints(&properties).ok_or(SurveyError::NotUnderstood)
    }

    fn ask_broker(&self) -> Option<Properties> {
        let KafkaAccess::Serving(client, runtime) = &self.kafka else { return None };
        let (client, (reply, answer)) = (client.clone(), mpsc::sync_channel(1));
        // A task ends quietly if the agent stops meanwhile, where `block_on` would panic.
        runtime.spawn(async move {
            let _ = reply.try_send(tokio::time::timeout(TIMEOUT, client.broker_settings()).await);
        });
        let settings = answer.recv().ok()?.ok()?.ok()?;
        Some(settings.into_iter().filter_map(|(key, it)| Some((key, it.value?))).collect())
    }
}

/// `ns/net` is closed to other users. But each namespace has its own inodes for the files in `net`.
fn shares_network(process: &Path) -> bool {
    let inode = |process: &Path| Some(process.join("net/snmp").metadata().ok()?.ino());
    inode(process).is_some_and(|theirs| inode(&process.with_file_name("self")) == Some(theirs))
}

fn user_of(process: &Path) -> Option<u32> {
    let status = read_proc_file(&process.join("status"));
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.rsplit('\t').next()?.parse().ok()
}

/// A node whose process is hidden counts as here if one user listens on all its addresses. That
/// user must not be root, who runs the proxies that forward ports into containers.
fn sole_user(endpoints: &[Endpoint], sockets: &[ListeningSocket]) -> Option<u32> {
    let user =
        |endpoint: &Endpoint| Some(sockets.iter().find(|it| endpoint.is_served_by(it))?.user);
    endpoints.iter().map(user).all_equal_value().ok()?.filter(|&user| user != 0)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::collect::host::evidence::write_file;

    fn tls_endpoint(port: u16) -> Endpoint {
        Endpoint { name: format!("SSL{port}"), bound: ([127, 0, 0, 1], port).into(), is_tls: true }
    }

    #[test]
    fn a_hidden_node_is_here_only_if_one_ordinary_user_has_all_its_ports() {
        let user = |owners: &[(u16, u32)]| {
            let sockets = Vec::from_iter(owners.iter().map(|&(port, user)| {
                let address = tls_endpoint(port).bound;
                ListeningSocket { address, user, inode: 1, queue: 0, limit: 50, drops: None }
            }));
            sole_user(&[9092, 9093].map(tls_endpoint), &sockets)
        };
        assert_eq!(user(&[(22, 0), (9092, 1000), (9093, 1000)]), Some(1000));
        assert_eq!(user(&[(9092, 1000)]), None);
        assert_eq!(user(&[(9092, 1000), (9093, 1001)]), None);
        assert_eq!(user(&[(9092, 0), (9093, 0)]), None);
    }

    #[test]
    fn a_port_of_another_namespace_or_of_another_user_is_not_dialled() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let proc = tempfile::tempdir().unwrap();
        let other_user = rustix::process::geteuid().as_raw() + 1;
        write_file(proc.path(), "7/status", &format!("Uid:\t{other_user}\t{other_user}\n"));
        write_file(proc.path(), "7/net/snmp", "");
        write_file(proc.path(), "self/net/snmp", "");
        let survey = || Survey {
            process: Some(proc.path().join("7")),
            kafka: KafkaAccess::None,
            known: Some(vec![tls_endpoint(listener.local_addr().unwrap().port())]),
            wants_certificates: true,
        };
        assert_eq!(survey().run().err(), Some(SurveyError::OtherNamespace));

        let [theirs, ours] = ["7", "self"].map(|it| proc.path().join(it).join("net/snmp"));
        std::fs::remove_file(&ours).unwrap();
        std::fs::hard_link(theirs, ours).unwrap();
        assert!(survey().run().unwrap().certificates.is_empty());
        assert!(listener.accept().is_err());
    }
}
