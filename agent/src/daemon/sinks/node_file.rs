//! The node's identity on disk, so that an agent which starts while its broker is down still
//! reports under the broker's name.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Round, Sink};
use crate::{
    files,
    model::{Node, SelfReport},
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    node: Node,
}

pub(in crate::daemon) struct NodeFile {
    path: PathBuf,
    saved: Node,
    write_error: Option<io::Error>,
}

impl NodeFile {
    /// The broker supplies all of it again, so a file that cannot be read is ignored.
    pub(in crate::daemon) fn load(state_dir: &Path) -> Self {
        let path = state_dir.join("node.json");
        let bytes = files::read(&path, files::SMALL).unwrap_or_default();
        let saved = match serde_json::from_slice(&bytes) {
            Ok(Contents { format: FORMAT, node }) => node,
            _ => Node::default(),
        };
        Self { path, saved, write_error: None }
    }

    pub(in crate::daemon) fn node(&self) -> &Node {
        &self.saved
    }

    fn save(&mut self, node: &Node) -> io::Result<()> {
        if self.saved != *node {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let text = serde_json::to_vec(&Contents { format: FORMAT, node: node.clone() })?;
            files::replace(&self.path, &text, 0o600)?;
            self.saved = node.clone();
        }
        Ok(())
    }
}

impl Sink for NodeFile {
    fn accept(&mut self, round: &Round) {
        self.write_error = self.save(&round.snapshot.node).err();
    }

    fn self_report(&mut self) -> SelfReport {
        let warnings = self.write_error.iter().map(|error| {
            let path = self.path.display();
            format!("cannot write {path}: {error}; set state_dir to a folder that the agent owns")
        });
        SelfReport { warnings: warnings.collect(), ..SelfReport::default() }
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
        let file = NodeFile::load(folder.path());
        assert_eq!(
            (file.node().node_id, file.node().cluster_id.as_deref()),
            (Some(7), Some("abc"))
        );
    }
}
