//! A reader's place in a log that may be deleted, or lose its end and grow again.
//!
//! No error need show that records were lost. So each fetch begins with the last record that was
//! read, and the reader starts again if another one has taken its place.

use super::{Fetched, Record};

#[derive(Debug, Default)]
pub struct Cursor {
    /// It is `None` until the first read.
    topic_id: Option<u128>,
    next: i64,
    last: Option<Record>,
    /// The last record left no room in the reply for the next one.
    is_stalled: bool,
}

#[derive(Debug, PartialEq)]
pub struct NewRecords {
    /// Whatever the reader has made of earlier records no longer holds.
    pub is_from_start: bool,
    pub is_at_end: bool,
    /// The log's first offset.
    pub start: i64,
    pub records: Vec<Record>,
}

impl Cursor {
    pub fn next(&self) -> i64 {
        self.next
    }

    /// `fetch` reads from an offset, or from the log's start.
    pub async fn read<E, F>(&mut self, fetch: impl Fn(Option<i64>) -> F) -> Result<NewRecords, E>
    where
        F: Future<Output = Result<Fetched, E>>,
    {
        if self.topic_id.is_some() {
            let last = self.last.as_ref().filter(|_| !self.is_stalled);
            let from = last.map_or(self.next, |last| last.offset);
            let fetched = fetch(Some(from)).await?;
            if self.continues_in(&fetched) {
                return Ok(self.advance(fetched));
            }
            if from == fetched.end && from < self.next {
                // A new leader's end may only lag. Reading past it fails until it is up to date.
                fetch(Some(self.next)).await?;
            }
            *self = Self::default();
        }
        Ok(self.advance(fetch(None).await?))
    }

    fn continues_in(&self, fetched: &Fetched) -> bool {
        let is_replaced = (self.last.as_ref().zip(fetched.records.first()))
            .is_some_and(|(last, first)| last.offset == first.offset && last != first);
        self.topic_id == Some(fetched.topic_id) && self.next <= fetched.end && !is_replaced
    }

    fn advance(&mut self, fetched: Fetched) -> NewRecords {
        let Fetched { topic_id, start, end, mut records } = fetched;
        let is_from_start = self.topic_id.replace(topic_id).is_none();
        let had_records = !records.is_empty();
        records.retain(|record| record.offset >= self.next);
        if let Some(last) = records.last() {
            self.next = last.offset.saturating_add(1);
            self.last = Some(last.clone());
        }
        // Records may have been deleted before this reader came to them.
        self.next = self.next.max(start);
        self.last.take_if(|last| last.offset < start);
        let is_at_end = self.next >= end;
        self.is_stalled = had_records && records.is_empty() && !is_at_end;
        NewRecords { is_from_start, is_at_end, start, records }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::series::WallTime;

    /// Each letter is a record, and each `_` a deleted one. A reply has room for `room` records.
    fn fetch(log: &str, room: usize, from: Option<i64>) -> Fetched {
        let (start, end) = (log.matches('_').count() as i64, log.len() as i64);
        let record = |offset: i64| {
            let value = vec![log.as_bytes()[offset as usize]];
            Record { offset, at: WallTime::default(), key: Vec::new(), value }
        };
        let from = Some(from.unwrap_or(start)).filter(|&from| from >= start).unwrap_or(end);
        Fetched { topic_id: 1, start, end, records: (from..end).take(room).map(record).collect() }
    }

    /// What a reader holds after it has read each of these states of a log to its end.
    async fn follow(states: &[&str], room: usize) -> String {
        let (mut cursor, mut held) = (Cursor::default(), String::new());
        for log in states {
            for tries in 0.. {
                assert!(tries < 20, "it does not reach the end");
                let read = cursor.read(|from| ready(Ok::<_, ()>(fetch(log, room, from))));
                let new = read.await.unwrap();
                if new.is_from_start {
                    held.clear();
                }
                held.extend(new.records.iter().map(|record| char::from(record.value[0])));
                if new.is_at_end {
                    break;
                }
            }
        }
        held
    }

    #[tokio::test]
    async fn a_reader_holds_each_record_once_and_none_that_the_log_has_lost() {
        for room in [1, 2, 100] {
            assert_eq!(follow(&["", "ab", "ab", "abcde"], room).await, "abcde");
            assert_eq!(follow(&["abc", "ab"], room).await, "ab");
            assert_eq!(follow(&["abc", "axy"], room).await, "axy");
            assert_eq!(follow(&["abc", "abc", "abxyz"], room).await, "abxyz");
            assert_eq!(follow(&["ab", "__cd", "_____f"], room).await, "abcdf");
        }
    }

    #[tokio::test]
    async fn a_new_leader_whose_end_lags_is_not_taken_for_a_loss() {
        let mut cursor = Cursor::default();
        let usual = |from| ready(Ok::<_, ()>(fetch("abc", 9, from)));
        let lagging = |from| ready(if from > Some(2) { Err(()) } else { Ok(fetch("ab", 9, from)) });
        cursor.read(usual).await.unwrap();
        assert_eq!(cursor.read(lagging).await, Err(()));
        assert!(!cursor.read(usual).await.unwrap().is_from_start);
    }
}
