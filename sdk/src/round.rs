use std::{any::Any, cell::RefCell, fmt, rc::Rc, str::FromStr, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Action, ActionKind, ActionState, Alert, Client, Finding, Gap, Labels, Manifest, Policy, Query,
    Severity, Wish,
    host::Host,
    memory::{self, Memory},
    topics::UnknownTopics,
};

/// The result of a rule. Anything that it reported before an [`Unknown`] still counts.
pub type Judged = Result<(), Unknown>;

/// The rule lacks data, so none of its findings resolves and none of its wishes ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    reason: String,
    /// Detail that nobody has asked for yet is missing by design, so the rule is not blind.
    awaits_request: bool,
}

impl Unknown {
    /// The reason is shown to the operator.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), awaits_request: false }
    }

    pub(crate) fn not_requested(series: &str) -> Self {
        Self { reason: format!("{series} {}", Gap::NotRequested), awaits_request: true }
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Unknown {}

/// The level of a line in the agent's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Facts about the Kafka node. They keep their last known values while the node is away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its `node.id`.
    pub id: Option<i32>,
    /// The id of its cluster.
    pub cluster_id: Option<String>,
    /// The version, as the node reports it.
    pub version: Option<String>,
    /// Apache Kafka's major and minor version, for any vendor. Compare it as `>= Some((4, 0))`.
    pub release: Option<(u16, u16)>,
    /// It serves clients.
    pub broker: bool,
    /// It is a KRaft controller, or a broker under ZooKeeper.
    pub controller: bool,
    /// It is known to run without ZooKeeper.
    pub kraft: bool,
    /// It is known to run with ZooKeeper. While the mode is unknown, neither is true.
    pub zookeeper: bool,
    /// Tiered storage is switched on.
    pub tiered: bool,
}

/// One round of one rule. The rule uses it to read series, and to report findings and wishes.
pub struct Round<'a> {
    pub(crate) host: &'a dyn Host,
    rule: &'a str,
    window: Duration,
    memory: &'a RefCell<Memory>,
    shared: &'a RefCell<Vec<Rc<dyn Any>>>,
    pub(crate) missed: RefCell<UnknownTopics>,
}

pub(crate) fn evaluate<P: Policy>(policy: &P, host: &dyn Host) {
    let before = String::from_utf8(host.state()).unwrap_or_default();
    let memory = RefCell::new(memory::decode(&before));

    let shared = &RefCell::default();
    let mut judged = Vec::new();
    let manifest = Manifest::of(policy);
    for (rule, judge) in &manifest.rules {
        let Some(window) = host.window(&rule.name, &Labels::NONE) else { continue };
        let missed = RefCell::default();
        let round = Round { host, rule: &rule.name, window, memory: &memory, shared, missed };
        match judge(policy, &round) {
            Ok(()) => {}
            Err(Unknown { reason, awaits_request: false }) => round.undecided([], &reason),
            Err(Unknown { reason, awaits_request: true }) => {
                for labels in round.open_subjects() {
                    round.undecided(labels, &reason);
                }
            }
        }
        round.leave_missed_topics_undecided();
        judged.push(&rule.name);
    }

    let mut memory = memory.take();
    if let Some(reason) = memory::shrink_to_fit(&mut memory) {
        // Any rule may depend on what was forgotten.
        for rule in judged {
            host.undecided(rule, &Labels::NONE, &reason);
        }
    }
    let after = memory::encode(&memory);
    if after != before {
        host.keep_state(after.as_bytes());
    }
}

impl Round<'_> {
    /// Begins a query of a declared series. By default it asks for the latest values.
    pub fn query(&self, name: &str) -> Query<'_> {
        Query::new(self, name)
    }

    /// Asks the next round to read a declared series that is on request, for these labels.
    /// With no labels, it asks for all that this node leads.
    ///
    /// Repeat the request in every round for as long as you want the series. Ask for the worst
    /// first, because a policy gets at most 20 requests for each series. Query with the same
    /// labels: the answer is then unreadable until the request is answered, and absent if there is
    /// no such series.
    ///
    /// ```
    /// # use brokerguard_sdk::prelude::*;
    /// fn oldest_transaction(round: &Round, topic: &str) -> Result<Option<Row>, Unknown> {
    ///     round.request("kafka.transaction.age", [("topic", topic)]);
    ///     Ok(round.query("kafka.transaction.age").matching("topic", topic).top(1).rows()?.pop())
    /// }
    /// ```
    pub fn request(&self, series: &str, labels: impl Into<Labels>) {
        self.host.request(series, &labels.into());
    }

    /// The name of this rule, for a function that judges several.
    pub fn rule(&self) -> &str {
        self.rule
    }

    /// Returns the one value of this type that all rules share during this round. Use it for work
    /// that several rules need.
    pub fn shared<T: Default + 'static>(&self) -> Rc<T> {
        let mut all = self.shared.borrow_mut();
        all.iter().find_map(|each| each.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Rc::<T>::default();
            all.push(new.clone());
            new
        })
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

    /// Returns this rule's window for one topic or group, which may have its own override. It is
    /// `None` if the rule is switched off for those labels.
    pub fn window_for(&self, labels: &Labels) -> Option<Duration> {
        self.host.window(self.rule, labels)
    }

    /// The severity that the operator has set for this rule's findings with these labels. It
    /// overrides a finding's own.
    pub fn severity_for(&self, labels: &Labels) -> Option<Severity> {
        self.host.fixed_severity(self.rule, labels)
    }

    /// Returns facts about the Kafka node. Until the node is identified, all its roles are `false`,
    /// and the host ends none of the policy's findings and wishes in this round.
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
            zookeeper: fact("node.kraft").is_some_and(|value| value == "false"),
            tiered: is("node.tiered"),
        }
    }

    /// Returns a declared setting of this broker, or `None` if it has no value. If the setting is
    /// unknown, `?` leaves the rule undecided.
    pub fn broker_setting<T: FromStr>(&self, key: &str) -> Result<Option<T>, Unknown> {
        let unknown = |why: &dyn fmt::Display| Unknown::new(format!("the setting {key} {why}"));
        let text = self.host.broker_setting(key).map_err(|gap| unknown(&gap))?;
        text.map(|text| text.parse().map_err(|_| unknown(&"has another type"))).transpose()
    }

    /// For how much of the window the agent could read a series that [keeps every point](Manifest::reads_every_point).
    pub fn watched(&self, name: &str, window: Duration) -> Duration {
        self.host.watched(name, window)
    }

    /// Returns why some or all of a declared series is missing in this round, if it is.
    pub fn gap(&self, name: &str) -> Option<Gap> {
        self.host.gap(name)
    }

    /// The labels of this rule's alerts, and the targets of its actions.
    pub(crate) fn open_subjects(&self) -> Vec<Labels> {
        let alerts = self.alerts().into_iter().map(|alert| alert.labels);
        alerts.chain(self.actions().into_iter().map(|action| action.target)).collect()
    }

    /// This rule's findings that are pending or firing.
    pub fn alerts(&self) -> Vec<Alert> {
        self.host.alerts(self.rule)
    }

    /// Whether a firing finding of this rule includes these labels. Use it to lower a threshold
    /// while a finding fires. To check many labels, call [`Self::alerts`] once instead.
    pub fn is_firing(&self, labels: impl Into<Labels>) -> bool {
        let labels = labels.into();
        self.alerts().iter().any(|alert| alert.firing && alert.labels.includes(&labels))
    }

    /// Returns the lowest rate to which this client may be throttled, or `None` if it may not be.
    pub fn throttle_floor(&self, client: &Client) -> Option<f64> {
        self.host.throttle_floor(&client.0)
    }

    /// Returns the state of this rule's earlier wishes.
    pub fn actions(&self) -> Vec<Action> {
        self.host.actions(self.rule)
    }

    /// This rule's actions of one kind that are in force.
    pub fn in_force(&self, kind: ActionKind) -> Vec<Action> {
        let mut actions = self.actions();
        actions.retain(|action| action.kind == kind && action.state == ActionState::Active);
        actions
    }

    /// Reports a finding that is true now. Report the worst first, because a message about many
    /// findings shows only the first few.
    pub fn report(&self, finding: Finding) {
        self.host.report(self.rule, finding);
    }

    /// Asks for an action. Repeat the wish in every round for as long as you want the action.
    pub fn wish(&self, wish: Wish) {
        self.host.wish(self.rule, wish);
    }

    /// Leaves this rule's findings and wishes that have these labels as they are.
    pub fn undecided(&self, labels: impl Into<Labels>, reason: &str) {
        self.host.undecided(self.rule, &labels.into(), reason);
    }

    /// Ends this rule's finding with exactly these labels, without calling it resolved. Use it
    /// when, for example, its topic has moved to another node.
    pub fn withdraw(&self, labels: impl Into<Labels>) {
        self.host.withdraw(self.rule, &labels.into());
    }

    /// Gives a declared series a value for this round.
    pub fn emit(&self, name: &str, labels: impl Into<Labels>, value: impl Into<f64>) {
        self.host.emit(name, &labels.into(), value.into());
    }

    /// Returns what any rule of this policy last [remembered](Self::remember) under `key`. It
    /// returns the default at first, and if the type has changed. A value survives a restart of the
    /// agent of up to an hour, if history is on.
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

    /// Keeps a value for later rounds. All values together may use 256 KiB as JSON. Above that, the
    /// largest is forgotten, and every rule is undecided in that round.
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

    /// The SDK keeps its own values separately for each rule.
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
