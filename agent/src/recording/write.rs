use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};

use super::{Frame, Line};
use crate::{
    model::{DataSource, Snapshot},
    series::{Gap, Kind, Labels, Reading, Timestamp, WallTime},
};

/// Makes each round's line from what differs from the round before.
#[derive(Default)]
pub struct Encoder {
    last: Option<Snapshot>,
    /// The first round by both clocks. Later times count from it, so a clock step changes no rate.
    began: Option<(Timestamp, WallTime)>,
}

impl Encoder {
    pub fn line(&mut self, Frame { number, interval, snapshot }: Frame) -> Line {
        let (now, last) = (&snapshot, self.last.as_ref());
        let series = changed(now, last, names);
        // A new list of names starts every series again.
        let comparable = if series.is_none() { last } else { None };
        let topics = changed(now, last, |each| each.topics.clone());
        let gaps = changed(now, comparable, gaps);
        let (steady, wall) = *self.began.get_or_insert((now.at, now.at.to_wall()));
        let mut line = Line {
            round: number,
            at: (wall + now.at.since(steady)).as_millis(),
            interval: interval.as_millis() as u64,
            node: changed(now, last, |each| each.node.clone()),
            sources: changed(now, last, |each| {
                [DataSource::Jmx, DataSource::Kafka].map(|source| each.sources.get(source).clone())
            }),
            topics: topics.as_ref().map(|topics| topics.known.clone()),
            topics_gap: topics.and_then(|topics| topics.gap),
            partial: gaps.as_ref().map(|gaps| gaps.keys().copied().collect()),
            gaps: gaps.into_iter().flatten().filter(|(_, gap)| *gap != Gap::Unreadable).collect(),
            series,
            ..Line::default()
        };
        for (index, reading) in now.readings.iter().enumerate() {
            let before = comparable.map(|last| &last.readings[index]);
            if let Some(labels) = changed(reading, before, labels) {
                line.labels.insert(index, labels);
            }
            if let Some(Some(answered)) = changed(reading, before, |it| it.answered.clone()) {
                line.answered.insert(index, answered);
            }
            if let Some(values) = changed(reading, before, values) {
                line.values.insert(index, values);
            }
        }
        self.last = Some(snapshot);
        line
    }
}

/// Compresses one line of JSON into a gzip member.
pub fn compress_line(line: &[u8]) -> io::Result<Vec<u8>> {
    let mut member = GzEncoder::new(Vec::new(), Compression::default());
    member.write_all(line.trim_ascii_end())?;
    member.write_all(b"\n")?;
    member.finish()
}

fn changed<T, P: PartialEq>(now: &T, before: Option<&T>, part: impl Fn(&T) -> P) -> Option<P> {
    Some(part(now)).filter(|now| before.is_none_or(|before| part(before) != *now))
}

fn names(snapshot: &Snapshot) -> Vec<(Arc<str>, Kind)> {
    snapshot.readings.iter().map(|each| (each.metric.name.clone(), each.metric.kind)).collect()
}

fn gaps(snapshot: &Snapshot) -> BTreeMap<usize, Gap> {
    let indexes = snapshot.readings.iter().enumerate();
    indexes.filter_map(|(index, each)| Some((index, each.gap()?))).collect()
}

fn labels(reading: &Reading) -> Vec<Labels> {
    reading.values.iter().map(|(labels, _)| labels.clone()).collect()
}

fn values(reading: &Reading) -> String {
    reading.values.iter().map(|(_, value)| value.to_string()).collect::<Vec<_>>().join(" ")
}
