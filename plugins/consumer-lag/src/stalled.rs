//! The `consumer-stalled` rule: a partition has unread data, and no commit for a whole window.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, OFFSET, STALL_LAG, STALL_TIME, candidates,
    pair::{Pair, PairKey, Readers, optional, required},
    runner::{PairStatus, Runner},
};

pub(crate) const RULE: &str = "consumer-stalled";
const FIRING: &str = "stalled-and-told";

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    let needs = &[STALL_LAG, STALL_TIME];
    let runner = Runner { policy, round, rule: RULE, severity: Severity::Warning, needs };
    let list = || Ok(candidates::rows(round.query(STALL_LAG).above(policy.min_lag))?.into());
    let listed = runner.run(list, judge_pair)?.listed;
    let firing = listed.iter().filter(|pair| pair.was_firing).map(|pair| pair.key);
    round.remember(FIRING, &(round.now(), Vec::from_iter(firing)));
    Ok(())
}

/// Returns the pairs for which this rule fires in this round. It is empty if the rule is off.
pub(crate) fn firing(round: &Round) -> BTreeSet<PairKey> {
    let (at, pairs): (Duration, BTreeSet<PairKey>) = round.recall(FIRING);
    if at == round.now() { pairs } else { BTreeSet::new() }
}

fn judge_pair(pair: &Pair) -> Result<PairStatus, Unknown> {
    let min_lag = f64::from(pair.policy.min_lag);
    let stall = required(pair.query(STALL_LAG))?;
    if stall.value <= min_lag {
        return Ok(PairStatus::Healthy);
    }
    let time = seconds(required(pair.query(STALL_TIME))?.value as u64);
    let is_stalled = if pair.is_firing() {
        // After a restart of the agent, the stall can only be as long as the history.
        time + pair.round.interval() * 2 >= stall.span
            || required(pair.query(OFFSET).increase())?.value == 0.0
    } else {
        // One partition may stop at a few markers for ever, while others pause between commits.
        time >= pair.window
            && required(pair.query(STALL_LAG).min().over(pair.window / 3))?.value > min_lag
    };
    if !is_stalled {
        return Ok(PairStatus::Healthy);
    }
    if pair.is_abandoned(pair.age()) {
        return Ok(PairStatus::Withdrawn);
    }
    Ok(PairStatus::Fault { finding: finding(pair, stall.value, time), size: stall.value })
}

fn finding(pair: &Pair, unread: f64, time: Duration) -> Finding {
    let with_summary = |state: &str| {
        Finding::new(format!(
            "{} has left {} unread, with no commit there for {}. {state}",
            pair.subject(),
            human::count(unread, "offset"),
            human::duration(time),
        ))
    };
    let read = optional(pair.query(OFFSET).increase().over(pair.window / 3));
    if read.is_some_and(|offsets| offsets > 0.0) {
        return with_summary("It still reads its other partitions").cause("partition-stuck").advice(format!(
            "Find the partition with kafka-consumer-groups --describe. Look for a record that its consumer retries without end. Also look for an open transaction with kafka-transactions find-hanging --topic {}.",
            pair.topic()
        ));
    }
    match pair.readers() {
        Readers::NoMembers => with_summary("The group has no members").cause("no-members").advice(
            "Start the group's consumers. If the group is no longer used, delete it with kafka-consumer-groups --delete. If it is a batch job, give it a longer window.",
        ),
        Readers::NotSubscribed => {
            with_summary("No member subscribes to the topic").cause("not-subscribed").advice(
                "If the group no longer needs this topic, remove its old commits with kafka-consumer-groups --delete-offsets. Otherwise start the consumer that reads this topic.",
            )
        }
        Readers::Connected => with_summary("Its consumers are connected").cause("not-committing").advice(
            "Read the consumers' logs. Look for a blocked dependency, a record that fails again and again, or endless rebalances. If it is normal for them to commit rarely, give the group a longer window.",
        ),
    }
}
