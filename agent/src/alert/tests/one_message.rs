//! One outage is one message and one incident, in seeded fleets.

use AlertState::{Firing, Resolved};

use super::fleet::{FOR_EVER, Fleet, Kind, START, about, warning};
use crate::{
    model::{Alert, AlertState, NoticeClaim, NoticeStage, Severity, StopLease, Summary},
    series::Labels,
};

const MINUTE: usize = 6;
/// The broker that fails. Every fleet has healthy ones below it.
const SICK: usize = 2;

fn for_each_fleet(seeds: u64, check: impl Fn(Fleet, &mut fastrand::Rng)) {
    for kind in [Kind::Webhook, Kind::PagerDuty] {
        for seed in 0..seeds {
            println!("{kind:?}, seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            check(Fleet::new(kind, rng.usize(3..8), &mut rng), &mut rng);
        }
    }
}

/// The healthy brokers see it from about `START + 3`, for 4 to 8 minutes. Returns the last end.
fn survivors_report(fleet: &mut Fleet, rng: &mut fastrand::Rng) -> usize {
    let mut last = 0;
    for node in (0..fleet.agents.len()).filter(|&node| node != SICK) {
        let rounds = START + rng.usize(3..9)..START + rng.usize(5 * MINUTE..8 * MINUTE);
        last = last.max(rounds.end);
        if rng.bool() {
            fleet.sees(
                node,
                about("at-min-isr", SICK as i32),
                rounds.start + rng.usize(0..9)..rounds.end - 3,
            );
        }
        fleet.sees(node, about("under-replicated", SICK as i32), rounds);
    }
    last
}

#[track_caller]
fn assert_sent_once(fleet: &mut Fleet, last_end: usize) {
    fleet.run_until(last_end + 5 * MINUTE);
    assert_eq!(fleet.states(), [Firing, Resolved], "{:#?}", fleet.notices);
    assert!(fleet.notices[1].round >= last_end, "{:#?}", fleet.notices);
}

#[test]
fn a_death_is_sent_by_its_own_agent_and_ends_when_the_last_agent_sees_it_end() {
    for_each_fleet(40, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START + rng.usize(0..4)..START + 3 * MINUTE);
        let end = survivors_report(&mut fleet, rng);
        assert_sent_once(&mut fleet, end);
        assert_eq!(fleet.outline()[0], "firing broker-down");
        assert!(fleet.notices[0].round <= START + 5);
    });
}

#[test]
fn a_host_that_is_gone_is_sent_by_one_survivor_and_not_again_when_it_starts() {
    for_each_fleet(40, |mut fleet, rng| {
        let back = START + 4 * MINUTE;
        fleet.agents[SICK].stopped = START..back;
        fleet.sees(SICK, about("broker-down", 2), back + 3..back + 5);
        let end = survivors_report(&mut fleet, rng);
        assert_sent_once(&mut fleet, end);
        assert!(fleet.notices[0].round <= START + 16, "{:#?}", fleet.notices);
    });
}

#[test]
fn two_hundred_agents_send_one_message() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut fleet = Fleet::new(Kind::Webhook, 200, &mut rng);
    for node in 0..200 {
        fleet.sees(node, about("under-replicated", 200), rng.usize(0..3)..rng.usize(12..15));
    }
    fleet.run_until(22);
    assert_eq!(fleet.states(), [Firing, Resolved]);
}

#[test]
fn another_agent_sends_if_the_first_is_gone_cannot_deliver_or_has_other_routes() {
    for_each_fleet(45, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START..START + 3 * MINUTE);
        let end = survivors_report(&mut fleet, rng);
        fleet.agents[SICK].failing = 0..FOR_EVER;
        match rng.u8(0..3) {
            0 => fleet.agents[SICK].stopped = START + 1..FOR_EVER,
            1 => fleet.agents[SICK].has_other_routes = true,
            _ => {}
        }
        assert_sent_once(&mut fleet, end);
        assert!(fleet.notices[0].round <= START + 16, "{:#?}", fleet.notices);
    });
}

#[test]
fn one_follower_sends_the_end_if_the_sender_is_gone_or_cannot_deliver() {
    for_each_fleet(60, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START..START + 3 * MINUTE);
        let end = survivors_report(&mut fleet, rng);
        let from = rng.usize(START + 3 * MINUTE..end);
        if rng.bool() {
            fleet.agents[SICK].stopped = from..FOR_EVER;
        } else {
            fleet.agents[SICK].failing = from..FOR_EVER;
        }
        assert_sent_once(&mut fleet, end);
        assert_ne!(fleet.notices[1].node, SICK as i32);
    });
}

#[test]
fn a_restart_of_any_agent_or_a_leader_election_repeats_nothing() {
    for_each_fleet(40, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START..START + 3 * MINUTE);
        let end = survivors_report(&mut fleet, rng);
        let from = rng.usize(START + 2 * MINUTE..START + 4 * MINUTE);
        if rng.bool() {
            let node = rng.usize(0..fleet.agents.len());
            fleet.agents[node].stopped = from..from + 2;
        } else {
            fleet.agents.iter_mut().for_each(|agent| agent.cut_off = from..from + 3);
        }
        assert_sent_once(&mut fleet, end);
    });
}

#[test]
fn a_second_broker_and_an_offline_partition_are_messages_of_their_own() {
    for_each_fleet(10, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START..FOR_EVER);
        survivors_report(&mut fleet, rng);
        fleet.sees(0, about("under-replicated", 1), START + MINUTE..FOR_EVER);
        let offline = Alert { severity: Severity::Critical, ..warning("offline-partitions") };
        fleet.sees(1, offline, START + 3 * MINUTE..FOR_EVER);
        fleet.run_until(START + 4 * MINUTE);
        let expected =
            ["firing broker-down", "firing under-replicated", "firing offline-partitions"];
        assert_eq!(fleet.outline(), expected);
    });
}

#[test]
fn a_critical_finding_that_ends_before_its_turn_is_still_sent_once() {
    for_each_fleet(20, |mut fleet, _| {
        let refusal = Alert { severity: Severity::Critical, ..warning("under-min-isr") };
        for node in 0..fleet.agents.len() {
            fleet.sees(node, refusal.clone(), START..START + 1);
        }
        assert_sent_once(&mut fleet, START + 1);
    });
}

#[test]
fn with_kafka_down_each_agent_sends_as_early_as_it_does_alone() {
    for has_cluster in [true, false] {
        let mut fleet = Fleet::new(Kind::Webhook, 3, &mut fastrand::Rng::with_seed(0));
        fleet.has_cluster = has_cluster;
        for node in 0..3 {
            fleet.agents[node].cut_off = 1..FOR_EVER;
            fleet.sees(node, about("under-replicated", 9), START..START + 10);
        }
        fleet.run_until(START + 20);
        let rounds = Vec::from_iter(fleet.notices.iter().map(|it| it.round - START));
        assert_eq!(rounds, [2, 2, 2, 12, 12, 12]);
    }
}

#[test]
fn the_symptoms_of_a_slow_broker_are_not_sent_although_they_outlast_it() {
    for_each_fleet(20, |mut fleet, rng| {
        let slow = Alert { severity: Severity::Warning, ..about("broker-slow", 2) };
        let end = START + 20 * MINUTE;
        fleet.sees(SICK, slow, START..end);
        fleet.sees(SICK, warning("replica-lagging"), START + 1..end + MINUTE);
        let latency = Alert { cause: Some("followers".into()), ..warning("request-latency") };
        for node in 0..2 {
            for symptom in [warning("isr-churn"), latency.clone()] {
                fleet.sees(node, symptom, START + rng.usize(0..30)..end + 5 * MINUTE);
            }
        }
        fleet.run_until(end + 10 * MINUTE);
        assert_eq!(fleet.outline(), ["firing broker-slow", "resolved broker-slow"]);
    });
}

#[test]
fn a_symptom_is_sent_if_it_stays_or_if_its_cause_went_elsewhere() {
    for_each_fleet(6, |mut fleet, rng| {
        let went_elsewhere = rng.bool();
        fleet.agents[SICK].has_other_routes = went_elsewhere;
        fleet.sees(SICK, about("broker-slow", 2), START..START + 5 * MINUTE);
        fleet.sees(0, warning("isr-churn"), START + 5..FOR_EVER);
        fleet.run_until(START + if went_elsewhere { 3 } else { 18 } * MINUTE);
        assert_eq!(fleet.outline().last().unwrap(), "firing isr-churn");
    });
}

#[test]
fn a_warning_hides_no_page_but_the_page_quotes_it() {
    for_each_fleet(10, |mut fleet, rng| {
        let slow = Alert {
            severity: Severity::Warning,
            cause: Some("disk".into()),
            ..about("broker-slow", 2)
        };
        fleet.sees(SICK, slow, START..FOR_EVER);
        survivors_report(&mut fleet, rng);
        fleet.run_until(START + 4 * MINUTE);
        let pages = Vec::from_iter(
            fleet.notices.iter().filter(|it| it.main.severity == Severity::Critical),
        );
        assert_eq!((pages.len(), fleet.notices.len()), (1, 2));
        let quote = "The agent of node 2 reports broker-slow [disk]: the words of broker-slow";
        assert!(pages[0].main.summary.ends_with(quote), "{pages:?}");
    });
}

#[test]
fn a_folded_warning_that_rises_above_its_cause_pages_even_if_it_ends_soon() {
    for_each_fleet(1, |mut fleet, _| {
        fleet.has_cluster = false;
        let slow = Alert { severity: Severity::Warning, ..about("broker-slow", 0) };
        let page = Alert { severity: Severity::Critical, ..warning("replica-lagging") };
        let rise = START + 5 * MINUTE;
        fleet.sees(0, slow, START..FOR_EVER);
        fleet.sees(0, warning("replica-lagging"), START + MINUTE..rise);
        fleet.sees(0, page, rise..rise + 4);
        fleet.run_until(rise + 2 * MINUTE);
        assert_eq!(fleet.outline()[..2], ["firing broker-slow", "firing replica-lagging"]);
    });
}

#[test]
fn a_nodes_own_symptom_folds_into_its_cause_without_the_cluster() {
    for_each_fleet(1, |mut fleet, _| {
        fleet.has_cluster = false;
        let on_topic = |rule, topic| Alert {
            labels: Labels::new([("topic", topic)]),
            cause: Some("backend-errors".into()),
            ..warning(rule)
        };
        fleet.sees(0, on_topic("copy-errors", "a"), START..START + 40);
        fleet.sees(0, on_topic("copy-lag", "a"), START + 2..START + 30);
        fleet.sees(0, on_topic("copy-errors", "b"), START + 60..FOR_EVER);
        fleet.run_until(START + 80);
        assert_eq!(fleet.outline(), ["firing copy-lag", "resolved copy-lag", "firing copy-errors"]);
    });
}

#[test]
fn the_churn_of_a_rolling_restart_is_not_sent() {
    for_each_fleet(1, |mut fleet, _| {
        fleet.stop_leases = vec![StopLease { node_id: 1, ..StopLease::default() }];
        fleet.sees(0, warning("isr-churn"), START..START + 6 * MINUTE);
        fleet.run_until(START + MINUTE);
        fleet.stop_leases.clear();
        fleet.run_until(START + 10 * MINUTE);
        assert_eq!(fleet.outline(), [""; 0]);
    });
}

#[test]
fn a_long_outage_is_one_more_message_every_quarter_of_an_hour() {
    let mut fleet = Fleet::new(Kind::Webhook, 8, &mut fastrand::Rng::with_seed(0));
    for node in 0..8 {
        fleet.sees(node, about("under-replicated", 9), 0..FOR_EVER);
    }
    fleet.run_until(55 * MINUTE);
    assert_eq!(Vec::from_iter(fleet.notices.iter().map(|it| it.round / MINUTE)), [0, 15, 30, 45]);
}

/// The claim that an honest agent makes about broker 2.
fn true_claim() -> NoticeClaim {
    let mut fleet = Fleet::new(Kind::Webhook, 1, &mut fastrand::Rng::with_seed(0));
    fleet.sees(0, about("under-replicated", 2), 0..FOR_EVER);
    fleet.run_until(1);
    fleet.agents[0].summary.claims[0].clone()
}

#[test]
fn no_summary_holds_back_a_critical_finding_for_long() {
    use NoticeStage::*;
    let claim = true_claim();
    for_each_fleet(30, |mut fleet, rng| {
        let honest = fleet.agents.len() - 1;
        let liars = if rng.bool() { 1 } else { honest };
        fleet.sees(honest, about("under-replicated", 2), 0..FOR_EVER);
        let is_steady = rng.bool();
        while fleet.notices.is_empty() {
            assert!(fleet.round <= if liars == 1 { 18 } else { 67 } * MINUTE);
            for liar in &mut fleet.agents[..liars] {
                let stage = rng.choice([Sent, Ended, EndFailing, Waiting, Quiet]).unwrap();
                let stage = if is_steady { Sent } else { stage };
                let claims = vec![NoticeClaim { stage, first_hand: rng.bool(), ..claim.clone() }];
                let findings = vec![about("broker-down", 2)];
                liar.lie = Some(Summary { claims, findings, ..Summary::default() });
            }
            fleet.run_until(fleet.round + 1);
        }
    });
}

#[test]
fn no_summary_holds_back_a_brokers_own_death_or_keeps_it_open() {
    let claims = vec![NoticeClaim { stage: NoticeStage::Sent, first_hand: true, ..true_claim() }];
    for_each_fleet(1, |mut fleet, _| {
        fleet.agents[0].lie = Some(Summary { claims: claims.clone(), ..Summary::default() });
        fleet.sees(SICK, about("broker-down", 2), START..START + MINUTE);
        fleet.run_until(START + 62 * MINUTE);
        assert_eq!(fleet.states(), [Firing, Resolved]);
        assert!(fleet.notices[0].round <= START + 2);
    });
}

#[test]
fn whatever_fails_an_outage_is_sent_and_no_incident_stays_open() {
    for_each_fleet(60, |mut fleet, rng| {
        fleet.sees(SICK, about("broker-down", 2), START..START + 3 * MINUTE);
        let end = survivors_report(&mut fleet, rng);
        for agent in &mut fleet.agents {
            for trouble in [&mut agent.stopped, &mut agent.failing, &mut agent.cut_off] {
                let from = rng.usize(0..end + MINUTE);
                *trouble = from..from + if rng.bool() { rng.usize(1..2 * MINUTE) } else { 0 };
            }
        }
        fleet.run_until(end + 10 * MINUTE);
        let states = fleet.states();
        assert_eq!((states.first(), states.last()), (Some(&Firing), Some(&Resolved)));
        assert!(fleet.open_incidents.is_empty());
        assert!(fleet.agents.iter().all(|agent| agent.summary.claims.is_empty()));
    });
}
