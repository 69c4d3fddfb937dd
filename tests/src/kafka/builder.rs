//! What a cluster is to look like.

use std::{fmt::Display, net::SocketAddr};

use super::Cluster;
use crate::{JmxSetup, permit::Permit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Combined,
    Broker,
    Controller,
}

impl Role {
    pub fn is_broker(self) -> bool {
        self != Self::Controller
    }

    pub fn is_controller(self) -> bool {
        self != Self::Broker
    }
}

/// Nodes are numbered from 1. The default is one combined KRaft node with no tiered storage.
#[must_use]
pub struct ClusterBuilder {
    pub(super) version: String,
    pub(super) roles: Vec<Role>,
    pub(super) zookeeper: bool,
    pub(super) tiered: bool,
    pub(super) jmx: JmxSetup,
    pub(super) log_dirs: usize,
    pub(super) small_disks: Vec<(u32, u32)>,
    pub(super) loop_disks: Vec<(u32, u32)>,
    pub(super) application_log_megabytes: Option<u32>,
    pub(super) listeners: Vec<(String, String)>,
    /// A node, its listener, and the address that clients are given for it.
    pub(super) advertised: Vec<(u32, String, SocketAddr)>,
    /// For one node, or for all.
    pub(super) properties: Vec<(Option<u32>, String, String)>,
    /// For one node, or for all.
    pub(super) jvm_flags: Vec<(Option<u32>, String)>,
    pub(super) hanging_disks: bool,
}

impl ClusterBuilder {
    pub(super) fn new(version: &str) -> Self {
        Self {
            version: version.into(),
            roles: vec![Role::Combined],
            zookeeper: false,
            tiered: false,
            jmx: JmxSetup::default(),
            log_dirs: 1,
            small_disks: Vec::new(),
            loop_disks: Vec::new(),
            application_log_megabytes: None,
            listeners: Vec::new(),
            advertised: Vec::new(),
            properties: Vec::new(),
            jvm_flags: Vec::new(),
            hanging_disks: false,
        }
    }

    /// Node 1 is combined, and the rest are brokers.
    pub fn nodes(mut self, count: usize) -> Self {
        self.roles.resize(count, Role::Broker);
        self
    }

    /// A node for each role. Every controller votes.
    pub fn roles(self, roles: &[Role]) -> Self {
        Self { roles: roles.to_vec(), ..self }
    }

    /// Brokers under one ZooKeeper server, for Kafka 3.x.
    pub fn zookeeper(self) -> Self {
        Self { zookeeper: true, ..self }
    }

    /// Tiered storage into [`Cluster::remote_store`], with an upload pass every 500 ms.
    pub fn tiered(self) -> Self {
        Self { tiered: true, ..self }
    }

    pub fn jmx(self, jmx: JmxSetup) -> Self {
        Self { jmx, ..self }
    }

    pub fn log_dirs(self, log_dirs: usize) -> Self {
        Self { log_dirs, ..self }
    }

    /// Puts the first log dir of `node` on a file system of its own, which outlasts restarts.
    pub fn small_disk(mut self, node: u32, megabytes: u32) -> Self {
        self.small_disks.push((node, megabytes));
        self
    }

    /// Does the same on a block device, whose speed can be limited. It needs root.
    pub fn loop_disk(mut self, node: u32, megabytes: u32) -> Self {
        self.loop_disks.push((node, megabytes));
        self
    }

    /// Puts each node's [`super::Node::application_log_dir`] on a file system of its own. The
    /// node then runs in a user namespace, from which it cannot reach a [`Self::small_disk`].
    pub fn small_application_log_disk(self, megabytes: u32) -> Self {
        Self { application_log_megabytes: Some(megabytes), ..self }
    }

    /// Lets [`super::Node::hang_log_dir`] and [`super::Node::stall_writes`] work.
    pub fn hanging_disks(self) -> Self {
        Self { hanging_disks: true, ..self }
    }

    /// One more listener on every broker, at [`super::Node::listener`]. If `protocol` is `SSL` or
    /// `SASL_SSL`, it presents [`crate::Pki::broker`] and trusts the shared authority.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.push((name.into(), protocol.into()));
        self
    }

    /// Sends the clients of that listener to another address, such as a [`crate::Proxy`]'s.
    pub fn advertise(mut self, node: u32, listener: &str, address: SocketAddr) -> Self {
        self.advertised.push((node, listener.into(), address));
        self
    }

    /// A line of every node's `server.properties`. It overrides the lab's own.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.properties.push((None, key.into(), value.to_string()));
        self
    }

    pub fn set_on(mut self, node: u32, key: &str, value: impl Display) -> Self {
        self.properties.push((Some(node), key.into(), value.to_string()));
        self
    }

    /// It overrides the lab's own.
    pub fn jvm_flag(mut self, flag: &str) -> Self {
        self.jvm_flags.push((None, flag.into()));
        self
    }

    pub fn jvm_flag_on(mut self, node: u32, flag: &str) -> Self {
        self.jvm_flags.push((Some(node), flag.into()));
        self
    }

    /// Returns once every node serves.
    pub fn start(self) -> Cluster {
        let cluster = self.stopped();
        cluster.start();
        cluster
    }

    /// With its ports and folders, for [`Cluster::start`] to start later.
    pub fn stopped(self) -> Cluster {
        let permit = Permit::take(self.roles.len());
        Cluster::lay_out(self, Some(permit))
    }
}
