//! Consumer lag, as the agent collects it from real brokers.

use std::{collections::BTreeMap, future::pending, thread, time::SystemTime};

use brokerguard::{
    collect::{Collector, catalog::Catalog},
    config::{self, Config},
    model::{ReadPlan, Snapshot},
    series::{Coverage, Gap, Labels, Reading},
};
use brokerguard_lab::{
    Cluster, Consumer, KAFKA_4_1, KAFKA_4_4, Node, Producer, Scratch, Topic, Values, wait_for,
    wait_until,
};

use crate::kafka_access;

const GROUPS_TOOL: &str = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand";
const SHARE_CONSUMER: &str = "org.apache.kafka.tools.consumer.ConsoleShareConsumer";
const CONFIGS_TOOL: &str = "org.apache.kafka.tools.ConfigCommand";

struct Agent(Collector);

impl Agent {
    fn beside(node: &Node, groups: &str) -> Self {
        Self::through(kafka_access::plaintext(node.address()), node, groups)
    }

    fn through(kafka: config::Kafka, node: &Node, groups: &str) -> Self {
        let text = format!(
            "{}\n[export]\npartitions = true\ngroups.include = ['{groups}']",
            node.jmx.toml()
        );
        let folder = Scratch::new("lag");
        let mut config = Config::load(&folder.write("brokerguard.toml", text)).unwrap();
        config.kafka = Some(kafka);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(pending::<()>()));
        Self(Collector::new(&config, Catalog::built_in(), Default::default(), handle))
    }

    fn round(&mut self) -> Seen {
        let Snapshot { mut readings, warnings, .. } =
            self.0.collect(&ReadPlan::default(), SystemTime::now().into());
        let retention = readings.iter().find(|it| &*it.metric.name == "kafka.topic.retention.time");
        let retention = retention.unwrap().values.clone();
        readings.retain(|reading| reading.metric.name.starts_with("kafka.consumer_group."));
        Seen { readings, retention, warnings }
    }

    fn until(&mut self, what: &str, wanted: impl Fn(&Seen) -> bool) -> Seen {
        wait_until(what, || self.round(), wanted)
    }
}

struct Seen {
    readings: Vec<Reading>,
    retention: Vec<(Labels, f64)>,
    warnings: Vec<String>,
}

impl Seen {
    fn reading(&self, name: &str) -> &Reading {
        let name = format!("kafka.consumer_group.{name}");
        self.readings.iter().find(|reading| *reading.metric.name == name).unwrap()
    }

    fn is_complete(&self, name: &str) -> bool {
        self.reading(name).coverage == Coverage::Complete
    }

    /// By `group/topic/partition`, as far as the series has those.
    fn all(&self, name: &str) -> BTreeMap<String, f64> {
        let values = self.reading(name).values.iter().map(|(labels, value)| {
            let parts = ["group", "topic", "partition"].into_iter().filter_map(|k| labels.get(k));
            (Vec::from_iter(parts).join("/"), *value)
        });
        values.collect()
    }

    fn get(&self, name: &str, key: &str) -> Option<f64> {
        self.all(name).get(key).copied()
    }
}

impl std::fmt::Debug for Seen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = ["members", "lag_sum", "lag.time", "stall.time", "retention.margin"];
        let series = names.map(|name| (name, (self.reading(name).coverage, self.all(name))));
        f.debug_map().entries(series).entry(&"warnings", &self.warnings).finish()
    }
}

#[test]
fn lag_equals_kafkas_own_tool_and_outlives_the_consumer_on_4_1() {
    lag_equals_kafkas_own_tool_and_outlives_the_consumer(Cluster::shared(KAFKA_4_1));
}

#[test]
fn lag_equals_kafkas_own_tool_and_outlives_the_consumer_on_4_4() {
    lag_equals_kafkas_own_tool_and_outlives_the_consumer(Cluster::shared(KAFKA_4_4));
}

fn lag_equals_kafkas_own_tool_and_outlives_the_consumer(cluster: &Cluster) {
    const GROUPS: [&str; 2] = ["lag-classic", "lag-kip848"];
    let (driver, mut agent) = (cluster.driver(), Agent::beside(cluster.node(1), "lag-*"));
    let of_both = |seen: &Seen, name, value| {
        GROUPS.iter().all(|group| seen.get(name, &format!("{group}/lag.v1")) == Some(value))
    };
    let members =
        |seen: &Seen, count| GROUPS.iter().all(|it| seen.get("members", it) == Some(count));
    driver.create_topic(Topic::new("lag.v1").partitions(3));
    driver.produce("lag.v1", 300);
    driver.commit("filtered-out", "lag.v1", 0, 1);
    let consumers =
        [Consumer::new(GROUPS[0], "lag.v1"), Consumer::new(GROUPS[1], "lag.v1").kip_848()]
            .map(|consumer| driver.start_consumer(consumer));
    let seen = agent.until("both to catch up", |seen| {
        of_both(seen, "offset_sum", 300.0) && of_both(seen, "lag_sum", 0.0)
    });
    assert!(of_both(&seen, "lag.time", 0.0), "{seen:?}");
    assert_eq!(seen.all("lag_sum").len(), 2);

    for consumer in &consumers {
        consumer.pause();
    }
    driver.produce("lag.v1", 100);
    driver.produce(Producer::to("lag.v1").partition(2), 23);
    let seen = agent.until("the lag", |seen| {
        of_both(seen, "stall.lag", 123.0)
            && of_both(seen, "retention.margin", 100.0)
            && members(seen, 1.0)
    });
    let describe = ["--describe", "--group", GROUPS[0], "--group", GROUPS[1]];
    let printed = groups_tool(cluster, &describe);
    assert_eq!((seen.all("offset"), seen.all("lag")), (column(&printed, 3), column(&printed, 5)));
    assert!(of_both(&seen, "lag_sum", 123.0));

    assert!(seen.all("unsubscribed").is_empty(), "{seen:?}");

    let behind = |seen: &Seen| seen.get("lag.time", "lag-kip848/lag.v1").unwrap();
    let paused = behind(&seen);
    assert_eq!(consumers.map(|consumer| consumer.stop()), [300, 300]);
    driver.produce("lag.v1", 77);
    let seen =
        agent.until("more lag", |seen| of_both(seen, "lag_sum", 200.0) && members(seen, 0.0));
    assert!(behind(&seen) > paused && paused > 0.0, "{seen:?}");

    driver.set_topic_config("lag.v1", "retention.ms", Some("1"));
    agent.until("unread data to be deleted", |seen| of_both(seen, "retention.margin", -81.0));

    driver.delete_topic("lag.v1");
    agent.until("the series to end", |seen| {
        seen.is_complete("lag_sum") && seen.all("lag_sum").is_empty()
    });
}

#[test]
fn a_topic_that_was_left_a_commit_past_the_end_and_retention_are_seen() {
    const GROUPS: [&str; 2] = ["moved-classic", "moved-kip848"];
    let cluster = Cluster::shared(KAFKA_4_4);
    let (driver, mut agent) = (cluster.driver(), Agent::beside(cluster.node(1), "moved-*"));
    driver.create_topic(Topic::new("moved.old").set("retention.ms", 7_200_000));
    driver.create_topic("moved.new");
    driver.produce("moved.old", 50);
    driver.produce("moved.new", 5);
    for group in GROUPS {
        driver.commit(group, "moved.old", 0, 10);
    }
    driver.commit("moved-ahead", "moved.old", 0, 1_050);
    let _consumers =
        [Consumer::new(GROUPS[0], "moved.new"), Consumer::new(GROUPS[1], "moved.new").kip_848()]
            .map(|consumer| driver.start_consumer(consumer));

    let left = BTreeMap::from(GROUPS.map(|group| (format!("{group}/moved.old"), 1.0)));
    let seen = agent.until("the old topic to be marked", |seen| {
        seen.all("lag_sum").len() == 5 && seen.all("unsubscribed") == left
    });
    assert_eq!(seen.all("offset.past_end"), [("moved-ahead/moved.old".into(), 1_000.0)].into());
    let old = Labels::new([("topic", "moved.old")]);
    agent.until("the retention time", |seen| seen.retention.contains(&(old.clone(), 7_200.0)));
}

#[test]
fn a_commit_that_goes_back_and_consumers_that_come_back_are_seen() {
    const GROUPS: [&str; 2] = ["back-classic", "back-kip848"];
    let cluster = Cluster::shared(KAFKA_4_4);
    let (driver, mut agent) = (cluster.driver(), Agent::beside(cluster.node(1), "back-*"));
    driver.create_topic("back.v1");
    driver.produce("back.v1", 500);
    driver.commit("back-reset", "back.v1", 0, 400);
    let pair = "back-reset/back.v1";
    agent.until("the commit", |seen| seen.get("lag_sum", pair) == Some(100.0));
    driver.commit("back-reset", "back.v1", 0, 0);
    let seen = agent.until("the reset", |seen| seen.get("reset.size", pair) == Some(400.0));
    assert_eq!(seen.get("reset.remaining", pair), Some(400.0));

    let start = || {
        [Consumer::new(GROUPS[0], "back.v1"), Consumer::new(GROUPS[1], "back.v1").kip_848()]
            .map(|consumer| driver.start_consumer(consumer.set("client.id", "worker")))
    };
    let both = |seen: &Seen, name, value| GROUPS.iter().all(|it| seen.get(name, it) == Some(value));
    let consumers = start();
    let seen = agent
        .until("the members", |seen| both(seen, "members", 1.0) && seen.all("lag_sum").len() == 3);
    assert!(seen.all("rejoins").is_empty(), "{seen:?}");
    for consumer in consumers {
        consumer.stop();
    }
    agent.until("them to leave", |seen| both(seen, "members", 0.0));
    let _consumers = start();
    agent.until("the rejoins", |seen| both(seen, "rejoins.outlasted", 0.0));
}

#[test]
fn a_share_groups_lag_is_read_beside_that_of_other_groups() {
    let cluster = Cluster::builder(KAFKA_4_4)
        .set("share.coordinator.state.topic.replication.factor", 1)
        .set("share.coordinator.state.topic.min.isr", 1)
        .set("share.coordinator.state.topic.num.partitions", 1)
        .start();
    let (driver, mut agent) = (cluster.driver(), Agent::beside(cluster.node(1), "*"));
    let tool = |class, args: &str| {
        let args = format!("--bootstrap-server {} {args}", cluster.bootstrap());
        cluster.tool(class, &Vec::from_iter(args.split(' ')))
    };
    driver.create_topic("jobs");
    driver.produce(Producer::to("jobs").values(Values::Letters).size(10), 300);
    driver.commit("billing", "jobs", 0, 100);
    let group = "--entity-type groups --entity-name workers";
    tool(CONFIGS_TOOL, &format!("--alter {group} --add-config share.auto.offset.reset=earliest"));
    tool(SHARE_CONSUMER, "--topic jobs --group workers --max-messages 300 --timeout-ms 120000");
    agent.until("no lag", |seen| seen.get("lag_sum", "workers/jobs") == Some(0.0));

    driver.produce("jobs", 123);
    let seen = agent.until("the lag", |seen| {
        seen.get("stall.lag", "workers/jobs") == Some(123.0)
            && seen.get("members", "workers") == Some(0.0)
    });
    assert_eq!(seen.get("lag_sum", "billing/jobs"), Some(323.0));
    assert_eq!(seen.all("share"), [("workers".into(), 1.0)].into());
    assert!(seen.is_complete("lag_sum") && seen.all("reset.size").is_empty(), "{seen:?}");
}

fn groups_tool(cluster: &Cluster, args: &[&str]) -> String {
    let bootstrap = cluster.bootstrap();
    let common = ["--bootstrap-server", &bootstrap, "--timeout", "120000"];
    cluster.tool(GROUPS_TOOL, &[&common, args].concat())
}

/// One column of the tool's table, whose first three are group, topic and partition.
fn column(printed: &str, index: usize) -> BTreeMap<String, f64> {
    let rows = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let rows = rows.filter(|row| row.first().is_some_and(|group| group.starts_with("lag-")));
    let column =
        BTreeMap::from_iter(rows.map(|row| (row[..3].join("/"), row[index].parse().unwrap())));
    assert_eq!(column.len(), 6, "{printed}");
    column
}

#[test]
fn three_brokers_cover_each_group_once_even_as_one_freezes_and_leaves() {
    // A frozen broker stays the leader for as long as its session lasts.
    let builder = Cluster::builder(KAFKA_4_4).nodes(3).set("broker.session.timeout.ms", 600_000);
    let cluster = builder.start();
    let driver = cluster.driver();
    let mut agents = Vec::from_iter(cluster.nodes().iter().map(|node| Agent::beside(node, "*")));
    driver.create_topic(Topic::new("near").assignment(&[&[1, 2], &[2, 1]]));
    driver.create_topic(Topic::new("far").assignment(&[&[1], &[3]]));
    let mut expected = BTreeMap::new();
    for topic in ["near", "far"] {
        driver.produce(topic, 200);
        for (group, commit) in (0..6).map(|n| (format!("group-{n}"), n * 10)) {
            for partition in 0..2 {
                driver.commit(&group, topic, partition, commit);
            }
            expected.insert(format!("{group}/{topic}"), (200 - 2 * commit) as f64);
        }
    }
    let covered_once = |agents: &mut [Agent], expected: &BTreeMap<String, f64>| {
        wait_for("each group to be covered once", || {
            let shares = Vec::from_iter(agents.iter_mut().map(|it| it.round().all("lag_sum")));
            let mut all = Vec::from_iter(shares.iter().flatten());
            all.sort_by_key(|&(key, _)| key);
            let once = all.into_iter().eq(expected) && shares.iter().all(|it| !it.is_empty());
            if once { Ok(shares) } else { Err(shares) }
        })
    };
    let mut share = covered_once(&mut agents, &expected).swap_remove(0);

    cluster.node(3).freeze();
    share.retain(|key, _| key.ends_with("/near"));
    let seen = agents[0].until("the other topic's lag", |seen| seen.all("lag_sum") == share);
    assert!(!seen.is_complete("lag_sum"));
    assert!(seen.warnings.iter().any(|line| line.contains("consumer lag")), "{seen:?}");
    cluster.node(3).thaw();
    covered_once(&mut agents, &expected);

    cluster.node(3).stop();
    expected.retain(|key, _| key.ends_with("/near"));
    covered_once(&mut agents[..2], &expected);
    kafka_access::followers_moves_and_a_stopped_broker_are_seen(&cluster);
}

/// For a broker with groups, and a user with no ACLs.
pub(crate) fn lag_without_acls_is_unreadable(node: &Node, kafka: config::Kafka) {
    let named =
        |line: &String| line.contains("consumer lag") && line.contains("Describe on Group *");
    let seen = Agent::through(kafka, node, "*")
        .until("the ACL to be named", |seen| seen.warnings.iter().any(named));
    assert!(seen.reading("lag_sum").is_unreadable() && seen.reading("members").is_unreadable());
}

/// For a broker where `billing` has a commit on `orders`, and a user that may see both until `deny`.
pub(crate) fn lag_that_a_deny_hides_is_forbidden(
    node: &Node,
    kafka: config::Kafka,
    deny: impl FnOnce(),
) {
    let mut agent = Agent::through(kafka, node, "*");
    agent.until("the lag", |seen| {
        seen.is_complete("lag_sum") && seen.get("lag_sum", "billing/orders").is_some()
    });
    deny();
    agent.until("the ACL to be named", |seen| {
        assert!(seen.get("lag_sum", "billing/orders").is_some() || !seen.is_complete("lag_sum"));
        seen.warnings
            .iter()
            .any(|line| line.contains("consumer lag") && line.contains("Topic orders"))
    });
    agent.until("it to stay forbidden", |seen| {
        assert!(!seen.is_complete("lag_sum"));
        seen.reading("lag_sum").gap() == Some(Gap::Forbidden)
    });
}
