//! A summary as it is stored in the topic. The key is the node id, and the value is JSON.
//!
//! A later release may add fields to a format. Any other change needs a new format. A time is
//! stored as its distance from the write, so that a reader needs no clock of the writer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Alert, AlertState, Figure, Health, Mode, Muting, NoticeClaim, Owner, PEER_SERIES,
        PeerPolicy, PolicyState, Severity, Summary,
        text::{printable, shortened},
    },
    series::{Labels, Timestamp, WallTime, is_series_name},
};

const FORMAT: u64 = 1;
pub const MAX_BYTES: usize = 8 << 10;
pub(super) const MAX_FINDINGS: usize = 50;
/// The policies and the figures may each take this much, or a quarter of the room if that is less.
const PART_BYTES: usize = 2 << 10;
const MAX_POLICIES: usize = 100;
const MAX_FIGURES: usize = 64;
/// Of one figure.
pub(super) const MAX_VALUES: usize = 16;
/// In characters.
const NAME: usize = 80;
const TEXT: usize = 400;
/// Only the first findings carry their advice, since it is long and much the same on every node.
const WITH_ADVICE: usize = 3;
const LONGEST_VALID: Duration = Duration::from_secs(24 * 3600);

/// What a record says beside its summary.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub cluster_id: Option<String>,
    /// It is drawn at each start, so it tells two agents apart even on hosts of one name.
    pub run: u32,
    /// The summary is too old after this long.
    pub valid_for: Duration,
    /// This is the agent's last record.
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decoded {
    Summary(Header, Arc<Summary>),
    NewerFormat,
    Unreadable,
}

#[derive(Deserialize)]
struct AnyFormat {
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u64,
    node: i32,
    run: u32,
    valid_seconds: u32,
    health: Health,
    #[serde(default, skip_serializing_if = "is_default")]
    stopped: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    cluster: Option<String>,
    #[serde(default)]
    host: String,
    #[serde(default, skip_serializing_if = "is_default")]
    rack: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    broker: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    controller: bool,
    #[serde(default)]
    version: String,
    #[serde(default, skip_serializing_if = "is_default")]
    kafka: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    maintenance_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    claims: Vec<NoticeClaim>,
    #[serde(default)]
    policies: Vec<StoredPolicy>,
    /// By their names after `kafka.peer.`. An empty list says that the node has no such figure.
    #[serde(default)]
    figures: BTreeMap<String, Vec<(Labels, f32)>>,
    #[serde(default)]
    findings: Vec<StoredFinding>,
    #[serde(default)]
    more_findings: u32,
}

/// Its name, version, digest, mode and state.
type StoredPolicy = (String, Option<String>, Option<String>, Mode, PolicyState);

#[derive(Clone, Serialize, Deserialize)]
struct StoredFinding {
    policy: String,
    rule: String,
    severity: Severity,
    /// How long it has lasted.
    seconds: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    cause: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    fired_at: Option<WallTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    muted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    muting: Muting,
    #[serde(default, skip_serializing_if = "is_default")]
    owner: Owner,
    #[serde(default, skip_serializing_if = "is_default")]
    summary: String,
    #[serde(default, skip_serializing_if = "is_default")]
    advice: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn key(node_id: i32) -> Vec<u8> {
    node_id.to_string().into_bytes()
}

/// Compaction compares bytes, so a node has only one spelling.
pub fn node_of(bytes: &[u8]) -> Option<i32> {
    let id: i32 = str::from_utf8(bytes).ok()?.parse().ok()?;
    (id >= 0 && key(id) == bytes).then_some(id)
}

/// At most [`MAX_BYTES`]. The summary's findings must be in the order of their severity.
pub fn encode(header: &Header, summary: &Summary, now: Timestamp) -> Vec<u8> {
    let mut stored = Stored {
        format: FORMAT,
        node: summary.node_id,
        run: header.run,
        valid_seconds: seconds(header.valid_for),
        health: summary.health,
        stopped: header.stopped,
        cluster: header.cluster_id.as_deref().map(name),
        host: name(&summary.host),
        rack: summary.rack.as_deref().map(name),
        broker: summary.broker,
        controller: summary.controller,
        version: name(&summary.version),
        kafka: summary.kafka_version.as_deref().map(name),
        maintenance_seconds: summary.maintenance_until.map(|until| seconds(until.since(now))),
        claims: summary.claims.iter().take(NoticeClaim::LIMIT).cloned().collect(),
        policies: Vec::new(),
        figures: BTreeMap::new(),
        findings: Vec::new(),
        more_findings: u32::MAX,
    };
    let part = PART_BYTES.min(room(&stored) / 4);
    stored.policies = within(part, summary.policies.iter().map(store_policy));
    stored.figures = within(part, store_figures(summary)).into_iter().collect();
    stored.findings = store_findings(&summary.findings, room(&stored), now);
    let left_out = summary.findings.len() - stored.findings.len();
    let left_out = left_out.saturating_add(summary.findings_left_out);
    stored.more_findings = left_out.try_into().unwrap_or(u32::MAX);
    json(&stored)
}

fn room(stored: &Stored) -> usize {
    MAX_BYTES.saturating_sub(json(stored).len())
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// As an item of a list, with its comma.
fn size(value: &impl Serialize) -> usize {
    json(value).len() + 1
}

/// The items that fit, in their order. One that is too large does not shut out those after it.
fn within<T: Serialize>(mut room: usize, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if let Some(left) = room.checked_sub(size(&item)) {
            room = left;
            kept.push(item);
        }
    }
    kept
}

fn seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

fn name(text: &str) -> String {
    shortened(&printable(text), NAME)
}

fn sentence(text: &str) -> String {
    shortened(&printable(text), TEXT)
}

fn store_policy(policy: &PeerPolicy) -> StoredPolicy {
    let [version, digest] = [&policy.version, &policy.digest].map(|it| it.as_deref().map(name));
    (name(&policy.name), version, digest, policy.mode, policy.state)
}

fn store_figures(summary: &Summary) -> BTreeMap<String, Vec<(Labels, f32)>> {
    let short = |name: &str| name.trim_start_matches(PEER_SERIES).to_owned();
    let absent = summary.absent_figures.iter().map(|name| (short(name), Vec::new()));
    let mut figures = BTreeMap::from_iter(absent);
    for Figure { name, labels, value } in &summary.figures {
        let value = (*value as f32).clamp(f32::MIN, f32::MAX);
        figures.entry(short(name)).or_default().push((labels.clone(), value));
    }
    figures
}

/// That a finding fires matters more than the words of another, so the words get what is left.
fn store_findings(findings: &[Alert], mut room: usize, now: Timestamp) -> Vec<StoredFinding> {
    let mut kept = Vec::new();
    let mut with_words =
        |stored: &mut StoredFinding, summary: &str, advice: &str, before: usize| {
            let (summary, advice) = (sentence(summary), sentence(advice));
            let longer = StoredFinding { summary, advice, ..stored.clone() };
            let Some(left) = (room + before).checked_sub(size(&longer)) else { return false };
            (room, *stored) = (left, longer);
            true
        };
    for alert in findings.iter().take(MAX_FINDINGS) {
        let mut stored = StoredFinding {
            policy: name(&alert.policy),
            rule: name(&alert.rule),
            severity: alert.severity,
            seconds: seconds(now.since(alert.since)),
            labels: alert.labels.clone(),
            cause: alert.cause.as_deref().map(name),
            fired_at: alert.fired_at,
            muted: alert.muted,
            muting: alert.muting,
            owner: alert.owner,
            summary: String::new(),
            advice: String::new(),
        };
        // The worst finding is the one that an operator reads, so its words come before the rest.
        let has_words = kept.is_empty() && with_words(&mut stored, &alert.summary, "", 0);
        if has_words || with_words(&mut stored, "", "", 0) {
            kept.push((stored, alert));
        }
    }
    for (stored, alert) in &mut kept {
        let before = size(stored);
        with_words(stored, &alert.summary, "", before);
    }
    for (stored, alert) in kept.iter_mut().take(WITH_ADVICE) {
        let before = size(stored);
        with_words(stored, &alert.summary, &alert.advice, before);
    }
    kept.into_iter().map(|(stored, _)| stored).collect()
}

/// `written` is when the record was written, by this agent's clock.
pub fn decode(node_id: i32, value: &[u8], written: Timestamp) -> Decoded {
    if value.len() <= MAX_BYTES
        && let Ok(stored) = serde_json::from_slice::<Stored>(value)
        && stored.format == FORMAT
        && stored.node == node_id
    {
        return load(stored, written);
    }
    match serde_json::from_slice(value) {
        Ok(AnyFormat { format }) if format > FORMAT => Decoded::NewerFormat,
        _ => Decoded::Unreadable,
    }
}

fn load(mut stored: Stored, written: Timestamp) -> Decoded {
    let header = Header {
        cluster_id: stored.cluster,
        run: stored.run,
        valid_for: duration(stored.valid_seconds).min(LONGEST_VALID),
        stopped: stored.stopped,
    };
    stored.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let beyond = stored.findings.len().saturating_sub(MAX_FINDINGS);
    let findings = stored.findings.into_iter().take(MAX_FINDINGS).zip(1..);
    let policies = stored.policies.into_iter().take(MAX_POLICIES);
    let mut summary = Summary {
        node_id: stored.node,
        host: name(&stored.host),
        rack: stored.rack.as_deref().map(name),
        broker: stored.broker,
        controller: stored.controller,
        health: stored.health,
        findings: findings.map(|(finding, rank)| load_finding(finding, rank, written)).collect(),
        findings_left_out: (stored.more_findings as usize).saturating_add(beyond),
        claims: stored.claims.into_iter().take(NoticeClaim::LIMIT).collect(),
        figures: Vec::new(),
        absent_figures: Vec::new(),
        maintenance_until: stored.maintenance_seconds.map(|left| written + duration(left)),
        version: name(&stored.version),
        kafka_version: stored.kafka.as_deref().map(name),
        policies: policies.map(load_policy).collect(),
    };
    let figures = stored.figures.into_iter().filter(|(short, _)| is_series_name(short));
    for (short, values) in figures.take(MAX_FIGURES) {
        let name: Arc<str> = format!("{PEER_SERIES}{short}").into();
        if values.is_empty() {
            summary.absent_figures.push(name.clone());
        }
        let values = values.into_iter().filter(|(_, value)| value.is_finite()).take(MAX_VALUES);
        let figure =
            |(labels, value)| Figure { name: name.clone(), labels, value: f64::from(value) };
        summary.figures.extend(values.map(figure));
    }
    Decoded::Summary(header, Arc::new(summary))
}

fn duration(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

fn load_policy((policy, version, digest, mode, state): StoredPolicy) -> PeerPolicy {
    let [version, digest] = [version, digest].map(|it| it.as_deref().map(name));
    PeerPolicy { name: name(&policy), version, digest, mode, state }
}

fn load_finding(stored: StoredFinding, rank: u32, written: Timestamp) -> Alert {
    Alert {
        policy: name(&stored.policy).into(),
        rule: name(&stored.rule).into(),
        severity: stored.severity,
        state: AlertState::Firing,
        labels: stored.labels,
        cause: stored.cause.as_deref().map(name),
        summary: sentence(&stored.summary),
        advice: sentence(&stored.advice),
        since: written - duration(stored.seconds),
        fired_at: stored.fired_at,
        muted: stored.muted,
        rank,
        owner: stored.owner,
        muting: stored.muting,
        ..Alert::default()
    }
}
