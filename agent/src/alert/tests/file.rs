use std::{fs, time::Duration};

use super::lagging;
use crate::{
    alert::{file::Keeper, webhook::Ledger},
    model::{Alert, Muting},
};

const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_FORMAT: &str = include_str!("format-1.json");

#[test]
fn the_first_format_opens() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("alerts.json"), FIRST_FORMAT).unwrap();
    let saved = Keeper::open(folder.path()).unwrap().read(Clone::clone);
    let alert = &saved.alerts[0];
    assert_eq!(alert.identity(), r#"replica-health/broker-down{broker="3"}"#);
    assert_eq!((alert.is_told(), alert.muting, alert.held_seconds), (true, Muting::Fleet, 30.0));
    assert_eq!(saved.maintenance.unwrap().until.to_string(), "2026-01-01T01:00:00Z");
    let ledger = Ledger::resume(saved.webhooks["sha256:00"].clone());
    assert_eq!(ledger.owed(), 1);
}

#[test]
fn a_damaged_or_later_file_is_kept_aside_and_said() {
    for text in [&FIRST_FORMAT[..200], "", &FIRST_FORMAT.replace("\"format\": 1", "\"format\": 2")]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("alerts.json"), text).unwrap();
        let keeper = Keeper::open(folder.path()).unwrap();
        assert!(keeper.problems()[0].ends_with("alerts.json.damaged"));
        assert_eq!(fs::read_to_string(folder.path().join("alerts.json.damaged")).unwrap(), text);
        assert_eq!(keeper.read(|saved| saved.alerts.len()), 0);
    }
}

#[test]
fn it_is_written_only_when_more_than_the_wording_changes() {
    let folder = tempfile::tempdir().unwrap();
    let keeper = Keeper::open(folder.path()).unwrap();
    let on_disk_after = |alerts: &[Alert]| {
        keeper.keep_alerts(alerts);
        keeper.wait(PATIENCE).unwrap();
        Keeper::open(folder.path()).unwrap().read(|saved| saved.alerts.clone())
    };
    assert_eq!(on_disk_after(&[lagging("a")]), [lagging("a")]);
    assert_eq!(on_disk_after(&[Alert { summary: "more".into(), ..lagging("a") }]), [lagging("a")]);
    assert_eq!(on_disk_after(&[]), []);
}

#[test]
fn a_write_that_fails_is_said_and_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let state_dir = folder.path().join("state");
    fs::write(&state_dir, "in the way").unwrap();
    let keeper = Keeper::open(&state_dir).unwrap();
    keeper.keep_alerts(&[lagging("a")]);
    assert_eq!(keeper.wait(PATIENCE).err(), keeper.problems().pop());
    assert!(keeper.problems()[0].starts_with("cannot write"));

    fs::remove_file(&state_dir).unwrap();
    keeper.keep_alerts(&[lagging("b")]);
    assert_eq!((keeper.wait(PATIENCE), keeper.problems()), (Ok(()), vec![]));
}
