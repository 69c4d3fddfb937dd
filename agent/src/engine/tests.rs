use super::*;
use crate::model::{AlertState, Certificate, Mode, Rule, Severity, Sight, Undecided};

const MINUTE: Duration = Duration::from_secs(60);

fn minute(count: u32) -> Timestamp {
    Timestamp::default() + MINUTE * count
}

fn refused() -> Sight {
    Sight::Blind { cause: "login".into(), reason: "login refused".into() }
}

/// One round a minute, each with the sight that is given. Returns the health and the changes of each.
fn watch(sights: &[Sight]) -> Vec<(Health, Vec<(AlertState, Severity)>)> {
    let mut engine = Engine::new(MINUTE, &Policies::default());
    let round = |(sight, count): (&Sight, u32)| {
        let snapshot = Snapshot { at: minute(count), sight: sight.clone(), ..Snapshot::default() };
        let outcome = engine.round(&snapshot);
        let changes =
            outcome.transitions.iter().map(|each| (each.alert.state, each.alert.severity));
        (outcome.health, changes.collect())
    };
    sights.iter().zip(1..).map(round).collect()
}

#[test]
fn blindness_is_unknown_at_once_a_warning_after_the_hold_and_critical_in_the_end() {
    let rounds = watch(&[vec![refused(); 16], vec![Sight::Clear; 2]].concat());
    assert_eq!(rounds[0], (Health::Unknown, vec![]));
    assert_eq!(rounds[1], (Health::Unknown, vec![(AlertState::Firing, Severity::Warning)]));
    assert_eq!(rounds[14], (Health::Unknown, vec![]));
    assert_eq!(rounds[15], (Health::Critical, vec![(AlertState::Firing, Severity::Critical)]));
    assert_eq!(rounds[17], (Health::Ok, vec![(AlertState::Resolved, Severity::Critical)]));
}

#[test]
fn a_broker_that_goes_away_neither_raises_nor_resolves_blindness() {
    let silent = vec![Sight::Silent { reason: "refused".into() }; 3];
    assert_eq!(watch(&silent), vec![(Health::Unknown, vec![]); 3]);
    assert_eq!(
        watch(&[vec![refused(); 2], silent].concat())[2..],
        vec![(Health::Unknown, vec![]); 3]
    );
}

#[test]
fn a_certificate_is_reported_in_its_last_thirty_days() {
    let mut engine = Engine::new(MINUTE, &Policies::default());
    let certificates =
        vec![Certificate { name: "jmx.cert_file".into(), expires: minute(31 * 1440) }];
    let mut alerts_on_day = |day: u32| {
        let certificates = certificates.clone();
        engine
            .round(&Snapshot { at: minute(day * 1440), certificates, ..Snapshot::default() })
            .alerts
    };
    assert_eq!(alerts_on_day(0), []);
    assert_eq!(
        alerts_on_day(2)[0].summary,
        "jmx.cert_file expires in 29 days, at 1970-02-01T00:00:00Z"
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
                .judge(&snapshot, &[], std::slice::from_ref(&verdict))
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
    let sights = [refused(), refused(), Sight::Clear, Sight::Clear];
    let round = |(sight, count)| {
        engine.round(&Snapshot { at: minute(count), sight, ..Snapshot::default() });
        let mut samples = engine.store().samples();
        let blind = samples.find(|each| each.labels.get("rule") == Some("blind")).unwrap();
        assert_eq!(&*blind.metric.name, "brokerguard.finding");
        blind.value
    };
    assert_eq!(sights.into_iter().zip(1..).map(round).collect::<Vec<_>>(), [0.0, 1.0, 1.0, 0.0]);
}

#[test]
fn a_restart_neither_ends_blindness_nor_makes_it_a_warning_again() {
    let snapshot = |count, sight| Snapshot { at: minute(count), sight, ..Snapshot::default() };
    let mut engine = Engine::new(MINUTE, &Policies::default());
    engine.round(&snapshot(0, refused()));
    let before = engine.round(&snapshot(15, refused())).alerts;

    let mut engine = Engine::new(MINUTE, &Policies::default());
    engine.resume(before, Vec::new(), Report::default());
    let silent = Sight::Silent { reason: "refused".into() };
    for (count, sight) in [(16, silent.clone()), (17, silent), (18, refused())] {
        let outcome = engine.round(&snapshot(count, sight));
        assert_eq!((outcome.health, outcome.transitions), (Health::Critical, vec![]));
    }
}
