//! The principals that a keytab has keys for.

use std::collections::BTreeSet;

use bytes::Buf;

const FORMAT: [u8; 2] = [5, 2];

/// Returns `None` if this is not a keytab. Like the library, it stops at an entry that is cut short.
pub(super) fn principals(bytes: &[u8]) -> Option<BTreeSet<String>> {
    let mut rest = bytes.strip_prefix(&FORMAT)?;
    let mut found = BTreeSet::new();
    while let Ok(size) = rest.try_get_i32()
        && size != 0
        && let Some(entry) = rest.split_off(..size.unsigned_abs() as usize)
    {
        // A negative size marks a removed entry.
        if size > 0 {
            found.extend(principal(entry));
        }
    }
    Some(found)
}

fn principal(mut entry: &[u8]) -> Option<String> {
    let count = entry.try_get_u16().ok()?;
    let mut text = || {
        let length = entry.try_get_u16().ok()?;
        entry.split_off(..length.into()).map(String::from_utf8_lossy)
    };
    let realm = text()?;
    let parts = (0..count).map(|_| text()).collect::<Option<Vec<_>>>()?;
    Some(format!("{}@{realm}", parts.join("/")))
}

/// A keytab with an entry, but no key, for each of these principals.
#[cfg(test)]
pub(super) fn with(principals: &[&str]) -> Vec<u8> {
    let mut bytes = FORMAT.to_vec();
    for principal in principals {
        let (name, realm) = principal.split_once('@').unwrap();
        let mut entry = (name.split('/').count() as u16).to_be_bytes().to_vec();
        for text in [realm].into_iter().chain(name.split('/')) {
            entry.extend((text.len() as u16).to_be_bytes().iter().chain(text.as_bytes()));
        }
        bytes.extend((entry.len() as i32).to_be_bytes().iter().chain(&entry));
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_entry_is_skipped_and_a_cut_one_ends_the_list() {
        let removed = [&FORMAT[..], &(-3_i32).to_be_bytes(), b"old"].concat();
        let bytes = [&removed, &with(&["a/host@R", "b@R"])[2..]].concat();
        assert_eq!(principals(&bytes), Some(["a/host@R".into(), "b@R".into()].into()));
        for length in FORMAT.len()..bytes.len() {
            assert!(!principals(&bytes[..length]).unwrap().contains("b@R"));
        }
        assert_eq!(principals(b"BQIAAAB"), None);
    }
}
