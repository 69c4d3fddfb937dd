//! Keeps requests that need ZooKeeper from a broker that has lost it. Each would hold a request
//! handler until the session is back.

use super::{Error, Result};

/// The local broker's session, which only JMX shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ZooKeeperSession {
    Connected,
    Lost,
    #[default]
    Unknown,
}

impl ZooKeeperSession {
    /// Another broker's session cannot be seen from this host. It is asked unless ours is lost,
    /// since an undo must get through while the local broker is down.
    pub(super) fn permits(self, is_local: bool) -> Result<()> {
        let is_permitted = self == Self::Connected || (self == Self::Unknown && !is_local);
        if is_permitted { Ok(()) } else { Err(Error::NoZooKeeper(self)) }
    }

    pub(super) fn advice(self) -> &'static str {
        if self == Self::Lost {
            return "the broker has lost its ZooKeeper session; check ZooKeeper";
        }
        "JMX does not show whether the broker has a ZooKeeper session; check the JMX connection"
    }
}
