//! The `retention-stalled` rule: data stays on the disk long after its retention has ended.
//!
//! No cheap figure shows this. So the rule asks about a few topics at a time, and in every round
//! about those that have a finding.

pub(crate) mod evidence;
mod limits;
mod rotation;
mod text;

use std::time::Duration;

use brokerguard_sdk::{Alert, prelude::*};
use evidence::{Suspects, Verdict};
use limits::Limits;
use rotation::Rotation;

use crate::{Hidden, Partitions, alert_of, rule, topic_labels};

const ROTATION: &str = "retention rotation";
const SUSPECTS: &str = "retention suspects";

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    evidence::describe(policy);
    // Kafka applies retention every 5 minutes by default.
    rule(policy, "retention-stalled", judge)
        .summary("Data stays on the disk after its retention has ended")
        .window(minutes(30));
}

fn judge(policy: &Partitions, round: &Round) -> Judged {
    let (alerts, mut rotation) = (round.alerts(), round.recall::<Rotation>(ROTATION));
    if alerts.is_empty() && rotation.is_resting(round) {
        return rotation.sight(round);
    }
    let mut suspects: Suspects = round.recall(SUSPECTS);
    let open = alerts.iter().filter_map(|alert| alert.labels.get("topic"));
    let mut topics: Vec<String> = open.map(String::from).collect();
    topics.extend(rotation.asked.iter().filter(|it| alert_of(&alerts, it).is_none()).cloned());

    let mut wanted = Vec::new();
    for topic in topics {
        let alert = alert_of(&alerts, &topic);
        match judge_topic(policy, round, &topic, alert, &mut suspects) {
            Progress::Reported => {
                rotation.answered(&topic);
                wanted.push(topic);
            }
            Progress::Waiting if alert.is_some() => wanted.push(topic),
            Progress::Waiting => {}
            Progress::Done => {
                rotation.answered(&topic);
                // Its alert stays for the hold, and could not end without an answer in each round.
                wanted.extend(alert.map(|_| topic));
            }
        }
    }
    rotation.advance(policy, round, &wanted, &suspects);
    for topic in wanted.iter().chain(&rotation.asked) {
        if let Ok(Some(limits)) = Limits::of(policy, round, topic) {
            evidence::request(round, topic, &limits);
        }
    }
    round.remember(SUSPECTS, &suspects);
    round.remember(ROTATION, &rotation);
    rotation.sight(round)
}

enum Progress {
    Reported,
    Waiting,
    Done,
}

fn judge_topic(
    policy: &Partitions,
    round: &Round,
    topic: &str,
    alert: Option<&Alert>,
    suspects: &mut Suspects,
) -> Progress {
    let labels = topic_labels(topic);
    let verdict = match Limits::of(policy, round, topic) {
        Ok(Some(limits)) => suspects.judge(round, topic, &limits, alert),
        Ok(None) => {
            suspects.forget(topic);
            Verdict::NotJudgedHere
        }
        Err(Hidden) => Verdict::Unknown,
    };
    match verdict {
        Verdict::Stalled(finding) => {
            round.report(finding.labels(&labels));
            return Progress::Reported;
        }
        Verdict::Unknown => {
            if alert.is_some() {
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
