//! Which JVM this is, and what kind of Kafka node runs in it.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Error, ObjectName, Outcome, Read, Session, Value};

use crate::model::{Node, text::printable};

/// A node registers the beans that show its roles well within this time.
const STARTING: Duration = Duration::from_secs(60);
/// As `BrokerState`.
pub(crate) const RUNNING: f64 = 3.0;
const READ_WITHIN: Duration = Duration::from_secs(60);

struct Signs {
    broker: ObjectName,
    controller: ObjectName,
    kraft: ObjectName,
    tiered: ObjectName,
    app: ObjectName,
    cluster: ObjectName,
}

static SIGNS: LazyLock<Signs> = LazyLock::new(|| Signs {
    broker: name("kafka.server:type=KafkaServer,name=BrokerState"),
    controller: name("kafka.controller:type=KafkaController,name=ActiveControllerCount"),
    kraft: name("kafka.server:type=raft-metrics"),
    tiered: name("kafka.log.remote:type=RemoteLogManager,name=RemoteLogManagerTasksAvgIdlePercent"),
    app: name("kafka.server:type=app-info,id=*"),
    cluster: name("kafka.server:type=*Server,name=ClusterId"),
});

pub(super) fn patterns() -> [ObjectName; 6] {
    let Signs { broker, controller, kraft, tiered, app, cluster } = &*SIGNS;
    [broker, controller, kraft, tiered, app, cluster].map(Clone::clone)
}

pub(super) struct Jvm {
    pub started_at: Option<f64>,
    age: (Duration, Instant),
    /// Its node has finished starting, and has said all that it will of itself.
    pub settled: bool,
}

impl Jvm {
    pub(super) fn meet(session: &mut Session) -> Result<Self, Error> {
        let runtime = name("java.lang:type=Runtime");
        let mut number =
            |attribute| Ok::<_, Error>(read(session, &runtime, attribute)?.as_number());
        let (started_at, uptime) = (number("StartTime")?, number("Uptime")?);
        let age = Duration::from_millis(uptime.unwrap_or(f64::from(u32::MAX)) as u64);
        Ok(Self { started_at, age: (age, Instant::now()), settled: false })
    }

    pub(super) fn age(&self) -> Duration {
        self.age.0.saturating_add(self.age.1.elapsed())
    }

    /// A node that is starting or stopping lacks some of its beans. So a role is dropped only
    /// once, when the node is first seen to have settled.
    pub(super) fn identify(
        &mut self,
        session: &mut Session,
        beans: &BTreeSet<ObjectName>,
        node: &mut Node,
    ) -> Result<(), Error> {
        if self.settled {
            return Ok(());
        }
        let signs = &*SIGNS;
        let find = |pattern: &ObjectName| pattern.select(beans).next();
        let mut text = |bean: Option<&ObjectName>, attribute| -> Result<Option<String>, Error> {
            let value = bean.map(|bean| read(session, bean, attribute)).transpose()?;
            let text = value.as_ref().and_then(Value::as_text).filter(|text| text.len() <= 128);
            Ok(text.filter(|text| !text.is_empty()).map(|text| printable(text).into_owned()))
        };
        let seen = Node {
            node_id: find(&signs.app).and_then(|bean| bean.property("id")?.parse().ok()),
            cluster_id: text(find(&signs.cluster), "Value")?,
            version: text(find(&signs.app), "Version")?,
            broker: beans.contains(&signs.broker),
            controller: beans.contains(&signs.controller),
            kraft: beans.contains(&signs.kraft),
            tiered: beans.contains(&signs.tiered),
        };
        // Kafka registers its version last of all.
        self.settled = match seen.broker {
            true => {
                read(session, &signs.broker, "Value")?.as_number() == Some(RUNNING)
                    && (seen.version.is_some() || self.age() > STARTING)
            }
            false => seen.controller && seen.version.is_some(),
        };
        let role = |seen: bool, known: bool| seen || (known && !self.settled);
        *node = Node {
            node_id: seen.node_id.or(node.node_id),
            cluster_id: seen.cluster_id.or(node.cluster_id.take()),
            version: seen.version.or(node.version.take()),
            broker: role(seen.broker, node.broker),
            controller: role(seen.controller, node.controller),
            kraft: role(seen.kraft, node.kraft),
            tiered: role(seen.tiered, node.tiered),
        };
        Ok(())
    }

    pub(super) fn warning(&self, beans: &BTreeSet<ObjectName>) -> Option<&'static str> {
        let is_kafka = beans.contains(&SIGNS.broker) || beans.contains(&SIGNS.controller);
        (!self.settled && !is_kafka && self.age() > STARTING).then_some(
            "the JVM at jmx.address has no Kafka beans; point it at the broker's JMX port, and check the broker's metrics.jmx.exclude",
        )
    }
}

/// Null for whatever cannot be had.
pub(super) fn read(
    session: &mut Session,
    bean: &ObjectName,
    attribute: &str,
) -> Result<Value, Error> {
    let outcomes = session.read(&[&Read::new(bean, &[attribute])], Instant::now() + READ_WITHIN)?;
    Ok(match outcomes.into_iter().next() {
        Some(Outcome::Values(mut values)) => values.pop().flatten().unwrap_or(Value::Null),
        _ => Value::Null,
    })
}

pub(super) fn name(text: &str) -> ObjectName {
    text.parse().expect("spelled out in the code")
}
