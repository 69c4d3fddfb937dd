//! Where a broker finds the record of a partition's remote segments.

pub(super) const TOPIC: &str = "__remote_log_metadata";

/// The bean of the broker's own consumer for one partition of [`TOPIC`]. It appears with the first
/// fetch, and its `records-lag` is that of the latest.
pub(super) fn lag_bean(broker: i32, partition: i32) -> String {
    format!(
        "kafka.consumer:type=consumer-fetch-manager-metrics,\
         client-id={TOPIC}_client_{broker}_consumer,topic={TOPIC},partition={partition}"
    )
}

/// The partition of [`TOPIC`], out of `count`, that Kafka's `RemoteLogMetadataTopicPartitioner`
/// picks. Stored records depend on that choice, so no release can change it.
pub(super) fn partition_for(topic_id: u128, index: i32, count: usize) -> i32 {
    let fold = |half: u64| (half ^ (half >> 32)) as u32;
    let parts = [fold(topic_id as u64), fold((topic_id >> 64) as u64), index as u32];
    let key = parts.into_iter().fold(1_u32, |hash, part| hash.wrapping_mul(31).wrapping_add(part));
    ((murmur2(key.to_be_bytes()) & 0x7fff_ffff) as usize % count.max(1)) as i32
}

/// Hashes one word, with Kafka's seed.
fn murmur2(bytes: [u8; 4]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let word = u32::from_le_bytes(bytes).wrapping_mul(MIX);
    let hash = (0x9747_b28c_u32 ^ 4).wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}
