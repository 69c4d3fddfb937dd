//! Keeps a table up to date with the topic, and appends to that.

use super::{
    Error, StopTopic,
    table::{StopOp, StopRecord, StopTable},
};

/// It limits one read, so that a flooded topic delays nothing for long.
const MAX_FETCHES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct StopLog {
    pub table: StopTable,
    /// The topic's id and the offset to read next, unless the table must be made again.
    position: Option<(u128, i64)>,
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
        let offset = topic.append(&record).await.inspect_err(|_| self.position = None)?;
        self.catch_up(topic, Some((offset, &record))).await
    }

    async fn catch_up(
        &mut self,
        topic: &impl StopTopic,
        awaited: Option<(i64, &[u8])>,
    ) -> Result<bool, Error> {
        let mut is_taken = false;
        for _ in 0..MAX_FETCHES {
            // A log that was cut short may have grown again. A failure comes before that, and a
            // fetch that is given up counts as one.
            let position = self.position.take();
            let fetched = topic.fetch(position.map(|(_, next)| next)).await?;
            let mut next = match position {
                Some((id, next)) if id == fetched.topic_id && next <= fetched.end => next,
                Some(_) => continue,
                None => {
                    self.table = StopTable::default();
                    is_taken = false;
                    fetched.start
                }
            };
            for record in &fetched.records {
                let is_accepted = self.table.apply(record.at, &record.value);
                is_taken |= is_accepted && awaited == Some((record.offset, &record.value));
                next = record.offset.saturating_add(1);
            }
            // Retention may have removed records that this agent never read.
            let next = next.max(fetched.start);
            self.position = Some((fetched.topic_id, next));
            if next >= fetched.end {
                return Ok(is_taken);
            }
        }
        Err(Error::TooLong)
    }
}
