use super::*;
use crate::remedy::tests::{disk::SimulatedDisk, world::client};

const SIZE: usize = 8 << 10;

fn entry(number: u64) -> JournalEntry {
    let lease = Lease { original: Value::Number(number), ..Lease::default() };
    JournalEntry::Lease(client("batch"), Some(lease))
}

fn latest(journal: &Journal) -> Option<u64> {
    journal.state().lease(&client("batch"))?.original.number()
}

#[test]
fn a_write_torn_at_any_byte_costs_only_itself() {
    // Far enough for both pages to have been used again.
    for tear in (0..3 * SIZE).step_by(37) {
        let disk = SimulatedDisk::blank(SIZE, 7);
        disk.state().tears_after = Some(tear);
        let (mut journal, mut durable) = (disk.open(), None);
        for number in 0.. {
            journal.commit(entry(number));
            if disk.state().has_crashed {
                break;
            }
            durable = Some(number);
        }
        disk.state().has_crashed = false;
        disk.state().tears_after = None;
        let mut journal = disk.open();
        assert_eq!((journal.fault(), journal.state().instance), (None, 7), "torn at {tear}");
        assert!(latest(&journal) >= durable, "torn at {tear}");
        journal.commit(entry(999));
        assert_eq!(latest(&disk.open()), Some(999), "torn at {tear}");
    }
}

#[test]
fn a_flipped_bit_before_the_last_record_is_damage() {
    let disk = SimulatedDisk::blank(SIZE, 7);
    let mut journal = disk.open();
    for number in 0..5 {
        journal.commit(entry(number));
    }
    let intact = disk.state().bytes.clone();
    let ends = Vec::from_iter((0..SIZE).filter(|&at| intact[at] == b'\n'));
    for at in 0..ends[ends.len() - 2] {
        disk.state().bytes.clone_from(&intact);
        disk.state().bytes[at] ^= 4;
        assert!(matches!(disk.open().fault(), Some(JournalFault::Damaged { .. })), "byte {at}");
    }
}

#[test]
fn pages_that_have_changed_places_are_damage() {
    let disk = SimulatedDisk::blank(SIZE, 7);
    disk.state().bytes.rotate_left(SIZE / 2);
    assert!(matches!(disk.open().fault(), Some(JournalFault::Damaged { .. })));
}

#[test]
fn no_generation_is_written_that_would_not_open() {
    let all = JournalEntry::All(Box::default());
    let json =
        serde_json::json!({"format": 1, "generation": u64::MAX - 1, "entry": all}).to_string();
    let line = format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes()));
    let disk = SimulatedDisk::blank(SIZE, 7);
    disk.state().bytes[..line.len()].copy_from_slice(line.as_bytes());
    let mut journal = disk.open();
    for number in 0..100 {
        journal.commit(entry(number));
    }
    assert!(matches!(journal.fault(), Some(JournalFault::WriteFailed(_))));
    assert_eq!(disk.open().fault(), None);
}

#[test]
fn only_the_daemon_creates_the_file_at_its_full_size() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    assert!(Journal::open(folder.path(), false).unwrap().fault().is_some() && !path.exists());
    let journal = Journal::open(folder.path(), true).unwrap();
    assert_eq!((journal.fault(), path.metadata().unwrap().len()), (None, 2 << 20));
}

#[test]
fn only_one_process_at_a_time_opens_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let _open = Journal::open(folder.path(), true).unwrap();
    assert!(
        Journal::open(folder.path(), true).err().unwrap().to_string().contains("another process")
    );
}

#[test]
fn a_file_that_was_cut_short_is_kept_as_damaged() {
    let cut = tempfile::tempdir().unwrap();
    std::fs::write(cut.path().join("journal"), "cut short").unwrap();
    assert!(matches!(
        Journal::open(cut.path(), true).unwrap().fault(),
        Some(JournalFault::Damaged { .. })
    ));
    assert_eq!(std::fs::read(cut.path().join("journal")).unwrap(), b"cut short");
}
