//! Decides whether the broker has the memory maps to look up largest timestamps.
//!
//! Kafka maps a segment's index files when it first needs them, and that lookup needs the time
//! index of every segment. A broker that runs out of maps stops.

use std::path::Path;

use crate::{collect::Round, files};

const MAPS: &str = "jvm.memory_map.count";
const DESCRIPTORS: &str = "jvm.file_descriptor.count";

/// Linux has this limit unless it was raised.
const DEFAULT_LIMIT: f64 = 65_530.0;

/// The rest is for the JVM's own maps, and for new segments.
const SHARE_OF_LIMIT: f64 = 0.5;

/// The host's series are read after the listener, so this reads the limit itself.
pub(super) fn limit() -> f64 {
    let text = files::read_text(Path::new("/proc/sys/vm/max_map_count"));
    text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_LIMIT)
}

/// Returns `None` if JMX has not given the figures.
pub(super) fn has_room_for_time_indexes(round: &Round, limit: f64) -> Option<bool> {
    let mapped = round.readings.value(MAPS)?;
    // Counting segments would take a bean for each replica. But each keeps a file open.
    let most_segments = round.readings.value(DESCRIPTORS)?;
    // The lookup adds one map for a segment, and a segment never has more than two.
    let added = most_segments.min(2.0 * most_segments - mapped).max(0.0);
    Some(mapped + added <= limit * SHARE_OF_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{SourceOutput, round::FakeRound};

    fn has_room(figures: &[f64], limit: f64) -> Option<bool> {
        let (mut fake, mut answer) = (FakeRound::default(), None);
        for (name, &value) in [MAPS, DESCRIPTORS].into_iter().zip(figures) {
            fake.given(name, [([], value)]);
        }
        fake.run(|round| {
            answer = has_room_for_time_indexes(round, limit);
            SourceOutput::default()
        });
        answer
    }

    #[test]
    fn indexes_that_are_not_mapped_yet_count_against_the_limit() {
        assert_eq!(has_room(&[8_000.0, 60_000.0], DEFAULT_LIMIT), Some(false));
        assert_eq!(has_room(&[8_000.0, 60_000.0], 262_144.0), Some(true));
        assert_eq!(has_room(&[24_000.0, 13_000.0], DEFAULT_LIMIT), Some(true));
        assert_eq!(has_room(&[40_000.0, 1_000.0], DEFAULT_LIMIT), Some(false));
        assert_eq!(has_room(&[100.0], DEFAULT_LIMIT), None);
    }
}
