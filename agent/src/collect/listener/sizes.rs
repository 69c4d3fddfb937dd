//! Each replica's size, from the listing of the log dirs.

use std::sync::Arc;

use crate::{
    collect::{Round, capacity::REPLICA_SIZE},
    kafka::{LogDir, PartitionId},
    series::{Labels, Reading},
};

/// A listing has the same replicas in the same order round after round, so their labels are kept.
#[derive(Default)]
pub(super) struct ReplicaSizes {
    listed: Vec<(PartitionId, bool)>,
    /// They are sorted, and each has its index in the listing.
    labels: Vec<(Labels, usize)>,
}

impl ReplicaSizes {
    /// If a dir is offline, or there is none, the sizes come from the beans instead.
    pub(super) fn read(&mut self, round: &Round, dirs: &[LogDir]) -> Option<Reading> {
        let is_whole = !dirs.is_empty() && dirs.iter().all(|dir| dir.error.is_none());
        if !is_whole || !round.wanted.contains(REPLICA_SIZE) {
            return None;
        }
        let replicas = Vec::from_iter(dirs.iter().flat_map(|dir| &dir.replicas));
        let copies = replicas.iter().map(|each| (&each.partition, each.future));
        if !copies.clone().eq(self.listed.iter().map(|(id, future)| (id, *future))) {
            self.relabel(copies.map(|(id, future)| (id.clone(), future)).collect());
        }
        let sizes =
            self.labels.iter().map(|(labels, at)| (labels.clone(), replicas[*at].bytes as f64));
        Some(round.complete(REPLICA_SIZE, sizes))
    }

    fn relabel(&mut self, listed: Vec<(PartitionId, bool)>) {
        let [topic, partition, future] = ["topic", "partition", "future"].map(Arc::<str>::from);
        let labels = listed.iter().map(|(id, is_future)| {
            let pairs = [(&topic, id.topic.clone()), (&partition, id.index.to_string().into())];
            let pairs = pairs.into_iter().chain(is_future.then(|| (&future, "true".into())));
            Labels::new(pairs.map(|(key, value)| (key.clone(), value)))
        });
        self.labels = labels.zip(0..).collect();
        self.labels.sort();
        // A replica that changes dirs during the listing can show in both.
        self.labels.dedup_by(|(a, _), (b, _)| a == b);
        self.listed = listed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        collect::round::FakeRound,
        kafka::{Error, Replica},
    };

    fn dir(replicas: &[(&str, u64, bool)]) -> LogDir {
        let replica = |&(topic, bytes, future): &(&str, u64, bool)| Replica {
            partition: PartitionId::new(topic, 0),
            bytes,
            future,
        };
        let replicas = replicas.iter().map(replica).collect();
        LogDir { path: "/d".into(), error: None, total_bytes: None, usable_bytes: None, replicas }
    }

    fn read(sizes: &mut ReplicaSizes, dirs: &[LogDir]) -> Vec<String> {
        let mut fake = FakeRound::default();
        fake.run(|round| sizes.read(round, dirs).into_iter().collect());
        let each = fake.values(REPLICA_SIZE).iter().map(|(labels, bytes)| {
            format!(
                "{}{}={bytes}",
                labels.get("topic").unwrap(),
                labels.get("future").map_or("", |_| "'")
            )
        });
        each.collect()
    }

    #[test]
    fn each_size_keeps_to_its_replica_as_the_listing_changes() {
        let sizes = &mut ReplicaSizes::default();
        assert_eq!(read(sizes, &[dir(&[("b", 1, false), ("a", 2, false)])]), ["a=2", "b=1"]);
        assert_eq!(read(sizes, &[dir(&[("b", 3, false), ("a", 4, false)])]), ["a=4", "b=3"]);
        assert_eq!(read(sizes, &[dir(&[("a", 5, false), ("b", 6, false)])]), ["a=5", "b=6"]);
        assert_eq!(read(sizes, &[dir(&[("a", 7, false), ("a", 1, true)])]), ["a'=1", "a=7"]);
    }

    #[test]
    fn a_dir_with_an_error_leaves_all_sizes_to_the_beans() {
        let broken = LogDir { error: Some(Error::Failed(56)), ..dir(&[]) };
        assert!(read(&mut ReplicaSizes::default(), &[dir(&[("a", 1, false)]), broken]).is_empty());
    }
}
