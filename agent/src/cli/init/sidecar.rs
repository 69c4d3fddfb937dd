//! The JMX files for a pod, made before its broker has started.
//!
//! The broker's files and the agent's go into two folders. The agent's are readable by all, since
//! it runs as a user that this process cannot give files to. Only the mounts keep others out.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;

use super::{
    jmx::{self, JmxInputs, JmxPlan},
    plan::{Content, Owner, PlannedFile},
};
use crate::{
    cli::{
        attach::{MANAGEMENT_FILE, Settings},
        host::JmxFlags,
    },
    files,
    series::WallTime,
};

/// A whole set of files is kept, so that a restart of this container leaves the broker alone.
pub(crate) fn write(broker_dir: &Path, agent_dir: &Path, port: Option<u16>) -> anyhow::Result<()> {
    let plan = JmxPlan::new(&JmxInputs {
        flags: &JmxFlags::default(),
        options: &jmx::Options { jmx_port: port, ..Default::default() },
        agent_dir,
        broker_dir,
        marks: &Settings::sidecar_marks(),
        now: WallTime::now().to_steady(),
    })?;
    if plan.files.iter().all(|file| file.path.exists()) {
        return Ok(());
    }
    // This file goes first and comes back last, so that old and new files never look like a set.
    let last = broker_dir.join(MANAGEMENT_FILE);
    let _ = fs::remove_file(&last);
    let mut planned = plan.files;
    planned.sort_by_key(|file| file.path == last);
    planned.iter().try_for_each(|file| {
        write_one(file).with_context(|| {
            let path = file.path.display();
            format!("cannot write {path}; mount a volume that this user can write to on its folder")
        })
    })
}

fn write_one(file: &PlannedFile) -> std::io::Result<()> {
    let bytes: &[u8] = match &file.content {
        Content::Public(text) => text.as_bytes(),
        Content::Secret(bytes) => bytes,
        Content::Folder => return fs::create_dir_all(&file.path),
    };
    let mode = if file.owner == Owner::Agent { 0o444 } else { file.mode };
    files::replace(&file.path, bytes, mode)?;
    fs::set_permissions(&file.path, Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_set_of_files_is_kept_and_a_part_of_one_is_replaced() {
        let (broker, agent) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let id_after_a_start = || {
            write(broker.path(), agent.path(), None).unwrap();
            Settings::read(broker.path()).unwrap().id
        };
        let first = id_after_a_start();
        assert_eq!(id_after_a_start(), first);
        fs::remove_file(agent.path().join("agent.key")).unwrap();
        assert_ne!(id_after_a_start(), first);

        let (login, password) =
            (broker.path().join("jmxremote.password"), agent.path().join("jmx.password"));
        let text = |path: &Path| fs::read_to_string(path).unwrap();
        assert_eq!(text(&login), format!("monitor {}", text(&password)));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&login), mode(&password)), (0o400, 0o444));
    }
}
