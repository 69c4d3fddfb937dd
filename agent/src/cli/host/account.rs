//! A user, and which files it may use.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use procfs_core::{FromRead, process::Status};

use super::posix_acl::PosixAcl;

/// The package creates it.
pub(crate) const AGENT_USER: &str = "brokerguard";

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{name}")]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// True for root, and for a process whose capabilities let it read every file.
    pub reads_all: bool,
}

/// Each value is the bits that it needs in a file's mode.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Permission {
    Traverse = 1,
    Read = 4,
    List = 5,
    Write = 7,
}

impl Account {
    /// `user` is a name or a number. `id` also knows the users of a directory service.
    pub(crate) fn named(user: &str) -> Option<Self> {
        let number = |flag| id(flag, user)?.parse().ok();
        let uid = number("-u")?;
        let groups = id("-G", user)?.split(' ').filter_map(|gid| gid.parse().ok()).collect();
        Some(Self { name: id("-un", user)?, uid, gid: number("-g")?, groups, reads_all: uid == 0 })
    }

    /// The user of the process at `folder`, such as `/proc/self`.
    pub(crate) fn of_process(folder: &Path) -> Option<Self> {
        const DAC_OVERRIDE_OR_READ_SEARCH: u64 = 0b110;
        let status = Status::from_file(folder.join("status")).ok()?;
        let uid = status.euid;
        let name = id("-un", &uid.to_string()).unwrap_or(uid.to_string());
        let reads_all = status.capeff & DAC_OVERRIDE_OR_READ_SEARCH != 0;
        Some(Self { name, uid, gid: status.egid, groups: status.groups, reads_all })
    }

    pub(crate) fn current() -> anyhow::Result<Self> {
        Self::of_process(Path::new("/proc/self"))
            .ok_or_else(|| anyhow::anyhow!("cannot read /proc/self/status; mount /proc"))
    }

    /// The outermost of `path` and its parent folders that is closed to this user. The parents of a
    /// symbolic link's target count too.
    pub(crate) fn obstacle(&self, path: &Path, permission: Permission) -> Option<PathBuf> {
        let spellings = [std::path::absolute(path), fs::canonicalize(path)];
        spellings.into_iter().flatten().find_map(|path| {
            let needed = |step: &Path| if step == path { permission } else { Permission::Traverse };
            let closed = path.ancestors().filter(|step| self.is_denied(step, needed(step)));
            closed.last().map(Into::into)
        })
    }

    /// As [`Self::obstacle`], for listing a log dir and the folders of its partitions.
    pub(crate) fn closed_log_folder(&self, dir: &Path) -> Option<PathBuf> {
        if let Some(closed) = self.obstacle(dir, Permission::List) {
            return Some(closed);
        }
        let mut entries = fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path());
        entries.find(|path| {
            let index = path.to_str().and_then(|path| path.rsplit_once('-'));
            let is_partition = index.is_some_and(|(_, index)| index.parse::<u32>().is_ok());
            is_partition && self.is_denied(path, Permission::List)
        })
    }

    /// A file that is not there denies nothing.
    fn is_denied(&self, path: &Path, permission: Permission) -> bool {
        let Ok(file) = fs::metadata(path) else { return false };
        if file.uid() != self.uid
            && !self.reads_all
            && let Some(acl) = PosixAcl::of(path)
        {
            let groups = [&self.groups[..], &[self.gid]].concat();
            return !acl.allows(self.uid, &groups, file.gid(), permission as u32);
        }
        !self.mode_allows([file.uid(), file.gid(), file.mode()], permission)
    }

    fn mode_allows(&self, [owner, group, mode]: [u32; 3], permission: Permission) -> bool {
        let is_member = group == self.gid || self.groups.contains(&group);
        let group_or_other = if is_member { mode >> 3 } else { mode };
        let bits = if owner == self.uid { mode >> 6 } else { group_or_other };
        let overrides_mode = self.reads_all && (permission != Permission::Write || self.uid == 0);
        overrides_mode || bits & permission as u32 == permission as u32
    }
}

fn id(flag: &str, user: &str) -> Option<String> {
    let output = Command::new("id").args([flag, "--", user]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn stranger() -> Account {
        Account { name: "x".into(), uid: 54_321, gid: 54_321, groups: vec![7], reads_all: false }
    }

    #[test]
    fn only_the_bits_of_the_closest_class_count() {
        for (file, permission, has) in [
            ([54_321, 0, 0o400], Permission::Read, true),
            ([54_321, 7, 0o044], Permission::Read, false),
            ([0, 7, 0o750], Permission::List, true),
            ([0, 7, 0o750], Permission::Write, false),
            ([0, 0, 0o750], Permission::Traverse, false),
            ([0, 0, 0o751], Permission::List, false),
        ] {
            assert_eq!(stranger().mode_allows(file, permission), has, "{file:?}");
        }
    }

    #[test]
    fn a_link_into_a_closed_folder_is_closed() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let archive = folder.path().join("archive");
        fs::create_dir(&archive).unwrap();
        fs::write(archive.join("key"), "").unwrap();
        std::os::unix::fs::symlink("archive/key", folder.path().join("live")).unwrap();
        for (path, mode) in
            [(folder.path(), 0o755), (&archive, 0o700), (&archive.join("key"), 0o644)]
        {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        assert_eq!(
            stranger().obstacle(&folder.path().join("live"), Permission::Read),
            Some(archive)
        );
    }

    #[test]
    fn an_open_log_dir_with_a_closed_partition_is_closed() {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let add_closed = |name| {
            fs::create_dir(dir.path().join(name)).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o700)).unwrap();
            stranger().closed_log_folder(dir.path())
        };
        assert_eq!(add_closed("lost+found"), None);
        assert_eq!(add_closed("orders-0"), Some(dir.path().join("orders-0")));
    }

    #[test]
    fn a_closed_folder_is_named_rather_than_what_is_in_it() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let file = folder.path().join("file");
        crate::files::replace(&file, b"", 0o600).unwrap();
        for (mode, closed) in [(0o700, folder.path()), (0o711, &file)] {
            fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(stranger().obstacle(&file, Permission::Read).as_deref(), Some(closed));
        }
        assert_eq!(Account::current().unwrap().obstacle(&file, Permission::Read), None);
    }
}
