//! Decides whether the broker has the memory to list producer ids.

use crate::{collect::Round, series::Labels};

pub(super) const TOTAL_IDS: &str = "kafka.producer_id.count";

/// For each id, the broker builds an object, list nodes and 37 bytes of the reply. This is about
/// twice their sum on a JVM with compressed pointers.
const BYTES_PER_ID: f64 = 200.0;

/// The share of the free heap that one reply may take.
const SHARE_OF_FREE: f64 = 0.5;

/// Kafka does not say how the ids are spread, so any one partition may have them all.
/// Returns `None` if JMX has not given the figures.
pub(super) fn has_room_for_producers(round: &Round) -> Option<bool> {
    let ids = round.readings.value(TOTAL_IDS)?;
    Some(ids * BYTES_PER_ID <= free_heap(round)? * SHARE_OF_FREE)
}

/// Long-lived objects are in the pool with the highest limit. Under ZGC, two pools share that limit.
fn free_heap(round: &Round) -> Option<f64> {
    let is_heap = |(labels, _): &&(Labels, f64)| labels.get("jvm.memory.type") == Some("heap");
    let limits = round.readings.get("jvm.memory.limit")?.values.iter().filter(is_heap);
    let highest = limits.clone().map(|(_, limit)| *limit).reduce(f64::max)?;
    let used = round.readings.all("jvm.memory.used")?;
    let used_by = |pool: &Labels| used.iter().find(|(own, _)| own == pool).map(|(_, bytes)| *bytes);
    let pools = limits.filter(|(_, limit)| *limit == highest);
    Some(highest - pools.map(|(pool, _)| used_by(pool)).sum::<Option<f64>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{SourceOutput, round::FakeRound};

    /// Each pool has its name, its use and its limit, in MB.
    fn has_room(ids: f64, pools: &[(&str, f64, f64)]) -> Option<bool> {
        let labels = |name| [("jvm.memory.pool.name", name), ("jvm.memory.type", "heap")];
        let mut fake = FakeRound::default();
        fake.given(TOTAL_IDS, [([], ids)]);
        fake.given("jvm.memory.used", pools.iter().map(|pool| (labels(pool.0), pool.1 * 1e6)));
        fake.given("jvm.memory.limit", pools.iter().map(|pool| (labels(pool.0), pool.2 * 1e6)));
        let mut answer = None;
        fake.run(|round| {
            answer = has_room_for_producers(round);
            SourceOutput::default()
        });
        answer
    }

    #[test]
    fn a_million_ids_are_listed_only_by_a_broker_with_room_for_them() {
        assert_eq!(has_room(1e6, &[("old", 1000.0, 6000.0)]), Some(true));
        assert_eq!(has_room(1e6, &[("old", 700.0, 1000.0)]), Some(false));
        assert_eq!(has_room(1e3, &[("old", 700.0, 1000.0)]), Some(true));
        assert_eq!(has_room(1e6, &[("old", 400.0, 1000.0), ("young", 300.0, 1000.0)]), Some(false));
        assert_eq!(has_room(1e3, &[]), None);
    }
}
