//! Keeps a table up to date with the topic, and appends to that.

use super::{
    Error, StopTopic,
    table::{StopOp, StopRecord, StopTable},
};
use crate::kafka::Cursor;

/// It limits one read, so that a flooded topic delays nothing for long.
const MAX_FETCHES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct StopLog {
    pub table: StopTable,
    cursor: Cursor,
}

impl StopLog {
    /// Reads to the end, and returns whether there is a topic.
    pub(crate) async fn read(&mut self, topic: &impl StopTopic) -> Result<bool, Error> {
        let Err(error) = self.catch_up(topic, None).await else { return Ok(true) };
        if topic.exists().await? {
            return Err(error);
        }
        *self = Self::default();
        Ok(false)
    }

    /// Returns whether the table accepted it.
    pub(super) async fn append(
        &mut self,
        topic: &impl StopTopic,
        node: i32,
        op: StopOp,
    ) -> Result<bool, Error> {
        let record = StopRecord::encode(node, op);
        let offset = topic.append(&record).await?;
        self.catch_up(topic, Some((offset, &record))).await
    }

    async fn catch_up(
        &mut self,
        topic: &impl StopTopic,
        awaited: Option<(i64, &[u8])>,
    ) -> Result<bool, Error> {
        let mut is_taken = false;
        for _ in 0..MAX_FETCHES {
            let new = self.cursor.read(|from| topic.fetch(from)).await?;
            if new.is_from_start {
                self.table = StopTable::default();
                is_taken = false;
            }
            for record in &new.records {
                let is_accepted = self.table.apply(record.at, &record.value);
                is_taken |= is_accepted && awaited == Some((record.offset, &record.value));
            }
            if new.is_at_end {
                return Ok(is_taken);
            }
        }
        Err(Error::TooLong)
    }
}
