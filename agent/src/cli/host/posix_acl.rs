//! A file's POSIX ACL, which takes the place of its mode for all but the owner.

use std::path::Path;

const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
/// The kernel's limit for an extended attribute.
const MAX_BYTES: usize = 64 << 10;

pub(super) struct PosixAcl(Vec<AclEntry>);

struct AclEntry {
    tag: u16,
    bits: u32,
    id: u32,
}

impl PosixAcl {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let mut bytes = vec![0; MAX_BYTES];
        let length = rustix::fs::getxattr(path, "system.posix_acl_access", &mut bytes[..]).ok()?;
        // A version comes first.
        let (entries, _) = bytes.get(4..length)?.as_chunks::<8>();
        let entries = entries.iter().map(|entry| AclEntry {
            tag: u16::from_le_bytes([entry[0], entry[1]]),
            bits: u16::from_le_bytes([entry[2], entry[3]]).into(),
            id: u32::from_le_bytes([entry[4], entry[5], entry[6], entry[7]]),
        });
        Some(Self(entries.collect()))
    }

    /// As in acl(5), for a user that is not the owner.
    pub(super) fn allows(&self, uid: u32, groups: &[u32], owning_group: u32, wanted: u32) -> bool {
        let tagged = |tag| self.0.iter().filter(move |entry| entry.tag == tag);
        let mask = tagged(MASK).next().map_or(0o7, |entry| entry.bits);
        let grants = |entry: &AclEntry| entry.bits & mask & wanted == wanted;
        if let Some(own) = tagged(USER).find(|entry| entry.id == uid) {
            return grants(own);
        }
        let mut of_groups = Vec::from_iter(tagged(GROUP).filter(|it| groups.contains(&it.id)));
        if groups.contains(&owning_group) {
            of_groups.extend(tagged(OWNING_GROUP));
        }
        if of_groups.is_empty() {
            return tagged(OTHER).any(|entry| entry.bits & wanted == wanted);
        }
        of_groups.into_iter().any(grants)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acl_opens_a_file_only_to_those_it_names_and_within_its_mask() {
        const OWNER: u16 = 0x01;
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = 2_u32.to_le_bytes().to_vec();
        for (tag, bits, id) in [
            (OWNER, 6_u16, 0_u32),
            (USER, 6, 501),
            (USER, 0, 502),
            (OWNING_GROUP, 0, 0),
            (GROUP, 4, 70),
            (MASK, 4, 0),
            (OTHER, 0, 0),
        ] {
            bytes.extend([&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(file.path(), "system.posix_acl_access", &bytes, flags).unwrap();

        let acl = PosixAcl::of(file.path()).unwrap();
        assert!(acl.allows(501, &[], 9, 4));
        assert!(!acl.allows(501, &[], 9, 2));
        assert!(!acl.allows(502, &[70], 9, 4));
        assert!(acl.allows(503, &[70], 9, 4));
        assert!(!acl.allows(503, &[9], 9, 4));
        assert!(!acl.allows(503, &[], 9, 4));
    }
}
