//! This agent's summary of one round.

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{Figures, record::MAX_FINDINGS};
use crate::{
    model::{Alert, Health, Maintenance, Node, NoticeClaim, PeerPolicy, PolicyStatus, Summary},
    series::{Store, Timestamp},
};

/// People compare this many digits of a digest.
const DIGEST_DIGITS: usize = 8;

pub struct OwnRound<'a> {
    pub at: Timestamp,
    pub host: &'a str,
    pub node: &'a Node,
    pub health: Health,
    pub alerts: &'a [Alert],
    pub policies: &'a [PolicyStatus],
    /// The latest one, even if it has ended.
    pub maintenance: Option<Maintenance>,
    pub claims: &'a [NoticeClaim],
    pub store: &'a Store,
}

#[derive(Clone, Debug, Default)]
pub struct Own {
    pub summary: Summary,
    pub cluster_id: Option<String>,
    /// It changes with whatever the others should hear of at once. Wording and most figures can wait.
    pub(super) news: u64,
}

impl Own {
    /// `None` until the node has said who it is.
    pub fn of(round: &OwnRound, figures: &mut Figures) -> Option<Self> {
        let node = round.node;
        let mut live = Vec::from_iter(round.alerts.iter().filter(|alert| alert.is_live()));
        // The worst of every rule comes before the second worst of any.
        live.sort_by_key(|alert| (Reverse(alert.severity), alert.rank));
        let mut summary = Summary {
            node_id: node.node_id?,
            host: round.host.into(),
            broker: node.broker,
            controller: node.controller && node.is_kraft(),
            health: round.health,
            findings: live.iter().take(MAX_FINDINGS).map(|&alert| alert.clone()).collect(),
            claims: round.claims.to_vec(),
            findings_left_out: live.len().saturating_sub(MAX_FINDINGS),
            maintenance_until: round.maintenance.map(|it| it.end()).filter(|end| round.at < *end),
            version: env!("CARGO_PKG_VERSION").into(),
            kafka_version: node.version.clone(),
            policies: round.policies.iter().map(policy).collect(),
            ..Summary::default()
        };
        if node.broker {
            figures.take(round.store, round.at, &mut summary);
        }
        Some(Self::new(summary, node.cluster_id.clone(), figures))
    }

    pub fn new(summary: Summary, cluster_id: Option<String>, figures: &Figures) -> Self {
        let findings = summary.findings.iter().map(|alert| {
            let Alert { policy, rule, labels, severity, cause, muted, fired_at, .. } = alert;
            hash((policy, rule, labels, severity, cause, muted, fired_at))
        });
        let claims = summary
            .claims
            .iter()
            .map(|it| hash((it.key, it.severity, it.stage as u8, it.first_hand)));
        let policies = summary.policies.iter();
        let policies =
            policies.map(|it| hash((&it.name, &it.digest, it.mode as u8, it.state as u8)));
        let urgent = summary.figures.iter().filter(|figure| figures.is_urgent(&figure.name));
        let urgent = urgent.map(|it| hash((&it.name, &it.labels, it.value.to_bits())));
        let rest = hash((summary.node_id, summary.health as u8, summary.maintenance_until));
        // A sum does not depend on the order, and findings change places all the time.
        let news =
            findings.chain(claims).chain(policies).chain(urgent).fold(rest, u64::wrapping_add);
        Self { summary, cluster_id, news }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn policy(status: &PolicyStatus) -> PeerPolicy {
    let start =
        |digest: &str| digest.trim_start_matches("sha256:").chars().take(DIGEST_DIGITS).collect();
    PeerPolicy {
        name: status.name.to_string(),
        version: status.version.clone(),
        digest: status.digest.as_deref().map(start),
        mode: status.mode,
        state: status.state,
    }
}
