//! What becomes of the queue at a reload, a stop and a crash.

use std::{fs, thread};

use super::*;
use crate::model::Alert;

fn push_rounds(fixture: &mut Fixture, count: u32) {
    let io = metric("kafka.network.io", Kind::Counter, Scope::Broker);
    for _ in 0..count {
        fixture.push(&[(io.clone(), Labels::default(), 1.0)]);
    }
}

fn queued_values(fixture: &Fixture) -> Vec<f64> {
    fixture.drain().iter().flat_map(decode).map(|point| point.value).collect()
}

fn started_in(state_dir: &Path) -> Fixture {
    let mut fixture = Fixture::new(Otlp { queue_size: 1_000_000, ..Otlp::default() });
    fixture.exporter.resume(state_dir);
    fixture
}

/// Returns the path of the stored queue.
fn stop_after(rounds: u32, state_dir: &Path) -> std::path::PathBuf {
    let mut fixture = started_in(state_dir);
    push_rounds(&mut fixture, rounds);
    fixture.exporter.stop(Duration::ZERO);
    state_dir.join("export-queue")
}

#[test]
fn a_reload_keeps_the_queue_and_the_request_under_way() {
    let mut fixture = Fixture::new(Otlp::default());
    push_rounds(&mut fixture, 2);
    assert!(fixture.exporter.outbox.try_next(Signal::Metrics).is_some());

    let endpoint = Some("http://another.invalid".into());
    let changed = Otlp { endpoint, queue_size: 64_000_000, ..Otlp::default() };
    fixture.exporter.reconfigure(destination(changed)).unwrap();
    push_rounds(&mut fixture, 1);
    assert_eq!(queued_values(&fixture), [1.0, 2.0, 3.0]);
}

#[test]
fn what_a_reload_has_no_room_or_no_target_for_is_counted() {
    let mut fixture = Fixture::new(Otlp { queue_size: 100_000_000, ..Otlp::default() });
    let transition = Transition { at: Default::default(), alert: Alert::default() };
    fixture.exporter.push(&fixture.node, std::iter::empty(), &[transition]);
    push_rounds(&mut fixture, 3_000);

    let changed = Otlp { events: false, queue_size: 1_000_000, ..Otlp::default() };
    fixture.exporter.reconfigure(destination(changed)).unwrap();
    let readings = fixture.readings();
    assert_eq!(readings["switched-off"], 1.0);
    assert_eq!(readings["queue-full"] + queued_values(&fixture).len() as f64, 3_000.0);
}

#[test]
fn a_clean_restart_loses_nothing_and_sends_nothing_twice() {
    let folder = tempfile::tempdir().unwrap();
    // So many that the later ones wait compressed.
    let path = stop_after(300, folder.path());
    let fixture = started_in(folder.path());
    assert_eq!(queued_values(&fixture), Vec::from_iter((1..=300).map(f64::from)));
    assert_eq!(fixture.readings(), [("sent".into(), 300.0)].into());
    fixture.exporter.stop(Duration::ZERO);
    assert!(!path.exists());
}

#[test]
fn a_crash_loses_the_backlog_and_the_next_run_counts_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut crashed = Fixture::new(Otlp::default());
    push_rounds(&mut crashed, 4);
    crashed.exporter.resume(folder.path());
    push_rounds(&mut crashed, 1);
    let deadline = Instant::now() + Duration::from_secs(60);
    while !folder.path().join("export-queue").exists() {
        assert!(Instant::now() < deadline, "the backlog was never noted");
        thread::sleep(Duration::from_millis(10));
    }
    drop(crashed);

    let fixture = started_in(folder.path());
    assert_eq!(fixture.readings(), [("restart".into(), 5.0)].into());
    assert!(fixture.exporter.problem().unwrap().contains("crashed"));
}

#[test]
fn a_damaged_file_gives_what_is_whole_and_counts_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let path = stop_after(10, folder.path());
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 20] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &flipped[..]] {
        fs::write(&path, damaged).unwrap();
        let fixture = started_in(folder.path());
        assert_eq!(fixture.readings()["restart"], 1.0);
        assert_eq!(queued_values(&fixture).len(), 9);
    }

    fs::write(&path, [0xff; 100]).unwrap();
    assert!(started_in(folder.path()).exporter.problem().unwrap().contains("damaged"));
}

#[test]
fn a_file_of_format_1_opens_and_one_of_a_later_format_is_counted_as_lost() {
    let folder = tempfile::tempdir().unwrap();
    let stored = |format: u32| {
        let contents = format!(
            r#"{{"format":{format},"waiting":{{"points":7,"events":2}}}}
{{"cargo":{{"points":"topic"}},"items":7,"queued":"2020-01-01T00:00:00.000Z","gzip":false,"length":3,"crc32":891568578}}
abc{{"cargo":{{"events":"critical"}},"items":2,"queued":"2020-01-01T00:00:00.000Z","gzip":false,"length":3,"crc32":891568578}}
abc"#
        );
        fs::write(folder.path().join("export-queue"), contents).unwrap();
        started_in(folder.path())
    };
    let fixture = stored(1);
    assert_eq!(fixture.exporter.outbox.waiting(), Counts { points: 7, events: 2 });
    assert_eq!(fixture.drain()[0].body.plain().unwrap(), "abc");

    let fixture = stored(2);
    assert_eq!(fixture.exporter.outbox.unreported_drops(), Counts { points: 7, events: 2 });
}
