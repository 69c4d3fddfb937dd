//! `consumer-stalled`: a partition has had unread data and no commit for the whole window.

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, OFFSET, STALL_LAG, in_words,
    survey::{Survey, subject, wait_for_turn},
    table::Table,
};

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    wait_for_turn(policy, round, 1)?;
    let stalls = round.query(STALL_LAG).over(hours(7 * 24)).above(policy.min_lag).rows()?;
    let survey = Survey::new(policy, round);
    survey.hand_over("stalled-left");
    let least_stuck = Table::new(round.query(STALL_LAG).min().above(policy.min_lag));

    let mut cases = Vec::new();
    for stall in &stalls {
        let Some(window) = round.window_for(&stall.labels) else { continue };
        let time = seconds(survey.stall_time.latest(&stall.labels).unwrap_or_default() as u64);
        let stalled = match survey.is_firing(&stall.labels) {
            // After a restart of the agent, it has stood still for as long as it has been watched.
            true => time + round.interval() * 2 >= window.min(stall.span),
            // One partition may rest on a marker for ever, while others only pause between commits.
            false => time >= window && least_stuck.over(window / 3, &stall.labels).is_some(),
        };
        if stalled && !survey.gives_up(&stall.labels) {
            cases.push((stall, time));
        }
    }

    let read = Table::new(round.query(OFFSET).increase().above(0.0));
    survey.report(cases, |stall, time| {
        let window = round.window_for(&stall.labels).unwrap_or(time);
        let stuck = format!(
            "Find the partition with kafka-consumer-groups --describe. Look for a record that its consumer retries for ever, and for an open transaction with kafka-transactions find-hanging --topic {}.",
            stall.label("topic")
        );
        let (cause, state, advice) = match (read.over(window / 3, &stall.labels), survey.members(&stall.labels)) {
            (Some(_), _) => ("partition-stuck", "Its other partitions move", stuck.as_str()),
            (None, Some(0.0)) => (
                "no-members",
                "The group has no members",
                "Start its consumers. If it is no longer used, delete it with kafka-consumer-groups --delete; if it is a batch job, give it a longer window.",
            ),
            (None, _) => (
                "not-committing",
                "Its consumers are connected",
                "Read their logs for a blocked dependency, a record that fails again and again, or endless rebalances. If they no longer read this topic, use kafka-consumer-groups --delete-offsets.",
            ),
        };
        let summary = format!(
            "{} has left {} unread, with no commit there for {}. {state}",
            subject(&stall.labels),
            human::count(stall.value, "offset"),
            in_words(time.as_secs_f64()),
        );
        Finding::new(summary).cause(cause).advice(advice)
    });
    Ok(())
}
