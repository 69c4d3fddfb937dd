//! The `compaction-stalled` rule: the log cleaner has given a partition up, or does not keep up.

pub(crate) mod behind;
pub(crate) mod uncleanable;

use brokerguard_sdk::{Gap, TopicSetting, prelude::*};

use crate::{Partitions, rule};

pub(crate) const STATE: &str = "kafka.broker.state";
const RUNNING: f64 = 3.0;

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([STATE]);
    uncleanable::describe(policy);
    behind::describe(policy);
    rule(policy, "compaction-stalled", judge)
        .summary("A compacted topic is not being compacted")
        .window(hours(1));
}

fn judge(_: &Partitions, round: &Round) -> Judged {
    let alerts = round.alerts();
    // The cleaner of a broker that is starting or stopping has no figures, which proves nothing.
    if !alerts.is_empty() && round.query(STATE).value()?.is_some_and(|state| state != RUNNING) {
        return Err(Unknown::new("the broker is not running"));
    }
    let (by_dir, others): (Vec<_>, Vec<_>) =
        alerts.into_iter().partition(|alert| alert.labels.get("log_dir").is_some());
    let uncleanable = uncleanable::judge(round, &by_dir);
    uncleanable.and(behind::judge(round, others.first()))
}

/// Returns the rows of the topics that are known to be compacted. If the settings of some topics
/// are unknown, it also returns why.
fn compacted_topics<'r>(round: &Round, topics: &'r [Row]) -> (Vec<&'r Row>, Option<Gap>) {
    let (mut compacted, mut hidden) = (Vec::new(), None);
    for row in topics {
        match round.lookup_topic_setting::<String>(row.label("topic"), "cleanup.policy") {
            TopicSetting::Value(policy) if policy.contains("compact") => compacted.push(row),
            TopicSetting::Unknown(gap) => hidden = Some(gap),
            _ => {}
        }
    }
    (compacted, hidden)
}
