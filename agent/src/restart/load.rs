//! Whether the brokers that stay can carry the load of those that go.
//!
//! It is an estimate: it takes the brokers to be alike, and a broker's partitions to be equally busy.

use std::collections::{BTreeMap, BTreeSet};

use super::{Replica, words::list};
use crate::model::Summary;

/// Queues grow quickly from here on.
const TOO_BUSY: f64 = 0.9;
const MAX_WARNINGS: usize = 5;
const PARTS: [&str; 3] = ["request handlers", "network threads", "outgoing link"];

/// The share of each of [`PARTS`] that a broker uses, where that is known. What comes in over its
/// link does not grow, since a follower receives those bytes already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load(pub [Option<f64>; 3]);

/// By node id.
pub type Loads = BTreeMap<i32, Load>;

impl Load {
    pub fn of(summary: &Summary) -> Self {
        let busy = |name| summary.figure(name, &[]).map(|idle| 1.0 - idle);
        let shares = [
            busy("kafka.peer.request_handler.idle"),
            busy("kafka.peer.network_processor.idle"),
            summary.figure("kafka.peer.bandwidth.utilization", &[("direction", "transmit")]),
        ];
        Self(shares.map(|share| share.filter(|it| it.is_finite()).map(|it| it.clamp(0.0, 1.0))))
    }
}

#[derive(Debug, Default)]
pub(super) struct Estimate {
    pub warnings: Vec<String>,
    /// Says whose load could not be judged.
    pub note: Option<String>,
}

/// `replicas` has every partition that a broker of `gone` leads.
pub(super) fn estimate<'a>(
    replicas: impl Iterator<Item = &'a Replica>,
    gone: &BTreeSet<i32>,
    loads: &Loads,
) -> Estimate {
    // Kafka gives a partition to the first of its replicas that is in sync.
    let mut moves = BTreeMap::<i32, BTreeMap<i32, u32>>::new();
    for replica @ Replica { partition, .. } in replicas {
        let stays = Vec::from_iter(replica.others_in_sync(gone));
        if let Some(leader) = partition.leader.filter(|leader| gone.contains(leader))
            && let Some(&next) = partition.replicas.iter().find(|id| stays.contains(id))
        {
            *moves.entry(leader).or_default().entry(next).or_default() += 1;
        }
    }
    let load = |id: &i32| loads.get(id).copied().unwrap_or_default().0;
    let mut expected = BTreeMap::new();
    let mut unknown = BTreeSet::<&i32>::new();
    for (leader, successors) in &moves {
        let led = f64::from(successors.values().sum::<u32>());
        for (next, &count) in successors {
            unknown.extend([leader, next].into_iter().filter(|id| load(id)[0].is_none()));
            for (share, added) in
                expected.entry(next).or_insert(load(next)).iter_mut().zip(load(leader))
            {
                *share = share.map(|share| share + added.unwrap_or(0.0) * f64::from(count) / led);
            }
        }
    }

    let mut overloaded = Vec::new();
    for (id, shares) in expected {
        for ((part, then), now) in PARTS.into_iter().zip(shares).zip(load(id)) {
            if let Some((then, now)) = then.zip(now).filter(|(then, _)| *then >= TOO_BUSY) {
                overloaded.push((then, now, id, part));
            }
        }
    }
    overloaded.sort_by(|a, b| b.0.total_cmp(&a.0));
    let warnings = overloaded.iter().take(MAX_WARNINGS).map(|(then, now, id, part)| {
        let (then, now) = (then * 100.0, now * 100.0);
        format!(
            "broker {id} would use about {then:.0}% of its {part}, from {now:.0}% now; wait for a quieter time"
        )
    });
    let mut warnings = Vec::from_iter(warnings);
    if overloaded.len() > MAX_WARNINGS {
        warnings.push(format!("and {} more such warnings", overloaded.len() - MAX_WARNINGS));
    }
    let note = (!unknown.is_empty()).then(|| {
        format!("the load is not judged for broker {}: no figures are shared", list(unknown))
    });
    Estimate { warnings, note }
}
