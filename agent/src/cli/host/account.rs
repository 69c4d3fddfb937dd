//! A user, and what the modes of files leave to it.

use std::{
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

/// The package creates it.
pub(crate) const AGENT_USER: &str = "brokerguard";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Root, or a process with a capability to the same effect.
    pub reads_all: bool,
}

/// As the bits of a mode.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leave {
    Pass = 1,
    Read = 4,
    List = 5,
    Fill = 7,
}

impl Account {
    /// `user` is a name or a number. `id` also knows the users of a directory service.
    pub(crate) fn named(user: &str) -> Option<Self> {
        let number = |flag| id(flag, user)?.parse().ok();
        let (name, uid, gid) = (id("-un", user)?, number("-u")?, number("-g")?);
        Some(Self { name, uid, gid, groups: numbers(&id("-G", user)?), reads_all: uid == 0 })
    }

    /// Of the process at `folder`, such as `/proc/self`.
    pub(crate) fn of_process(folder: &Path) -> Option<Self> {
        const DAC_OVERRIDE_OR_READ_SEARCH: u64 = 0b110;
        let status = String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into_owned();
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name));
        let effective = |name| numbers(field(name)?).get(1).copied();
        let (uid, gid) = (effective("Uid:")?, effective("Gid:")?);
        let powers = u64::from_str_radix(field("CapEff:")?.trim(), 16).ok()?;
        Some(Self {
            name: id("-un", &uid.to_string()).unwrap_or(uid.to_string()),
            uid,
            gid,
            groups: numbers(field("Groups:")?),
            reads_all: powers & DAC_OVERRIDE_OR_READ_SEARCH != 0,
        })
    }

    pub(crate) fn current() -> anyhow::Result<Self> {
        Self::of_process(Path::new("/proc/self"))
            .ok_or_else(|| anyhow::anyhow!("cannot read /proc/self/status; mount /proc"))
    }

    /// The outermost of `path` and the folders above it that shuts this user out.
    pub(crate) fn obstacle(&self, path: &Path, leave: Leave) -> Option<PathBuf> {
        let path = std::path::absolute(path).ok()?;
        let above = path.ancestors().skip(1).map(|folder| (folder, Leave::Pass));
        let steps: Vec<_> = [(&*path, leave)].into_iter().chain(above).collect();
        let shut = steps.into_iter().rev().find(|&(step, leave)| self.is_denied(step, leave));
        shut.map(|(step, _)| step.into())
    }

    /// A file that is not there denies nothing, and one with an ACL gets the benefit of the doubt.
    fn is_denied(&self, path: &Path, leave: Leave) -> bool {
        let has_acl =
            || rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        fs::metadata(path)
            .is_ok_and(|it| !self.has_leave([it.uid(), it.gid(), it.mode()], leave) && !has_acl())
    }

    fn has_leave(&self, [owner, group, mode]: [u32; 3], leave: Leave) -> bool {
        let bits = match () {
            () if owner == self.uid => mode >> 6,
            () if group == self.gid || self.groups.contains(&group) => mode >> 3,
            () => mode,
        };
        bits & leave as u32 == leave as u32
            || self.reads_all && (leave != Leave::Fill || self.uid == 0)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn id(flag: &str, user: &str) -> Option<String> {
    let output = Command::new("id").args([flag, "--", user]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn numbers(text: &str) -> Vec<u32> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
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
        for (file, leave, has) in [
            ([54_321, 0, 0o400], Leave::Read, true),
            ([54_321, 7, 0o044], Leave::Read, false),
            ([0, 7, 0o750], Leave::List, true),
            ([0, 7, 0o750], Leave::Fill, false),
            ([0, 0, 0o750], Leave::Pass, false),
            ([0, 0, 0o751], Leave::List, false),
        ] {
            assert_eq!(stranger().has_leave(file, leave), has, "{file:?}");
        }
    }

    #[test]
    fn a_closed_folder_is_named_rather_than_what_is_in_it() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let file = folder.path().join("file");
        crate::files::replace(&file, b"", 0o600).unwrap();
        for (mode, shut) in [(0o700, folder.path()), (0o711, &file)] {
            fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(stranger().obstacle(&file, Leave::Read).as_deref(), Some(shut));
        }
        assert_eq!(Account::current().unwrap().obstacle(&file, Leave::Read), None);
    }
}
