//! The `metadata-errors` rule. A node never returns to a change that it failed to apply, so the
//! fault lasts as long as Kafka's counts do: until the node restarts. But a controller also
//! counts exceptions that it recovers from, so only a rise of its count is critical.

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, node, rule};

const ERRORS: &str = "kafka.metadata.errors";
const CONTROLLER: &str = "controller";

struct Stage {
    label: &'static str,
    cause: &'static str,
    failed_to: &'static str,
    advice: &'static str,
}

/// The controller comes last, because on a combined node its count includes the others.
const STAGES: [Stage; 3] = [
    Stage {
        label: "load",
        cause: "load-failed",
        failed_to: "load metadata",
        advice: "Search this node's log for \"metadata loading fault\". Check the disk of its \
            metadata log, and its Kafka version. Fix the cause first, or the node may not start \
            again. Then run `brokerguard check --safe-to-stop`, and restart it.",
    },
    Stage {
        label: "apply",
        cause: "apply-failed",
        failed_to: "apply metadata",
        advice: "Search this node's log for \"metadata publishing fault\", which names the change. \
            Fix the cause first, or the node may not start again. Then run `brokerguard check \
            --safe-to-stop`, and restart it. If many nodes have this, restart one at a time.",
    },
    Stage {
        label: CONTROLLER,
        cause: "controller-fault",
        failed_to: "process metadata as a controller",
        advice: "Search this node's logs for \"Encountered\" to find the fault. A controller recovers \
            from most faults, and a restart then only clears the count. If it is a \"metadata \
            publishing fault\", or it recurs, fix its cause. Then run `brokerguard check \
            --safe-to-stop`, and restart the node. Never restart two controllers at once.",
    },
];

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads([ERRORS]);
    rule(policy, "metadata-errors", metadata_errors)
        .summary("This node failed to load or apply metadata")
        .never_muted();
}

fn metadata_errors(_: &ReplicaHealth, round: &Round) -> Judged {
    let failed = round.query(ERRORS).above(0).rows()?;
    for stage in &STAGES {
        let Some(errors) = failed.iter().find(|row| row.label("stage") == stage.label) else {
            continue;
        };
        let who = round.node().id.map_or("This node".into(), |id| format!("Node {id}"));
        let times = human::count(errors.value, "time");
        let failed = format!("{who} has failed to {} {times} since it started", stage.failed_to);
        let finding = if stage.label == CONTROLLER && !has_risen(round, errors)? {
            Finding::new(format!("{failed}. The count is not rising")).severity(Severity::Warning)
        } else {
            Finding::new(format!("{failed}, so its view of the cluster may be wrong"))
        };
        round.report(finding.cause(stage.cause).advice(stage.advice));
        return Ok(());
    }
    node::keep_findings_until_running(round)
}

/// A restart resets the count, so the first and the last point alone could hide a rise.
fn has_risen(round: &Round, errors: &Row) -> Result<bool, Unknown> {
    let rows = round.query(ERRORS).matching_all(&errors.labels).points().rows()?;
    Ok(rows.iter().any(|row| row.points.windows(2).any(|pair| pair[1].value > pair[0].value)))
}
