//! The node's identity on disk, so that an agent which starts while its broker is down still
//! reports under the broker's name.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{files, model::Node};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    node: Node,
}

pub(super) struct KnownNode {
    path: PathBuf,
    saved: Node,
}

impl KnownNode {
    /// The broker says it all again, so a file that cannot be read is merely not used.
    pub(super) fn load(state_dir: &Path) -> Self {
        let path = state_dir.join("node.json");
        let bytes = files::read(&path, files::SMALL).unwrap_or_default();
        let saved =
            serde_json::from_slice::<Saved>(&bytes).ok().filter(|saved| saved.format == FORMAT);
        Self { path, saved: saved.map(|saved| saved.node).unwrap_or_default() }
    }

    pub(super) fn get(&self) -> &Node {
        &self.saved
    }

    pub(super) fn save(&mut self, node: &Node) -> Result<(), String> {
        if self.saved != *node {
            self.write(node).map_err(|error| {
                let path = self.path.display();
                format!(
                    "cannot write {path}: {error}; set state_dir to a folder that the agent owns"
                )
            })?;
            self.saved = node.clone();
        }
        Ok(())
    }

    fn write(&self, node: &Node) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let text = serde_json::to_vec(&Saved { format: FORMAT, node: node.clone() })?;
        files::replace(&self.path, &text, 0o600)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens() {
        let folder = tempfile::tempdir().unwrap();
        let text = r#"{"format":1,"node":{"node_id":7,"cluster_id":"abc","version":"4.1.1","broker":true,"controller":false,"kraft":true,"tiered":false}}"#;
        fs::write(folder.path().join("node.json"), text).unwrap();
        let known = KnownNode::load(folder.path());
        assert_eq!(
            (known.get().node_id, known.get().cluster_id.as_deref()),
            (Some(7), Some("abc"))
        );
    }
}
