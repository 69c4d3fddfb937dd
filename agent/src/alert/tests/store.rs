use std::{fs, time::Duration};

use super::lagging;
use crate::{
    alert::{
        messages::NotificationLog,
        store::{AlertStore, SaveError},
    },
    model::{Alert, Muting},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_FORMAT: &str = include_str!("format-1.json");

#[test]
fn the_first_format_opens() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("alerts.json"), FIRST_FORMAT).unwrap();
    let saved = AlertStore::open(folder.path()).unwrap().read(Clone::clone);
    let alert = &saved.alerts[0];
    assert_eq!(alert.identity(), r#"replica-health/broker-down{broker="3"}"#);
    assert_eq!(
        (alert.should_notify(), alert.muting, alert.held_seconds),
        (true, Muting::Fleet, 30.0)
    );
    assert_eq!(saved.maintenance.unwrap().until.to_string(), "2026-01-01T01:00:00Z");
    let log = NotificationLog::resume(saved.logs["sha256:00"].clone());
    assert_eq!(log.queued(), 1);
}

#[test]
fn a_damaged_or_later_file_is_kept_aside_with_a_warning() {
    for text in [&FIRST_FORMAT[..200], "", &FIRST_FORMAT.replace("\"format\": 1", "\"format\": 2")]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("alerts.json"), text).unwrap();
        let store = AlertStore::open(folder.path()).unwrap();
        assert!(store.problems()[0].ends_with("alerts.json.damaged"));
        assert_eq!(fs::read_to_string(folder.path().join("alerts.json.damaged")).unwrap(), text);
        assert_eq!(store.read(|saved| saved.alerts.len()), 0);
    }
}

#[test]
fn it_is_written_only_when_more_than_the_wording_changes() {
    let folder = tempfile::tempdir().unwrap();
    let store = AlertStore::open(folder.path()).unwrap();
    let on_disk_after = |alerts: &[Alert]| {
        store.save_alerts(alerts);
        store.wait(TIMEOUT).unwrap();
        AlertStore::open(folder.path()).unwrap().read(|saved| saved.alerts.clone())
    };
    assert_eq!(on_disk_after(&[lagging("a")]), [lagging("a")]);
    assert_eq!(on_disk_after(&[Alert { summary: "more".into(), ..lagging("a") }]), [lagging("a")]);
    assert_eq!(on_disk_after(&[]), []);
}

#[test]
fn a_write_that_fails_is_reported_and_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let state_dir = folder.path().join("state");
    fs::write(&state_dir, "in the way").unwrap();
    let store = AlertStore::open(&state_dir).unwrap();
    store.save_alerts(&[lagging("a")]);
    assert!(matches!(store.wait(TIMEOUT), Err(SaveError::Write { .. })));
    assert_eq!(store.problems().len(), 1);

    fs::remove_file(&state_dir).unwrap();
    store.save_alerts(&[lagging("b")]);
    store.wait(TIMEOUT).unwrap();
    assert!(store.problems().is_empty());
}
