//! The sources that read the host: the space on its disks, and the use of its network cards.

mod log_dir_space;
mod mounts;
mod network;
mod other_disks;
mod space;

pub(super) use log_dir_space::LogDirSpace;
pub(super) use network::NetworkCards;
pub use network::link_speeds;
pub(super) use other_disks::OtherDisks;
pub(super) use space::{Space, space_readings};
