//! The `copy-lag` rule. It decides whether waiting segments are a fault, why, and how urgent.

mod cause;
mod evidence;
mod remedy;
mod text;

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Alert, prelude::*};
use cause::Cause;
use evidence::{AGE, Broker, Timing, Topic};
use remedy::Remedy;

use crate::{
    TieredStorage, resolving, rule,
    topics::{self, ByTopic, TopicFault},
};

/// This many of the longest names fit in the state, beside those of `delete-stalled`.
const REMEMBERED_SPIKES: usize = 200;

pub(crate) fn describe(settings: &TieredStorage, policy: &mut Manifest<TieredStorage>) {
    evidence::describe(settings, policy);
    rule(policy, "copy-lag", copy_lag)
        .summary("Rolled segments are not reaching the remote store")
        .window(minutes(15));
}

enum LagStatus {
    Healthy,
    /// An earlier finding stays, because the agent has too little history.
    Undecided,
    /// The backlog is older than the agent's history, and nothing shows a fault yet.
    TooEarly,
    /// The duration is the time until the backlog is gone.
    Draining(Cause, Duration),
    Fault(Cause, Severity),
}

fn copy_lag(policy: &TieredStorage, round: &Round) -> Judged {
    let (ages, open) = (ByTopic::of(round.query(AGE).above(0).rows()?), topics::alerts(round));
    evidence::require_to_resolve(round);
    resolving::withdraw_departed(round, round.query(AGE));
    let recovered = open.keys().map(String::as_str).filter(|topic| ages.row(topic).is_none());
    let (mut behind, mut remedy) = (Vec::new(), Remedy::default());
    // A spike that lasts would become its own baseline, so the traffic from before it is kept.
    let usual: BTreeMap<String, f64> = round.recall("before-spike");
    let mut spiking = BTreeMap::new();
    for (window, mut names) in topics::by_window(round, ages.topics().chain(recovered)) {
        let timing = Timing::new(policy, round, window);
        names.retain(|&name| ages.time(name) >= timing.normal_wait || open.contains_key(name));
        if names.is_empty() {
            continue;
        }
        let topics = Topic::gather(policy, round, timing, &ages, &names)?;
        let broker = Broker::gather(policy, round, timing);
        for (name, mut topic) in names.into_iter().zip(topics) {
            topic.usual_ingest = usual.get(name).copied().or(topic.usual_ingest);
            let status = judge(policy, &broker, &topic, open.get(name));
            let is_spike = matches!(status, LagStatus::Fault(Cause::IngestSpike, _));
            let is_remembered = is_spike && spiking.len() < REMEMBERED_SPIKES;
            if is_remembered && let Some(usual) = topic.usual_ingest {
                spiking.insert(name, usual);
            }
            remedy.note(&topic, &status);
            let severity = match status {
                LagStatus::Healthy => continue,
                LagStatus::Undecided => {
                    let reason = "the agent has seen no sign of uploads since it started";
                    round.undecided(topics::labels(name), reason);
                    continue;
                }
                LagStatus::TooEarly | LagStatus::Draining(..) => Severity::Info,
                LagStatus::Fault(_, severity) => severity,
            };
            behind.push((name, severity, broker, topic, status));
        }
    }
    round.remember("before-spike", &spiking);
    let in_vain = &remedy.wish(policy, round);
    let faults = behind.into_iter().map(|(name, severity, broker, topic, status)| {
        let finding = move || text::finding(round, name, &broker, &topic, &status, in_vain);
        TopicFault { topic: name, severity, weight: topic.lag, finding: Box::new(finding) }
    });
    topics::report(policy, round, faults.collect(), "Uploads are behind");
    Ok(())
}

fn judge(
    policy: &TieredStorage,
    broker: &Broker,
    topic: &Topic,
    earlier: Option<&Alert>,
) -> LagStatus {
    let timing = broker.timing;
    let was_fault = earlier.is_some_and(|alert| alert.severity > Severity::Info);
    let persists = earlier.is_some() && topic.age >= timing.normal_wait.max(timing.window / 3);
    // A short stall may turn out to be a hang. Reporting its growth now would give the wrong cause.
    let grown = topic.grown && !(timing.normal_wait..timing.hung_after).contains(&topic.stall);
    if !(topic.age >= timing.longest_wait || grown || persists) {
        // An estimate restarts at 0 with the agent, so only uploads or an idle pool end a fault.
        let unproven = topic.watched < timing.window || !broker.was_idle;
        let silent = broker.estimated && !topic.watched.is_zero() && !topic.uploaded_in_window;
        return if was_fault && silent && unproven {
            LagStatus::Undecided
        } else {
            LagStatus::Healthy
        };
    }

    let before = earlier.and_then(|alert| Cause::named(alert.cause.as_deref()?));
    let cause = Cause::of(policy, broker, topic);
    let stuck = topic.stall >= timing.hung_after && !cause.is_a_queue();
    if cause != Cause::BackendErrors && !stuck {
        if let Some(left) = topic.time_to_drain().filter(|left| *left <= *policy.drain_within) {
            return LagStatus::Draining(Cause::of_backlog(topic, before), left);
        }
        if topic.backlog > 0.0 && topic.watched < timing.min_history {
            return if was_fault { LagStatus::Undecided } else { LagStatus::TooEarly };
        }
    }

    // The finding stays critical until the lag drains, so that it cannot page twice.
    let critical = earlier
        .is_some_and(|alert| alert.firing && alert.severity == Severity::Critical)
        || broker.time_to_full.is_some_and(|left| left < *policy.critical_time_to_full)
        || (stuck && topic.stall >= timing.window * policy.critical_windows_without_upload);
    LagStatus::Fault(cause, if critical { Severity::Critical } else { Severity::Warning })
}
