//! The events that the engine makes of a round.

use std::collections::BTreeMap;

use super::Outcome;
use crate::{
    model::{ActionChange, Alert, AlertState, Event, EventKind, Maintenance},
    series::{Labels, Timestamp},
};

/// `before` has the alerts as the last round left them.
pub(super) fn of_outcome(outcome: &Outcome, before: &[Alert], at: Timestamp) -> Vec<Event> {
    let changed = outcome.transitions.iter().map(|transition| &transition.alert);
    let findings = changed.chain(with_new_cause(outcome, before)).map(|alert| finding(alert, at));
    findings.chain(outcome.action_changes.iter().map(action)).collect()
}

/// A cause that is learnt while a finding fires is no transition, but a timeline needs it.
fn with_new_cause<'a>(outcome: &'a Outcome, before: &[Alert]) -> Vec<&'a Alert> {
    let is_firing = |alert: &&Alert| alert.state == AlertState::Firing;
    let mut causes = BTreeMap::new();
    for alert in before.iter().filter(is_firing) {
        causes.insert((&alert.policy, &alert.rule, &alert.labels), &alert.cause);
    }
    for alert in outcome.transitions.iter().map(|transition| &transition.alert) {
        causes.remove(&(&alert.policy, &alert.rule, &alert.labels));
    }
    let mut alerts = Vec::new();
    for alert in outcome.alerts.iter().filter(is_firing) {
        let earlier = causes.get(&(&alert.policy, &alert.rule, &alert.labels));
        if earlier.is_some_and(|cause| **cause != alert.cause) {
            alerts.push(alert);
        }
    }
    alerts
}

pub(crate) fn finding(alert: &Alert, at: Timestamp) -> Event {
    let mut labels = vec![
        ("policy", alert.policy.to_string()),
        ("rule", alert.rule.to_string()),
        ("state", alert.state.to_string()),
        ("severity", alert.severity.to_string()),
        ("since", alert.since.to_string()),
        ("shadow", alert.shadow.to_string()),
        ("muted", alert.muted.to_string()),
    ];
    labels.extend(alert.cause.clone().map(|cause| ("cause", cause)));
    let labels = with_subject(labels, &alert.labels);
    Event { at, kind: EventKind::Finding, labels, text: alert.summary.clone() }
}

fn action(change: &ActionChange) -> Event {
    let action = &change.action;
    let labels = vec![
        ("action", action.kind.to_string()),
        ("id", action.id.clone()),
        ("stage", change.state()),
        ("policy", action.policy.to_string()),
        ("rule", action.rule.to_string()),
    ];
    let labels = with_subject(labels, &action.target);
    let text = format!("{} {action}", change.state());
    Event { at: change.at, kind: EventKind::Action, labels, text }
}

fn with_subject(own: Vec<(&str, String)>, subject: &Labels) -> Labels {
    let own = own.into_iter().map(|(key, value)| (key.to_owned(), value));
    let subject = subject.iter().map(|(key, value)| (format!("label.{key}"), value.to_string()));
    Labels::new(own.chain(subject))
}

/// Tells of each maintenance once that it has started, and once that it has ended.
#[derive(Default)]
pub(super) struct MaintenanceWatch {
    /// The planned end of the last one that was seen. Each start sets a new one.
    until: Option<Timestamp>,
    is_under_way: bool,
}

impl MaintenanceWatch {
    pub(super) fn advance(&mut self, latest: Option<Maintenance>, now: Timestamp) -> Vec<Event> {
        let Some(maintenance) = latest else { return Vec::new() };
        let event = |at, labels: &[(&str, &str)], text| {
            let labels = Labels::new(labels.iter().copied());
            Event { at, kind: EventKind::Maintenance, labels, text }
        };
        let (mut events, end) = (Vec::new(), maintenance.end());
        if self.until.replace(maintenance.until) != Some(maintenance.until) {
            let until = maintenance.until.to_string();
            let text = if std::mem::replace(&mut self.is_under_way, true) {
                format!("The maintenance now lasts until {until}")
            } else {
                format!("A maintenance started, and lasts until {until}")
            };
            let at = maintenance.started.unwrap_or(now).min(end);
            events.push(event(at, &[("state", "started"), ("until", &until)], text));
        }
        if self.is_under_way && end <= now {
            self.is_under_way = false;
            let (reason, text) = if end < maintenance.until {
                ("command", "The maintenance was ended")
            } else {
                ("expired", "The maintenance ran out before anyone ended it")
            };
            events.push(event(end, &[("state", "ended"), ("reason", reason)], text.into()));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transition;

    fn at(second: u64) -> Timestamp {
        Timestamp::from_millis(second * 1_000)
    }

    fn told(events: Vec<Event>, key: &str) -> Vec<(Timestamp, String)> {
        events.iter().map(|it| (it.at, it.labels.get(key).unwrap_or_default().into())).collect()
    }

    #[test]
    fn a_new_cause_is_one_event_with_or_without_a_transition() {
        let down = |cause: &str| Alert {
            state: AlertState::Firing,
            labels: Labels::new([("broker", "2")]),
            cause: Some(cause.into()),
            ..Alert::default()
        };
        let mut outcome = Outcome { alerts: vec![down("killed")], ..Outcome::default() };
        assert_eq!(of_outcome(&outcome, &[down("killed")], at(1)), []);

        let events = of_outcome(&outcome, &[down("unreachable")], at(1));
        assert_eq!(events[0].labels.get("label.broker"), Some("2"));
        assert_eq!(told(events.clone(), "cause"), [(at(1), "killed".into())]);
        outcome.transitions.push(Transition { at: at(1), alert: down("killed") });
        assert_eq!(of_outcome(&outcome, &[down("unreachable")], at(1)), events);
    }

    #[test]
    fn a_maintenance_starts_and_ends_once_even_between_two_rounds() {
        let mut watch = MaintenanceWatch::default();
        let planned =
            Maintenance { started: Some(at(4)), until: at(100), ..Maintenance::default() };
        let mut round = |it, second| watch.advance(Some(it), at(second));
        assert_eq!(told(round(planned, 10), "state"), [(at(4), "started".into())]);
        assert_eq!(round(planned, 20), []);
        assert_eq!(told(round(planned, 105), "reason"), [(at(100), "expired".into())]);
        assert_eq!(round(planned, 115), []);

        let short =
            Maintenance { started: Some(at(118)), until: at(900), ended: Some(at(120)), ..planned };
        let both = [(at(118), "started".into()), (at(120), "ended".into())];
        assert_eq!(told(round(short, 125), "state"), both);
    }
}
