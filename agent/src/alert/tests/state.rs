use std::time::Duration;

use super::at;
use crate::{alert::Alerts, model::*, series::Labels};

fn verdict(hold_seconds: u64) -> Verdict {
    let (hold, window) = (Duration::from_secs(hold_seconds), Duration::from_secs(50));
    let rule = Rule { hold, window, ..Rule::new("r", Severity::Warning) };
    Verdict { policy: "p".into(), rules: [rule].into(), ..Verdict::default() }
}

fn finding(topic: &str) -> Finding {
    Finding { rule: "r".into(), labels: Labels::new([("topic", topic)]), ..Finding::default() }
}

fn undecided(labels: Labels) -> Undecided {
    Undecided { rule: "r".into(), labels, reason: String::new() }
}

fn restarted(before: &Alerts) -> Alerts {
    let mut after = Alerts::default();
    after.resume(before.iter().cloned());
    after
}

/// One character for each 10 s round. In: `x` stated, `.` left out, `?` undecided, `-` stopped.
/// Out: `F` fired, `R` resolved, `f` firing, `p` pending, `.` nothing.
fn play(hold_seconds: u64, script: &str) -> String {
    let mut alerts = Alerts::default();
    let rounds = script.chars().enumerate().map(|(round, step)| {
        let mut verdict = verdict(hold_seconds);
        match step {
            'x' => verdict.findings.push(finding("a")),
            '?' => verdict.undecided.push(undecided(Labels::default())),
            '-' => {
                alerts = restarted(&alerts);
                return '-';
            }
            _ => {}
        }
        let changed = alerts.advance(&[verdict], at(round), None, |_| false);
        match (
            changed.first().map(|change| change.alert.state),
            alerts.iter().next().map(|alert| alert.state),
        ) {
            (Some(AlertState::Firing), _) => 'F',
            (Some(_), _) => 'R',
            (None, Some(AlertState::Firing)) => 'f',
            (None, Some(_)) => 'p',
            (None, None) => '.',
        }
    });
    rounds.collect()
}

#[test]
fn a_finding_fires_after_its_hold_and_resolves_after_it_too() {
    assert_eq!(play(30, "xxxxx....."), "pppFffffR.");
}

#[test]
fn with_no_hold_it_fires_and_resolves_at_once() {
    assert_eq!(play(0, ".xx."), ".FfR");
}

#[test]
fn a_finding_may_skip_the_hold_unless_the_operator_has_set_one() {
    for (hold_is_fixed, expected) in [(false, AlertState::Firing), (true, AlertState::Pending)] {
        let rule = Rule { hold_is_fixed, ..Rule::new("r", Severity::Critical) };
        let findings = vec![Finding { skips_hold: true, ..finding("a") }];
        let verdict = Verdict { rules: [rule].into(), findings, ..verdict(30) };
        let mut alerts = Alerts::default();
        alerts.advance(&[verdict], at(0), None, |_| false);
        assert_eq!(alerts.iter().next().unwrap().state, expected);
    }
}

#[test]
fn a_blip_never_fires() {
    assert_eq!(play(30, "xxx.xxx."), "ppp.ppp.");
}

#[test]
fn flapping_while_firing_is_one_alert() {
    assert_eq!(play(20, "xxx..x..x..."), "ppFffffffffR");
}

#[test]
fn blindness_resolves_nothing_and_restarts_the_wait() {
    assert_eq!(play(20, "xxx..?????..."), "ppFfffffffffR");
}

#[test]
fn blindness_fires_nothing() {
    assert_eq!(play(20, "x????."), "ppppp.");
}

#[test]
fn one_undecided_label_set_holds_only_its_own_finding() {
    let mut alerts = Alerts::default();
    alerts.advance(
        &[Verdict { findings: vec![finding("a"), finding("b")], ..verdict(0) }],
        at(0),
        None,
        |_| false,
    );
    let changed = alerts.advance(
        &[Verdict { undecided: vec![undecided(finding("a").labels)], ..verdict(0) }],
        at(1),
        None,
        |_| false,
    );
    assert_eq!(
        changed.iter().map(|change| change.alert.labels.get("topic")).collect::<Vec<_>>(),
        [Some("b")]
    );
    assert_eq!(alerts.iter().count(), 1);
}

#[test]
fn a_change_of_severity_is_sent_and_a_change_of_wording_is_not() {
    let mut alerts = Alerts::default();
    let mut state = |round, finding| {
        alerts.advance(
            &[Verdict { findings: vec![finding], ..verdict(0) }],
            at(round),
            None,
            |_| false,
        )
    };
    state(0, finding("a"));
    assert_eq!(state(1, Finding { summary: "worse".into(), ..finding("a") }), []);
    let changed = state(2, Finding { severity: Some(Severity::Critical), ..finding("a") });
    assert_eq!((changed[0].alert.severity, changed[0].alert.since), (Severity::Critical, at(0)));
}

#[test]
fn a_removed_policy_or_rule_is_withdrawn_not_resolved() {
    for after in [vec![], vec![Verdict { rules: [].into(), ..verdict(0) }]] {
        let mut alerts = Alerts::default();
        alerts.advance(
            &[Verdict { findings: vec![finding("a")], ..verdict(0) }],
            at(0),
            None,
            |_| false,
        );
        assert_eq!(
            alerts.advance(&after, at(1), None, |_| false)[0].alert.state,
            AlertState::Withdrawn
        );
        assert_eq!(alerts.iter().count(), 0);
    }
}

#[test]
fn time_spent_blind_or_stopped_does_not_count_towards_the_hold() {
    assert_eq!(play(30, "x?????xxx"), "ppppppppF");
    assert_eq!(play(30, "xx-----xxx"), "pp-----ppF");
    assert_eq!(play(30, "x?x?x?x"), "ppppppF");
}

#[test]
fn a_restart_fires_nothing_again() {
    assert_eq!(play(10, "xx--xx.."), "pF--fffR");
}

#[test]
fn what_ended_during_a_restart_resolves_after_a_window_in_sight() {
    assert_eq!(play(10, "xx--??......"), "pF--fffffffR");
    assert_eq!(play(10, "xx--....x.."), "pF--ffffffR");
}

#[test]
fn a_policy_that_is_still_compiling_keeps_its_alerts() {
    let mut alerts = Alerts::default();
    alerts
        .advance(&[Verdict { findings: vec![finding("a")], ..verdict(0) }], at(0), None, |_| false);
    let mut alerts = restarted(&alerts);
    assert_eq!((alerts.advance(&[], at(1), None, |_| true), alerts.iter().count()), (vec![], 1));
    assert_eq!(alerts.advance(&[], at(2), None, |_| false)[0].alert.state, AlertState::Withdrawn);
}

#[test]
fn a_policy_that_fails_to_load_keeps_its_alerts_and_fires_none_again() {
    let stating = [Verdict { findings: vec![finding("a")], ..verdict(0) }];
    let mut alerts = Alerts::default();
    alerts.advance(&stating, at(0), None, |_| false);
    let mut alerts = restarted(&alerts);
    assert_eq!(
        (alerts.advance(&[], at(1), None, |name| name == "p"), alerts.iter().count()),
        (vec![], 1)
    );
    assert_eq!(alerts.advance(&stating, at(2), None, |_| false), []);
    assert_eq!(
        alerts.advance(&[], at(3), None, |name| name == "another")[0].alert.state,
        AlertState::Withdrawn
    );
}

#[test]
fn an_override_sets_the_hold_and_severity_of_its_topics_or_withdraws_them() {
    let tuned = |enabled| {
        let quick = Override {
            globs: vec![("topic", Glob::from("pay*".to_owned()))],
            enabled,
            severity: Some(Severity::Critical),
            window: None,
            hold: Some(Duration::ZERO),
        };
        let rules = [Rule { overrides: vec![quick], ..verdict(30).rules[0].clone() }].into();
        [Verdict { rules, findings: vec![finding("payments"), finding("logs")], ..verdict(30) }]
    };
    let mut alerts = Alerts::default();
    alerts.advance(&tuned(true), at(0), None, |_| false);
    assert_eq!(
        alerts.iter().map(|each| (each.state, each.severity, each.rank)).collect::<Vec<_>>(),
        [(AlertState::Pending, Severity::Warning, 2), (AlertState::Firing, Severity::Critical, 1)]
    );
    assert_eq!(
        alerts.advance(&tuned(false), at(1), None, |_| false)[0].alert.state,
        AlertState::Withdrawn
    );
}

/// As in [`play`], with a hold of 20 s and maintenance of broker 1 in rounds 4 to 7.
/// Out: `T` notified, `m` firing but muted.
fn maintain(muting: Muting, owner: Owner, broker: Option<&str>, script: &str) -> String {
    let rules = [Rule { muting, owner, ..verdict(20).rules[0].clone() }];
    let stated = Finding { labels: Labels::new(broker.map(|id| ("broker", id))), ..finding("") };
    let mut alerts = Alerts::default();
    let rounds = script.chars().enumerate().map(|(round, step)| {
        let planned = Maintenance { broker: Some(1), until: at(8), ..Maintenance::default() };
        let maintenance = (round >= 4).then_some(&planned);
        let findings = Vec::from_iter((step == 'x').then(|| stated.clone()));
        alerts.advance(
            &[Verdict { findings, rules: rules.clone().into(), ..verdict(20) }],
            at(round),
            maintenance,
            |_| false,
        );
        match alerts.iter().next() {
            Some(alert) if alert.should_notify() => 'T',
            Some(alert) if alert.is_live() => 'm',
            _ => '.',
        }
    });
    rounds.collect()
}

#[test]
fn maintenance_mutes_only_what_this_broker_may_have_caused() {
    for (muting, owner, broker, expected) in [
        (Muting::Fleet, Owner::Platform, Some("1"), "......mm"),
        (Muting::Agent, Owner::Platform, None, "......mm"),
        (Muting::Fleet, Owner::Platform, Some("2"), "......TT"),
        (Muting::Never, Owner::Platform, Some("1"), "......TT"),
        (Muting::Agent, Owner::Application, None, "......TT"),
    ] {
        assert_eq!(maintain(muting, owner, broker, "....xxxx"), expected, "{muting:?} {broker:?}");
    }
}

#[test]
fn an_overrun_is_sent_and_a_finding_that_is_on_its_way_out_is_not() {
    let play = |script| maintain(Muting::Fleet, Owner::Platform, Some("1"), script);
    assert_eq!(play("....xxxxxxxx"), "......mmmmTT");
    assert_eq!(play("....xxxxxx..."), "......mmmmmm.");
    assert_eq!(play("xxxxxxxx..."), "..TTTTTTTT.");
}

#[test]
fn maintenance_takes_back_a_report_on_another_broker_that_is_no_longer_stated() {
    assert_eq!(maintain(Muting::Fleet, Owner::Platform, Some("2"), "xxx..xx"), "..TTmTT");
}

#[test]
fn a_finding_with_a_label_beside_the_broker_is_no_report_of_an_absence() {
    let rules = [Rule { muting: Muting::Fleet, ..verdict(0).rules[0].clone() }].into();
    let absent = Finding { labels: Labels::new([("broker", "1")]), ..finding("") };
    let mut alerts = Alerts::default();
    alerts.advance(
        &[Verdict { rules, findings: vec![absent, finding("a")], ..verdict(0) }],
        at(0),
        None,
        |_| false,
    );
    assert_eq!(
        alerts.iter().map(|it| it.muting).collect::<Vec<_>>(),
        [Muting::Fleet, Muting::Agent]
    );
}

#[test]
fn a_finding_that_its_policy_withdraws_ends_at_once_and_is_not_resolved() {
    let mut alerts = Alerts::default();
    alerts.advance(
        &[Verdict { findings: vec![finding("a"), finding("b")], ..verdict(0) }],
        at(0),
        None,
        |_| false,
    );
    let withdrawn = [("r".into(), finding("a").labels)].into();
    let changed = alerts.advance(&[Verdict { withdrawn, ..verdict(600) }], at(1), None, |_| false);
    let states: Vec<_> = changed.iter().map(|change| change.alert.state).collect();
    assert_eq!((states, alerts.iter().count()), (vec![AlertState::Withdrawn], 1));
}

#[test]
fn an_overrun_is_sent_although_the_agent_can_no_longer_see() {
    let rules = [Rule { muting: Muting::Fleet, ..verdict(0).rules[0].clone() }].into();
    let base = Verdict { rules, ..verdict(0) };
    let away = Finding { labels: Labels::new([("broker", "1")]), ..finding("") };
    let mut alerts = Alerts::default();
    let planned = Maintenance { broker: Some(1), until: at(3), ..Maintenance::default() };
    alerts.advance(
        &[Verdict { findings: vec![away], ..base.clone() }],
        at(0),
        Some(&planned),
        |_| false,
    );
    let blind = [Verdict { undecided: vec![undecided(Labels::default())], ..base }];
    let notified = [1, 2, 3].map(|round| {
        alerts.advance(&blind, at(round), Some(&planned), |_| false);
        alerts.iter().any(Alert::should_notify)
    });
    assert_eq!(notified, [false, false, true]);
}

#[test]
fn a_finding_keeps_the_time_at_which_it_fired() {
    let mut alerts = Alerts::default();
    let fired_at = [0, 1, 2].map(|round| {
        alerts.advance(
            &[Verdict { findings: vec![finding("a")], ..verdict(10) }],
            at(round),
            None,
            |_| false,
        );
        alerts.iter().next().unwrap().fired_at
    });
    assert_eq!(fired_at, [None, Some(at(1).to_wall()), Some(at(1).to_wall())]);
}

/// Only a whole hold of verdicts that could see, and left the finding out, resolves it.
#[test]
fn a_policy_that_is_missing_failed_or_undecided_never_resolves_an_alert() {
    const HOLD_ROUNDS: usize = 3;
    let mut resolved = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut alerts = Alerts::default();
        let mut clear_rounds = 0;
        for round in 0..200 {
            let mut verdicts = vec![verdict(HOLD_ROUNDS as u64 * 10)];
            let mut may_return = false;
            let is_clear = round % 20 >= 5 && rng.u8(..10) < 7;
            if round % 20 < 5 {
                verdicts[0].findings.push(finding("a"));
            } else if !is_clear {
                match rng.u8(..21) {
                    0..4 => verdicts[0].undecided.push(undecided(Labels::default())),
                    4..8 => verdicts[0].undecided.push(undecided(finding("a").labels)),
                    8..16 => {
                        may_return = true;
                        verdicts.clear();
                    }
                    16..20 => {
                        alerts = restarted(&alerts);
                        may_return = true;
                        verdicts.clear();
                    }
                    _ => verdicts.clear(),
                }
            }
            clear_rounds = if is_clear { clear_rounds + 1 } else { 0 };
            for change in alerts.advance(&verdicts, at(round), None, |_| may_return) {
                if change.alert.state == AlertState::Resolved {
                    assert!(clear_rounds > HOLD_ROUNDS, "seed {seed}, round {round}");
                    resolved += 1;
                }
            }
        }
    }
    assert!(resolved > 100, "{resolved}");
}

/// Broker 3 may be away until round 5. Returns whether `finding` is sent in rounds 0 and 5.
fn sent_during_and_after_a_stop(finding: Finding, own_node: i32, can_see: bool) -> [bool; 2] {
    let mut alerts = Alerts::default();
    let lease = StopLease { node_id: 3, silenced_until: at(5).to_wall(), ..StopLease::default() };
    alerts.plan_stops(&[lease], Some(own_node));
    let first = Verdict { findings: vec![finding], ..verdict(0) };
    let blind = Verdict { undecided: vec![undecided(Labels::default())], ..verdict(0) };
    [(0, &first), (5, if can_see { &first } else { &blind })].map(|(round, verdict)| {
        alerts.advance(std::slice::from_ref(verdict), at(round), None, |_| false);
        alerts.iter().any(Alert::should_notify)
    })
}

#[test]
fn another_nodes_maintenance_mutes_only_its_absence_and_only_until_it_ends() {
    for (muting, broker, is_muted) in [
        (Muting::Fleet, Some("3"), true),
        (Muting::Fleet, None, true),
        (Muting::Fleet, Some("2"), false),
        (Muting::Agent, None, false),
        (Muting::Never, None, false),
        (Muting::Never, Some("3"), false),
    ] {
        let labels = Labels::new(broker.map(|id| ("broker", id)));
        let finding = Finding { labels, muting: Some(muting), ..finding("") };
        for can_see in [true, false] {
            assert_eq!(
                sent_during_and_after_a_stop(finding.clone(), 1, can_see),
                [!is_muted, true]
            );
        }
        // The node's own maintenance is in its own state, which is more recent than the lease.
        assert_eq!(sent_during_and_after_a_stop(finding, 3, true), [true, true]);
    }
}
