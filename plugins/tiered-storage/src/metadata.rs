//! `__remote_log_metadata`, the only record of what is in the remote store.

use brokerguard_sdk::prelude::*;

use crate::{TieredStorage, rule};

const UNDER_REPLICATED: &str = "kafka.tiered.metadata.under_replicated";
const LAG: &str = "kafka.tiered.metadata.lag";
const OUT_OF_SYNC: &str = "kafka.replica.out_of_sync";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    policy.reads([LAG]);
    policy.reads_latest([UNDER_REPLICATED, OUT_OF_SYNC]);
    rule(policy, "metadata-unhealthy", |policy, round| replicas(round).and(reader(policy, round)))
        .summary("__remote_log_metadata lacks a replica, or this broker falls behind in reading it")
        .severity(Severity::Critical)
        .caused_by_absence();
}

fn replicas(round: &Round) -> Judged {
    let Some(partitions) = round.query(UNDER_REPLICATED).above(0).value()? else { return Ok(()) };
    let mut finding = Finding::new(format!(
        "__remote_log_metadata lacks an in-sync replica for {} led here",
        human::count(partitions, "partition")
    ));
    // Naming the broker lets its maintenance mute this, and folds it into that broker's page.
    match &round.query(OUT_OF_SYNC).above(0).answer().seen()[..] {
        [only] => finding = finding.labels(&only.labels),
        [] => {
            let mut earlier = round.alerts().into_iter().map(|alert| alert.labels);
            let blamed = earlier.find(|labels| labels.get("broker").is_some());
            finding = finding.labels(&blamed.unwrap_or_default());
        }
        _ => {}
    }
    round.report(finding.cause("under-replicated").advice(
        "Bring the missing replica back, and stop no other broker. Without this topic nothing is \
        uploaded, and no remote segment can be found.",
    ));
    Ok(())
}

/// A broker that has just started is far behind, and catching up.
fn reader(policy: &TieredStorage, round: &Round) -> Judged {
    let Some(least) = round.query(LAG).min().rows()?.pop() else { return Ok(()) };
    let labels = Labels::from([("reader", "behind")]);
    let lasted = least.span >= round.window() || round.is_firing(&labels);
    let gain = round.query(LAG).increase().value()?.unwrap_or(0.0);
    if lasted && least.value > policy.metadata_lag.into() && gain >= 0.0 {
        let summary = format!(
            "This broker has been at least {} behind in __remote_log_metadata for {}, and is not catching up",
            human::count(least.value, "record"),
            human::duration(least.span)
        );
        round.report(Finding::new(summary).labels(&labels).cause("consumer-behind").advice(
            "Uploads and remote reads wait for it. Check that no client quota, a default one \
            included, holds back __remote_log_metadata_client_*, and that the topic's leaders are well.",
        ));
    }
    Ok(())
}
