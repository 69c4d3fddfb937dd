//! Judges each group's lag on each topic by its trend, never by its size.

mod growing;
mod retention;
mod stalled;
mod survey;
mod table;

use brokerguard_sdk::{Rule, prelude::*};
use serde::{Deserialize, Serialize};

const LAG: &str = "kafka.consumer_group.lag_sum";
const LAG_TIME: &str = "kafka.consumer_group.lag.time";
const OFFSET: &str = "kafka.consumer_group.offset_sum";
const MEMBERS: &str = "kafka.consumer_group.members";
const STALL_LAG: &str = "kafka.consumer_group.stall.lag";
const STALL_TIME: &str = "kafka.consumer_group.stall.time";
const MARGIN: &str = "kafka.consumer_group.retention.margin";

#[derive(Serialize, Deserialize)]
struct ConsumerLag {
    /// Fewer offsets are neither growth nor a stall. An idle transactional partition rests at 1.
    min_lag: u32,
    /// Lag that is younger is what lies between two commits.
    min_delay: Period,
    /// The share of itself by which lag must rise in a window to begin to count as growing.
    min_growth: f64,
    /// A group with no members, whose oldest unread record is this old, has been given up.
    abandoned_after: Period,
    /// Globs. These groups are never taken to be abandoned, and page even with no members.
    critical_groups: Vec<String>,
    /// How long before unread data is deleted it pages, but never while more than this share of
    /// the topic's `retention.ms` is left.
    retention_notice: Period,
    retention_share: f64,
    /// For how many windows a finding stands after its group has left this coordinator.
    handover_windows: u32,
    /// For each rule. Those that are open come first, then those with the most lag.
    max_findings: u16,
    /// With this many pairs of group and topic behind, the rules take turns.
    max_behind: u32,
}

impl Default for ConsumerLag {
    fn default() -> Self {
        Self {
            min_lag: 100,
            min_delay: Period(seconds(30)),
            min_growth: 0.02,
            abandoned_after: Period(hours(24)),
            critical_groups: Vec::new(),
            retention_notice: Period(hours(4)),
            retention_share: 0.25,
            handover_windows: 2,
            max_findings: 500,
            max_behind: 2_000,
        }
    }
}

impl Policy for ConsumerLag {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG, OFFSET, MEMBERS, STALL_LAG]);
        policy.reads_latest([LAG_TIME, STALL_TIME]);
        policy.reads_over(*self.retention_notice, [MARGIN]);
        let help = "1 while the lag of some group that this broker coordinates grows on the topic, else 0.";
        policy.emits(growing::FLAG).labels(["topic"]).help(help);

        rule(policy, "lag-growing", growing::judge)
            .summary("A group falls further and further behind")
            .window(minutes(15))
            .hold(minutes(10));
        rule(policy, "consumer-stalled", stalled::judge)
            .summary("A group has unread data and commits nothing")
            .window(minutes(15))
            .hold(minutes(10));
        rule(policy, "lag-past-retention", retention::judge)
            .summary("Retention has deleted unread data, or is about to")
            .severity(Severity::Critical);
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in
            [("min_growth", self.min_growth), ("retention_share", self.retention_share)]
        {
            require((0.0..1.0).contains(&share), key, "must be from 0 to under 1")?;
        }
        let notice = (seconds(1)..=hours(7 * 24)).contains(&self.retention_notice);
        require(notice, "retention_notice", "must be from 1s to 7d")?;
        require(self.max_behind > 0, "max_behind", "must be 1 or more")?;
        require(self.handover_windows <= 100, "handover_windows", "must be 100 or less")?;
        require((1..=600).contains(&self.max_findings), "max_findings", "must be from 1 to 600")
    }
}

export!(ConsumerLag);

fn rule<'p>(
    policy: &'p mut Manifest<ConsumerLag>,
    name: &str,
    judge: fn(&ConsumerLag, &Round) -> Judged,
) -> &'p mut Rule {
    let runbook = format!("docs/policies/consumer-lag.md#{name}");
    policy.rule(name, judge).for_application_team().runbook(runbook)
}

fn in_words(seconds: f64) -> String {
    human::duration(brokerguard_sdk::seconds(seconds as u64))
}

#[cfg(test)]
mod tests;
