//! Incidents without `[cluster]`, and the format of an event.

use AlertState::{Firing, Resolved};
use serde_json::json;

use super::{
    critical,
    fleet::{FOR_EVER, Fleet, Kind, START, about, warning},
    in_routed_round, lagging, reporter,
};
use crate::{
    alert::pagerduty::{Action, Event, Incidents},
    model::{Alert, AlertState, Severity},
    tls::Secret,
};

fn fleet(seed: u64) -> Fleet {
    let mut fleet = Fleet::new(Kind::PagerDuty, 4, &mut fastrand::Rng::with_seed(seed));
    fleet.has_cluster = false;
    fleet
}

fn observe(incidents: &mut Incidents, round: usize, firing: &[Alert], resolved: &[Alert]) -> usize {
    in_routed_round(round, firing, (Resolved, resolved), |routed| incidents.observe(routed, "id"))
}

fn deliver(incidents: &mut Incidents) -> Vec<Event> {
    let next = || {
        let event = incidents.take_due()?;
        incidents.mark_delivered(&event);
        Some(event)
    };
    std::iter::from_fn(next).collect()
}

fn actions(events: &[Event]) -> Vec<Action> {
    events.iter().map(|event| event.action).collect()
}

#[test]
fn the_reports_of_one_broker_are_one_incident_with_its_own_agents_title() {
    for seed in 0..30 {
        let (mut fleet, mut rng) = (fleet(seed), fastrand::Rng::with_seed(seed));
        fleet.sees(3, about("broker-down", 3), START + 1..START + 50);
        for node in 0..3 {
            for rule in ["under-replicated", "at-min-isr"] {
                fleet.sees(
                    node,
                    about(rule, 3),
                    START + rng.usize(0..5)..START + rng.usize(50..62),
                );
            }
        }
        fleet.run_until(START + 100);
        assert_eq!(fleet.states(), [Firing, Resolved], "seed {seed}");
        assert_eq!(&*fleet.notices[0].main.rule, "broker-down");
    }
}

#[test]
fn an_outage_that_another_agent_still_sees_is_open_again_within_a_minute() {
    for end in START + 5..START + 20 {
        let mut fleet = fleet(end as u64);
        fleet.sees(3, about("broker-down", 3), START..end);
        fleet.sees(0, about("under-replicated", 3), START..START + 100);
        fleet.run_until(START + 200);
        assert_eq!(fleet.states(), [Firing, Resolved, Firing, Resolved]);
        assert!(fleet.notices[2].round - fleet.notices[1].round <= 6);
    }
}

#[test]
fn each_broker_and_each_nodes_own_fault_has_its_incident() {
    let mut fleet = fleet(0);
    for node in 0..2 {
        fleet.sees(node, about("broker-down", node as i32), START..FOR_EVER);
        fleet.sees(node, warning("disk-low"), START..FOR_EVER);
    }
    fleet.run_until(START + 10);
    assert_eq!(fleet.open_incidents.len(), 4);
}

#[test]
fn a_rise_is_a_new_incident_and_a_severity_that_flaps_pages_once() {
    let mut fleet = fleet(0);
    fleet.sees(0, lagging("a"), 0..10);
    for from in (10..100).step_by(6) {
        fleet.sees(0, critical("a"), from..from + 3);
        fleet.sees(0, lagging("a"), from + 3..from + 6);
    }
    fleet.run_until(120);
    let seen = Vec::from_iter(fleet.notices.iter().map(|it| (it.state, it.main.severity)));
    let (warning, critical) = (Severity::Warning, Severity::Critical);
    assert_eq!(
        seen,
        [(Firing, warning), (Firing, critical), (Resolved, warning), (Resolved, critical)]
    );
}

#[test]
fn two_hundred_findings_of_one_rule_are_six_incidents() {
    let all = Vec::from_iter((0..200).map(|n| Alert { rank: n + 1, ..critical(&format!("t{n}")) }));
    let mut incidents = Incidents::default();
    observe(&mut incidents, 0, &all, &[]);
    let mut counts = Vec::from_iter(deliver(&mut incidents).iter().map(|event| event.count));
    counts.sort_unstable();
    assert_eq!(counts, [1, 1, 1, 1, 1, 195]);

    observe(&mut incidents, 1, &all[1..], &all[..1]);
    assert_eq!(actions(&deliver(&mut incidents)), [Action::Resolve]);
    observe(&mut incidents, 2, &[], &all[1..]);
    assert_eq!((deliver(&mut incidents).len(), incidents.is_empty()), (5, true));
}

#[test]
fn a_trigger_that_got_no_answer_is_resolved_and_an_unsent_page_is_still_sent() {
    for (alert, expected) in [
        (lagging("a"), &[Action::Resolve][..]),
        (critical("a"), &[Action::Trigger, Action::Resolve]),
    ] {
        let (mut incidents, alerts) = (Incidents::default(), [alert]);
        for round in [0, 5] {
            observe(&mut incidents, round, &alerts, &[]);
        }
        incidents.take_due().unwrap();
        observe(&mut incidents, 6, &[], &alerts);
        let mut events = deliver(&mut incidents);
        observe(&mut incidents, 7, &[], &[]);
        events.extend(deliver(&mut incidents));
        assert_eq!((&actions(&events)[..], incidents.is_empty()), (expected, true));
    }
}

#[test]
fn a_refused_event_holds_up_no_other_and_its_end_is_given_up_after_a_day() {
    let (mut incidents, alerts) = (Incidents::default(), [critical("a"), critical("b")]);
    observe(&mut incidents, 0, &alerts, &[]);
    let refused = incidents.take_due().unwrap();
    incidents.mark_refused(&refused);
    let next = incidents.take_due().unwrap();
    assert_ne!(next.key, refused.key);
    incidents.mark_delivered(&next);
    observe(&mut incidents, 1, &next.findings, &refused.findings);
    assert_eq!(observe(&mut incidents, 9_000, &next.findings, &[]), 1);
}

#[test]
fn repeats_give_way_at_the_rate_limit() {
    let (mut incidents, away) = (Incidents::default(), [about("broker-down", 1)]);
    observe(&mut incidents, 0, &away, &[]);
    deliver(&mut incidents);
    observe(&mut incidents, 6, &[away[0].clone(), critical("a")], &[]);
    assert_eq!(incidents.take_due().unwrap().action, Action::Trigger);
    incidents.repeat_less_often();
    let mut repeats_in = |round| {
        observe(&mut incidents, round, &away, &[]);
        actions(&deliver(&mut incidents)).contains(&Action::Repeat)
    };
    assert_eq!([repeats_in(12), repeats_in(18)], [false, true]);
}

#[test]
fn an_event_keeps_to_the_limits_whatever_a_plugin_writes() {
    let long = "\u{1f600}\n".repeat(50_000);
    let alert = Alert {
        summary: long.clone(),
        advice: long.clone(),
        cause: Some(long.clone()),
        runbook: Some(long.clone()),
        ..critical(&long)
    };
    let mut incidents = Incidents::default();
    observe(&mut incidents, 0, &[alert], &[]);
    let mut event = incidents.take_due().unwrap();
    event.findings = vec![event.findings[0].clone(); 10];
    let body = event.body(&Secret::new("k"), "t", &reporter(1));
    let summary = body["payload"]["summary"].as_str().unwrap();
    assert!(
        summary.starts_with("lag-growing in c: ")
            && summary.len() <= 1_024
            && !summary.contains('\n')
    );
    assert!(event.key.len() <= 255 && body.to_string().len() < 128_000);
    assert_eq!(body["payload"]["severity"], "critical");

    event.action = Action::Resolve;
    let expected = json!({ "routing_key": "k", "dedup_key": event.key, "event_action": "resolve" });
    assert_eq!(event.body(&Secret::new("k"), "t", &reporter(1)), expected);
}
