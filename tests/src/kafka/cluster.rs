//! A cluster of real Kafka nodes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use super::{
    ClusterBuilder, Node, Release, RemoteStore, Role,
    properties::{self, Quorum},
    zookeeper::ZooKeeper,
};
use crate::{Driver, Process, locked, permit::Permit, progress, run};

pub struct Cluster {
    // Fields drop in this order: clients, servers, their files, and last the permit.
    driver: OnceLock<Driver>,
    nodes: Vec<Node>,
    zookeeper: Option<ZooKeeper>,
    remote_store: RemoteStore,
    release: Release,
    _permit: Option<Arc<Permit>>,
}

impl Cluster {
    pub fn builder(version: &str) -> ClusterBuilder {
        ClusterBuilder::new(version)
    }

    /// One combined node with tiered storage, for tests that only add topics, groups and clients
    /// under names of their own. It runs until the process ends.
    pub fn shared(version: &str) -> &'static Self {
        static SHARED: Mutex<BTreeMap<String, &OnceLock<Cluster>>> = Mutex::new(BTreeMap::new());
        let cell =
            *locked(&SHARED).entry(version.into()).or_insert_with(|| Box::leak(Box::default()));
        cell.get_or_init(|| {
            // It takes no permit, since it would never give it back.
            let cluster = Self::lay_out(Self::builder(version).tiered(), None);
            cluster.start();
            cluster
        })
    }

    pub(super) fn lay_out(mut plan: ClusterBuilder, permit: Option<Arc<Permit>>) -> Self {
        let release = Release::fetch(&plan.version);
        let zookeeper = plan.zookeeper.then(|| ZooKeeper::start(&release));
        if plan.zookeeper {
            plan.roles.fill(Role::Broker);
        }
        let nodes: Vec<_> = (1..)
            .zip(&plan.roles)
            .map(|(id, &role)| Node::new(id, role, &plan, &release))
            .collect();
        let quorum = zookeeper.as_ref().map_or(Quorum::Raft(&nodes), Quorum::ZooKeeper);
        let remote_store = RemoteStore::new();
        // 16 bytes in base 64, where the last digit holds only two bits.
        let id = std::iter::repeat_with(fastrand::alphanumeric).take(21).collect::<String>() + "A";
        for node in &nodes {
            node.configure(&properties::of(node, &plan, &quorum, &remote_store));
            if !plan.zookeeper {
                node.format(&id);
            }
        }
        let driver = OnceLock::new();
        Self { driver, nodes, zookeeper, remote_store, release, _permit: permit }
    }

    /// Starts every node that is not running, and returns once they all serve.
    pub fn start(&self) {
        let stopped: Vec<_> = self.nodes.iter().filter(|node| !node.is_running()).collect();
        progress(format_args!("starting Kafka {} (nodes: {})", self.version(), stopped.len()));
        stopped.iter().for_each(|node| node.launch());
        stopped.iter().for_each(|node| node.wait_until_ready());
    }

    pub fn version(&self) -> &str {
        &self.release.version
    }

    pub(crate) fn release(&self) -> &Release {
        &self.release
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    #[track_caller]
    pub fn node(&self, id: u32) -> &Node {
        self.nodes.iter().find(|node| node.id == id).expect("a node with that id; they start at 1")
    }

    /// Every broker's plaintext address, with commas between.
    pub fn bootstrap(&self) -> String {
        let brokers = self.nodes.iter().filter(|node| node.role.is_broker());
        brokers.map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    #[track_caller]
    pub fn zookeeper(&self) -> &Process {
        &self.zookeeper.as_ref().expect("a cluster under ZooKeeper").process
    }

    pub fn remote_store(&self) -> &RemoteStore {
        &self.remote_store
    }

    /// Kafka's own clients, in a JVM that starts on first use.
    pub fn driver(&self) -> &Driver {
        self.driver.get_or_init(|| Driver::start(&self.release, &self.bootstrap()))
    }

    /// Runs one of Kafka's command-line tools, in a JVM of its own, and returns its output.
    pub fn tool(&self, main_class: &str, args: &[&str]) -> String {
        run(self.tool_command(main_class).args(args))
    }

    pub fn tool_command(&self, main_class: &str) -> std::process::Command {
        let mut jvm = self.release.server_jvm();
        jvm.arg(main_class);
        jvm
    }
}
