use super::*;
use crate::{
    config::Config,
    model::{Mode, Rule, Severity, Undecided},
};

const ALLOWED: &str = "
    policy.p.allow = ['throttle-producer', 'resize-pool']
    remedy.throttleable = [
        { client_id = 'batch-*', floor = '64KiB' },
        { client_id = '*', user = 'etl', floor = 1000 },
    ]";

fn policies(text: &str) -> Policies {
    toml::from_str::<Config>(text).unwrap().policies()
}

fn wishing(mode: Mode, kind: &str, target: &[(&str, &str)], value: f64) -> Verdict {
    let target = Labels::new(target.iter().copied());
    let wish =
        Wish { rule: "r".into(), kind: kind.into(), target, value: Some(value), ..Wish::default() };
    let rules = [Rule::new("r", Severity::Warning)].into();
    Verdict { policy: "p".into(), mode, rules, wishes: vec![wish], ..Verdict::default() }
}

fn ruled(config: &str, verdict: Verdict) -> (Option<f64>, String) {
    let action =
        Wishes::default().advance(&[verdict], &policies(config), Timestamp::default()).remove(0);
    assert_eq!(action.state, Stage::Proposed);
    (action.value, action.obstacle.unwrap_or_default())
}

#[test]
fn only_a_listed_client_passes_and_only_down_to_its_floor() {
    let throttle = |target: &[_], rate| {
        ruled(ALLOWED, wishing(Mode::Enforce, "throttle-producer", target, rate))
    };
    assert_eq!(throttle(&[("client_id", "batch-1")], 500_000.5), (Some(500_000.0), String::new()));
    assert_eq!(throttle(&[("client_id", "batch-1")], 0.0), (Some(65_536.0), String::new()));
    assert_eq!(
        throttle(&[("client_id", "x"), ("user", "etl")], 1.0),
        (Some(1_000.0), String::new())
    );
    for unlisted in [&[("client_id", "payments")][..], &[("user", "etl")], &[]] {
        assert!(throttle(unlisted, 1e6).1.contains("remedy.throttleable"), "{unlisted:?}");
    }
    let own = [("client_id", "__remote_log_metadata_client_1_producer"), ("user", "etl")];
    assert!(throttle(&own, 1e6).1.contains("never throttled"));
}

#[test]
fn a_wish_needs_both_leave_and_enforce_and_a_sensible_value() {
    let resize = |config, mode, threads| {
        ruled(config, wishing(mode, "resize-pool", &[("pool", "copier")], threads)).1
    };
    assert_eq!(resize(ALLOWED, Mode::Enforce, 20.0), "");
    assert_eq!(resize(ALLOWED, Mode::Observe, 20.0), "policy.p.mode is observe, not enforce");
    assert_eq!(resize("", Mode::Enforce, 20.0), "policy.p.allow does not list resize-pool");
    assert_eq!(resize(ALLOWED, Mode::Enforce, 0.5), "resize-pool needs a value of 1 or more");
}

#[test]
fn a_wish_outlasts_blindness_and_ends_after_the_hold() {
    let stating = wishing(Mode::Enforce, "resize-pool", &[], 20.0);
    let quiet = Verdict { wishes: Vec::new(), ..stating.clone() };
    let undecided =
        vec![Undecided { rule: "r".into(), labels: Labels::default(), reason: String::new() }];
    let blind = Verdict { undecided, ..quiet.clone() };

    let (mut wishes, policies) = (Wishes::default(), policies(ALLOWED));
    let mut at = |second: u64, verdict: &Verdict| {
        let now = Timestamp::from_millis(second * 1000);
        wishes.advance(std::slice::from_ref(verdict), &policies, now).pop()
    };
    let first = at(0, &stating).unwrap();
    let held = at(3_600, &blind).unwrap();
    assert_eq!(
        (held.id, first.obstacle.is_some(), held.obstacle.is_some()),
        (first.id, false, true)
    );
    assert!(at(3_610, &quiet).is_some() && at(3_639, &quiet).is_some());
    assert_eq!(at(3_640, &quiet), None);
}

#[test]
fn an_unknown_action_in_allow_is_refused_with_the_near_miss() {
    let invalid = policies("policy.p.allow = ['resize-pol']").check().unwrap_err();
    assert_eq!(invalid.key, "policy.p.allow");
    assert!(invalid.message.contains("did you mean \"resize-pool\""), "{invalid}");
}
