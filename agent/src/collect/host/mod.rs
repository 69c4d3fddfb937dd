//! What only the host can show: the room on its disks, and the use of its links.

mod disks;
mod links;
mod mounts;

use disks::Disks;
pub(super) use disks::{Space, space_readings};
use links::Links;

use super::{Found, Round};

#[derive(Default)]
pub(super) struct Host {
    disks: Disks,
    links: Links,
}

impl Host {
    pub(super) fn read(&mut self, round: Round) -> Found {
        self.links.read(round).and(self.disks.read(round))
    }
}
