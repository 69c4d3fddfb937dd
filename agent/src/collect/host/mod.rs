//! The sources that read the host: its disks, its network, and what the kernel knows of the node.

mod background;
mod cgroup;
mod disk_load;
mod evidence;
mod kernel;
mod listeners;
mod log_dir_space;
mod mounts;
mod network;
mod other_disks;
mod packets;
mod scheduler;
mod space;
mod tcp;
mod totals;

pub(super) use background::Background;
pub(super) use cgroup::cgroup_folder;
pub(super) use evidence::{HostEvidence, has_started, process_id};
pub use listeners::properties_paths;
pub(super) use log_dir_space::LogDirSpace;
pub(super) use mounts::read_proc_file;
pub(super) use network::NetworkCards;
pub use network::link_speeds;
pub(super) use other_disks::OtherDisks;
pub(super) use scheduler::AnswerTimer;
pub(super) use space::{Space, space_readings};
