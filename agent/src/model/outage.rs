//! Decides which findings are the same outage, and which finding explains which.
//!
//! Notifications and the cluster view both ask here, so they agree.

use std::{cmp::Reverse, collections::HashMap, fmt};

use super::{Alert, Muting};

const DOWN: &str = "broker-down";
const STUCK: &str = "broker-stuck";
const SLOW: &str = "broker-slow";
const OFFLINE_REPLICAS: &str = "offline-replicas";
const PROBE_FAILING: &str = "probe-failing";

/// The rules that say what is wrong with a broker. An earlier one explains a later one.
const BROKER_FAULTS: [&str; 5] = [DOWN, STUCK, OFFLINE_REPLICAS, SLOW, PROBE_FAILING];
/// Only the active controller's agent sees these.
const CONTROLLER_RULES: [&str; 2] = ["offline-partitions", "unclean-election"];
/// Many agents see these at once, for one reason.
const CLUSTER_RULES: [&str; 4] = ["controller", "isr-churn", "second-broker-away", "under-min-isr"];
/// What a broker that is down, stuck or slow also shows.
const OWN_SYMPTOMS: [&str; 9] = [
    "accept-overflow",
    "controller",
    "handlers-saturated",
    "isr-churn",
    "latency-tail",
    "leader-skew",
    "network-saturated",
    "replica-lagging",
    "request-latency",
];

/// A rule, and the causes that it must have one of. With none listed, any will do.
type Pattern = (&'static str, &'static [&'static str]);

/// On one node, the first explains the second if the labels that both have are equal.
const LOCAL_CAUSES: [(Pattern, Pattern); 8] = [
    (("copy-lag", &["backend-errors"]), ("copy-errors", &[])),
    (("disk-filling", &["future-timestamps"]), ("retention-stalled", &["future-timestamps"])),
    (("disk-filling", &["not-purged"]), ("retention-stalled", &["not-purged"])),
    (("disk-filling", &["uncleanable"]), ("compaction-stalled", &["uncleanable"])),
    (("heap-exhaustion", &["producer-ids"]), ("producer-ids-growing", &[])),
    (("lag-past-retention", &[]), ("consumer-stalled", &[])),
    (("maps-exhaustion", &[]), ("descriptors-exhaustion", &["segments"])),
    (("transaction-open", &[]), ("consumer-stalled", &["open-transaction", "hanging-transaction"])),
];

/// A fault that more than one agent can see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outage {
    /// This broker is away or sick.
    Broker(i32),
    /// A broker is away, and the agent cannot name it.
    UnnamedBroker,
    /// A fault of the cluster or of a topic, by [`Alert::identity`].
    Shared(String),
}

/// Agents of different releases must spell it alike.
impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::UnnamedBroker => f.write_str("a broker"),
            Self::Shared(identity) => f.write_str(identity),
        }
    }
}

/// A finding, and the node whose agent has it.
#[derive(Clone, Copy, Debug)]
pub struct NodeFinding<'a> {
    pub node: Option<i32>,
    pub alert: &'a Alert,
}

impl NodeFinding<'_> {
    /// `None` if the finding concerns only its own node.
    pub fn outage(self) -> Option<Outage> {
        let Alert { rule, labels, muting, .. } = self.alert;
        if let Some(id) = self.blamed_broker() {
            return Some(Outage::Broker(id));
        }
        if *muting == Muting::Fleet && labels.is_empty() {
            return Some(Outage::UnnamedBroker);
        }
        // Only its coordinator's agent reports a group.
        let is_about_a_topic = labels.get("topic").is_some() && labels.get("group").is_none();
        let is_about_the_cluster =
            CLUSTER_RULES.contains(&&**rule) || CONTROLLER_RULES.contains(&&**rule);
        (is_about_a_topic || is_about_the_cluster).then(|| Outage::Shared(self.alert.identity()))
    }

    /// Whether no other agent can know more about its outage.
    pub fn is_first_hand(self) -> bool {
        let blames_itself = self.node.is_some() && self.blamed_broker() == self.node;
        (blames_itself && self.is_of(&[DOWN, STUCK, OFFLINE_REPLICAS, SLOW]))
            || self.is_of(&CONTROLLER_RULES)
    }

    /// Whether a healthy broker shows this while another is away or slow, without naming that one.
    pub fn is_symptom_of_a_peer(self) -> bool {
        let waits_for_followers = self.matches(("request-latency", &["followers"]));
        let sends_to_followers = self.matches(("request-latency", &["send"]))
            && self.alert.labels.get("type") == Some("FetchFollower");
        waits_for_followers || sends_to_followers || self.is_of(&["isr-churn", "replica-lagging"])
    }

    /// Whether [`Self::explains`] can be true for any symptom.
    pub fn can_explain(self) -> bool {
        self.blamed_broker().is_some() || LOCAL_CAUSES.iter().any(|(cause, _)| self.matches(*cause))
    }

    /// Whether `symptom` follows from this finding. No chain of findings explains itself.
    /// The symptom may be the more severe of the two.
    pub fn explains(self, symptom: NodeFinding) -> bool {
        if self.node == symptom.node && self.explains_on_its_node(symptom) {
            return true;
        }
        let Some(broker) = self.blamed_broker() else { return false };
        if symptom.blamed_broker() == Some(broker) {
            // A failed log dir needs its own repair, whatever else is wrong.
            return self.place() < symptom.place() && !symptom.is_of(&[OFFLINE_REPLICAS]);
        }
        // A controller holds no replicas.
        if symptom.node == Some(broker) || self.is_of(&["quorum-degraded"]) {
            return false;
        }
        symptom.is_symptom_of_a_peer() || symptom.outage() == Some(Outage::UnnamedBroker)
    }

    fn explains_on_its_node(self, symptom: NodeFinding) -> bool {
        if self.is_first_hand() && self.is_of(&[DOWN, STUCK, SLOW]) {
            // A leader that stalls drops its healthy followers.
            let blames_followers =
                !self.is_of(&[DOWN]) && symptom.is_of(&["under-replicated", "at-min-isr"]);
            let is_unanswered = symptom.matches(("blind", &["silent", "slow"]));
            return blames_followers || is_unanswered || symptom.is_of(&OWN_SYMPTOMS);
        }
        let is_listed =
            |(cause, effect): &(Pattern, Pattern)| self.matches(*cause) && symptom.matches(*effect);
        LOCAL_CAUSES.iter().any(is_listed)
            && self.alert.labels.iter().all(|(key, value)| {
                symptom.alert.labels.get(key).is_none_or(|other| other == &**value)
            })
    }

    /// The broker that it says is away or sick.
    pub fn blamed_broker(self) -> Option<i32> {
        if self.is_of(&[OFFLINE_REPLICAS]) {
            return self.node;
        }
        if self.alert.muting != Muting::Fleet && !self.is_of(&BROKER_FAULTS) {
            return None;
        }
        self.alert.labels.get("broker")?.parse().ok()
    }

    /// A cause has a lower place than its symptoms.
    fn place(self) -> usize {
        let listed = BROKER_FAULTS.iter().position(|rule| *rule == &*self.alert.rule);
        listed.unwrap_or(BROKER_FAULTS.len() + usize::from(!self.can_explain()))
    }

    fn is_of(self, rules: &[&str]) -> bool {
        rules.contains(&&*self.alert.rule)
    }

    fn matches(self, (rule, causes): Pattern) -> bool {
        let cause = self.alert.cause.as_deref().unwrap_or_default();
        &*self.alert.rule == rule && (causes.is_empty() || causes.contains(&cause))
    }
}

/// Groups the places in `findings`. The first of a group is its cause, and the rest are duplicates
/// and symptoms, which may be more severe. The group with the most severe finding comes first.
pub fn fold_findings(findings: &[NodeFinding]) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..findings.len());
    order.sort_by_cached_key(|&index| {
        let finding = findings[index];
        (finding.place(), !finding.is_first_hand(), Reverse(finding.alert.severity), finding.node)
    });
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut by_outage = HashMap::new();
    let mut causes: Vec<(NodeFinding, usize)> = Vec::new();
    for index in order {
        let finding = findings[index];
        let outage = finding.outage();
        let same = outage.as_ref().and_then(|outage| by_outage.get(outage).copied());
        let explained = || causes.iter().find(|(cause, _)| cause.explains(finding));
        if let Some(group) = same.or_else(|| explained().map(|(_, group)| *group)) {
            groups[group].push(index);
            continue;
        }
        by_outage.extend(outage.map(|outage| (outage, groups.len())));
        if finding.can_explain() {
            causes.push((finding, groups.len()));
        }
        groups.push(vec![index]);
    }
    let worst = |group: &Vec<usize>| group.iter().map(|&it| findings[it].alert.severity).max();
    groups.sort_by_cached_key(|group| Reverse(worst(group)));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::Labels;

    /// Such as `1 request-latency/followers type=Produce`.
    fn parse(text: &str) -> (i32, Alert) {
        let mut words = text.split(' ');
        let node = words.next().unwrap().parse().unwrap();
        let name = words.next().unwrap();
        let (rule, cause) = name.split_once('/').unwrap_or((name, ""));
        let is_absence = [DOWN, "under-replicated", "quorum-degraded"].contains(&rule);
        let alert = Alert {
            rule: rule.into(),
            cause: Some(cause.into()),
            labels: Labels::new(words.filter_map(|word| word.split_once('='))),
            muting: if is_absence { Muting::Fleet } else { Muting::Never },
            ..Alert::default()
        };
        (node, alert)
    }

    fn groups(texts: &[&str]) -> Vec<Vec<usize>> {
        let all = Vec::from_iter(texts.iter().map(|text| parse(text)));
        let findings = all.iter().map(|(node, alert)| NodeFinding { node: Some(*node), alert });
        fold_findings(&Vec::from_iter(findings))
    }

    #[test]
    fn the_symptoms_of_a_slow_broker_fold_into_it() {
        for symptom in [
            "1 isr-churn",
            "1 request-latency/followers type=Produce",
            "1 request-latency/send type=FetchFollower",
            "1 under-replicated broker=3",
            "1 under-replicated",
            "1 probe-failing broker=3",
            "3 under-replicated broker=1",
            "3 latency-tail/disk",
            "3 blind/slow",
        ] {
            assert_eq!(groups(&[symptom, "3 broker-slow/disk broker=3"]), [[1, 0]], "{symptom}");
        }
    }

    #[test]
    fn another_fault_stays_apart_from_a_dead_broker() {
        for other in [
            "1 under-replicated broker=2",
            "1 offline-partitions",
            "1 under-min-isr",
            "1 request-latency/local type=Produce",
            "1 request-latency/send type=FetchConsumer",
            "3 disk-low log_dir=/a",
            "3 blind/credentials",
            "3 probe-failing broker=1",
        ] {
            assert_eq!(groups(&["3 broker-down broker=3", other]), [[0], [1]], "{other}");
        }
        assert_eq!(groups(&["1 quorum-degraded broker=3", "2 isr-churn"]).len(), 2);
    }

    #[test]
    fn the_same_finding_on_two_nodes_is_one_only_if_it_is_not_about_the_node() {
        for (finding, count) in [
            ("under-replicated broker=3", 1),
            ("under-min-isr", 1),
            ("copy-lag topic=a", 1),
            ("disk-low log_dir=/a", 2),
            ("heap-exhaustion", 2),
        ] {
            let both = [1, 2].map(|node| format!("{node} {finding}"));
            assert_eq!(groups(&[&both[0], &both[1]]).len(), count, "{finding}");
        }
    }

    #[test]
    fn a_local_cause_explains_only_its_own_node_and_topic() {
        let cause = "1 copy-lag/backend-errors topic=a";
        assert_eq!(groups(&["1 copy-errors topic=a", cause]), [[1, 0]]);
        assert_eq!(groups(&["1 copy-errors topic=b", cause]).len(), 2);
        assert_eq!(groups(&["1 copy-errors topic=a", "1 copy-lag/copy-quota topic=a"]).len(), 2);
        assert_eq!(groups(&["1 maps-exhaustion", "2 descriptors-exhaustion/segments"]).len(), 2);
    }
}
