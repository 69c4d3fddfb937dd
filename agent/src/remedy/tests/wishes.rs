use std::{collections::BTreeMap, sync::Arc};

use super::{fleet::Fleet, *};
use crate::{
    model::{ActionState, Node, Stage, Undecided},
    remedy::{ActionRequest, DesiredState, ReconcilerReport, Wishes},
    series::{Store, Timestamp},
};

const ALLOWED: &str = "
    policy.p.allow = ['throttle-producer', 'resize-pool', 'shed-leaders', 'limit-remote-fetch', 'run-hook']
    remedy.hook.page.command = ['/bin/true']
    remedy.throttleable = [
        { client_id = 'batch-*', floor = '64KiB' },
        { client_id = '*', user = 'etl', floor = 1000 },
    ]";

fn advance(wishes: &mut Wishes, text: &str, verdict: Verdict, second: u64) -> DesiredState {
    let now = Timestamp::from_millis(second * 1000);
    wishes.advance(
        &[verdict],
        &config(text).policies(),
        &Node::default(),
        &Store::default(),
        now,
        |_| false,
    )
}

fn ruled(text: &str, mode: Mode, wish: Wish) -> (Stage, Option<f64>, String) {
    let desired = advance(&mut Wishes::default(), text, verdict(mode, vec![wish]), 0);
    let action = ReconcilerReport::default().actions(&desired).remove(0);
    (action.state, action.value, action.obstacle.unwrap_or_default())
}

fn refusal(client: &[(&str, &str)]) -> String {
    config(ALLOWED).remedy.floor(&Labels::new(client.iter().copied())).unwrap_err().to_string()
}

#[test]
fn only_a_listed_client_is_throttled_down_to_its_floor() {
    let ruled =
        |target: &[_], rate| ruled(ALLOWED, Mode::Enforce, wish("throttle-producer", target, rate));
    let passes = |rate| (Stage::Proposed, Some(rate), String::new());
    assert_eq!(ruled(&[("client_id", "batch-1")], 500_000), passes(500_000.0));
    assert_eq!(ruled(&[("client_id", "batch-1")], 0), passes(65_536.0));
    assert_eq!(ruled(&[("client_id", "x"), ("user", "etl")], 1), passes(1_000.0));
    for unlisted in [&[("client_id", "payments")][..], &[("user", "etl")], &[]] {
        let (stage, _, why) = ruled(unlisted, 1_000_000);
        assert_eq!((stage, why), (Stage::Refused, refusal(unlisted)));
    }
    for own in ["__remote_log_metadata_client_1_producer", "brokerguard"] {
        let client = [("client_id", own), ("user", "etl")];
        assert_eq!(ruled(&client, 1).2, refusal(&client));
    }
}

#[test]
fn the_gate_names_what_holds_a_wish_back() {
    let resize = |text, mode, threads| ruled(text, mode, wish("resize-pool", &[], threads)).2;
    assert_eq!(resize(ALLOWED, Mode::Enforce, 20), "");
    assert_eq!(resize(ALLOWED, Mode::Observe, 20), "policy.p.mode is observe, not enforce");
    assert_eq!(resize("", Mode::Enforce, 20), "policy.p.allow does not list resize-pool");
    assert_eq!(resize(ALLOWED, Mode::Enforce, 0), "resize-pool needs a value of 1 or more");
}

#[test]
fn a_wish_is_brought_within_bounds() {
    let ruled = |wish| ruled(ALLOWED, Mode::Enforce, wish);
    assert_eq!(ruled(wish("shed-leaders", &[], 500)).1, Some(30.0));
    assert_eq!(ruled(wish("limit-remote-fetch", &[], 1)).1, Some(1_048_576.0));
    assert!(ruled(wish("run-hook", &[("hook", "pager")], 0)).2.contains("did you mean \"page\""));
}

#[test]
fn a_wish_ends_only_after_a_hold_in_which_its_policy_could_see() {
    let stating = verdict(Mode::Enforce, vec![wish("resize-pool", &[], 20)]);
    let quiet = verdict(Mode::Enforce, Vec::new());
    let undecided =
        vec![Undecided { rule: "r".into(), labels: Labels::default(), reason: String::new() }];
    let blind = Verdict { undecided, ..quiet.clone() };

    let mut wishes = Wishes::default();
    let mut at = |second, verdict: &Verdict| {
        ReconcilerReport::default()
            .actions(&advance(&mut wishes, ALLOWED, verdict.clone(), second))
            .pop()
    };
    let (first, held) = (at(0, &stating).unwrap(), at(3_600, &blind).unwrap());
    assert_eq!(
        (held.id, first.obstacle.is_some(), held.obstacle.is_some()),
        (first.id, false, true)
    );
    assert!(at(3_610, &quiet).is_some() && at(3_639, &quiet).is_some());
    assert_eq!(at(3_640, &quiet), None);
}

#[test]
fn the_hold_of_an_earlier_runs_wish_waits_until_its_action_is_back_in_force() {
    let stating = verdict(Mode::Enforce, vec![wish("resize-pool", &[], 20)]);
    let request = advance(&mut Wishes::default(), ALLOWED, stating, 0).wished.remove(0).request;
    let mut wishes = Wishes::default();
    wishes.resume(vec![request.clone()]);
    for (second, stage, kept) in
        [(0, Stage::Proposed, 1), (60, Stage::Proposed, 1), (90, Stage::Active, 0)]
    {
        wishes.note_shown(&[ActionState {
            expires: Some(Timestamp::default()),
            ..request.state(stage, None)
        }]);
        assert_eq!(
            advance(&mut wishes, ALLOWED, verdict(Mode::Enforce, vec![]), second).wished.len(),
            kept
        );
    }
}

#[test]
fn a_missing_policy_keeps_its_wishes_only_if_it_failed_to_load() {
    let mut wishes = Wishes::default();
    advance(&mut wishes, ALLOWED, verdict(Mode::Enforce, vec![wish("resize-pool", &[], 20)]), 0);
    for (failed, kept) in [("p", 1), ("another", 0)] {
        let (policies, now) = (config(ALLOWED).policies(), Timestamp::from_millis(3_600_000));
        let desired =
            wishes.advance(&[], &policies, &Node::default(), &Store::default(), now, |name| {
                name == failed
            });
        assert_eq!(desired.wished.len(), kept);
    }
}

#[test]
fn past_the_limit_the_least_important_wishes_are_dropped() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rules: Arc<[Rule]> = Severity::ALL.map(|it| Rule::new(it.to_string(), it)).into();
        let undecided = Vec::from_iter(rules.iter().map(|rule| Undecided {
            rule: rule.name.clone(),
            labels: Labels::default(),
            reason: String::new(),
        }));
        // By client: whether it is in force, whether it may be applied, and its severity.
        let mut held = BTreeMap::<String, (bool, bool, Severity)>::new();
        let (mut wishes, mut in_force, mut dropped_in_all) = (Wishes::default(), Vec::new(), 0);
        for round in 0..4 {
            let mut last_wished = Vec::new();
            for number in 0..rng.usize(300..700) {
                let (is_listed, severity) = (rng.u8(..4) > 0, Severity::ALL[rng.usize(..3)]);
                let client =
                    format!("{}-{round}-{number}", if is_listed { "batch" } else { "shop" });
                last_wished
                    .push(Wish { rule: severity.to_string().into(), ..throttle(&client, 1) });
                held.insert(client, (false, is_listed, severity));
            }
            let (rules, undecided) = (rules.clone(), undecided.clone());
            let verdict = Verdict { rules, undecided, ..verdict(Mode::Enforce, last_wished) };
            wishes.note_shown(&in_force);
            let desired = advance(&mut wishes, ALLOWED, verdict, round);

            let client =
                |request: &ActionRequest| request.target.get("client_id").unwrap().to_owned();
            let kept = BTreeMap::from_iter(
                desired
                    .wished
                    .iter()
                    .map(|each| held.remove_entry(&client(&each.request)).unwrap()),
            );
            let dropped = std::mem::replace(&mut held, kept);
            assert_eq!(held.len(), (held.len() + dropped.len()).min(1_000), "seed {seed}");
            assert!(dropped.values().max() <= held.values().min(), "seed {seed}");
            assert_eq!(desired.dropped, dropped.len(), "seed {seed}");
            dropped_in_all += dropped.len();

            let applied = &desired.wished[rng.usize(..desired.wished.len())].request;
            in_force.push(applied.state(Stage::Active, None));
            held.get_mut(&client(applied)).unwrap().0 = true;
        }
        assert!(dropped_in_all > 0, "seed {seed}");
    }
}

#[test]
fn the_number_of_wishes_that_found_no_room_is_shown() {
    let mut fleet = Fleet::of(1);
    fleet.agent(0).wishes = (0..1_007).map(|it| throttle(&format!("shop-{it}"), 1)).collect();
    fleet.run(3);
    let warnings = fleet.agent(0).report.warnings.clone();
    assert!(warnings.iter().any(|it| it.contains("ignores 7 more")), "{warnings:?}");
}

#[test]
fn a_bad_setting_is_refused_with_advice() {
    for (text, key, fix) in [
        ("policy.p.allow = ['resize-pol']", "policy.p.allow", "did you mean \"resize-pool\""),
        ("remedy.lease = '1s'", "remedy.lease", "from 10s"),
        ("remedy.budget = 0", "remedy.budget", "from 1"),
        ("remedy.topic = 'a b'", "remedy.topic", "letters"),
        ("remedy.hook.x.command = ['rm -rf /tmp/x']", "remedy.hook.x.command", "full path"),
        ("remedy.hook.x.command = []", "remedy.hook.x.command", "full path"),
        ("remedy.hook.x = { command = ['/a'], timeout = '1h' }", "remedy.hook.x.timeout", "5m"),
    ] {
        let invalid = config(text).policies().check().unwrap_err();
        assert!(invalid.key == key && invalid.message.contains(fix), "{invalid}");
    }
}
