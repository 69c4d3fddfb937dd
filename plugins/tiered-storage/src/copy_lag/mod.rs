//! Rolled segments that wait for upload: whether that is a fault, why, and how urgent.

mod cause;
mod evidence;
mod remedy;
mod words;

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::{Alert, prelude::*};
use cause::Cause;
use evidence::{AGE, Broker, Evidence, Pace, Topic};
use remedy::Remedy;

use crate::{
    TieredStorage, rule,
    topics::{self, ByTopic, Trouble},
};

/// With the longest names, these fit the policy's memory beside the deletes.
const REMEMBERED_SPIKES: usize = 200;

pub(crate) fn describe(settings: &TieredStorage, policy: &mut Manifest<TieredStorage>) {
    evidence::describe(settings, policy);
    rule(policy, "copy-lag", copy_lag)
        .summary("Rolled segments are not reaching the remote store")
        .window(minutes(15));
}

enum Judgement {
    Well,
    /// An earlier finding stands, since the agent has not watched for long enough.
    Stands,
    /// It was there before the agent looked, and nothing yet shows a fault.
    TooEarly,
    /// With the time that it will take.
    Draining(Cause, Duration),
    Fault(Cause, Severity),
}

fn copy_lag(policy: &TieredStorage, round: &Round) -> Judged {
    let (ages, open) = (ByTopic::of(round.query(AGE).above(0).rows()?), topics::alerts(round));
    let mended = open.keys().map(String::as_str).filter(|topic| ages.row(topic).is_none());
    let (mut behind, mut remedy) = (Vec::new(), Remedy::new());
    // A spike that lasts would become its own baseline, so the traffic from before it is kept.
    let usual: BTreeMap<String, f64> = round.recall("before-spike");
    let mut spiking = BTreeMap::new();
    for (window, mut names) in topics::by_window(round, ages.topics().chain(mended)) {
        let pace = Pace::new(policy, round, window);
        let suspect = pace.patience.min(pace.longest_wait);
        names.retain(|&name| ages.time(name) >= suspect || open.contains_key(name));
        if names.is_empty() {
            continue;
        }
        let Evidence { broker, topics } = Evidence::gather(policy, round, pace, &ages, &names)?;
        for (name, mut topic) in names.into_iter().zip(topics) {
            topic.usual_ingest = usual.get(name).copied().or(topic.usual_ingest);
            let judgement = judge(policy, &broker, &topic, open.get(name));
            let is_spike = matches!(judgement, Judgement::Fault(Cause::IngestSpike, _));
            if is_spike && spiking.len() < REMEMBERED_SPIKES {
                spiking.extend(topic.usual_ingest.map(|usual| (name, usual)));
            }
            remedy.note(&topic, &judgement);
            let severity = match judgement {
                Judgement::Well => continue,
                Judgement::Stands => {
                    let reason = "nothing seen since the agent started says that uploads go on";
                    round.undecided(topics::labels(name), reason);
                    continue;
                }
                Judgement::TooEarly | Judgement::Draining(..) => Severity::Info,
                Judgement::Fault(_, severity) => severity,
            };
            behind.push((name, severity, broker, topic, judgement));
        }
    }
    round.remember("before-spike", &spiking);
    let in_vain = &remedy.wish(policy, round);
    let troubles = behind.into_iter().map(|(name, severity, broker, topic, judgement)| {
        let finding = move || words::finding(round, name, &broker, &topic, &judgement, in_vain);
        Trouble { topic: name, severity, weight: topic.lag, finding: Box::new(finding) }
    });
    topics::report(policy, round, troubles.collect(), "Uploads are behind");
    Ok(())
}

fn judge(
    policy: &TieredStorage,
    broker: &Broker,
    topic: &Topic,
    earlier: Option<&Alert>,
) -> Judgement {
    let pace = broker.pace;
    let was_fault = earlier.is_some_and(|alert| alert.severity > Severity::Info);
    let lingers = earlier.is_some() && topic.age >= pace.patience.max(pace.window / 3);
    // Growth from a stall that may yet prove to be a hang would be told with the wrong cause.
    let grown = topic.grown && !(pace.patience..pace.hung_after).contains(&topic.stall);
    if !(topic.age >= pace.longest_wait || grown || lingers) {
        // An estimate begins at 0 whenever the agent does, so only uploads or rest end a fault.
        let unproven = topic.watched < pace.window || !broker.rested;
        let silent = broker.estimated && !topic.watched.is_zero() && !topic.uploaded_in_window;
        return if was_fault && silent && unproven { Judgement::Stands } else { Judgement::Well };
    }

    let before = earlier.and_then(|alert| Cause::named(alert.cause.as_deref()?));
    let cause = Cause::of(policy, broker, topic);
    let stuck = topic.stall >= pace.hung_after && !cause.is_a_queue();
    if cause != Cause::BackendErrors && !stuck {
        if let Some(left) = topic.time_to_drain().filter(|left| *left <= *policy.drain_within) {
            return Judgement::Draining(Cause::of_backlog(topic, before), left);
        }
        if topic.backlog > 0.0 && topic.watched < pace.enough_to_tell {
            return if was_fault { Judgement::Stands } else { Judgement::TooEarly };
        }
    }

    // A page is not taken back until the lag drains, so that it cannot come twice.
    let critical = earlier
        .is_some_and(|alert| alert.firing && alert.severity == Severity::Critical)
        || broker.time_to_full.is_some_and(|left| left < *policy.critical_time_to_full)
        || (stuck && topic.stall >= pace.window * policy.critical_windows_without_upload);
    Judgement::Fault(cause, if critical { Severity::Critical } else { Severity::Warning })
}
