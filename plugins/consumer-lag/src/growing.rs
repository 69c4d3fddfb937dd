//! `lag-growing`: the floor of the lag rises through each third of the window.
//!
//! The floor ignores whatever drains, so dips, spikes, restarts and batches do not move it.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, LAG, MEMBERS, OFFSET, STALL_LAG, in_words,
    survey::{Survey, subject, wait_for_turn},
    table::Table,
};

pub(crate) const FLAG: &str = "kafka.topic.lag.growing";

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    wait_for_turn(policy, round, 0)?;
    let survey = Survey::new(policy, round);
    let all_young = survey.all_is_younger_than(*policy.min_delay);
    let least = if all_young { f64::MAX } else { policy.min_lag.into() };
    let lags = round.query(LAG).over(hours(7 * 24)).above(least).rows()?;
    survey.hand_over("growing-left");
    let floors = Table::new(round.query(LAG).min().above(0.0));
    let stuck = Table::new(round.query(STALL_LAG).above(0.0));

    let (mut cases, mut topics) = (Vec::new(), BTreeSet::new());
    for lag in &lags {
        let young = |age| age < policy.min_delay.as_secs_f64();
        if survey.lag_time.latest(&lag.labels).is_some_and(young) {
            continue;
        }
        let Some(window) = round.window_for(&lag.labels) else { continue };
        let firing = survey.is_firing(&lag.labels);
        // Half a round less, so that no point belongs to two thirds.
        let floor = |thirds| {
            let span = (window * thirds / 3).saturating_sub(round.interval() / 2);
            floors.over(span, &lag.labels).unwrap_or_default()
        };
        if lag.span + round.interval() < window {
            if firing {
                round.undecided(
                    &lag.labels,
                    "there is too little history yet to say that it has recovered",
                );
            }
            continue;
        }
        if !rises(policy, [floor(3), floor(2), floor(1)], firing) || survey.gives_up(&lag.labels) {
            continue;
        }
        topics.insert(lag.label("topic"));
        // That is for `consumer-stalled` to say.
        let stalled = stuck.latest(&lag.labels).is_some_and(|stuck| stuck > lag.value / 2.0)
            && survey.stall_time.latest(&lag.labels) >= Some(window.as_secs_f64() / 3.0);
        if firing || !stalled {
            cases.push((lag, window));
        }
    }
    for topic in round.query(LAG).sum_by(["topic"]).answer().seen() {
        round.emit(FLAG, &topic.labels, topics.contains(topic.label("topic")));
    }

    let [growth, reading] = [LAG, OFFSET].map(|name| Table::new(round.query(name).rate()));
    let members = [round.query(MEMBERS).min(), round.query(MEMBERS).max()].map(Table::new);
    survey.report(cases, |lag, window| {
        let rate = |table: &Table| table.over(window, &lag.labels).unwrap_or_default();
        let [fewest, most] = members.each_ref().map(|table| table.over(window, &lag.labels.only(["group"])));
        let age = survey.lag_time.latest(&lag.labels);
        let finding = Finding::new(summary(lag, age, window, rate(&growth), rate(&reading)));
        match fewest.zip(most).filter(|(fewest, most)| fewest < most) {
            Some((fewest, most)) => finding.cause("members-changing").advice(format!(
                "The group has had from {fewest} to {most} members in that time, and each change stops its reading. Look for consumers that crash, or that take longer than max.poll.interval.ms over a poll."
            )),
            None => finding.cause("too-slow").advice(
                "Look for a slow dependency of the consumers, or for a rise in the topic's traffic. More consumers help, up to one for each partition.",
            ),
        }
    });
    Ok(())
}

/// The floors are of the whole window, of its last two thirds, and of its last.
fn rises(policy: &ConsumerLag, [first, second, third]: [f64; 3], firing: bool) -> bool {
    let rise = third - first;
    match firing {
        true => third > second,
        false => {
            let enough = rise >= f64::from(policy.min_lag).max(third * policy.min_growth);
            enough && (second - first).min(third - second) >= rise / 4.0
        }
    }
}

fn summary(lag: &Row, age: Option<f64>, window: Duration, growth: f64, reading: f64) -> String {
    format!(
        "{} is {} behind{}, and falling further. Over the last {} it read {} a second, while {} came in",
        subject(&lag.labels),
        human::count(lag.value, "offset"),
        age.map(|age| format!(", about {}", in_words(age))).unwrap_or_default(),
        human::duration(window),
        human::number(reading),
        human::number(reading + growth),
    )
}
