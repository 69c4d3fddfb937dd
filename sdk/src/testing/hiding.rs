//! Runs copies of a bench that each miss some inputs. No copy may lose a finding of the bench.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use super::{Outcome, fake::FakeHost, series::Coverage};
use crate::{Gap, Labels, Policy, round};

const RANDOM_MASKS: u64 = 32;
/// A temporary gap lasts at most this many rounds.
const LONGEST_GAP: u64 = 30;

/// How much of one input is hidden.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Hidden {
    All,
    /// About half of its series, or of its topics.
    Part,
}

/// What one copy does not see.
#[derive(Debug, Default)]
struct Mask {
    seed: u64,
    series: BTreeMap<String, Hidden>,
    topic_settings: Option<Hidden>,
    facts: bool,
    events: bool,
    /// How many rounds it lasts. With `None`, it never ends.
    rounds: Option<u64>,
}

pub(super) struct MaskedBench {
    mask: Mask,
    pub fake: FakeHost,
    began: Duration,
    rounds: u64,
}

/// Each input is hidden alone, and then random sets of them are.
pub(super) fn copies(original: &FakeHost) -> Vec<MaskedBench> {
    let mut masks =
        vec![Mask { facts: true, ..Mask::default() }, Mask { events: true, ..Mask::default() }];
    for hidden in [Hidden::All, Hidden::Part] {
        masks.push(Mask { topic_settings: Some(hidden), ..Mask::default() });
        for name in original.families.keys() {
            masks.push(Mask { series: [(name.clone(), hidden)].into(), ..Mask::default() });
        }
    }
    masks.extend((1..=RANDOM_MASKS).map(|seed| Mask::random(seed, original)));
    let copy = |mask| MaskedBench { mask, fake: original.clone(), began: original.now, rounds: 0 };
    masks.into_iter().map(copy).collect()
}

impl Mask {
    fn random(seed: u64, original: &FakeHost) -> Self {
        let mut mask = Self { seed, ..Self::default() };
        // Some masks hide most inputs, and some hide few.
        let odds = 3 + mask.draw("odds", 10);
        let choose = |mask: &Self, input: &str| match mask.draw(input, odds) {
            0 => Some(Hidden::All),
            1 => Some(Hidden::Part),
            _ => None,
        };
        for name in original.families.keys() {
            if let Some(hidden) = choose(&mask, name) {
                mask.series.insert(name.clone(), hidden);
            }
        }
        mask.topic_settings = choose(&mask, "topic settings");
        mask.facts = mask.draw("the facts", 8) == 0;
        mask.events = mask.draw("the events", odds) == 0;
        if mask.draw("it ends", 2) == 0 {
            mask.rounds = Some(1 + mask.draw("its rounds", LONGEST_GAP));
        }
        mask
    }

    /// A number below `bound` that depends only on the seed and on `subject`.
    fn draw(&self, subject: impl Hash, bound: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, subject).hash(&mut hasher);
        hasher.finish() % bound
    }

    fn apply(&self, fake: &mut FakeHost) {
        for (name, hidden) in &self.series {
            let family = fake.family(name);
            if *hidden == Hidden::All {
                family.coverage = Coverage::Unreadable;
            } else if family.coverage != Coverage::Unreadable {
                family.coverage = Coverage::Partial;
                for (labels, series) in &mut family.all {
                    series.cut = self.draw((name, labels), 2) == 0;
                }
            }
        }
        if let Some(hidden) = self.topic_settings {
            fake.topics_gap = Some(Gap::Unreadable);
            fake.broker_settings.values_mut().for_each(|value| *value = None);
            fake.topics.retain(|(topic, _), _| hidden == Hidden::Part && self.draw(topic, 2) == 0);
        }
        if self.facts {
            fake.facts.clear();
        }
        if self.events {
            fake.events_hidden = Some(Gap::Unreadable);
        }
    }
}

impl MaskedBench {
    /// Takes the inputs of the round that `original` is about to begin.
    pub(super) fn follow(&mut self, original: &FakeHost) {
        let fake = &mut self.fake;
        fake.interval = original.interval;
        fake.rules.clone_from(&original.rules);
        fake.windows.clone_from(&original.windows);
        fake.severities.clone_from(&original.severities);
        fake.facts.clone_from(&original.facts);
        fake.topics.clone_from(&original.topics);
        fake.topics_gap = original.topics_gap;
        fake.broker_settings.clone_from(&original.broker_settings);
        fake.events.clone_from(&original.events);
        fake.event_gaps.clone_from(&original.event_gaps);
        fake.events_hidden = None;
        fake.actions.clone_from(&original.actions);
        fake.floors.clone_from(&original.floors);
        for (name, source) in &original.families {
            let family = fake.family(name);
            family.coverage = source.coverage;
            family.cause = source.cause;
            family.all.retain(|labels, _| source.all.contains_key(labels));
            for (labels, source) in &source.all {
                let series = family.all.entry(labels.clone()).or_default();
                series.value = source.value;
                series.slope = source.slope;
                series.cut = false;
            }
        }
        if self.mask.rounds.is_none_or(|rounds| self.rounds < rounds) {
            self.mask.apply(fake);
        }
    }

    /// Runs that round. `truth` is what the policy reported with nothing hidden.
    pub(super) fn judge(&mut self, policy: &impl Policy, truth: &Outcome) {
        let was_firing: Vec<_> = self.fake.firing().cloned().collect();
        self.fake.begin_round();
        round::evaluate(policy, &self.fake);
        let outcome = self.fake.end_round();
        self.rounds += 1;

        let still_holds = stated(truth);
        let restated = stated(&outcome);
        for key @ (rule, labels) in &was_firing {
            let subject = (rule.as_str(), labels);
            if !still_holds.contains(&subject) || restated.contains(&subject) {
                continue;
            }
            assert!(
                outcome.leaves_undecided(rule, labels) && !outcome.withdrawn.contains(key),
                "{rule} {labels:?} still holds, but is neither stated nor undecided {:?} after hiding\n{:?}",
                self.fake.now - self.began,
                self.mask,
            );
        }
    }
}

fn stated(outcome: &Outcome) -> BTreeSet<(&str, &Labels)> {
    outcome.findings.iter().map(|(rule, finding)| (rule.as_str(), &finding.labels)).collect()
}
