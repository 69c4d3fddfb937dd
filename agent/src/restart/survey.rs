//! Asks JMX and the Kafka listener for what a gate rests on. An error is the answer itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use tokio::{runtime::Runtime, task::JoinSet, time::timeout};

use super::{Answer, Facts, Gate, Hosted, Replica, judge, remote_metadata};
use crate::{
    collect::{Glance, RUNNING},
    config::Config,
    kafka::{Broker, Client, Error, PartitionId},
    model::{Node, Sight},
    runtime,
};

const STATE: &str = "kafka.server:type=KafkaServer,name=BrokerState";
const REPLICA_COUNT: &str = "kafka.server:type=ReplicaManager,name=PartitionCount";
const MIN_ISR: &str = "min.insync.replicas";
const TIERED: &str = "remote.storage.enable";

/// Both are well within the time that the control socket allows.
const KAFKA_WITHIN: Duration = Duration::from_secs(20);
const PEER_WITHIN: Duration = Duration::from_secs(5);

impl From<Sight> for Answer {
    fn from(sight: Sight) -> Self {
        Self::unknown(sight.reason().unwrap_or_default())
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::unknown(format!("Kafka listener: {error}"))
    }
}

pub(super) fn take(config: &Config, gate: &Gate) -> Result<Facts, Answer> {
    let client = config.kafka.as_ref().map(Client::new).ok_or(Answer::unknown(
        "JMX shows only the partitions that are led here, and no other voter; add [kafka], which on a node that is only a controller may name any broker",
    ))?;
    let runtime = runtime::new().map_err(Answer::unknown)?;
    let facts = look(config, gate, &client, &runtime);
    // A name lookup that hangs must not hold up the answer.
    runtime.shutdown_background();
    facts
}

fn look(config: &Config, gate: &Gate, client: &Client, runtime: &Runtime) -> Result<Facts, Answer> {
    let is_silent = || matches!(runtime.block_on(client.ping()), Err(Error::Unreachable { .. }));
    let mut jmx = match Glance::open(&config.jmx, SystemTime::now().into()) {
        Err(Sight::Silent { reason }) if is_silent() => return Err(judge::away(gate, reason)),
        opened => opened?,
    };
    let node = jmx.node.clone();
    if node.broker {
        let state = jmx.value(STATE, "Value")?.as_number();
        if state != Some(RUNNING) {
            let doing = if state < Some(RUNNING) { "starting" } else { "stopping" };
            return Err(judge::away(gate, format!("the broker is {doing}")));
        }
    }
    let id = node.node_id.filter(|_| node.broker || node.controller).ok_or(Answer::unknown(
        "the JVM at jmx.address shows no Kafka node yet; it is starting, or it is another program",
    ))?;
    let asked = async { timeout(KAFKA_WITHIN, ask_kafka(client, &node, id, gate)).await };
    let mut facts = runtime.block_on(asked).map_err(|_| {
        Answer::unknown("Kafka listener: no answer in time; check the broker and the controllers")
    })??;
    if let Some(hosted) = &mut facts.broker {
        let count = jmx.value(REPLICA_COUNT, "Value")?.as_number();
        let lacking = || Answer::unknown(format!("the broker lacks the bean {REPLICA_COUNT}"));
        hosted.count = count.ok_or_else(lacking)? as usize;
        for (&partition, lag) in &mut hosted.metadata_lag {
            let read = jmx.value(&remote_metadata::lag_bean(id, partition), "records-lag")?;
            *lag = read.as_number().filter(|lag| lag.is_finite());
        }
    }
    Ok(facts)
}

async fn ask_kafka(client: &Client, node: &Node, id: i32, gate: &Gate) -> Result<Facts, Answer> {
    if node.broker {
        client.set_local_id(id);
    }
    let cluster = client.cluster().await?;
    if cluster.id.as_ref().zip(node.cluster_id.as_ref()).is_some_and(|(one, other)| one != other) {
        return Err(Answer::unknown("kafka.bootstrap and jmx.address are of different clusters"));
    }
    let mut facts = Facts { id, quorum: None, broker: None };
    if node.kraft {
        facts.quorum = Some(client.quorum().await?);
    }
    if node.broker {
        let registered = cluster.brokers.contains_key(&id);
        facts.broker = Some(Hosted { registered, ..hosted(client, node, id, gate).await? });
    }
    Ok(facts)
}

async fn hosted(client: &Client, node: &Node, id: i32, gate: &Gate) -> Result<Hosted, Answer> {
    // A topic that cannot be described shows as replicas that are missing from the count.
    let topics = client.topics(None).await?.into_iter();
    let mut topics: BTreeMap<_, _> =
        topics.filter_map(|(name, topic)| Some((name, topic.ok()?))).collect();
    let metadata_partitions = topics.get(remote_metadata::TOPIC).map(|it| it.partitions.len());
    topics.retain(|_, topic| {
        topic.partitions.retain(|_, partition| partition.replicas.contains(&id));
        !topic.partitions.is_empty()
    });
    let names = Vec::from_iter(topics.keys().map(|name| &**name));
    let settings = client.topic_settings(&names, &[MIN_ISR, TIERED]).await?;

    let mut hosted = Hosted::default();
    for (name, settings) in settings {
        let (settings, Some(topic)) = (settings?, topics.remove(&name)) else { continue };
        let setting = |key| settings.get(key).and_then(|setting| setting.value.as_deref());
        let min_isr = setting(MIN_ISR).and_then(|value| value.parse().ok());
        let min_isr = min_isr
            .ok_or_else(|| Answer::unknown(format!("the broker tells no {MIN_ISR} for {name}")))?;
        for (index, partition) in topic.partitions {
            if *gate == Gate::Ready && node.tiered && setting(TIERED) == Some("true") {
                let count = metadata_partitions.ok_or(Answer::unknown(
                    "there are tiered topics, but no __remote_log_metadata is in sight; it is still being made, an ACL hides it, or the broker has another metadata manager",
                ))?;
                hosted.metadata_lag.insert(remote_metadata::home(topic.id, index, count), None);
            }
            let id = PartitionId::new(name.clone(), index);
            hosted.replicas.push(Replica { id, partition, min_isr, is_new: false });
        }
    }

    let in_sync = hosted.replicas.iter().map(|replica| &replica.partition.isr);
    if *gate != Gate::Ready {
        let peers = in_sync.flatten().copied().filter(|&peer| peer != id).collect();
        hosted.silent = silent(client, peers).await;
    } else if !in_sync.into_iter().all(|isr| isr.contains(&id)) {
        let moves = client.reassignments().await?;
        for replica in &mut hosted.replicas {
            replica.is_new = moves.get(&replica.id).is_some_and(|it| it.adding.contains(&id));
        }
    }
    Ok(hosted)
}

/// A broker that has crashed stays in every in-sync set until its session ends, seconds later.
async fn silent(client: &Client, mut peers: BTreeSet<i32>) -> BTreeSet<i32> {
    let mut calls = JoinSet::new();
    for &peer in &peers {
        let client = client.clone();
        calls.spawn(async move {
            match timeout(PEER_WITHIN, client.log_dirs_of(Broker::Id(peer), &[])).await {
                Ok(Ok(_) | Err(Error::Denied(_) | Error::Rejected { .. })) => Some(peer),
                _ => None,
            }
        });
    }
    for alive in calls.join_all().await.into_iter().flatten() {
        peers.remove(&alive);
    }
    peers
}
