//! An input is two pages with a form feed between. A line that starts with `{` is given its checksum.

use std::{
    io,
    sync::{Arc, Mutex},
};

use crate::{
    locked,
    remedy::{
        Journal,
        journal::{ClusterInfo, Disk, JournalEntry},
    },
};

const FORMAT_1: &str = include_str!("../../../../tests/fixtures/journal-1");
const PAGE: usize = 8 << 10;

/// Each line of the fixture after a blank beginning, on either page.
pub fn seeds() -> Vec<Vec<u8>> {
    let blank = String::from_utf8(Journal::blank(PAGE, 7)).unwrap();
    let of_generation = |line: &str, number: u64| {
        let (_, entry) = line.trim_matches('\0').split_once(r#","entry""#)?;
        Some(format!(r#"{{"format":1,"generation":{number},"entry"{}"#, entry.trim_end()) + "\n")
    };
    let seed = |(line, number)| {
        let page = of_generation(&blank, number)? + &of_generation(line, number)?;
        Some(if number % 2 == 0 {
            page
        } else {
            format!("{}\x0c{page}", of_generation(&blank, 0)?)
        })
    };
    FORMAT_1.lines().zip(0..).filter_map(seed).map(String::into_bytes).collect()
}

pub fn check(input: &[u8]) -> bool {
    let mut pages = input.splitn(2, |&byte| byte == 0x0c);
    let bytes = [pages.next(), pages.next()].map(|text| page(text.unwrap_or_default())).concat();
    let disk = Arc::new(Mutex::new(bytes));
    let open = || Journal::on(Box::new(disk.clone()), "the journal");
    let mut journal = open();
    if journal.fault().is_some() {
        return false;
    }
    journal.history().unwrap().iter().for_each(|event| drop(event.to_string()));

    // What it says is on the disk comes back: a short line, and then one that turns the page.
    for length in [1, PAGE * 3 / 4] {
        let peer = crate::kafka::Address { host: "h".repeat(length), port: 1 };
        journal.commit(JournalEntry::Cluster(ClusterInfo {
            peers: [(1, peer)].into(),
            ..ClusterInfo::default()
        }));
        if journal.fault().is_none() {
            let again = open();
            assert_eq!((again.fault(), again.state()), (None, journal.state()));
        }
    }
    true
}

fn page(text: &[u8]) -> Vec<u8> {
    let mut page = Vec::new();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if let [json @ .., b'\n'] = line
            && json.starts_with(b"{")
        {
            page.extend(format!("{:08x} ", crc32fast::hash(json)).bytes());
        }
        page.extend(line);
    }
    page.resize(PAGE, 0);
    page
}

impl Disk for Arc<Mutex<Vec<u8>>> {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(locked(self).clone())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        locked(self)[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
