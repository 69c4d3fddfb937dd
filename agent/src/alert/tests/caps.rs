//! Whatever the mix of severities, no cap drops an item more severe than one that it keeps.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{at, in_routed_round, lagging, reporter, webhook_body};
use crate::{
    alert::{
        Alerts, MAX_ALERTS_PER_POLICY,
        alertmanager::{self, AlertmanagerState},
        messages::NotificationLog,
    },
    model::{Alert, AlertState, Finding, Rule, Severity, Undecided, Verdict},
    series::Labels,
};

/// By the name of a topic.
type Severities = BTreeMap<String, Severity>;

/// Each seed has its own shares of the severities, so the cut falls among each of them.
fn severities(rng: &mut Rng, count: usize) -> Severities {
    let limits = [rng.f32().powi(4), rng.f32()];
    let item = |_| {
        let draw = rng.f32();
        let place = limits.iter().filter(|&&limit| draw > limit).count();
        (rng.u64(..).to_string(), Severity::ALL[place])
    };
    (0..count).map(item).collect()
}

fn alerts(all: &Severities) -> Vec<Alert> {
    all.iter().map(|(topic, &severity)| Alert { severity, ..lagging(topic) }).collect()
}

/// Returns how many were dropped.
#[track_caller]
fn check_cut<'a>(all: &Severities, kept: impl Iterator<Item = &'a str>, seed: u64) -> usize {
    let mut dropped = all.clone();
    let least_kept = kept.map(|topic| dropped.remove(topic).unwrap()).min();
    assert!(dropped.values().max().copied() <= least_kept, "seed {seed}");
    dropped.len()
}

fn topic(alert: &Alert) -> &str {
    alert.labels.get("topic").unwrap()
}

#[test]
fn the_alerts_of_a_policy_keep_the_most_severe_and_count_the_rest() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut state = Alerts::default();
        let mut all = Severities::new();
        let mut notified = Severities::new();
        for round in 0..4 {
            let new = severities(&mut rng, 2_000);
            let finding = |(topic, &severity): (&String, &Severity)| Finding {
                rule: "r".into(),
                labels: Labels::new([("topic", topic.as_str())]),
                severity: Some(severity),
                ..Finding::default()
            };
            let verdict = Verdict {
                policy: "p".into(),
                rules: [Rule { hold: Duration::ZERO, ..Rule::new("r", Severity::Info) }].into(),
                findings: new.iter().map(finding).collect(),
                undecided: vec![Undecided {
                    rule: "r".into(),
                    labels: Labels::default(),
                    reason: String::new(),
                }],
                ..Verdict::default()
            };
            for change in state.advance(&[verdict], at(round), None, |_| false) {
                let topic = topic(&change.alert);
                match change.alert.state {
                    AlertState::Firing => {
                        assert!(notified.insert(topic.into(), change.alert.severity).is_none())
                    }
                    AlertState::Withdrawn => assert!(notified.remove(topic).is_some()),
                    other => panic!("{other}"),
                }
            }
            all.extend(new);
            let dropped = check_cut(&all, state.iter().map(topic), seed);
            assert_eq!(dropped, all.len().saturating_sub(MAX_ALERTS_PER_POLICY));
            assert_eq!(state.dropped().get("p").copied().unwrap_or_default(), dropped);
            assert_eq!(notified.len(), state.iter().count());
        }
    }
}

#[test]
fn a_webhooks_message_and_its_queue_of_ends_keep_the_most_severe() {
    for seed in 0..8 {
        let all = severities(&mut Rng::with_seed(seed), 1_500);
        let alerts = alerts(&all);
        let mut log = NotificationLog::default();
        for round in [0, 20] {
            in_routed_round(round, &alerts, (AlertState::Resolved, &[]), |round| {
                log.observe(round)
            });
        }
        let batch = log.due(usize::MAX).unwrap();
        let body = webhook_body(&batch, "t", &reporter(1));
        let listed = body["findings"].as_array().unwrap().iter();
        check_cut(&all, listed.map(|it| it["labels"]["topic"].as_str().unwrap()), seed);
        assert_eq!(body["count"], all.len());
        log.mark_delivered(&batch);

        let dropped =
            in_routed_round(21, &[], (AlertState::Resolved, &alerts), |round| log.observe(round));
        in_routed_round(40, &[], (AlertState::Resolved, &[]), |round| log.observe(round));
        let batch = log.due(usize::MAX).unwrap();
        assert_eq!(check_cut(&all, batch.alerts.iter().map(topic), seed), dropped);
        assert_eq!((dropped, batch.dropped), (500, 500));
    }
}

#[test]
fn an_alertmanagers_queue_of_ends_keeps_the_most_severe() {
    for seed in 0..2 {
        let all = severities(&mut Rng::with_seed(seed), alertmanager::MAX_ENDED + 1_000);
        let alerts = alerts(&all);
        let mut state = AlertmanagerState::default();
        in_routed_round(0, &alerts, (AlertState::Resolved, &[]), |round| state.observe(round));
        assert!(state.pages_and_firing(None).iter().rev().is_sorted_by_key(|entry| entry.severity));
        let (_, dropped) =
            in_routed_round(1, &[], (AlertState::Resolved, &alerts), |round| state.observe(round));
        let ended = state.ended();
        assert_eq!(check_cut(&all, ended.iter().map(|it| &*it.labels["topic"]), seed), 1_000);
        assert_eq!(dropped, 1_000);
    }
}
