use std::{
    io::{self, Write},
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};

use super::{Frame, Line};
use crate::{
    model::Snapshot,
    series::{Coverage, Kind, Labels, Reading},
};

/// Makes each round's line from what differs from the round before.
#[derive(Default)]
pub struct Encoder {
    last: Option<Snapshot>,
}

impl Encoder {
    pub fn line(&mut self, Frame { number, interval, snapshot }: Frame) -> Line {
        let last = self.last.take();
        let (now, last) = (&snapshot, last.as_ref());
        let series = changed(now, last, names);
        // A new list of names starts every series afresh.
        let comparable = last.filter(|_| series.is_none());
        let mut line = Line {
            round: number,
            at: now.at.as_millis(),
            interval: interval.as_millis() as u64,
            node: changed(now, last, |each| each.node.clone()),
            sight: changed(now, last, |each| [each.sight.clone(), each.listener.clone()]),
            topics: changed(now, last, |each| each.topics.clone()),
            partial: changed(now, comparable, partial),
            series,
            labels: Default::default(),
            values: Default::default(),
        };
        for (place, reading) in now.readings.iter().enumerate() {
            let before = comparable.map(|last| &last.readings[place]);
            line.labels.extend(changed(reading, before, labels).map(|new| (place, new)));
            line.values.extend(changed(reading, before, values).map(|new| (place, new)));
        }
        self.last = Some(snapshot);
        line
    }
}

/// One line of JSON, as it goes into the file.
pub fn seal(line: &[u8]) -> io::Result<Vec<u8>> {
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

fn partial(snapshot: &Snapshot) -> Vec<usize> {
    let places = snapshot.readings.iter().enumerate();
    places.filter(|(_, each)| each.coverage == Coverage::Partial).map(|(place, _)| place).collect()
}

fn labels(reading: &Reading) -> Vec<Labels> {
    reading.values.iter().map(|(labels, _)| labels.clone()).collect()
}

fn values(reading: &Reading) -> String {
    reading.values.iter().map(|(_, value)| value.to_string()).collect::<Vec<_>>().join(" ")
}
