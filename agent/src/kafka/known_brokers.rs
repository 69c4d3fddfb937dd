//! The brokers' addresses on disk, for an agent that starts while its own broker is down.

use std::{collections::BTreeMap, io, path::Path};

use serde::{Deserialize, Serialize};

use super::Address;
use crate::files;

const FILE: &str = "brokers.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    brokers: BTreeMap<i32, Address>,
}

/// Any broker supplies all of it again, so a file that cannot be read gives no addresses.
pub fn load(state_dir: &Path) -> BTreeMap<i32, Address> {
    let bytes = files::read(&state_dir.join(FILE), files::SMALL).unwrap_or_default();
    match serde_json::from_slice(&bytes) {
        Ok(Contents { format: FORMAT, brokers }) => brokers,
        _ => BTreeMap::new(),
    }
}

pub fn save(state_dir: &Path, brokers: BTreeMap<i32, Address>) -> io::Result<()> {
    let bytes = serde_json::to_vec(&Contents { format: FORMAT, brokers })?;
    files::replace(&state_dir.join(FILE), &bytes, 0o600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_saved_is_loaded_and_damage_gives_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let brokers = BTreeMap::from([(2, Address { host: "kafka-2".into(), port: 9092 })]);
        save(folder.path(), brokers.clone()).unwrap();
        assert_eq!(load(folder.path()), brokers);
        std::fs::write(folder.path().join(FILE), "{").unwrap();
        assert!(load(folder.path()).is_empty());
    }
}
