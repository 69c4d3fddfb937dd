use std::{cell::RefCell, collections::BTreeMap, fmt, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Action, ActionKind, ActionState, Alert, Client, Finding, Labels, Manifest, Policy, Query, Wish,
    host::Host,
};

/// How a rule ends. What it reported before an [`Unknown`] still stands.
pub type Judged = Result<(), Unknown>;

/// The rule could not see, so none of its findings resolves and none of its wishes ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown(String);

impl Unknown {
    /// The reason is shown to the operator.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unknown {}

/// That of a line in the agent's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// What is known of the Kafka node. It keeps its last known state while the node is away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its `node.id`.
    pub id: Option<i32>,
    /// The id of its cluster.
    pub cluster_id: Option<String>,
    /// As the node spells it.
    pub version: Option<String>,
    /// Apache Kafka's major and minor, whoever the vendor is. Compare it as `>= Some((4, 0))`.
    pub release: Option<(u16, u16)>,
    /// It serves clients.
    pub broker: bool,
    /// A KRaft controller, or any broker under ZooKeeper.
    pub controller: bool,
    /// It runs without ZooKeeper.
    pub kraft: bool,
    /// Tiered storage is switched on.
    pub tiered: bool,
}

/// One round, as one rule sees it: all that it may ask, and all that it may say.
pub struct Round<'a> {
    pub(crate) host: &'a dyn Host,
    rule: &'a str,
    window: Duration,
    /// JSON by key.
    memory: &'a RefCell<BTreeMap<String, String>>,
}

/// Judges each rule that is switched on.
pub(crate) fn evaluate<P: Policy>(policy: &P, host: &dyn Host) {
    let before = String::from_utf8(host.state()).unwrap_or_default();
    // A line for each key. Compact JSON has no raw tab or line break.
    let entries = before.lines().filter_map(|line| line.rsplit_once('\t'));
    let memory = RefCell::new(entries.map(|(key, json)| (key.into(), json.into())).collect());

    for (rule, judge) in &Manifest::of(policy).rules {
        let Some(window) = host.window(&rule.name, &Labels::NONE) else { continue };
        let round = Round { host, rule: &rule.name, window, memory: &memory };
        if let Err(Unknown(reason)) = judge(policy, &round) {
            round.undecided([], &reason);
        }
    }

    let after: String =
        memory.take().iter().map(|(key, json)| format!("{key}\t{json}\n")).collect();
    if after != before {
        host.keep_state(after.as_bytes());
    }
}

impl Round<'_> {
    /// Begins a question about a declared series. Unless told otherwise, it asks for the latest
    /// value of each.
    pub fn query(&self, name: &str) -> Query<'_> {
        Query::new(self, name)
    }

    /// The time of this round, since 1970. A policy has no other clock.
    pub fn now(&self) -> Duration {
        self.host.now()
    }

    /// The time between rounds.
    pub fn interval(&self) -> Duration {
        self.host.interval()
    }

    /// This rule's window, as the operator tuned it.
    pub fn window(&self) -> Duration {
        self.window
    }

    /// This rule's window for one topic or group, which the operator may have tuned apart.
    /// `None` if the rule is switched off for it.
    pub fn window_for(&self, labels: &Labels) -> Option<Duration> {
        self.host.window(self.rule, labels)
    }

    /// What is known of the Kafka node.
    pub fn node(&self) -> Node {
        let fact = |name| self.host.fact(name);
        let is = |name| fact(name).is_some_and(|value| value == "true");
        Node {
            id: fact("node.id").and_then(|id| id.parse().ok()),
            cluster_id: fact("cluster.id"),
            version: fact("kafka.version"),
            release: fact("kafka.release").and_then(|release| {
                let (major, minor) = release.split_once('.')?;
                major.parse().ok().zip(minor.parse().ok())
            }),
            broker: is("node.broker"),
            controller: is("node.controller"),
            kraft: is("node.kraft"),
            tiered: is("node.tiered"),
        }
    }

    /// One setting, by Kafka's own key, of a topic that has a replica here.
    pub fn topic_setting<T: std::str::FromStr>(&self, topic: &str, key: &str) -> Option<T> {
        self.host.topic_setting(topic, key)?.parse().ok()
    }

    /// That setting of every topic that has it, by topic.
    pub fn topic_settings<T: std::str::FromStr>(&self, key: &str) -> BTreeMap<String, T> {
        let all = self.host.topic_settings(key).into_iter();
        all.filter_map(|(topic, value)| Some((topic, value.parse().ok()?))).collect()
    }

    /// This rule's findings that are pending or firing.
    pub fn alerts(&self) -> Vec<Alert> {
        self.host.alerts(self.rule)
    }

    /// Whether this rule has a firing finding with these labels, and maybe more. Use it for a
    /// threshold that is lower on the way down. To ask about many, take [`Self::alerts`] once.
    pub fn is_firing(&self, labels: impl Into<Labels>) -> bool {
        let labels = labels.into();
        self.alerts().iter().any(|alert| alert.firing && alert.labels.includes(&labels))
    }

    /// The least rate to which the operator lets this client be throttled. `None` if it may not be.
    pub fn throttle_floor(&self, client: &Client) -> Option<f64> {
        self.host.throttle_floor(&client.0)
    }

    /// What has come of this rule's wishes.
    pub fn actions(&self) -> Vec<Action> {
        self.host.actions(self.rule)
    }

    /// This rule's actions of one kind that are in force.
    pub fn in_force(&self, kind: ActionKind) -> Vec<Action> {
        let mut actions = self.actions();
        actions.retain(|action| action.kind == kind && action.state == ActionState::Active);
        actions
    }

    /// States that a finding holds now. Report the worst first: a message about many findings
    /// shows only the first few.
    pub fn report(&self, finding: Finding) {
        self.host.report(self.rule, finding);
    }

    /// States that an action is wanted now.
    pub fn wish(&self, wish: Wish) {
        self.host.wish(self.rule, wish);
    }

    /// Leaves this rule's findings and wishes that have these labels as they are.
    pub fn undecided(&self, labels: impl Into<Labels>, reason: &str) {
        self.host.undecided(self.rule, &labels.into(), reason);
    }

    /// Ends this rule's finding with exactly these labels without calling it resolved, as when
    /// what it is about has moved to another node.
    pub fn withdraw(&self, labels: impl Into<Labels>) {
        self.host.withdraw(self.rule, &labels.into());
    }

    /// Gives a declared series a value for this round.
    pub fn emit(&self, name: &str, labels: impl Into<Labels>, value: impl Into<f64>) {
        self.host.emit(name, &labels.into(), value.into());
    }

    /// What any rule of this policy last [remembered](Self::remember) under `key`. It is the
    /// default at first, after the agent restarts, and if the type has changed.
    ///
    /// ```
    /// # use brokerguard_sdk::prelude::*;
    /// fn count_rounds(round: &Round) {
    ///     let rounds: u32 = round.recall("rounds");
    ///     round.remember("rounds", &(rounds + 1));
    /// }
    /// ```
    pub fn recall<T: DeserializeOwned + Default>(&self, key: &str) -> T {
        let memory = self.memory.borrow();
        memory.get(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Keeps a value for later rounds. All of them together may take 256 KiB as JSON.
    ///
    /// # Panics
    ///
    /// If JSON cannot hold the value, as with a map whose keys are not strings or numbers.
    pub fn remember<T: Serialize>(&self, key: &'static str, value: &T) {
        self.store(key, value);
    }

    fn store<T: Serialize>(&self, key: &str, value: &T) {
        let json = serde_json::to_string(value)
            .unwrap_or_else(|error| panic!("cannot remember {key:?}: {error}"));
        self.memory.borrow_mut().insert(key.to_owned(), json);
    }

    /// The SDK's own memory is kept apart for each rule.
    fn own(&self, key: &str) -> String {
        format!("{key} of {}", self.rule)
    }

    pub(crate) fn recall_own<T: DeserializeOwned + Default>(&self, key: &str) -> T {
        self.recall(&self.own(key))
    }

    pub(crate) fn remember_own<T: Serialize>(&self, key: &str, value: &T) {
        self.store(&self.own(key), value);
    }

    pub(crate) fn forget_own(&self, key: &str) {
        self.memory.borrow_mut().remove(&self.own(key));
    }

    /// Writes a line to the agent's log.
    pub fn log(&self, level: Level, message: &str) {
        self.host.log(level, message);
    }
}
