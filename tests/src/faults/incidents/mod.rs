//! Known Kafka incidents. `docs/incidents.md` describes each of them, and how they are scored.

mod clients;
mod logs;
mod probe;
mod resources;
mod slow;

use std::process::Command;

use super::{Fault, List, Suite, replicas};

/// Every rule is shortened, so that each has its chance to notify.
const SHORT: &str = "
[policy_defaults]
window = '16s'
hold = '3s'
";

/// Other programs write to this machine's disk, and 16 seconds of that would look like a trend.
const SHARED_DISK: &str = "
[policy.capacity.rule.disk-filling]
window = '1h'
";

/// The longest come first, so that the clusters which run at once end at about the same time.
pub(super) fn suites() -> Vec<Suite> {
    vec![
        slow::cold_reads(),
        slow::network(),
        slow::disk(),
        slow::stalls(),
        probe::dropped_listener(),
        lost_replicas(),
        resources::limits(),
        side_by_side(),
        resources::heap(),
        resources::log_dir(),
        resources::maps(),
        logs::stuck_threads(),
        resources::application_log(),
        clients::small_backlog(),
    ]
}

fn config(more: &str) -> String {
    format!("{SHORT}{SHARED_DISK}{more}")
}

fn lost_replicas() -> Suite {
    let faults = ["only-replica-lost", "unclean-election", "log-dir-fails"];
    let faults = faults.map(|name| List::Faults.fault(name)).into();
    Suite { config: config(""), faults, ..replicas::brokers() }
}

/// Each has a topic, a group or a rule to itself.
fn side_by_side() -> Suite {
    let outage = Fault { name: "remote-store-down", ..List::Faults.fault("uploads-fail") };
    Suite {
        cluster: |cluster| {
            clients::listeners(cluster.tiered())
                .set("transaction.partition.verification.enable", false)
                .set("log.cleaner.backoff.ms", 500)
        },
        config: config(clients::CONFIG),
        faults: [logs::faults(), clients::faults(), vec![outage]].concat(),
    }
}

fn no_small_disks() -> Option<String> {
    let allowed = Command::new("unshare").args(["-Urm", "true"]).output();
    if allowed.is_ok_and(|output| output.status.success()) {
        return None;
    }
    Some("A small disk needs `unshare -Urm`, which this machine does not allow.".into())
}
