//! Watches `__remote_log_metadata`, the only record of what is in the remote store.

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
    let earlier = round.alerts().into_iter().map(|alert| alert.labels);
    let earlier = Vec::from_iter(earlier.filter(|labels| labels.get("reader").is_none()));
    // With the broker's name, this finding joins that broker's page and its maintenance mutes it.
    let labels = match round.query(OUT_OF_SYNC).above(0).answer() {
        Answer::Values { rows, partial: false, .. } if rows.len() == 1 => rows[0].labels.clone(),
        Answer::Values { rows, partial: false, .. } if rows.len() > 1 => Labels::default(),
        _ => earlier.first().cloned().unwrap_or_default(),
    };
    // The fault continues under other labels, so the old finding is not resolved.
    for replaced in earlier.into_iter().filter(|each| *each != labels) {
        round.withdraw(replaced);
    }
    let finding = Finding::new(format!(
        "__remote_log_metadata lacks an in-sync replica for {} led here",
        human::count(partitions, "partition")
    ))
    .labels(&labels);
    round.report(finding.cause("under-replicated").advice(
        "Bring the missing replica back. Do not stop another broker. Without this topic, Kafka \
        cannot upload or find remote segments.",
    ));
    Ok(())
}

/// A broker that has just started is far behind too, but it is catching up.
fn reader(policy: &TieredStorage, round: &Round) -> Judged {
    let labels = Labels::from([("reader", "behind")]);
    let Some(least) = round.query(LAG).min().rows()?.pop() else {
        // Kafka has no figure for a reader that has stopped fetching altogether.
        if round.node().tiered && round.is_firing(&labels) {
            round.undecided(labels, "the reader of __remote_log_metadata has not fetched recently");
        }
        return Ok(());
    };
    let lasted = least.span >= round.window() || round.is_firing(&labels);
    let gain = round.query(LAG).increase().value()?.unwrap_or(0.0);
    if lasted && least.value > policy.metadata_lag.into() && gain >= 0.0 {
        let summary = format!(
            "This broker has been at least {} behind in __remote_log_metadata for {}, and is not catching up",
            human::count(least.value, "record"),
            human::duration(least.span)
        );
        round.report(Finding::new(summary).labels(&labels).cause("consumer-behind").advice(
            "Uploads and remote reads wait for this topic. Check that no client quota, not even a \
            default one, slows __remote_log_metadata_client_*. Check the topic's leaders too.",
        ));
    }
    Ok(())
}
