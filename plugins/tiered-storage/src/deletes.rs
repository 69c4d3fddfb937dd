//! The `delete-stalled` rule: expired segments stay in the remote store.

use std::cell::LazyCell;

use brokerguard_sdk::prelude::*;

use crate::{
    FAILED, LAG, REQUESTS, TieredStorage,
    errors::Failures,
    resolving, rule,
    topics::{self, ByTopic, TopicFault, rise},
};

const DELETE_LAG: &str = "kafka.tiered.delete.lag";

const FAILING: &str = "Expired data is kept, and you still pay for it. Check the remote store's \
    credentials, its permission to delete, any object lock, and the network to it.";
const HANGING: &str = "Expired data is kept, and you still pay for it. A thread dump shows where \
    the broker's kafka-rlm threads wait. Check the remote store, and give its client a timeout.";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([DELETE_LAG]);
    rule(policy, "delete-stalled", stalled)
        .summary("Expired remote segments are not being deleted");
}

fn stalled(policy: &TieredStorage, round: &Round) -> Judged {
    let lag = ByTopic::of(round.query(DELETE_LAG).above(0).rows()?);
    let mut failing = Failures::persistent(round, "delete")?;
    resolving::depends_on(round, round.query(LAG));
    // Kafka cleans up after a failed upload, which is then the fault to look at.
    let uploads = LazyCell::new(|| ByTopic::seen(rise(round, FAILED, "copy", round.window())));
    failing.retain(|each| lag.get(&each.topic) > 0.0 || uploads.get(&each.topic) == 0.0);

    let expired = |topic| format!("{} of expired data", human::bytes(lag.get(topic)));
    let fault = |topic, finding| TopicFault {
        topic,
        severity: Severity::Warning,
        weight: lag.get(topic),
        finding: Box::new(|| finding),
    };
    let mut all = Vec::new();
    for each in &failing {
        let mut summary = each.summary("remote deletes");
        if lag.get(&each.topic) > 0.0 {
            summary += &format!("; {} waits", expired(&each.topic));
        }
        let finding = Finding::new(summary).cause("backend-errors").advice(FAILING);
        all.push(fault(&each.topic, finding));
    }
    for topic in hanging(round, &lag) {
        if !failing.iter().any(|each| each.topic == topic) {
            let summary = format!(
                "{topic} has {} in the remote store, and no delete completes",
                expired(topic)
            );
            all.push(fault(topic, Finding::new(summary).cause("delete-hung").advice(HANGING)));
        }
    }
    if failing.is_empty() {
        resolving::withdraw_departed(round, round.query(LAG));
    }
    topics::report(policy, round, all, "Remote deletes stall");
    Ok(())
}

/// Kafka may keep its gauge after a leadership has moved. So lag counts only on a topic that this
/// broker leads, and only if the agent saw a delete begin.
fn hanging<'t>(round: &Round, lag: &'t ByTopic) -> Vec<&'t str> {
    let earlier: Vec<String> = round.recall("deleting");
    let (mut deleting, mut hanging, open) = (Vec::new(), Vec::new(), topics::alerts(round));
    let led = LazyCell::new(|| ByTopic::seen(round.query(LAG)));
    for (window, topics) in topics::by_window(round, lag.topics()) {
        let begun = ByTopic::seen(rise(round, REQUESTS, "delete", window));
        let least =
            ByTopic::seen(round.query(DELETE_LAG).over(window).min().whole_window().above(0));
        for topic in topics {
            let (busy, was_reported) = (begun.get(topic) > 0.0, open.contains_key(topic));
            let has_begun = busy || was_reported || earlier.iter().any(|each| each == topic);
            if has_begun && led.row(topic).is_some() {
                deleting.push(topic);
                if !busy && (was_reported || least.get(topic) > 0.0) {
                    hanging.push(topic);
                }
            }
        }
    }
    // This many of the longest names still fit in the state. The topics with the most lag stay.
    deleting.sort_by(|a, b| lag.get(b).total_cmp(&lag.get(a)));
    deleting.truncate(500);
    round.remember("deleting", &deleting);
    hanging
}
