//! Expired segments that stay in the remote store.

use std::cell::LazyCell;

use brokerguard_sdk::prelude::*;

use crate::{
    FAILED, LAG, REQUESTS, TieredStorage,
    errors::Failures,
    rule,
    topics::{self, ByTopic, Trouble, rise},
};

const DELETE_LAG: &str = "kafka.tiered.delete.lag";

const FAILING: &str = "Data outlives its retention, and is still paid for. Check the remote store's \
    credentials, its permission to delete, any object lock, and the network to it.";
const HANGING: &str = "Data outlives its retention, and is still paid for. A thread dump shows where \
    the broker's kafka-rlm threads wait. Check the remote store, and give its client a timeout.";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([DELETE_LAG]);
    rule(policy, "delete-stalled", stalled)
        .summary("Expired remote segments are not being deleted");
}

fn stalled(policy: &TieredStorage, round: &Round) -> Judged {
    let lag = ByTopic::of(round.query(DELETE_LAG).above(0).rows()?);
    let mut failing = Failures::persistent(round, "delete")?;
    // Kafka cleans up after a failed upload, which is then the fault to look at.
    let uploads = LazyCell::new(|| ByTopic::seen(rise(round, FAILED, "copy", round.window())));
    failing.retain(|each| lag.get(&each.topic) > 0.0 || uploads.get(&each.topic) == 0.0);

    let expired = |topic| format!("{} of expired data", human::bytes(lag.get(topic)));
    let trouble = |topic, finding| Trouble {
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
        all.push(trouble(
            &each.topic,
            Finding::new(summary).cause("backend-errors").advice(FAILING),
        ));
    }
    for topic in hanging(round, &lag) {
        if !failing.iter().any(|each| each.topic == topic) {
            let summary =
                format!("{topic} has {} in the remote store, and no delete ends", expired(topic));
            all.push(trouble(topic, Finding::new(summary).cause("delete-hung").advice(HANGING)));
        }
    }
    topics::report(policy, round, all, "Remote deletes stall");
    Ok(())
}

/// Kafka's gauge can stay behind when leadership leaves. So a lag counts only on a topic that is
/// led here, and only if a delete was seen to begin with it.
fn hanging<'t>(round: &Round, lag: &'t ByTopic) -> Vec<&'t str> {
    let earlier: Vec<String> = round.recall("deleting");
    let (mut deleting, mut hanging, open) = (Vec::new(), Vec::new(), topics::alerts(round));
    let led = LazyCell::new(|| ByTopic::seen(round.query(LAG)));
    for (window, topics) in topics::by_window(round, lag.topics()) {
        let begun = ByTopic::seen(rise(round, REQUESTS, "delete", window));
        let least =
            ByTopic::seen(round.query(DELETE_LAG).over(window).min().whole_window().above(0));
        for topic in topics {
            let (busy, was_stated) = (begun.get(topic) > 0.0, open.contains_key(topic));
            let has_begun = busy || was_stated || earlier.iter().any(|each| each == topic);
            if has_begun && led.row(topic).is_some() {
                deleting.push(topic);
                hanging.extend((!busy && (was_stated || least.get(topic) > 0.0)).then_some(topic));
            }
        }
    }
    // Names of the longest kind still fit the policy's memory.
    deleting.truncate(500);
    round.remember("deleting", &deleting);
    hanging
}
