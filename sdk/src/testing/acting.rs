//! Simulates the agent in `enforce`, with every kind allowed and the default timing.

use std::{collections::BTreeMap, time::Duration};

use super::{Outcome, fake::FakeHost};
use crate::{Action, ActionKind, ActionState, Labels, Wish, host::Host, minutes, query::QuerySpec};

const COOLDOWN: Duration = minutes(5);
/// In one of Kafka's quota windows, a quota changes by a factor between these two.
const STEPS: [f64; 2] = [0.69, 1.25];
const QUOTA_WINDOW: f64 = 11.0;
const SMALLEST_CHANGE: f64 = 0.1;
const LEADERS_A_STEP: f64 = 3.0;

type Key = (&'static str, Labels);

#[derive(Default)]
pub(super) struct FakeActions {
    pub begun: Vec<ActionKind>,
    gone_since: BTreeMap<Key, Duration>,
    ended: BTreeMap<Key, Duration>,
}

impl FakeActions {
    pub(super) fn act(&mut self, fake: &mut FakeHost, outcome: &Outcome) {
        let (now, mut earlier) = (fake.now, std::mem::take(&mut fake.actions));
        for (rule, wish) in &outcome.wishes {
            let key = (wish.kind.name(), wish.target.clone());
            let is_it = |(own, action): &mut (String, Action)| {
                own == rule && action.kind == wish.kind && action.target == wish.target
            };
            let before = earlier.extract_if(.., is_it).next().map(|(_, action)| action);
            let before = before.filter(|action| action.state == ActionState::Active);
            let cooling = self.ended.get(&key).is_some_and(|&ended| now - ended < COOLDOWN);
            let (state, value) = match next_value(fake, wish, before.as_ref()) {
                _ if needs_approval(wish.kind) => (ActionState::Proposed, wish.value),
                Ok(value) if !cooling => (ActionState::Active, value),
                _ => (ActionState::Refused, wish.value),
            };
            if state == ActionState::Active && before.is_none() {
                self.begun.push(wish.kind);
            }
            self.gone_since.remove(&key);
            let Wish { kind, target, .. } = wish.clone();
            fake.actions.push((rule.clone(), Action { kind, target, state, value }));
        }
        for (rule, action) in earlier {
            let key = (action.kind.name(), action.target.clone());
            if outcome.leaves_undecided(&rule, &action.target) {
                self.gone_since.remove(&key);
            } else if now - *self.gone_since.entry(key.clone()).or_insert(now)
                >= fake.rule(&rule).hold
            {
                if action.state == ActionState::Active {
                    self.ended.insert(key, now);
                }
                continue;
            }
            fake.actions.push((rule, action));
        }
    }
}

/// These cannot be undone, so `enforce` does not apply them.
fn needs_approval(kind: ActionKind) -> bool {
    matches!(kind, ActionKind::ClearReplicationThrottle | ActionKind::AbortTransaction)
}

/// Returns an error if the gate would refuse the wish.
fn next_value(fake: &FakeHost, wish: &Wish, before: Option<&Action>) -> Result<Option<f64>, ()> {
    let (Some(goal), in_force) = (wish.value, before.and_then(|action| action.value)) else {
        return Ok(None);
    };
    Ok(Some(match wish.kind {
        ActionKind::ThrottleProducer | ActionKind::ThrottleConsumer => {
            let goal = goal.max(fake.throttle_floor(&wish.target).ok_or(())?);
            let from = in_force.or_else(|| measured(fake, wish)).unwrap_or(goal);
            let windows = fake.interval.as_secs_f64() / QUOTA_WINDOW;
            let [least, most] = STEPS.map(|step| from * step.powf(windows));
            let is_small = in_force.is_some() && (goal / from - 1.0).abs() < SMALLEST_CHANGE;
            if is_small { from } else { goal.clamp(least, most) }
        }
        ActionKind::ShedLeaders => {
            let moved = in_force.unwrap_or_default();
            goal.clamp(moved, moved + LEADERS_A_STEP)
        }
        _ => goal,
    }))
}

fn measured(fake: &FakeHost, wish: &Wish) -> Option<f64> {
    let direction = if wish.kind == ActionKind::ThrottleProducer { "in" } else { "out" };
    let matching = wish.target.clone().with("direction", direction);
    let rates = fake.families.get("kafka.client.byte_rate")?;
    rates
        .answer(&QuerySpec { matching, ..QuerySpec::default() }, fake.now)
        .sum()
        .filter(|&it| it > 0.0)
}
