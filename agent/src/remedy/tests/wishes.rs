use super::*;
use crate::{
    model::{ActionState, Node, Stage, Undecided},
    remedy::{Agenda, Report, Wishes},
    series::{Store, Timestamp},
};

const ALLOWED: &str = "
    policy.p.allow = ['throttle-producer', 'resize-pool', 'shed-leaders', 'limit-remote-fetch', 'run-hook']
    remedy.hook.page.command = ['/bin/true']
    remedy.throttleable = [
        { client_id = 'batch-*', floor = '64KiB' },
        { client_id = '*', user = 'etl', floor = 1000 },
    ]";

fn advance(wishes: &mut Wishes, text: &str, verdict: Verdict, second: u64) -> Agenda {
    let now = Timestamp::from_millis(second * 1000);
    wishes.advance(&[verdict], &config(text).policies(), &Node::default(), &Store::default(), now)
}

fn ruled(text: &str, mode: Mode, wish: Wish) -> (Stage, Option<f64>, String) {
    let agenda = advance(&mut Wishes::default(), text, verdict(mode, vec![wish]), 0);
    let action = Report::default().actions(&agenda).remove(0);
    (action.state, action.value, action.obstacle.unwrap_or_default())
}

#[test]
fn only_a_listed_client_passes_and_only_down_to_its_floor() {
    let ruled =
        |target: &[_], rate| ruled(ALLOWED, Mode::Enforce, wish("throttle-producer", target, rate));
    let passes = |rate| (Stage::Proposed, Some(rate), String::new());
    assert_eq!(ruled(&[("client_id", "batch-1")], 500_000), passes(500_000.0));
    assert_eq!(ruled(&[("client_id", "batch-1")], 0), passes(65_536.0));
    assert_eq!(ruled(&[("client_id", "x"), ("user", "etl")], 1), passes(1_000.0));
    for unlisted in [&[("client_id", "payments")][..], &[("user", "etl")], &[]] {
        let (stage, _, why) = ruled(unlisted, 1_000_000);
        assert!(stage == Stage::Refused && why.contains("remedy.throttleable"), "{unlisted:?}");
    }
    for own in ["__remote_log_metadata_client_1_producer", "brokerguard"] {
        assert!(ruled(&[("client_id", own), ("user", "etl")], 1).2.contains("never throttled"));
    }
}

#[test]
fn a_wish_needs_both_leave_and_enforce_and_is_brought_within_bounds() {
    let resize = |text, mode, threads| ruled(text, mode, wish("resize-pool", &[], threads)).2;
    assert_eq!(resize(ALLOWED, Mode::Enforce, 20), "");
    assert_eq!(resize(ALLOWED, Mode::Observe, 20), "policy.p.mode is observe, not enforce");
    assert_eq!(resize("", Mode::Enforce, 20), "policy.p.allow does not list resize-pool");
    assert_eq!(resize(ALLOWED, Mode::Enforce, 0), "resize-pool needs a value of 1 or more");

    let ruled = |wish| ruled(ALLOWED, Mode::Enforce, wish);
    assert_eq!(ruled(wish("shed-leaders", &[], 500)).1, Some(30.0));
    assert_eq!(ruled(wish("limit-remote-fetch", &[], 1)).1, Some(1_048_576.0));
    assert!(ruled(wish("run-hook", &[("hook", "pager")], 0)).2.contains("did you mean \"page\""));
}

#[test]
fn a_wish_outlasts_blindness_and_ends_after_the_hold() {
    let stating = verdict(Mode::Enforce, vec![wish("resize-pool", &[], 20)]);
    let quiet = verdict(Mode::Enforce, Vec::new());
    let undecided =
        vec![Undecided { rule: "r".into(), labels: Labels::default(), reason: String::new() }];
    let blind = Verdict { undecided, ..quiet.clone() };

    let mut wishes = Wishes::default();
    let mut at = |second, verdict: &Verdict| {
        Report::default().actions(&advance(&mut wishes, ALLOWED, verdict.clone(), second)).pop()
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
    let want = advance(&mut Wishes::default(), ALLOWED, stating, 0).items.remove(0).want;
    let mut wishes = Wishes::default();
    wishes.resume(vec![want.clone()]);
    for (second, stage, kept) in
        [(0, Stage::Proposed, 1), (60, Stage::Proposed, 1), (90, Stage::Active, 0)]
    {
        wishes.note_shown(&[ActionState {
            expires: Some(Timestamp::default()),
            ..want.state(stage, None)
        }]);
        assert_eq!(
            advance(&mut wishes, ALLOWED, verdict(Mode::Enforce, vec![]), second).items.len(),
            kept
        );
    }
}

#[test]
fn a_policy_that_fails_to_load_keeps_its_wishes_and_one_that_is_gone_does_not() {
    let mut wishes = Wishes::default();
    advance(&mut wishes, ALLOWED, verdict(Mode::Enforce, vec![wish("resize-pool", &[], 20)]), 0);
    for (failed, kept) in [("p", 1), ("another", 0)] {
        wishes.failed_policies = vec![failed.into()];
        assert_eq!(advance(&mut wishes, ALLOWED, Verdict::default(), 3_600).items.len(), kept);
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_key_and_the_fix() {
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
