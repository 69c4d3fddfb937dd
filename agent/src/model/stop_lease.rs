use serde::{Deserialize, Serialize};

use super::Maintenance;
use crate::series::WallTime;

/// A node's right to stop, which is also how other agents learn of its maintenance.
///
/// Another agent wrote it. Its text is already short and safe to show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopLease {
    pub node_id: i32,
    pub rack: Option<String>,
    /// The user and the host, such as `alice@kafka-3`.
    pub who: String,
    pub reason: Option<String>,
    /// It was recorded without the check that the node is safe to stop.
    pub forced: bool,
    pub started: WallTime,
    /// The end that was planned.
    pub until: WallTime,
    /// When `maintenance end` freed it.
    pub ended: Option<WallTime>,
    /// This is `until`, or the end of the grace after `ended`.
    pub silenced_until: WallTime,
}

impl StopLease {
    /// Whether the node may be stopped at this time, and so counts as gone.
    pub fn is_held(&self, now: WallTime) -> bool {
        self.ended.is_none() && now < self.until
    }

    pub fn maintenance(&self) -> Maintenance {
        Maintenance {
            broker: Some(self.node_id),
            started: Some(self.started.to_steady()),
            until: self.until.to_steady(),
            ended: self.ended.map(WallTime::to_steady),
            silenced_until: self.silenced_until.to_steady(),
        }
    }
}
