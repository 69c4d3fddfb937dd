//! The records of the topic, in JSON, and what they add up to. Every agent must apply them alike,
//! so any change to their meaning is a new format.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{LONGEST, Rights};
use crate::{
    model::{
        StopLease,
        text::{printable, shortened},
    },
    series::WallTime,
};

const FORMAT: u32 = 1;
/// Ours stay well below this.
const MAX_RECORD_BYTES: usize = 8 << 10;
pub(super) const MAX_TEXT_CHARACTERS: usize = 200;
const MAX_RIGHTS: usize = 1_000;
/// An ask that is pushed out only makes its agent ask again.
const MAX_ASKS: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StopRecord {
    pub format: u32,
    pub node: i32,
    pub op: StopOp,
}

/// An `id` is the start of a maintenance by its agent's clock, which that agent has on disk.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StopOp {
    Ask {
        id: WallTime,
        attempt: u32,
    },
    Take {
        id: WallTime,
        /// The ask that it answers. Without one, it always counts.
        attempt: Option<u32>,
        length: Duration,
        forced: bool,
        who: String,
        reason: Option<String>,
        rack: Option<String>,
    },
    /// It names the rights, so that one which lands late cannot end a later right.
    End {
        ids: Vec<WallTime>,
        grace: Duration,
    },
}

#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Right {
    pub id: WallTime,
    /// Its times are the log's.
    pub lease: StopLease,
}

#[derive(Debug, Default)]
pub(crate) struct StopTable {
    /// The latest record's time.
    pub now: WallTime,
    rights: Vec<Right>,
    /// Those that no take has overtaken, as node, id and attempt.
    asks: VecDeque<(i32, WallTime, u32)>,
    /// A record of a later format may be a right that lasts until then.
    unknown_until: WallTime,
}

impl StopRecord {
    pub(super) fn encode(node: i32, op: StopOp) -> Vec<u8> {
        serde_json::to_vec(&Self { format: FORMAT, node, op }).unwrap_or_default()
    }
}

impl StopTable {
    pub(super) fn of_node(&self, node: i32) -> impl Iterator<Item = &Right> {
        self.rights.iter().filter(move |right| right.lease.node_id == node)
    }

    /// The node and the id of each.
    #[cfg(test)]
    pub(crate) fn held(&self, now: WallTime) -> impl Iterator<Item = (i32, WallTime)> {
        let held = self.rights.iter().filter(move |right| right.lease.is_held(now));
        held.map(|right| (right.lease.node_id, right.id))
    }

    /// Whether every right that is held at this time can be read.
    pub(crate) fn is_complete(&self, now: WallTime) -> bool {
        now >= self.unknown_until
    }

    pub(crate) fn rights(&self, now: WallTime) -> Rights {
        let rank = |lease: &StopLease| (lease.is_held(now), lease.silenced_until);
        let mut latest = BTreeMap::<i32, &StopLease>::new();
        for Right { lease, .. } in &self.rights {
            let known = latest.entry(lease.node_id).or_insert(lease);
            if rank(lease) > rank(known) {
                *known = lease;
            }
        }
        let (held, over) = latest.into_values().cloned().partition(|lease| lease.is_held(now));
        Rights { held, over }
    }

    /// Returns whether the record took effect. Every agent alike skips one that no agent wrote.
    pub(crate) fn apply(&mut self, at: WallTime, bytes: &[u8]) -> bool {
        if bytes.len() > MAX_RECORD_BYTES {
            return false;
        }
        let Ok(StopRecord { format: FORMAT, node, op }) = serde_json::from_slice(bytes) else {
            if serde_json::from_slice(bytes).is_ok_and(|it: FormatOnly| it.format > FORMAT) {
                self.unknown_until = at + LONGEST;
                self.asks.clear();
            }
            return false;
        };
        self.now = at;
        match op {
            StopOp::Ask { id, attempt } => {
                if self.asks.len() >= MAX_ASKS {
                    self.asks.pop_front();
                }
                self.asks.push_back((node, id, attempt));
                true
            }
            StopOp::Take { id, attempt, length, forced, who, reason, rack } => {
                if attempt.is_some_and(|attempt| !self.asks.contains(&(node, id, attempt))) {
                    return false;
                }
                self.asks.clear();
                let until = at + length.min(LONGEST);
                let lease = StopLease {
                    node_id: node,
                    rack: rack.as_deref().map(shown),
                    who: shown(&who),
                    reason: reason.as_deref().map(shown),
                    forced: forced || attempt.is_none(),
                    started: at,
                    until,
                    ended: None,
                    silenced_until: until,
                };
                self.add(Right { id, lease })
            }
            StopOp::End { ids, grace } => {
                for Right { id, lease } in &mut self.rights {
                    if lease.node_id == node && ids.contains(id) && at < lease.silenced_until {
                        lease.ended.get_or_insert(at);
                        lease.silenced_until = at + grace.min(LONGEST);
                    }
                }
                true
            }
        }
    }

    fn add(&mut self, new: Right) -> bool {
        let (node, now) = (new.lease.node_id, self.now);
        // An agent that got no reply sends its record again.
        if let Some(known) = self.of_node(node).find(|right| right.id == new.id) {
            return known.lease.is_held(now);
        }
        let is_full = self.rights.len() >= MAX_RIGHTS;
        self.rights.retain(|Right { lease, .. }| {
            let is_old = now.since(lease.silenced_until) > LONGEST;
            lease.is_held(now) || !(is_full || is_old || lease.node_id == node)
        });
        if self.rights.len() >= MAX_RIGHTS {
            return false;
        }
        self.rights.push(new);
        true
    }
}

fn shown(text: &str) -> String {
    shortened(&printable(text), MAX_TEXT_CHARACTERS)
}
