//! A node's `server.properties`.

use super::{
    ClusterBuilder, Node, RemoteStore, Role,
    node::{CONTROLLER, PLAINTEXT},
    zookeeper::ZooKeeper,
};
use crate::{Pki, STORE_PASSWORD};

/// Less memory and shorter waits than Kafka's defaults.
const SMALL_AND_QUICK: &str = "\
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=65536
log.retention.check.interval.ms=1000
log.initial.task.delay.ms=100
log.segment.delete.delay.ms=1000
";

pub(super) enum Quorum<'a> {
    Raft(&'a [Node]),
    ZooKeeper(&'a ZooKeeper),
}

/// Of two lines with one key, Kafka takes the later.
pub(super) fn of(
    node: &Node,
    plan: &ClusterBuilder,
    quorum: &Quorum,
    store: &RemoteStore,
) -> String {
    let copies = plan.roles.iter().filter(|role| role.is_broker()).count().clamp(1, 3);
    let log_dirs = commas(node.log_dirs.iter().map(|dir| dir.display().to_string()));
    let mut text = format!(
        "{SMALL_AND_QUICK}log.dirs={log_dirs}\n\
         offsets.topic.replication.factor={copies}\n\
         transaction.state.log.replication.factor={copies}\n"
    );
    text += &membership(node, quorum);
    text += &listeners(node, plan);
    if plan.tiered && node.role.is_broker() {
        text += &tiering(store, copies);
    } else if plan.tiered {
        // The active controller checks a new topic against its own settings.
        text += "remote.log.storage.system.enable=true\n";
    }
    for (only, key, value) in &plan.properties {
        if only.is_none_or(|id| id == node.id) {
            text += &format!("{key}={}\n", value.replace('\\', r"\\").replace('\n', r"\n"));
        }
    }
    text
}

fn membership(node: &Node, quorum: &Quorum) -> String {
    let nodes = match quorum {
        Quorum::Raft(nodes) => nodes,
        Quorum::ZooKeeper(server) => {
            return format!("broker.id={}\nzookeeper.connect=127.0.0.1:{}\n", node.id, server.port);
        }
    };
    let voters = nodes.iter().filter(|node| node.role.is_controller());
    let voters = commas(voters.map(|node| format!("{}@{}", node.id, node.listener(CONTROLLER))));
    let roles = match node.role {
        Role::Combined => "broker,controller",
        Role::Broker => "broker",
        Role::Controller => "controller",
    };
    format!(
        "node.id={}\n\
         process.roles={roles}\n\
         controller.quorum.voters={voters}\n\
         controller.listener.names={CONTROLLER}\n\
         metadata.log.dir={}\n\
         initial.broker.registration.timeout.ms=180000\n",
        node.id,
        node.metadata_dir().display(),
    )
}

fn listeners(node: &Node, plan: &ClusterBuilder) -> String {
    let urls = || node.listeners.iter().map(|(name, address)| format!("{name}://{address}"));
    let protocols: String =
        plan.listeners.iter().map(|(name, protocol)| format!(",{name}:{protocol}")).collect();
    let mut text = format!(
        "listeners={}\n\
         listener.security.protocol.map={PLAINTEXT}:PLAINTEXT,{CONTROLLER}:PLAINTEXT{protocols}\n",
        commas(urls()),
    );
    if node.role.is_broker() {
        let served = node.listeners.iter().filter(|(name, _)| name != CONTROLLER);
        let advertised = commas(served.map(|(name, bound)| {
            let other = plan.advertised.iter().find(|(id, own, _)| *id == node.id && own == name);
            format!("{name}://{}", other.map_or(bound, |(.., address)| address))
        }));
        text += &format!("advertised.listeners={advertised}\n");
    }
    if protocols.contains("SSL") {
        for (store, path) in [
            ("keystore", &Pki::broker().keystore_p12),
            ("truststore", &Pki::shared().truststore_p12),
        ] {
            text += &format!(
                "ssl.{store}.type=PKCS12\n\
                 ssl.{store}.location={}\n\
                 ssl.{store}.password={STORE_PASSWORD}\n",
                path.display(),
            );
        }
    }
    text
}

fn tiering(store: &RemoteStore, copies: usize) -> String {
    format!(
        "remote.log.storage.system.enable=true\n\
         remote.log.storage.manager.class.name=FaultyStore\n\
         remote.log.metadata.manager.listener.name={PLAINTEXT}\n\
         remote.log.manager.task.interval.ms=500\n\
         rsm.config.dir={}\n\
         rlmm.config.remote.log.metadata.topic.replication.factor={copies}\n\
         rlmm.config.remote.log.metadata.topic.num.partitions=1\n\
         rlmm.config.remote.log.metadata.topic.min.isr=1\n",
        store.path().display(),
    )
}

fn commas(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
