//! Cuts a round into batches that each fit one request.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use super::event::Event;
use crate::series::{Labels, Metric, Scope};

/// Far under gRPC's 4 MiB and the 1 MiB of many proxies, because encoding a batch takes several
/// times its size in memory.
const BATCH_BYTES: usize = 256 << 10;
/// Upper bounds on what protobuf adds to the text of each.
const ITEM_BYTES: usize = 40;
const PAIR_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Point<'a> {
    pub metric: &'a Arc<Metric>,
    pub labels: &'a Labels,
    pub start: SystemTime,
    pub value: f64,
}

impl Point<'_> {
    pub(super) fn has_same_name(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.metric, other.metric) || self.metric.name == other.metric.name
    }
}

#[derive(Default)]
struct Batch<'a> {
    points: Vec<Point<'a>>,
    bytes: usize,
}

/// The points of a batch share their scope and their start, and keep their order.
pub(super) fn points<'a>(points: impl Iterator<Item = Point<'a>>, mut full: impl FnMut(&[Point])) {
    let mut open = BTreeMap::<(Scope, SystemTime), Batch>::new();
    for point in points {
        let batch = open.entry((point.metric.scope, point.start)).or_default();
        let Metric { name, unit, help, .. } = &**point.metric;
        let heading = ITEM_BYTES + name.len() + unit.len() + help.len();
        let bytes = item_bytes(point.labels.iter().map(|(key, value)| key.len() + value.len()));
        if batch.bytes + heading + bytes > BATCH_BYTES && !batch.points.is_empty() {
            full(&std::mem::take(batch).points);
        }
        if batch.points.last().is_none_or(|last| !last.has_same_name(&point)) {
            batch.bytes += heading;
        }
        batch.bytes += bytes;
        batch.points.push(point);
    }
    for batch in open.values() {
        full(&batch.points);
    }
}

/// The points whose name, unit and value OpenTelemetry allows.
pub(super) fn valid_points<'a>(batch: &[Point<'a>]) -> Vec<Point<'a>> {
    let mut valid = Vec::with_capacity(batch.len());
    for family in batch.chunk_by(Point::has_same_name) {
        if is_valid(family[0].metric) {
            valid.extend(family.iter().filter(|point| point.value.is_finite()));
        }
    }
    valid
}

/// These are the specification's rules for the name and the unit of an instrument.
fn is_valid(Metric { name, unit, .. }: &Metric) -> bool {
    let is_valid_name = name.len() <= 255
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|each| each.is_ascii_alphanumeric() || "_.-/".contains(each));
    is_valid_name && unit.len() <= 63 && unit.is_ascii()
}

/// The events of a batch share their severity, and keep their order.
pub(super) fn events(mut events: &[Event]) -> impl Iterator<Item = &[Event]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = events.iter().take_while(|event| {
            let pairs = event.attributes.iter().map(|(key, value)| key.len() + value.len());
            bytes += item_bytes(pairs.chain([event.name.len(), event.body.len()]));
            bytes <= BATCH_BYTES && event.severity == events[0].severity
        });
        let count = fitting.count().max(1);
        events.split_off(..count)
    })
}

fn item_bytes(pairs: impl Iterator<Item = usize>) -> usize {
    ITEM_BYTES + pairs.map(|text| PAIR_BYTES + text).sum::<usize>()
}
