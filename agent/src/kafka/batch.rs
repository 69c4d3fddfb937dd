//! Record batches. Anyone may have written those that we read, and the protocol crate's decoder
//! trusts their counts and ignores the broker's time, so they are decoded here.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::records::{
    self, Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE,
    RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::{Error, Result};
use crate::series::WallTime;

const MAGIC: i8 = 2;

/// The attributes of a batch that is compressed, transactional or a marker.
const UNREADABLE: i16 = 0b11_0111;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    /// The broker's time, if the topic uses `LogAppendTime`.
    pub at: WallTime,
    /// It is empty if the record has none.
    pub key: Vec<u8>,
    /// It is empty for a batch that cannot be read, so that the reader can move past that batch.
    pub value: Vec<u8>,
}

pub(super) fn encode(value: &[u8], now: WallTime) -> Result<Bytes> {
    encode_keyed(None, Some(value), now)
}

pub(super) fn encode_keyed(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    now: WallTime,
) -> Result<Bytes> {
    let record = records::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: NO_SEQUENCE,
        timestamp: now.as_millis().cast_signed(),
        key: key.map(Bytes::copy_from_slice),
        value: value.map(Bytes::copy_from_slice),
        headers: Default::default(),
    };
    let options = RecordEncodeOptions { version: MAGIC, compression: Compression::None };
    let mut batch = BytesMut::new();
    RecordBatchEncoder::encode(&mut batch, [&record], &options)
        .map_err(|error| Error::Refused(error.to_string()))?;
    Ok(batch.freeze())
}

/// The records from offset `from` on, in rising order. A batch that is cut short ends the list.
pub(super) fn decode(mut bytes: &[u8], from: i64) -> Vec<Record> {
    let mut found = Vec::<Record>::new();
    let mut keep = |offset: i64, at: WallTime, key: &[u8], value: &[u8]| {
        if offset >= from && found.last().is_none_or(|last| last.offset < offset) {
            found.push(Record { offset, at, key: key.to_vec(), value: value.to_vec() });
        }
    };
    while let Some((base, mut batch)) = next_batch(&mut bytes) {
        // In the formats before this one, the base offset is that of the last record.
        let header = header(&mut batch).unwrap_or_default();
        while header.readable
            && let Some((delta, key, value)) = next_record(&mut batch)
            && (0..=header.last_delta).contains(&delta)
        {
            keep(base.saturating_add(delta), header.at, key, value);
        }
        keep(base.saturating_add(header.last_delta), header.at, &[], &[]);
    }
    found
}

#[derive(Default)]
struct Header {
    readable: bool,
    last_delta: i64,
    at: WallTime,
}

fn next_batch<'a>(bytes: &mut &'a [u8]) -> Option<(i64, &'a [u8])> {
    let base = bytes.try_get_i64().ok()?;
    let length = bytes.try_get_i32().ok()?;
    Some((base, take(bytes, length.into())?))
}

fn header(batch: &mut &[u8]) -> Option<Header> {
    let mut fields = take(batch, 49)?;
    let _leader_epoch = fields.get_i32();
    let magic = fields.get_i8();
    let _checksum = fields.get_u32();
    let attributes = fields.get_i16();
    let last_delta = fields.get_i32();
    let _first_time = fields.get_i64();
    let latest_time = fields.get_i64();
    (magic == MAGIC).then(|| Header {
        readable: attributes & UNREADABLE == 0,
        last_delta: last_delta.max(0).into(),
        at: WallTime::from_millis(latest_time.try_into().unwrap_or(0)),
    })
}

/// Returns the record's offset within the batch, its key and its value.
fn next_record<'a>(batch: &mut &'a [u8]) -> Option<(i64, &'a [u8], &'a [u8])> {
    let record = &mut field(batch)?;
    let _attributes = take(record, 1)?;
    let _time_delta = varint(record)?;
    let delta = varint(record)?;
    let key = field(record)?;
    Some((delta, key, field(record)?))
}

/// Bytes after their length, which is -1 for null.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(bytes)?;
    take(bytes, length.max(0))
}

fn take<'a>(bytes: &mut &'a [u8], length: i64) -> Option<&'a [u8]> {
    bytes.split_off(..usize::try_from(length).ok()?)
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8().ok()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const ATTRIBUTES: usize = 22;
    const LAST_DELTA: usize = 26;

    fn batch(base: i64, value: &[u8]) -> Vec<u8> {
        let encoded = encode(value, WallTime::from_millis(7)).unwrap();
        [&base.to_be_bytes(), &encoded[8..]].concat()
    }

    fn read(bytes: &[u8], from: i64) -> Vec<(i64, Vec<u8>)> {
        decode(bytes, from).into_iter().map(|record| (record.offset, record.value)).collect()
    }

    #[test]
    fn records_start_at_the_offset_asked_for() {
        let log = [batch(4, b"a"), batch(5, b"b")].concat();
        assert_eq!(read(&log, 5), [(5, b"b".to_vec())]);
    }

    #[test]
    fn a_batch_that_is_cut_short_ends_the_records() {
        let log = [batch(5, b"b"), batch(6, b"c")].concat();
        assert_eq!(read(&log[..log.len() - 1], 5), [(5, b"b".to_vec())]);
    }

    #[test]
    fn a_compressed_or_transactional_batch_or_a_marker_is_one_empty_record_at_its_end() {
        for attributes in [1, 4, 0x10, 0x30] {
            let mut foreign = batch(0, b"a");
            foreign[ATTRIBUTES] = attributes;
            foreign[LAST_DELTA] = 8;
            let log = [foreign, batch(9, b"b")].concat();
            assert_eq!(read(&log, 0), [(8, vec![]), (9, b"b".to_vec())]);
        }
    }

    #[test]
    fn damaged_batches_are_decoded_safely() {
        let mut random = fastrand::Rng::with_seed(1);
        let log = [batch(0, b"first"), batch(1, b""), batch(2, &[9; 200])].concat();
        for _ in 0..20_000 {
            let mut damaged = log.clone();
            for _ in 0..random.usize(1..8) {
                let byte = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
                let at = random.usize(..log.len());
                let end = log.len().min(at + random.usize(1..12));
                damaged[at..end].fill(byte);
            }
            let records = read(&damaged, 0);
            assert!(records.is_sorted_by(|a, b| a.0 < b.0));
            assert!(records.iter().map(|(_, value)| value.len() + 1).sum::<usize>() < log.len());
        }
    }
}
