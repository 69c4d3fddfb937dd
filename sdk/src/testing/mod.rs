//! A fake host on simulated time, for plain `cargo test`.
//!
//! It panics where the agent would refuse something, such as a series that was not declared.
//! `brokerguard plugin test` runs the compiled plugin on the real host.

mod acting;
mod fake;
mod files;
mod hiding;
mod outcome;
mod producers;
mod refusals;
mod series;

use std::time::Duration;

use acting::FakeActions;
use fake::FakeHost;
pub use files::Files;
use hiding::MaskedBench;
pub use outcome::Outcome;
pub use producers::Producers;
use series::Coverage;

use crate::{
    Action, ActionKind, ActionState, Client, Event, EventKind, Gap, Invalid, Labels, Manifest,
    Policy, Rule, Severity, Wish, round, settings,
};

/// Runs a policy every 10 seconds against a simulated Kafka 4.1 broker with id 1.
///
/// A series is absent until it is given a value, and then keeps it. A series that is on request
/// shows only in the round after the policy [requested](crate::Round::request) it.
///
/// ```
/// # use brokerguard_sdk::{prelude::*, testing::Bench};
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Idle;
///
/// impl Policy for Idle {
///     fn describe(&self, policy: &mut Manifest<Self>) {
///         policy.reads(["kafka.request_handler.idle"]);
///         policy.rule("busy", |_, round| {
///             let idle = round.query("kafka.request_handler.idle").value()?;
///             if idle.is_some_and(|idle| idle < 0.3) {
///                 round.report(Finding::new("the handlers are busy"));
///             }
///             Ok(())
///         });
///     }
/// }
///
/// let mut bench = Bench::new(Idle);
/// bench.set("kafka.request_handler.idle", [], 0.1);
/// assert_eq!(bench.run(minutes(1)).firing(), ["busy"]);
/// bench.check_hidden_inputs().run(minutes(10));
///
/// bench.unreadable("kafka.request_handler.idle");
/// let blind = bench.run(minutes(10));
/// assert!(blind.is_undecided("busy"));
/// assert_eq!(blind.firing(), ["busy"]);
///
/// bench.set("kafka.request_handler.idle", [], 0.9);
/// assert!(bench.run(minutes(1)).firing().is_empty());
/// ```
pub struct Bench<P> {
    policy: P,
    fake: FakeHost,
    acting: Option<FakeActions>,
    copies: Vec<MaskedBench>,
}

impl<P: Policy> Bench<P> {
    /// # Panics
    ///
    /// If the policy refuses its own settings.
    pub fn new(policy: P) -> Self {
        policy.check().unwrap_or_else(|invalid| panic!("the settings are refused: {invalid}"));
        let fake = FakeHost::new(Manifest::of(&policy));
        Self { policy, fake, acting: None, copies: Vec::new() }
    }

    /// Creates a bench from an operator's settings, given as a JSON object.
    pub fn with_settings(json: &str) -> Result<Self, Invalid> {
        settings::parse(json).map(Self::new)
    }

    /// Sets the time between rounds.
    pub fn interval(&mut self, interval: Duration) -> &mut Self {
        assert!(!interval.is_zero(), "the interval must be above zero");
        self.fake.interval = interval;
        self
    }

    /// Returns a rule, so that the test can tune it as an operator would.
    pub fn rule(&mut self, name: &str) -> &mut Rule {
        let rule = self.fake.rules.iter_mut().find(|rule| rule.name == name);
        rule.unwrap_or_else(|| panic!("the policy has no rule {name:?}"))
    }

    /// Overrides a rule's window for these labels. `None` switches the rule off for them.
    pub fn window_for(
        &mut self,
        rule: &str,
        labels: impl Into<Labels>,
        window: Option<Duration>,
    ) -> &mut Self {
        let rule = self.rule(rule).name.clone();
        self.fake.windows.push((rule, labels.into(), window));
        self
    }

    /// Sets the severity of a rule's findings that have these labels, as the operator would.
    pub fn severity_for(
        &mut self,
        rule: &str,
        labels: impl Into<Labels>,
        severity: Severity,
    ) -> &mut Self {
        let rule = self.rule(rule).name.clone();
        self.fake.severities.push((rule, labels.into(), severity));
        self
    }

    /// Sets `node.id`, `cluster.id`, `kafka.version`, `kafka.release`, `node.broker`,
    /// `node.controller`, `node.kraft` or `node.tiered`.
    pub fn fact(&mut self, name: &str, value: impl ToString) -> &mut Self {
        let fact = self.fake.facts.get_mut(name);
        *fact.unwrap_or_else(|| panic!("there is no fact {name:?}")) = value.to_string();
        self
    }

    /// Sets a topic's setting, by Kafka's own key. It must be collected or declared.
    pub fn topic_setting(&mut self, topic: &str, key: &str, value: impl ToString) -> &mut Self {
        refusals::topic_key(key, &self.fake.topic_keys);
        self.fake.topics.insert((topic.into(), key.into()), value.to_string());
        self
    }

    /// Sets a declared setting of the broker. Until then, it is unknown.
    pub fn broker_setting(&mut self, key: &str, value: impl ToString) -> &mut Self {
        let setting = self.fake.broker_settings.get_mut(key);
        *setting.unwrap_or_else(|| panic!("the policy does not read {key:?}")) =
            Some(value.to_string());
        self
    }

    /// Forgets all topic settings. From now on, a topic that has none is unknown for this reason.
    pub fn unknown_topic_settings(&mut self, gap: Gap) -> &mut Self {
        self.fake.topics.clear();
        self.fake.topics_gap = Some(gap);
        self
    }

    /// Holds a series at a value from the next round on. For a counter, that is its total.
    pub fn set(
        &mut self,
        name: &str,
        labels: impl Into<Labels>,
        value: impl Into<f64>,
    ) -> &mut Self {
        let series = self.fake.family(name).series(labels.into());
        series.value = value.into();
        series.slope = 0.0;
        self
    }

    /// Adds to a series at once, as an event adds to a counter.
    pub fn add(
        &mut self,
        name: &str,
        labels: impl Into<Labels>,
        amount: impl Into<f64>,
    ) -> &mut Self {
        self.fake.family(name).series(labels.into()).value += amount.into();
        self
    }

    /// Makes a series change by this much each second, starting from its present value.
    pub fn ramp(
        &mut self,
        name: &str,
        labels: impl Into<Labels>,
        a_second: impl Into<f64>,
    ) -> &mut Self {
        self.fake.family(name).series(labels.into()).slope = a_second.into();
        self
    }

    /// Removes the series of this name that have these labels.
    pub fn remove(&mut self, name: &str, labels: impl Into<Labels>) -> &mut Self {
        let labels = labels.into();
        self.fake.family(name).all.retain(|own, _| !own.includes(&labels));
        self
    }

    /// Makes all series of this name unreadable, until one of them is given a value.
    pub fn unreadable(&mut self, name: &str) -> &mut Self {
        self.fake.family(name).coverage = Coverage::Unreadable;
        self
    }

    /// Marks this name as partial: there may be more series than those that have a value.
    pub fn partial(&mut self, name: &str) -> &mut Self {
        self.fake.family(name).coverage = Coverage::Partial;
        self
    }

    /// Works like [`Self::partial`], with a reason for [`Round::gap`](crate::Round::gap).
    pub fn gap(&mut self, name: &str, gap: Gap) -> &mut Self {
        self.fake.family(name).cause = Some(gap);
        self.partial(name)
    }

    /// Ends [`Self::unreadable`], [`Self::partial`] and [`Self::gap`].
    pub fn readable(&mut self, name: &str) -> &mut Self {
        let family = self.fake.family(name);
        family.coverage = Coverage::Complete;
        family.cause = None;
        self
    }

    /// Adds an event at the time of the next round.
    pub fn event(&mut self, kind: EventKind, labels: impl Into<Labels>, text: &str) -> &mut Self {
        self.event_ago(Duration::ZERO, kind, labels, text)
    }

    /// Adds an event that happened this long before the next round.
    pub fn event_ago(
        &mut self,
        age: Duration,
        kind: EventKind,
        labels: impl Into<Labels>,
        text: &str,
    ) -> &mut Self {
        let at = (self.fake.now + self.fake.interval).saturating_sub(age);
        let place = self.fake.events.partition_point(|(_, earlier)| earlier.at <= at);
        let event = Event { at, labels: labels.into(), text: text.into() };
        self.fake.events.insert(place, (kind, event));
        self
    }

    /// Says why events of this kind may be missing, as when the broker's log is forbidden.
    /// `None` ends the gap.
    pub fn events_gap(&mut self, kind: EventKind, gap: Option<Gap>) -> &mut Self {
        match gap {
            Some(gap) => self.fake.event_gaps.insert(kind, gap),
            None => self.fake.event_gaps.remove(&kind),
        };
        self
    }

    /// Forgets all events, as an agent that restarts without its history does.
    pub fn forget_events(&mut self) -> &mut Self {
        self.fake.events.clear();
        self
    }

    /// Checks, in every later round, that no finding ends because an input is hidden.
    ///
    /// Call it while findings fire, and continue the test. The bench itself still sees everything.
    /// It also runs copies that each miss one input or a seeded random set of inputs, for a time or
    /// for ever. A hidden series is unreadable or partial. Hidden topic settings, facts and
    /// events are unknown.
    ///
    /// # Panics
    ///
    /// It panics at once if nothing fires. It panics later if the bench still reports a finding,
    /// and a copy in which that finding fired neither reports it nor leaves it undecided.
    #[track_caller]
    pub fn check_hidden_inputs(&mut self) -> &mut Self {
        assert!(self.fake.firing().next().is_some(), "nothing fires, so nothing can be checked");
        self.copies = hiding::copies(&self.fake);
        self
    }

    /// Lists a client as throttleable, as the operator would. There are no globs here.
    pub fn throttleable(&mut self, client: Client, floor: impl Into<f64>) -> &mut Self {
        self.fake.floors.push((client.0, floor.into()));
        self
    }

    /// Sets the state of a rule's wish. The wish's value becomes the value in force.
    pub fn action(&mut self, rule: &str, wish: &Wish, state: ActionState) -> &mut Self {
        let rule = self.rule(rule).name.clone();
        let Wish { kind, target, value, .. } = wish.clone();
        self.fake.actions.retain(|(_, other)| (other.kind, &other.target) != (kind, &target));
        self.fake.actions.push((rule, Action { kind, target, state, value }));
        self
    }

    /// From now on, applies wishes as the agent would: in steps, and with a cooldown.
    pub fn enforce(&mut self) -> &mut Self {
        self.acting.get_or_insert_default();
        self
    }

    /// The value of an action that is in force.
    pub fn in_force(&self, kind: ActionKind, target: impl Into<Labels>) -> Option<f64> {
        let wanted = (kind, &target.into(), ActionState::Active);
        let mut actions = self.fake.actions.iter().map(|(_, action)| action);
        actions.find(|action| (action.kind, &action.target, action.state) == wanted)?.value
    }

    /// The kind of each action that [`Self::enforce`] has begun so far, in order.
    pub fn acted(&self) -> &[ActionKind] {
        self.acting.as_ref().map_or(&[], |acting| &acting.begun)
    }

    /// Restarts the agent. Findings, actions and events stay. State and past values are lost.
    pub fn restart(&mut self) -> &mut Self {
        self.fake.restart();
        for copy in &mut self.copies {
            copy.fake.restart();
        }
        self
    }

    /// Ends every action.
    pub fn release_actions(&mut self) -> &mut Self {
        self.fake.actions.clear();
        self
    }

    /// Runs one round.
    pub fn step(&mut self) -> Outcome {
        for copy in &mut self.copies {
            copy.follow(&self.fake);
        }
        self.fake.begin_round();
        round::evaluate(&self.policy, &self.fake);
        let outcome = self.fake.end_round();
        for copy in &mut self.copies {
            copy.judge(&self.policy, &outcome);
        }
        if let Some(acting) = &mut self.acting {
            acting.act(&mut self.fake, &outcome);
        }
        outcome
    }

    /// Runs rounds for this long, and returns the last.
    pub fn run(&mut self, time: Duration) -> Outcome {
        let end = self.fake.now + time;
        loop {
            let outcome = self.step();
            if self.fake.now >= end {
                return outcome;
            }
        }
    }

    /// The rule of each finding that has begun to fire so far, in order: one entry for each page.
    pub fn fired(&self) -> Vec<&str> {
        self.fake.fired.iter().map(String::as_str).collect()
    }
}
