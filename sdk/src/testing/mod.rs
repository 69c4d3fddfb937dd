//! A fake host on simulated time, for plain `cargo test`.
//!
//! It refuses what the agent refuses, such as a series that was not declared, by panicking.
//! `brokerguard plugin test` runs the compiled plugin on the real host.

mod acting;
mod fake;
mod outcome;
mod producers;
mod series;

use std::time::Duration;

use acting::Acting;
use fake::Fake;
pub use outcome::Outcome;
pub use producers::Producers;
use series::Coverage;

use crate::{
    Action, ActionKind, ActionState, Client, Invalid, Labels, Manifest, Policy, Rule, Wish, round,
    settings,
};

/// A policy beside a simulated Kafka 4.1 broker with id 1, judged every 10 seconds.
///
/// A series is absent until it is given a value, and then keeps it.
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
    fake: Fake,
    acting: Option<Acting>,
}

impl<P: Policy> Bench<P> {
    /// # Panics
    ///
    /// If the policy refuses its own settings.
    pub fn new(policy: P) -> Self {
        policy.check().unwrap_or_else(|invalid| panic!("the settings are refused: {invalid}"));
        Self { fake: Fake::new(Manifest::of(&policy)), policy, acting: None }
    }

    /// With the operator's settings, as a JSON object.
    pub fn with_settings(json: &str) -> Result<Self, Invalid> {
        settings::parse(json).map(Self::new)
    }

    /// Sets the time between rounds.
    pub fn interval(&mut self, interval: Duration) -> &mut Self {
        assert!(!interval.is_zero(), "the interval must be above zero");
        self.fake.interval = interval;
        self
    }

    /// A rule, to tune as the operator would.
    pub fn rule(&mut self, name: &str) -> &mut Rule {
        let rule = self.fake.rules.iter_mut().find(|rule| rule.name == name);
        rule.unwrap_or_else(|| panic!("the policy has no rule {name:?}"))
    }

    /// Gives a rule another window where these labels are, or switches it off there with `None`.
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

    /// Sets `node.id`, `cluster.id`, `kafka.version`, `kafka.release`, `node.broker`,
    /// `node.controller`, `node.kraft` or `node.tiered`.
    pub fn fact(&mut self, name: &str, value: impl ToString) -> &mut Self {
        let fact = self.fake.facts.get_mut(name);
        *fact.unwrap_or_else(|| panic!("there is no fact {name:?}")) = value.to_string();
        self
    }

    /// Sets a topic's setting, by Kafka's own key.
    pub fn topic_setting(&mut self, topic: &str, key: &str, value: impl ToString) -> &mut Self {
        self.fake.topics.insert((topic.into(), key.into()), value.to_string());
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
        (series.value, series.slope) = (value.into(), 0.0);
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

    /// Has a series move on from its value by this much a second.
    pub fn ramp(
        &mut self,
        name: &str,
        labels: impl Into<Labels>,
        a_second: impl Into<f64>,
    ) -> &mut Self {
        self.fake.family(name).series(labels.into()).slope = a_second.into();
        self
    }

    /// Ends the series of this name that have these labels.
    pub fn remove(&mut self, name: &str, labels: impl Into<Labels>) -> &mut Self {
        let labels = labels.into();
        self.fake.family(name).all.retain(|own, _| !own.includes(&labels));
        self
    }

    /// No series of this name can be read, until one is next given a value.
    pub fn unreadable(&mut self, name: &str) -> &mut Self {
        self.fake.family(name).coverage = Coverage::Unreadable;
        self
    }

    /// Series of this name may exist beyond those that have a value.
    pub fn partial(&mut self, name: &str) -> &mut Self {
        self.fake.family(name).coverage = Coverage::Partial;
        self
    }

    /// Ends [`Self::unreadable`] and [`Self::partial`].
    pub fn readable(&mut self, name: &str) -> &mut Self {
        self.fake.family(name).coverage = Coverage::Complete;
        self
    }

    /// Lists a client as throttleable, as the operator would. There are no globs here.
    pub fn throttleable(&mut self, client: Client, floor: impl Into<f64>) -> &mut Self {
        self.fake.floors.push((client.0, floor.into()));
        self
    }

    /// Says what has come of a rule's wish, with the wish's value as the one in force.
    pub fn action(&mut self, rule: &str, wish: &Wish, state: ActionState) -> &mut Self {
        let rule = self.rule(rule).name.clone();
        let Wish { kind, target, value, .. } = wish.clone();
        self.fake.actions.retain(|(_, other)| (other.kind, &other.target) != (kind, &target));
        self.fake.actions.push((rule, Action { kind, target, state, value }));
        self
    }

    /// From now on wishes are acted on as the agent would: in steps, and with a cooldown.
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

    /// Restarts the agent. Findings and actions stay, and history and state are lost.
    pub fn restart(&mut self) -> &mut Self {
        self.fake.restart();
        self
    }

    /// Ends every action.
    pub fn release_actions(&mut self) -> &mut Self {
        self.fake.actions.clear();
        self
    }

    /// Runs one round.
    pub fn step(&mut self) -> Outcome {
        self.fake.begin_round();
        round::evaluate(&self.policy, &self.fake);
        let outcome = self.fake.end_round();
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
