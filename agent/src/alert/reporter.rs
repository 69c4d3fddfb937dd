use std::fmt;

use crate::model::Node;

/// Who is speaking.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reporter {
    pub cluster: String,
    pub node: Option<i32>,
    pub host: String,
}

impl Reporter {
    pub(super) fn of(node: &Node) -> Self {
        Self {
            cluster: node.cluster_id.clone().unwrap_or_else(|| "unknown".into()),
            node: node.node_id,
            host: rustix::system::uname().nodename().to_string_lossy().into(),
        }
    }
}

impl fmt::Display for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.iter().try_for_each(|id| write!(f, "node {id} on "))?;
        write!(f, "{}, cluster {}", self.host, self.cluster)
    }
}
