use super::*;
use crate::remedy::tests::{drive::Drive, world::client};

const SIZE: usize = 8 << 10;

fn entry(number: u64) -> Entry {
    let lease = Lease { earlier: Value::Number(number), ..Lease::default() };
    Entry::Lease(client("batch"), Some(lease))
}

fn latest(journal: &Journal) -> Option<u64> {
    journal.memory().lease(&client("batch"))?.earlier.number()
}

#[test]
fn a_write_torn_at_any_byte_costs_only_itself() {
    // Far enough for both pages to have been used again.
    for tear in (0..3 * SIZE).step_by(37) {
        let drive = Drive::blank(SIZE, 7);
        drive.platter().tears_after = Some(tear);
        let (mut journal, mut durable) = (drive.open(), None);
        for number in 0.. {
            journal.commit(entry(number));
            if drive.platter().has_crashed {
                break;
            }
            durable = Some(number);
        }
        drive.platter().has_crashed = false;
        drive.platter().tears_after = None;
        let mut journal = drive.open();
        assert_eq!((journal.fault(), journal.memory().instance), (None, 7), "torn at {tear}");
        assert!(latest(&journal) >= durable, "torn at {tear}");
        journal.commit(entry(999));
        assert_eq!(latest(&drive.open()), Some(999), "torn at {tear}");
    }
}

#[test]
fn a_flipped_bit_before_the_last_record_is_damage() {
    let drive = Drive::blank(SIZE, 7);
    let mut journal = drive.open();
    (0..5).for_each(|number| journal.commit(entry(number)));
    let intact = drive.platter().bytes.clone();
    let ends = Vec::from_iter((0..SIZE).filter(|&at| intact[at] == b'\n'));
    for at in 0..ends[ends.len() - 2] {
        drive.platter().bytes.clone_from(&intact);
        drive.platter().bytes[at] ^= 4;
        assert!(matches!(drive.open().fault(), Some(Fault::Damaged(_))), "byte {at}");
    }
}

#[test]
fn pages_that_have_changed_places_are_damage() {
    let drive = Drive::blank(SIZE, 7);
    drive.platter().bytes.rotate_left(SIZE / 2);
    assert!(matches!(drive.open().fault(), Some(Fault::Damaged(_))));
}

#[test]
fn no_generation_is_written_that_would_not_open() {
    let all = Entry::All(Box::default());
    let json =
        serde_json::json!({"format": 1, "generation": u64::MAX - 1, "entry": all}).to_string();
    let line = format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes()));
    let drive = Drive::blank(SIZE, 7);
    drive.platter().bytes[..line.len()].copy_from_slice(line.as_bytes());
    let mut journal = drive.open();
    (0..100).for_each(|number| journal.commit(entry(number)));
    assert!(matches!(journal.fault(), Some(Fault::Unwritable(_))));
    assert_eq!(drive.open().fault(), None);
}

#[test]
fn the_file_has_its_full_size_from_the_start_and_one_user_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    assert!(Journal::open(folder.path(), false).unwrap().fault().is_some() && !path.exists());
    let journal = Journal::open(folder.path(), true).unwrap();
    assert_eq!((journal.fault(), path.metadata().unwrap().len()), (None, 2 << 20));
    assert!(
        Journal::open(folder.path(), true).err().unwrap().to_string().contains("another process")
    );

    let cut = tempfile::tempdir().unwrap();
    std::fs::write(cut.path().join("journal"), "cut short").unwrap();
    assert!(matches!(Journal::open(cut.path(), true).unwrap().fault(), Some(Fault::Damaged(_))));
    assert_eq!(std::fs::read(cut.path().join("journal")).unwrap(), b"cut short");
}
