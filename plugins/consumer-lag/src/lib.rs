//! Judges the lag of each group on each topic by how it changes, never by its size.

mod candidates;
mod departed;
mod explained;
mod growing;
mod pair;
mod past_end;
mod reset;
mod restart;
mod retention;
mod runner;
mod slow_growth;
mod stalled;
mod storm;
mod transaction;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

const LAG: &str = "kafka.consumer_group.lag_sum";
const LAG_TIME: &str = "kafka.consumer_group.lag.time";
const OFFSET: &str = "kafka.consumer_group.offset_sum";
const MEMBERS: &str = "kafka.consumer_group.members";
const STALL_LAG: &str = "kafka.consumer_group.stall.lag";
const STALL_TIME: &str = "kafka.consumer_group.stall.time";
const MARGIN: &str = "kafka.consumer_group.retention.margin";
const PAST_END: &str = "kafka.consumer_group.offset.past_end";
const UNSUBSCRIBED: &str = "kafka.consumer_group.unsubscribed";
const RETENTION_TIME: &str = "kafka.topic.retention.time";
const SHARE: &str = "kafka.consumer_group.share";
const REJOINS: &str = "kafka.consumer_group.rejoins";
const OUTLASTED: &str = "kafka.consumer_group.rejoins.outlasted";
const REJOIN_AGE: &str = "kafka.consumer_group.rejoin.age";
const REBALANCE_TIME: &str = "kafka.consumer_group.rebalance.time";
const RESET_SIZE: &str = "kafka.consumer_group.reset.size";
const RESET_STARTED_OVER: &str = "kafka.consumer_group.reset.started_over";
const RESET_REMAINING: &str = "kafka.consumer_group.reset.remaining";
const RESET_AGE: &str = "kafka.consumer_group.reset.age";
const RESET_MARGIN: &str = "kafka.consumer_group.reset.margin";

/// `docs/policies/consumer-lag.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct ConsumerLag {
    min_lag: u32,
    min_delay: Period,
    min_growth: f64,
    min_rejoins: u16,
    abandoned_after: Period,
    critical_groups: Vec<String>,
    retention_notice: Period,
    retention_share: f64,
    handover_windows: u32,
    max_findings: u16,
    max_behind: u32,
}

impl Default for ConsumerLag {
    fn default() -> Self {
        Self {
            min_lag: 100,
            min_delay: Period(seconds(30)),
            min_growth: 0.02,
            min_rejoins: 6,
            abandoned_after: Period(hours(24)),
            critical_groups: Vec::new(),
            retention_notice: Period(hours(4)),
            retention_share: 0.25,
            handover_windows: 3,
            max_findings: 500,
            max_behind: 250,
        }
    }
}

impl Policy for ConsumerLag {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG, OFFSET, MEMBERS, STALL_LAG]);
        policy.reads_latest([LAG_TIME, STALL_TIME, PAST_END, UNSUBSCRIBED, RETENTION_TIME]);
        policy.reads_over(*self.retention_notice, [MARGIN]);
        policy.reads_over(storm::HISTORY, [REJOINS]);
        policy.reads_latest([SHARE, OUTLASTED, REJOIN_AGE, REBALANCE_TIME]);
        policy.reads_latest([RESET_SIZE, RESET_STARTED_OVER, RESET_REMAINING, RESET_AGE]);
        policy.reads_latest([RESET_MARGIN]);
        policy.reads_latest(transaction::SERIES);
        policy.may(ActionKind::ExtendRetention);
        let help = "1 while the lag of some group that this broker coordinates grows on the topic, else 0.";
        policy.emits(growing::FLAG).labels(["topic"]).help(help);

        // These two run first, because the later rules leave out what they explain.
        rule(policy, storm::RULE, storm::judge)
            .summary("A group rebalances again and again")
            .hold(minutes(2))
            .never_muted();
        rule(policy, reset::RULE, reset::judge)
            .summary("A group's offsets went back, so it reads records again")
            .never_muted();
        rule(policy, retention::RULE, retention::judge)
            .summary("Retention has deleted unread data, or is about to")
            .severity(Severity::Critical);
        // The hold is longer than the window, so a group that pauses again and again is one alert.
        rule(policy, stalled::RULE, stalled::judge)
            .summary("A group has unread data and commits nothing")
            .window(minutes(4))
            .hold(seconds(330));
        // This must run after `consumer-stalled`, because it skips the pairs reported there.
        rule(policy, growing::RULE, growing::judge)
            .summary("A group falls further and further behind")
            .window(minutes(15))
            .hold(minutes(10));
        rule(policy, past_end::RULE, past_end::judge)
            .summary("A group has committed an offset that the log does not have");
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in
            [("min_growth", self.min_growth), ("retention_share", self.retention_share)]
        {
            require((0.0..1.0).contains(&share), key, "must be from 0 to under 1")?;
        }
        let notice = (seconds(1)..=hours(7 * 24)).contains(&self.retention_notice);
        require(notice, "retention_notice", "must be from 1s to 7d")?;
        require(self.min_rejoins >= 3, "min_rejoins", "must be 3 or more")?;
        require(self.max_behind > 0, "max_behind", "must be 1 or more")?;
        require(self.handover_windows <= 100, "handover_windows", "must be 100 or less")?;
        require((1..=600).contains(&self.max_findings), "max_findings", "must be from 1 to 600")
    }
}

export!(ConsumerLag);

impl ConsumerLag {
    fn is_critical(&self, group: &str) -> bool {
        self.critical_groups.iter().any(|glob| WildMatch::new(glob).matches(group))
    }

    /// The least rise that counts as growth, for lag of this size.
    fn least_growth(&self, lag: f64) -> f64 {
        f64::from(self.min_lag).max(lag * self.min_growth)
    }
}

fn rule<'p>(
    policy: &'p mut Manifest<ConsumerLag>,
    name: &str,
    judge: fn(&ConsumerLag, &Round) -> Judged,
) -> &'p mut Rule {
    let runbook = format!("docs/policies/consumer-lag.md#{name}");
    policy.rule(name, judge).for_application_team().runbook(runbook)
}

fn format_seconds(seconds: f64) -> String {
    human::duration(brokerguard_sdk::seconds(seconds as u64))
}

#[cfg(test)]
mod tests;
