//! Finds out which JVM this is, and what kind of Kafka node runs in it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Error, ObjectName, Outcome, Read, Session, Value};

use crate::model::{Node, Version, text::printable};

type Result<T> = std::result::Result<T, Error>;

/// A node registers the beans that show its roles well within this time.
const STARTING: Duration = Duration::from_secs(60);
/// This is the value of Kafka's `BrokerState` for a running broker.
pub(crate) const RUNNING: f64 = 3.0;
const READ_WITHIN: Duration = Duration::from_secs(60);
const FIRST_WITHOUT_ZOOKEEPER: Version = Version(4, 0);

// These beans show the node's roles and identity.
const BROKER: &str = "kafka.server:type=KafkaServer,name=BrokerState";
const CONTROLLER: &str = "kafka.controller:type=KafkaController,name=ActiveControllerCount";
const RAFT: &str = "kafka.server:type=raft-metrics";
const METADATA_LOADER: &str = "kafka.server:type=MetadataLoader,name=CurrentMetadataVersion";
pub(super) const ZOOKEEPER: &str = "kafka.server:type=SessionExpireListener,name=SessionState";
const TIERED: &str =
    "kafka.log.remote:type=RemoteLogManager,name=RemoteLogManagerTasksAvgIdlePercent";
const APP_INFO: &str = "kafka.server:type=app-info,id=*";
const CLUSTER_ID: &str = "kafka.server:type=*Server,name=ClusterId";

pub(super) fn patterns() -> [ObjectName; 8] {
    [BROKER, CONTROLLER, RAFT, METADATA_LOADER, ZOOKEEPER, TIERED, APP_INFO, CLUSTER_ID].map(name)
}

/// Any bean can be hidden, so the lack of one proves neither mode. During a migration, a ZooKeeper
/// broker has a raft client too, and a KRaft controller has a ZooKeeper session.
fn is_kraft(beans: &BTreeSet<ObjectName>, release: Option<Version>) -> Option<bool> {
    if beans.contains(&name(METADATA_LOADER)) {
        Some(true)
    } else if beans.contains(&name(ZOOKEEPER)) {
        Some(false)
    } else if beans.contains(&name(RAFT)) || release >= Some(FIRST_WITHOUT_ZOOKEEPER) {
        Some(true)
    } else {
        None
    }
}

pub(super) struct Jvm {
    pub started_at: Option<f64>,
    /// This is the id in the JVM's own namespace.
    pub process_id: Option<f64>,
    uptime: Duration,
    uptime_read_at: Instant,
    /// The node has finished starting, so its identity no longer changes.
    pub has_started: bool,
}

impl Jvm {
    pub(super) fn inspect(session: &mut Session) -> Result<Self> {
        let runtime = name("java.lang:type=Runtime");
        let started_at = read(session, &runtime, "StartTime")?.as_number();
        let uptime = read(session, &runtime, "Uptime")?.as_number();
        let uptime = Duration::from_millis(uptime.unwrap_or(f64::from(u32::MAX)) as u64);
        let process_id = process_id(session, &runtime)?;
        let uptime_read_at = Instant::now();
        Ok(Self { started_at, process_id, uptime, uptime_read_at, has_started: false })
    }

    pub(super) fn age(&self) -> Duration {
        self.uptime.saturating_add(self.uptime_read_at.elapsed())
    }

    /// A node that is starting or stopping lacks some of its beans. So a role is dropped only once,
    /// when the node is first seen to have finished starting.
    pub(super) fn identify(
        &mut self,
        session: &mut Session,
        beans: &BTreeSet<ObjectName>,
        node: &mut Node,
    ) -> Result<()> {
        if self.has_started {
            return Ok(());
        }
        let find = |pattern| name(pattern).select(beans).next();
        let mut text = |bean: Option<&ObjectName>, attribute| -> Result<Option<String>> {
            let value = bean.map(|bean| read(session, bean, attribute)).transpose()?;
            let text = value.as_ref().and_then(Value::as_text).filter(|text| text.len() <= 128);
            Ok(text.filter(|text| !text.is_empty()).map(|text| printable(text).into_owned()))
        };
        let version = text(find(APP_INFO), "Version")?;
        let release = version.as_ref().and_then(|version| version.parse().ok());
        let seen = Node {
            node_id: find(APP_INFO).and_then(|bean| bean.property("id")?.parse().ok()),
            cluster_id: text(find(CLUSTER_ID), "Value")?,
            version,
            broker: beans.contains(&name(BROKER)),
            controller: beans.contains(&name(CONTROLLER)),
            kraft: is_kraft(beans, release),
            tiered: beans.contains(&name(TIERED)),
        };
        // Kafka registers its version last of all.
        self.has_started = if seen.broker {
            let is_running = read(session, &name(BROKER), "Value")?.as_number() == Some(RUNNING);
            is_running && (seen.version.is_some() || self.age() > STARTING)
        } else {
            seen.controller && seen.version.is_some()
        };
        let role = |seen: bool, known: bool| seen || (known && !self.has_started);
        *node = Node {
            node_id: seen.node_id.or(node.node_id),
            cluster_id: seen.cluster_id.or(node.cluster_id.take()),
            version: seen.version.or(node.version.take()),
            broker: role(seen.broker, node.broker),
            controller: role(seen.controller, node.controller),
            kraft: if self.has_started { seen.kraft } else { seen.kraft.or(node.kraft) },
            tiered: role(seen.tiered, node.tiered),
        };
        Ok(())
    }

    pub(super) fn is_not_kafka(&self, beans: &BTreeSet<ObjectName>) -> bool {
        let is_overdue = !self.has_started && self.age() > STARTING;
        is_overdue && !beans.contains(&name(BROKER)) && !beans.contains(&name(CONTROLLER))
    }
}

/// Java 8 has no `Pid`. Its `Name` is `PID@HOST`, which costs the JVM a name lookup.
fn process_id(session: &mut Session, runtime: &ObjectName) -> Result<Option<f64>> {
    if let Some(id) = read(session, runtime, "Pid")?.as_number() {
        return Ok(Some(id));
    }
    let name = read(session, runtime, "Name")?;
    Ok(name.as_text().and_then(|name| name.split('@').next()?.parse::<u32>().ok()).map(f64::from))
}

/// Returns null if the bean or the attribute cannot be read.
pub(super) fn read(session: &mut Session, bean: &ObjectName, attribute: &str) -> Result<Value> {
    let outcomes = session.read(&[&Read::new(bean, &[attribute])], Instant::now() + READ_WITHIN)?;
    Ok(match outcomes.into_iter().next() {
        Some(Outcome::Values(mut values)) => values.pop().flatten().unwrap_or(Value::Null),
        _ => Value::Null,
    })
}

pub(super) fn name(text: &str) -> ObjectName {
    text.parse().expect("the name is a constant of the agent's code")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mode_needs_positive_evidence() {
        let [raft, metadata_loader, zookeeper_session] =
            &[RAFT, METADATA_LOADER, ZOOKEEPER].map(name);
        for (node, beans, major, kraft) in [
            ("ZooKeeper broker", vec![zookeeper_session], 3, Some(false)),
            ("migrating broker", vec![zookeeper_session, raft], 3, Some(false)),
            ("migrating controller", vec![zookeeper_session, raft, metadata_loader], 3, Some(true)),
            ("without Kafka's JmxReporter", vec![metadata_loader], 3, Some(true)),
            ("Kafka 4 with every sign hidden", vec![], 4, Some(true)),
            ("Kafka 3 with every sign hidden", vec![], 3, None),
        ] {
            let beans = beans.into_iter().cloned().collect();
            assert_eq!(is_kraft(&beans, Some(Version(major, 0))), kraft, "{node}");
        }
    }
}
