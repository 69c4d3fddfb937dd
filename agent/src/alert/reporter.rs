//! What every message says beside its findings: who sends it, and where to read more.

use std::fmt;

use reqwest::Url;

use crate::{
    model::{Alert, Node},
    outbound::web_url,
    runbook,
};

/// The part that comes from the config.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SiteConfig {
    pub cluster_name: Option<String>,
    pub manual_url: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reporter {
    pub cluster: String,
    pub node: Option<i32>,
    pub host: String,
    pub site: SiteConfig,
}

#[derive(Debug, PartialEq)]
pub(super) enum Runbook {
    /// A browser can open it.
    Link(Url),
    /// Words that say where it is.
    Text(String),
}

impl Reporter {
    pub(super) fn of(node: &Node, site: &SiteConfig) -> Self {
        Self {
            cluster: node.cluster_id.clone().unwrap_or_else(|| "unknown".into()),
            node: node.node_id,
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            site: site.clone(),
        }
    }

    /// The manual has no address of its own, so its entries are links only where it is hosted.
    pub(super) fn runbook(&self, alert: &Alert) -> Option<Runbook> {
        let given = alert.runbook.as_deref()?;
        if let Some(url) = web_url(given) {
            return Some(Runbook::Link(url));
        }
        let Some(entry) = runbook::at(given) else { return Some(Runbook::Text(given.into())) };
        let hosted = self.site.manual_url.as_ref().and_then(|manual| {
            web_url(&format!("{}/{}", manual.trim_end_matches('/'), entry.place_in_manual()))
        });
        Some(match hosted {
            Some(url) => Runbook::Link(url),
            None => Runbook::Text(format!("run `brokerguard runbook {}`", entry.rule)),
        })
    }
}

impl fmt::Display for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(id) = self.node {
            write!(f, "node {id} on ")?;
        }
        let cluster = self.site.cluster_name.as_ref().unwrap_or(&self.cluster);
        write!(f, "{}, cluster {cluster}", self.host)
    }
}
