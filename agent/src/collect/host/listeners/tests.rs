use std::io::{self, ErrorKind};

use super::*;
use crate::{collect::round::FakeRound, series::WallTime};

const STARTED: Subject = Subject { pid: 7, has_started: true, wants_certificates: true };
const INTERVAL: Duration = Duration::from_secs(10);

fn surveyed(subject: Subject, outcome: Result<Found, SurveyError>) -> Listeners {
    let surveyed = Some((Timestamp::default(), subject));
    let mut listeners = Listeners { surveyed, ..Listeners::default() };
    listeners.adopt(outcome);
    listeners
}

fn found(peeked: Result<SentChain, PeekError>) -> Result<Found, SurveyError> {
    let endpoint = Endpoint { name: "SSL".into(), bound: ([127, 0, 0, 1], 0).into(), is_tls: true };
    Ok(Found { endpoints: vec![endpoint], certificates: [("SSL".into(), peeked)].into() })
}

/// It expired at the start of 1971.
fn expired() -> Result<SentChain, PeekError> {
    let [issued, expires] = [0, 365 * 86_400_000].map(WallTime::from_millis);
    Ok(SentChain { leaf: Certificate { name: "SSL".into(), issued, expires }, issuer: None })
}

fn silence() -> Result<SentChain, PeekError> {
    Err(io::Error::from(ErrorKind::TimedOut).into())
}

/// Returns the lifetimes, or `None` if one is unknown.
fn lifetimes(listeners: &mut Listeners) -> Option<Vec<f64>> {
    let mut known = None;
    FakeRound::default().run(|round| {
        let readings = listeners.readings(round).readings;
        let reading = readings.iter().find(|it| &*it.metric.name == LIFETIME && it.gap().is_none());
        known = reading.map(|reading| reading.values.iter().map(|&(_, value)| value).collect());
        SourceOutput::default()
    });
    known
}

#[test]
fn the_time_left_is_negative_after_the_expiry() {
    let mut fake = FakeRound::default();
    let mut age = 0.0;
    fake.run(|round| {
        let expires = round.at.to_wall() - Duration::from_secs(5);
        age = round.at.to_wall().since(expires).as_secs_f64();
        let issuer = Certificate { name: "SSL".into(), issued: expires, expires };
        let leaf = Certificate { expires: expires + Duration::from_secs(60), ..issuer.clone() };
        surveyed(STARTED, found(Ok(SentChain { leaf, issuer: Some(issuer) }))).readings(round)
    });
    let [leaf, issuer] = ["leaf", "issuer"]
        .map(|kind| fake.value(REMAINING, &[("certificate", kind), ("listener", "SSL")]).unwrap());
    assert!(issuer < 0.0 && (issuer + age).abs() < 1.0, "{issuer}");
    assert!((leaf - issuer - 60.0).abs() < 1.0, "{leaf}");
}

#[test]
fn a_silent_listener_is_unknown_or_keeps_its_last_certificate() {
    let mut listeners = surveyed(STARTED, found(silence()));
    assert_eq!((lifetimes(&mut listeners), listeners.warnings.len()), (None, 1));
    listeners.adopt(found(expired()));
    listeners.adopt(found(silence()));
    assert_eq!(lifetimes(&mut listeners), Some(vec![365.0 * 86_400.0]));
    assert!(listeners.warnings.is_empty());
}

#[test]
fn listeners_are_absent_only_where_the_set_up_hides_them() {
    let starting = Subject { has_started: false, ..STARTED };
    for (subject, error, expected) in [
        (STARTED, SurveyError::ClosedFile, Some(Vec::new())),
        (STARTED, SurveyError::OtherNamespace, Some(Vec::new())),
        (STARTED, SurveyError::NotTold, None),
        (starting, SurveyError::OtherNamespace, None),
    ] {
        assert_eq!(lifetimes(&mut surveyed(subject, Err(error))), expected, "{error}");
    }
    let mut listeners = surveyed(STARTED, found(expired()));
    listeners.adopt(Err(SurveyError::OtherNamespace));
    assert_eq!(lifetimes(&mut listeners), None, "a certificate that was seen does not vanish");
}

#[test]
fn only_silence_and_a_restart_bring_the_next_survey_forward() {
    let first_round_due = |peeked, subject| {
        let listeners = surveyed(STARTED, found(peeked));
        let at = |round: u32| Timestamp::default() + INTERVAL * round;
        (1..100).find(|&round| listeners.is_due(at(round), subject, INTERVAL))
    };
    assert_eq!(first_round_due(expired(), STARTED), Some(30));
    assert_eq!(first_round_due(Err(rustls::Error::DecryptError.into()), STARTED), Some(30));
    assert_eq!(first_round_due(silence(), STARTED), Some(6));
    assert_eq!(first_round_due(expired(), Subject { pid: 8, ..STARTED }), Some(1));
}
