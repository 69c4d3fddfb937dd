//! The `retention-stalled` rule: data stays on the disk long after its retention has ended.
//!
//! No cheap figure shows this. So the rule asks about a few topics at a time, and in every round
//! about those that have a finding or are suspected.

pub(crate) mod evidence;
mod future;
mod growth;
mod limits;
mod overdue;
mod rotation;
mod text;

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Alert, prelude::*};
use evidence::{Evidence, Verdict};
use limits::Limits;
use rotation::Rotation;

use crate::{Hidden, Partitions, alert_of, rule, topic_labels};

const ROTATION: &str = "retention rotation";
const EVIDENCE: &str = "retention evidence";
const LOOKUPS: &str = "retention lookups";

/// The suspected topics, each with the time since which it has waited for its largest timestamp.
type Lookups = BTreeMap<String, Duration>;

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    evidence::describe(policy);
    // Kafka applies retention every 5 minutes by default.
    rule(policy, "retention-stalled", judge)
        .summary("Data stays on the disk after its retention has ended")
        .window(minutes(30));
}

fn judge(policy: &Partitions, round: &Round) -> Judged {
    let (alerts, mut rotation) = (round.alerts(), round.recall::<Rotation>(ROTATION));
    let earlier: Lookups = round.recall(LOOKUPS);
    if alerts.is_empty() && earlier.is_empty() && rotation.is_resting(round) {
        return rotation.sight(round);
    }
    let mut evidence: Evidence = round.recall(EVIDENCE);
    evidence.forget_ended(&alerts);
    let open = alerts.iter().filter_map(|alert| alert.labels.get("topic"));
    let mut topics: Vec<String> = open.map(String::from).collect();
    for topic in earlier.keys().chain(&rotation.asked) {
        if !topics.contains(topic) {
            topics.push(topic.clone());
        }
    }

    let (mut wanted, mut lookups) = (Vec::new(), Lookups::new());
    for topic in topics {
        let (alert, since) = (alert_of(&alerts, &topic), earlier.get(&topic).copied());
        let progress = judge_topic(policy, round, &topic, alert, since, &mut evidence);
        if progress != Progress::Waiting {
            rotation.answered(&topic);
        }
        if progress == Progress::Suspected || (progress == Progress::Waiting && since.is_some()) {
            lookups.insert(topic.clone(), since.unwrap_or(round.now()));
        }
        // An alert stays for the hold, and could not end without an answer in each round.
        if progress == Progress::Reported || alert.is_some() || lookups.contains_key(&topic) {
            wanted.push(topic);
        }
    }
    rotation.advance(policy, round, &wanted, &evidence);
    for topic in wanted.iter().chain(&rotation.asked) {
        if let Ok(Some(limits)) = Limits::of(policy, round, topic) {
            evidence::request(round, topic, &limits, wanted.contains(topic));
        }
    }
    round.remember(EVIDENCE, &evidence);
    round.remember(LOOKUPS, &lookups);
    round.remember(ROTATION, &rotation);
    rotation.sight(round)
}

#[derive(PartialEq)]
enum Progress {
    Reported,
    Suspected,
    Waiting,
    Done,
}

fn judge_topic(
    policy: &Partitions,
    round: &Round,
    topic: &str,
    alert: Option<&Alert>,
    suspected_since: Option<Duration>,
    evidence: &mut Evidence,
) -> Progress {
    let labels = topic_labels(topic);
    let verdict = match Limits::of(policy, round, topic) {
        Ok(Some(limits)) => evidence.judge(round, topic, &limits, alert, suspected_since.is_some()),
        Ok(None) => {
            evidence.forget(topic);
            Verdict::NotJudgedHere
        }
        Err(Hidden) => Verdict::Unknown,
    };
    match verdict {
        Verdict::Stalled(finding) => {
            round.report(finding.labels(&labels));
            return Progress::Reported;
        }
        Verdict::Suspected => return Progress::Suspected,
        Verdict::Unknown => {
            let patience = grace(round, round.window());
            if alert.is_some() || suspected_since.is_some_and(|it| round.now() >= it + patience) {
                round.undecided(&labels, "the topic's settings or timestamps could not be read");
            }
            return Progress::Waiting;
        }
        Verdict::NotJudgedHere if alert.is_some() => round.withdraw(&labels),
        Verdict::NotJudgedHere | Verdict::Sound => {}
    }
    Progress::Done
}

/// The time that Kafka gets to delete an expired segment. It is many rounds, because the agent
/// repeats a timestamp for some rounds before it reads it again.
fn grace(round: &Round, window: Duration) -> Duration {
    window.max(round.interval() * 20)
}
