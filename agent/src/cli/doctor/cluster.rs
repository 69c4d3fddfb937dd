//! Audits the cluster for unsafe topics and forgotten replication throttles.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use brokerguard_sdk::human;
use itertools::Itertools;

use super::report::{CheckResult, Component};
use crate::{
    kafka::{Client, Cluster, Error, Result, Setting, SettingSource, Settings, Topic},
    model::text::quoted,
};

const AUDIT: Component = Component::Cluster;
const MIN_IN_SYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";
const THROTTLE_RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const THROTTLE_LISTS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
const MOST_NAMED: usize = 5;

/// The throttle rates that are set on each broker, or with `None` on all of them.
type Rates = BTreeMap<Option<i32>, BTreeSet<&'static str>>;

struct AuditedTopic {
    name: Arc<str>,
    /// The least over its partitions, as is `racks`.
    replicas: usize,
    /// `None` if no partition has all of its replicas on brokers of a known rack.
    racks: Option<usize>,
    settings: Settings,
}

/// `address` is the broker that the printed commands use.
pub(super) async fn examine(client: &Client, cluster: &Cluster, address: &str) -> Vec<CheckResult> {
    let skip = |what: &str, error: Error| AUDIT.skip(format!("cannot audit {what}: {error}"));
    let (topics, refusals): (Vec<_>, Vec<_>) = match read_topics(client, cluster).await {
        Ok(topics) => topics.into_iter().partition_result(),
        Err(error) => return vec![skip("the cluster", error)],
    };
    let mut items = unsafe_topics(&topics, cluster);
    items.extend(refusals.into_iter().next().map(|error| skip("some topics", error)));

    let mut rates = Rates::new();
    for &broker in cluster.brokers.keys() {
        if let Err(error) = add_rates(client, broker, &mut rates).await {
            items.push(skip(&format!("the throttle of broker {broker}"), error));
        }
    }
    items.push(match client.reassignments().await {
        Ok(moves) => throttles(&topics, &rates, moves.len(), address),
        Err(error) => skip("the throttles", error),
    });
    items
}

async fn read_topics(client: &Client, cluster: &Cluster) -> Result<Vec<Result<AuditedTopic>>> {
    let mut described = client.topics(None).await?;
    let names = Vec::from_iter(described.keys().map(|name| &**name));
    let keys = [[MIN_IN_SYNC, UNCLEAN], THROTTLE_LISTS].concat();
    let mut topics = Vec::new();
    for (name, settings) in client.topic_settings(&names, &keys).await? {
        if let Some(topic) = described.remove(&name) {
            let audited = |topic| Ok(AuditedTopic::new(name, &topic, settings?, &cluster.racks));
            topics.push(topic.and_then(audited));
        }
    }
    Ok(topics)
}

async fn add_rates(client: &Client, broker: i32, rates: &mut Rates) -> Result<()> {
    for key in THROTTLE_RATES {
        for Setting { value, source } in client.broker_setting(broker, key).await? {
            // Kafka applies only a rate that was set at run time. Its largest number is no limit.
            let owner = match source {
                SettingSource::Broker => Some(broker),
                SettingSource::Cluster => None,
                _ => continue,
            };
            if value.is_some_and(|value| value.parse() != Ok(i64::MAX)) {
                rates.entry(owner).or_default().insert(key);
            }
        }
    }
    Ok(())
}

impl AuditedTopic {
    fn new(
        name: Arc<str>,
        topic: &Topic,
        settings: Settings,
        racks: &BTreeMap<i32, String>,
    ) -> Self {
        let replica_lists = || topic.partitions.values().map(|partition| &partition.replicas);
        let rack_counts = replica_lists().filter_map(|replicas| {
            let known: Option<Vec<_>> = replicas.iter().map(|broker| racks.get(broker)).collect();
            Some(known?.into_iter().unique().count())
        });
        let replicas = replica_lists().map(Vec::len).min().unwrap_or_default();
        Self { name, replicas, racks: rack_counts.min(), settings }
    }

    fn setting(&self, key: &str) -> &str {
        self.settings.get(key).and_then(|setting| setting.value.as_deref()).unwrap_or_default()
    }

    fn has_no_spare_replica(&self) -> bool {
        self.setting(MIN_IN_SYNC)
            .parse()
            .is_ok_and(|least: usize| least > 1 && self.replicas <= least)
    }

    fn throttle_lists(&self) -> BTreeSet<&'static str> {
        THROTTLE_LISTS.into_iter().filter(|key| !self.setting(key).is_empty()).collect()
    }
}

/// These are notes, since a topic's owner may have chosen the risk.
fn unsafe_topics(topics: &[AuditedTopic], cluster: &Cluster) -> Vec<CheckResult> {
    let mut items = Vec::new();
    let mut note = |is_unsafe: &dyn Fn(&AuditedTopic) -> bool, risk: &str, fix: &str| {
        let found = topics.iter().filter(|topic| is_unsafe(topic)).collect_vec();
        if !found.is_empty() {
            items.push(AUDIT.note(format!("{risk}: {}; {fix}", names(&found))));
        }
    };
    note(
        &|topic| topic.replicas == 1,
        "one failed disk loses data, because there is only one replica",
        "add replicas with kafka-reassign-partitions.sh",
    );
    note(
        &AuditedTopic::has_no_spare_replica,
        "one stopped broker blocks writes, because min.insync.replicas needs every replica",
        "add a replica with kafka-reassign-partitions.sh",
    );
    if cluster.racks.values().unique().count() > 1 {
        note(
            &|topic| topic.replicas > 1 && topic.racks == Some(1),
            "one failed rack takes a partition offline, because all its replicas are in that rack",
            "spread them with kafka-reassign-partitions.sh",
        );
    }
    note(
        &|topic| topic.replicas > 1 && topic.setting(UNCLEAN) == "true",
        "an election may lose acknowledged records, because unclean elections are allowed",
        "set unclean.leader.election.enable to false",
    );
    if items.is_empty() {
        items.push(AUDIT.pass("no topic is unsafe"));
    }
    items
}

fn throttles(
    topics: &[AuditedTopic],
    rates: &Rates,
    reassigning: usize,
    address: &str,
) -> CheckResult {
    let topics = topics.iter().filter(|topic| !topic.throttle_lists().is_empty()).collect_vec();
    if topics.is_empty() && rates.is_empty() {
        return AUDIT.pass("no replication throttle is set");
    }
    if reassigning > 0 {
        let partitions = human::count(reassigning as f64, "partition");
        return AUDIT.pass(format!("a replication throttle is set, for the move of {partitions}"));
    }
    let mut places = Vec::new();
    if rates.contains_key(&None) {
        places.push("all brokers".into());
    } else if !rates.is_empty() {
        let count = human::count(rates.len() as f64, "broker");
        places.push(format!("{count} ({})", human::list(rates.keys().flatten(), MOST_NAMED)));
    }
    if !topics.is_empty() {
        places.push(names(&topics));
    }
    // The tool refuses to delete a key that is not set.
    let delete = |entity: String, keys: &BTreeSet<&str>| {
        let (address, keys) = (quoted(address), keys.iter().join(","));
        format!(
            "kafka-configs.sh --bootstrap-server {address} --command-config admin.properties \
             --alter {entity} --delete-config {keys}"
        )
    };
    let of_brokers = rates.iter().map(|(broker, keys)| match broker {
        Some(id) => delete(format!("--broker {id}"), keys),
        None => delete("--broker-defaults".into(), keys),
    });
    let of_topics = topics
        .iter()
        .map(|topic| delete(format!("--topic {}", quoted(&topic.name)), &topic.throttle_lists()));
    let text = format!(
        "a replication throttle is set on {}, and nothing is being reassigned. It can keep a \
         restarted broker from catching up; remove it:",
        places.join(" and ")
    );
    CheckResult { commands: of_brokers.chain(of_topics).collect(), ..AUDIT.warn(text) }
}

fn names(topics: &[&AuditedTopic]) -> String {
    let first = human::list(topics.iter().map(|topic| &topic.name), MOST_NAMED);
    format!("{} ({first})", human::count(topics.len() as f64, "topic"))
}

#[cfg(test)]
mod tests {
    use super::{super::report::Level, *};
    use crate::kafka::Partition;

    fn cluster(racks: &[(i32, &str)]) -> Cluster {
        let racks = racks.iter().map(|&(broker, rack)| (broker, rack.to_owned())).collect();
        Cluster { id: None, brokers: BTreeMap::new(), racks, local: None }
    }

    fn topic(cluster: &Cluster, replicas: &[i32], settings: &[(&str, &str)]) -> AuditedTopic {
        let partition =
            Partition { leader: None, replicas: replicas.into(), isr: vec![], offline: vec![] };
        let settings = settings.iter().map(|&(key, value)| {
            (key.to_owned(), Setting { value: Some(value.into()), source: SettingSource::Topic })
        });
        let topic = Topic { id: 1, partitions: [(0, partition)].into() };
        AuditedTopic::new("orders".into(), &topic, settings.collect(), &cluster.racks)
    }

    fn audit_of(cluster: &Cluster, replicas: &[i32], settings: &[(&str, &str)]) -> CheckResult {
        let items = unsafe_topics(&[topic(cluster, replicas, settings)], cluster);
        items.into_iter().exactly_one().unwrap()
    }

    #[test]
    fn each_risk_of_a_topic_is_one_note() {
        let cluster = cluster(&[(1, "a"), (2, "a"), (3, "b")]);
        for (replicas, settings, words) in [
            (&[1][..], [(MIN_IN_SYNC, "1")], "only one replica"),
            (&[1, 3], [(MIN_IN_SYNC, "2")], "needs every replica"),
            (&[1, 2], [(MIN_IN_SYNC, "1")], "in that rack"),
            (&[1, 3], [(UNCLEAN, "true")], "unclean elections"),
        ] {
            let item = audit_of(&cluster, replicas, &settings);
            assert_eq!(item.level, Level::Note);
            assert!(item.text.contains(words) && item.text.contains("orders"), "{item:?}");
        }
        assert_eq!(audit_of(&cluster, &[1, 2, 3], &[(MIN_IN_SYNC, "2")]).level, Level::Pass);
    }

    #[test]
    fn a_broker_that_is_down_is_in_no_known_rack() {
        assert_eq!(audit_of(&cluster(&[(1, "a"), (2, "b")]), &[1, 3], &[]).level, Level::Pass);
    }

    #[test]
    fn a_cluster_of_one_rack_cannot_spread_its_replicas() {
        assert_eq!(audit_of(&cluster(&[(1, "a"), (2, "a")]), &[1, 2], &[]).level, Level::Pass);
    }

    #[test]
    fn a_throttle_is_forgotten_only_if_nothing_moves() {
        let topics = [topic(&cluster(&[]), &[1, 2], &[(THROTTLE_LISTS[1], "0:2")])];
        let rates = Rates::from([(Some(2), [THROTTLE_RATES[0]].into())]);
        assert_eq!(throttles(&topics, &rates, 1, "kafka:9092").level, Level::Pass);
        let forgotten = throttles(&topics, &rates, 0, "kafka:9092");
        assert_eq!(forgotten.level, Level::Warn);
        let changes = forgotten.commands.iter().map(|it| it.split_once("--alter ").unwrap().1);
        let expected = [
            "--broker 2 --delete-config leader.replication.throttled.rate",
            "--topic orders --delete-config follower.replication.throttled.replicas",
        ];
        assert_eq!(changes.collect_vec(), expected);
    }
}
