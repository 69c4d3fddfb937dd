use super::*;
use crate::model::{
    AlertState, Certificate, Mode, Rule, Severity, SourceHealth, Sources, Undecided,
};

const MINUTE: Duration = Duration::from_secs(60);

fn minute(count: u32) -> Timestamp {
    Timestamp::default() + MINUTE * count
}

fn round_of(engine: &mut Engine, snapshot: &Snapshot) -> Outcome {
    engine.evaluate(&RoundInput::new(snapshot))
}

fn jmx(health: SourceHealth) -> Sources {
    [(DataSource::Jmx, health)].into()
}

fn refused() -> SourceHealth {
    SourceHealth::Unreadable { cause: "login".into(), reason: "login refused".into() }
}

/// One round a minute, each with the JMX health that is given. Returns the health and the changes of each.
fn watch(healths: &[SourceHealth]) -> Vec<(Health, Vec<(AlertState, Severity)>)> {
    let mut engine = Engine::new(MINUTE, &Policies::default());
    let round = |(health, count): (&SourceHealth, u32)| {
        let snapshot =
            Snapshot { at: minute(count), sources: jmx(health.clone()), ..Snapshot::default() };
        let outcome = round_of(&mut engine, &snapshot);
        let changes =
            outcome.transitions.iter().map(|each| (each.alert.state, each.alert.severity));
        (outcome.health, changes.collect())
    };
    healths.iter().zip(1..).map(round).collect()
}

#[test]
fn blindness_is_unknown_at_once_a_warning_after_the_hold_and_critical_in_the_end() {
    let rounds = watch(&[vec![refused(); 16], vec![SourceHealth::Up; 2]].concat());
    assert_eq!(rounds[0], (Health::Unknown, vec![]));
    assert_eq!(rounds[1], (Health::Unknown, vec![(AlertState::Firing, Severity::Warning)]));
    assert_eq!(rounds[14], (Health::Unknown, vec![]));
    assert_eq!(rounds[15], (Health::Critical, vec![(AlertState::Firing, Severity::Critical)]));
    assert_eq!(rounds[17], (Health::Ok, vec![(AlertState::Resolved, Severity::Critical)]));
}

#[test]
fn a_broker_that_goes_away_neither_raises_nor_resolves_blindness() {
    let silent = vec![SourceHealth::Unreachable { reason: "refused".into() }; 3];
    assert_eq!(watch(&silent), vec![(Health::Unknown, vec![]); 3]);
    assert_eq!(
        watch(&[vec![refused(); 2], silent].concat())[2..],
        vec![(Health::Unknown, vec![]); 3]
    );
}

#[test]
fn a_finding_counts_for_the_broker_that_it_names_or_else_for_this_node() {
    let firing = |key, value| Alert {
        labels: crate::series::Labels::new([(key, value)]),
        state: AlertState::Firing,
        ..Alert::default()
    };
    let about = [("broker", "2"), ("topic", "a"), ("topic", "b"), ("group", "billing")];
    let alerts = about.map(|(key, value)| firing(key, value)).into();
    let [.., by_broker] =
        outcome_metrics::readings(&Outcome { alerts, ..Outcome::default() }, 0, Some(1));
    let counts = by_broker.values.iter().map(|(labels, count)| (labels.get("broker"), *count));
    assert_eq!(Vec::from_iter(counts), [(Some("1"), 2.0), (Some("2"), 1.0)]);
}

fn certificate_until_day(day: u32) -> Certificate {
    Certificate {
        name: "jmx.cert_file".into(),
        issued: minute(0).to_wall(),
        expires: minute(day * 1440).to_wall(),
    }
}

#[test]
fn a_certificate_alert_ends_only_when_a_renewed_certificate_is_seen() {
    let seen = |count: u32, day| Snapshot {
        at: minute(360 * 1440 + count),
        certificates: vec![certificate_until_day(day)],
        ..Snapshot::default()
    };
    let mut engine = Engine::new(MINUTE, &Policies::default());
    round_of(&mut engine, &seen(0, 365));
    let before = round_of(&mut engine, &seen(1, 365)).alerts;

    let mut engine = Engine::new(MINUTE, &Policies::default());
    engine.resume(before, Vec::new(), ReconcilerReport::default());
    for count in 2..10 {
        let health = SourceHealth::Unreachable { reason: "refused".into() };
        let away = Snapshot { sources: jmx(health), certificates: Vec::new(), ..seen(count, 365) };
        assert_eq!(round_of(&mut engine, &away).transitions, []);
    }
    round_of(&mut engine, &seen(10, 730));
    assert_eq!(
        round_of(&mut engine, &seen(11, 730)).transitions[0].alert.state,
        AlertState::Resolved
    );
}

#[test]
fn a_certificate_is_reported_in_its_last_three_weeks() {
    let mut engine = Engine::new(MINUTE, &Policies::default());
    let certificates = vec![certificate_until_day(365)];
    let mut alerts_on_day = |day: u32| {
        let certificates = certificates.clone();
        round_of(
            &mut engine,
            &Snapshot { at: minute(day * 1440), certificates, ..Snapshot::default() },
        )
        .alerts
    };
    assert_eq!(alerts_on_day(343), []);
    assert_eq!(
        alerts_on_day(345)[0].summary,
        "jmx.cert_file expires in 20 days, at 1971-01-01T00:00:00Z"
    );
}

#[test]
fn a_rule_that_stays_undecided_past_its_window_is_blindness_unless_it_is_in_shadow() {
    let first_finding = |mode| {
        let verdict = Verdict {
            policy: "lag".into(),
            mode,
            rules: [Rule::new("growing", Severity::Warning)].into(),
            undecided: vec![Undecided {
                rule: "growing".into(),
                labels: Default::default(),
                reason: "no ACL".into(),
            }],
            ..Verdict::default()
        };
        let mut check = SelfCheck::default();
        (0..60).find(|&count| {
            let snapshot = Snapshot { at: minute(count), ..Snapshot::default() };
            !check
                .judge(&RoundInput::new(&snapshot), &[], std::slice::from_ref(&verdict), false)
                .unwrap()
                .findings
                .is_empty()
        })
    };
    assert_eq!(first_finding(Mode::Observe), Some(20));
    assert_eq!(first_finding(Mode::Shadow), None);
}

#[test]
fn a_finding_is_a_series_that_returns_to_zero() {
    let mut engine = Engine::new(MINUTE, &Policies::default());
    let healths = [refused(), refused(), SourceHealth::Up, SourceHealth::Up];
    let round = |(health, count)| {
        round_of(
            &mut engine,
            &Snapshot { at: minute(count), sources: jmx(health), ..Snapshot::default() },
        );
        let mut samples = engine.store().samples();
        let blind = samples.find(|each| each.labels.get("rule") == Some("blind")).unwrap();
        assert_eq!(&*blind.metric.name, "brokerguard.finding");
        blind.value
    };
    assert_eq!(healths.into_iter().zip(1..).map(round).collect::<Vec<_>>(), [0.0, 1.0, 1.0, 0.0]);
}

#[test]
fn a_restart_neither_ends_blindness_nor_makes_it_a_warning_again() {
    let snapshot =
        |count, health| Snapshot { at: minute(count), sources: jmx(health), ..Snapshot::default() };
    let mut engine = Engine::new(MINUTE, &Policies::default());
    round_of(&mut engine, &snapshot(0, refused()));
    let before = round_of(&mut engine, &snapshot(15, refused())).alerts;

    let mut engine = Engine::new(MINUTE, &Policies::default());
    engine.resume(before, Vec::new(), ReconcilerReport::default());
    let silent = SourceHealth::Unreachable { reason: "refused".into() };
    for (count, health) in [(16, silent.clone()), (17, silent), (18, refused())] {
        let outcome = round_of(&mut engine, &snapshot(count, health));
        assert_eq!((outcome.health, outcome.transitions), (Health::Critical, vec![]));
    }
}

#[test]
fn a_policy_that_fails_in_shadow_notifies_nobody() {
    let should_notify = |name: &str, mode| {
        let state = crate::model::PolicyState::Failed;
        let error = Some("it trapped".into());
        let policy = PolicyStatus { name: name.into(), state, mode, error, ..Default::default() };
        let (mut check, mut alerts) = (SelfCheck::default(), Alerts::default());
        check.tune(&Policies::default());
        for count in 0..2 {
            let snapshot = Snapshot { at: minute(count), ..Snapshot::default() };
            let verdict = check
                .judge(&RoundInput::new(&snapshot), std::slice::from_ref(&policy), &[], false)
                .unwrap();
            alerts.advance(&[verdict], snapshot.at, None, |_| false);
        }
        alerts.iter().find(|alert| alert.state == AlertState::Firing).unwrap().should_notify()
    };
    assert!(!should_notify("trial", Mode::Shadow));
    assert!(should_notify("trial", Mode::Observe));
    assert!(should_notify("nameless.wasm", Mode::Shadow));
}

#[test]
fn maintenance_mutes_blindness_only_if_a_restart_explains_it() {
    let is_muted = |cause: &str| {
        let mut engine = Engine::new(MINUTE, &Policies::default());
        let maintenance = Some(Maintenance { until: minute(60), ..Maintenance::default() });
        let health = SourceHealth::Unreadable { cause: cause.into(), reason: String::new() };
        let snapshot = Snapshot { sources: jmx(health), ..Snapshot::default() };
        engine.evaluate(&RoundInput { maintenance, ..RoundInput::new(&snapshot) }).alerts[0].muted
    };
    assert_eq!([is_muted("silent"), is_muted("login")], [true, false]);
}
