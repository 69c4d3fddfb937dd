//! Forecasts when the broker runs out of heap, descriptors or memory maps, and when the
//! certificates of its listeners expire.

mod certificates;
mod copying;
mod descriptors;
mod growth;
mod heap;
mod maps;
mod producer_ids;
mod usage;

use brokerguard_sdk::{Alert, Rule, prelude::*};
use serde::{Deserialize, Serialize};

const CONNECTIONS: &str = "kafka.connection.count";
const MAPS: &str = "jvm.memory_map.count";
const PARTITIONS: &str = "kafka.partition.count";
const PRODUCER_IDS: &str = "kafka.producer_id.count";

/// A firing finding stays until the use is this share of the limit below its threshold.
const MARGIN: f64 = 0.03;

/// `docs/policies/resources.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct Resources {
    heap_warning: f64,
    heap_critical: f64,
    use_warning: f64,
    use_critical: f64,
    producer_id_expiration: Period,
    producer_id_heap: f64,
    certificate_warning: Period,
    certificate_critical: Period,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            heap_warning: 0.85,
            heap_critical: 0.95,
            use_warning: 0.8,
            use_critical: 0.95,
            producer_id_expiration: Period(hours(24)),
            producer_id_heap: 0.25,
            certificate_warning: Period(hours(21 * 24)),
            certificate_critical: Period(hours(3 * 24)),
        }
    }
}

impl Policy for Resources {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([CONNECTIONS, MAPS, PARTITIONS, PRODUCER_IDS]);
        growth::describe(policy);
        copying::describe(policy);
        // The heap's rule runs first, because the rule for producer ids folds into it.
        heap::describe(policy);
        producer_ids::describe(policy);
        descriptors::describe(policy);
        maps::describe(policy);
        certificates::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, share) in [
            ("heap_warning", self.heap_warning),
            ("heap_critical", self.heap_critical),
            ("use_warning", self.use_warning),
            ("use_critical", self.use_critical),
            ("producer_id_heap", self.producer_id_heap),
        ] {
            require(
                share > 0.0 && share <= 1.0,
                key,
                "must be above 0 and at most 1, such as 0.8",
            )?;
        }
        let heap = self.heap_warning <= self.heap_critical;
        let usage = self.use_warning <= self.use_critical;
        let certificate = self.certificate_critical <= self.certificate_warning;
        require(heap, "heap_warning", "must not be above heap_critical")?;
        require(usage, "use_warning", "must not be above use_critical")?;
        require(certificate, "certificate_critical", "must not be above certificate_warning")?;
        let expires = !self.producer_id_expiration.is_zero();
        require(expires, "producer_id_expiration", "must be above zero, such as \"24h\"")
    }
}

export!(Resources);

/// With this window, a leak that takes 30 minutes is seen while more than half of that is left.
fn rule<'p>(
    policy: &'p mut Manifest<Resources>,
    name: &str,
    judge: fn(&Resources, &Round) -> Judged,
) -> &'p mut Rule {
    let runbook = format!("docs/policies/resources.md#{name}");
    policy.rule(name, judge).window(minutes(12)).never_muted().runbook(runbook)
}

/// For a rule that has at most one finding.
fn firing_alert(round: &Round) -> Option<Alert> {
    round.alerts().into_iter().find(|alert| alert.firing)
}

/// Returns the severity for the share of a limit that is in use.
fn severity(share: f64, warning: f64, critical: f64, firing: Option<Severity>) -> Option<Severity> {
    for (severity, threshold) in [(Severity::Critical, critical), (Severity::Warning, warning)] {
        let margin = if firing >= Some(severity) { MARGIN } else { 0.0 };
        if share >= threshold - margin {
            return Some(severity);
        }
    }
    None
}

#[cfg(test)]
mod tests;
