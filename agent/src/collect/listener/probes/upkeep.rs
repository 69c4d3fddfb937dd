//! Makes the probe topic, and makes it again when brokers have come or gone.
//!
//! Any agent may do so. The topic is deleted by its id, so two agents do not undo each other's work.

use std::time::Duration;

use tokio::time::Instant;

use super::layout::{self, Mismatch};
use crate::{
    backoff::Backoff,
    kafka::{Client, PROBE_TOPIC, ProbeView, Result, Topic},
};

/// A broker that has been emptied may only be restarting.
const LONG_WAIT: Duration = Duration::from_secs(10 * 60);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(5 * 60));

/// These are all given, so that no default of the broker makes the topic large or unsafe.
const SETTINGS: [(&str, &str); 10] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "uncompressed"),
    ("message.timestamp.type", "LogAppendTime"),
    ("min.insync.replicas", "1"),
    ("retention.bytes", "1048576"),
    ("retention.ms", "3600000"),
    ("segment.bytes", "1048576"),
    ("segment.index.bytes", "65536"),
    ("segment.ms", "3600000"),
    ("unclean.leader.election.enable", "false"),
];

#[derive(Default)]
pub(super) struct Upkeep {
    pending: Option<Pending>,
    /// Why the topic could not be made as it should be.
    pub warning: Option<String>,
}

struct Pending {
    mismatch: Mismatch,
    due: Instant,
    backoff: Backoff,
}

impl Upkeep {
    /// Returns whether to [`repair`] the topic now.
    pub(super) fn is_due(&mut self, mismatch: Option<&Mismatch>, now: Instant) -> bool {
        self.pending.take_if(|pending| Some(&pending.mismatch) != mismatch);
        let Some(mismatch) = mismatch else {
            self.warning = None;
            return false;
        };
        let pending = self.pending.get_or_insert_with(|| {
            let wait =
                if *mismatch == Mismatch::BrokerRemoved { LONG_WAIT } else { Duration::ZERO };
            Pending { mismatch: mismatch.clone(), due: now + wait, backoff: BACKOFF }
        });
        if now < pending.due {
            return false;
        }
        pending.due = now + pending.backoff.next_delay();
        true
    }

    pub(super) fn record(&mut self, result: Result<()>, now: Instant) {
        if let (Ok(()), Some(Pending { mismatch: Mismatch::BrokersAway(_), due, .. })) =
            (&result, &mut self.pending)
        {
            // The question lists the whole cluster, and its answer seldom changes.
            *due = now + LONG_WAIT;
        }
        self.warning = result.err().map(|error| format!("cannot set up {PROBE_TOPIC}: {error}"));
    }
}

pub(super) async fn repair(
    client: &Client,
    view: &ProbeView,
    topic: Option<&Topic>,
    mismatch: &Mismatch,
) -> Result<()> {
    if let Mismatch::BrokersAway(away) = mismatch {
        // ZooKeeper finishes a deletion only when every replica is back. A broker that has other
        // replicas is expected back, and its absence is a finding whatever this topic does.
        if client.uses_zookeeper() || !client.brokers_in_use().await?.is_disjoint(away) {
            return Ok(());
        }
    }
    if let Some(topic) = topic {
        if client.reassignments().await?.keys().any(|moving| &*moving.topic == PROBE_TOPIC) {
            return Ok(());
        }
        client.delete_probe_topic(topic.id).await?;
    }
    client.create_probe_topic(&layout::replicas(&view.brokers), &SETTINGS).await
}
