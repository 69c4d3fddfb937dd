//! An encoded metrics request, with its times and values left to be filled in.
//!
//! The SDK starts a series when its instrument is made, and has no way to be told otherwise. It
//! also takes longer over a round than reading the broker does. Times and values are of fixed
//! width, so they are overwritten where they lie, and one form serves while its series stay.

use std::{
    ops::Range,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use prost::decode_length_delimiter as varint;

use crate::{
    export::batch::Point,
    series::{Labels, Metric},
};

/// Field numbers from the request down to a point: resource, scope, metric, gauge or sum, point.
const PATH: &[&[usize]] = &[&[1], &[2], &[2], &[5, 7], &[1]];
const START_TIME: usize = 2;
const TIME: usize = 3;
const VALUE: usize = 4;

pub(super) struct Form {
    series: Vec<(Arc<Metric>, Labels)>,
    message: Bytes,
    /// Where each lies in the message. A value comes with the place of its point in the batch.
    starts: Vec<usize>,
    times: Vec<usize>,
    values: Vec<(usize, usize)>,
}

impl Form {
    /// `encode` may reorder the points and leave some out, so each has its place for a value.
    pub(super) fn new(
        batch: &[Point],
        encode: impl FnOnce(&[Point]) -> Option<Bytes>,
    ) -> Option<Self> {
        let numbered =
            batch.iter().zip(0..).map(|(point, place)| Point { value: f64::from(place), ..*point });
        let mut form = Self {
            message: Bytes::copy_from_slice(&encode(&Vec::from_iter(numbered))?),
            series: batch
                .iter()
                .map(|point| (point.metric.clone(), point.labels.clone()))
                .collect(),
            starts: Vec::with_capacity(batch.len()),
            times: Vec::with_capacity(batch.len()),
            values: Vec::with_capacity(batch.len()),
        };
        form.find_blanks(0..form.message.len(), PATH)?;
        Some(form)
    }

    pub(super) fn fits(&self, batch: &[Point]) -> bool {
        let is_same = |((metric, labels), point): (&(Arc<Metric>, Labels), &Point)| {
            labels == point.labels && (Arc::ptr_eq(metric, point.metric) || metric == point.metric)
        };
        self.series.len() == batch.len() && self.series.iter().zip(batch).all(is_same)
    }

    pub(super) fn points(&self) -> usize {
        self.values.len()
    }

    /// `batch` must fit.
    pub(super) fn fill(&self, batch: &[Point], start: SystemTime, now: SystemTime) -> Bytes {
        let mut message = Box::<[u8]>::from(&self.message[..]);
        let mut put =
            |at: usize, bits: u64| message[at..at + 8].copy_from_slice(&bits.to_le_bytes());
        let [start, now] = [start, now]
            .map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64);
        self.starts.iter().for_each(|&at| put(at, start));
        self.times.iter().for_each(|&at| put(at, now));
        self.values.iter().for_each(|&(at, place)| put(at, batch[place].value.to_bits()));
        message.into()
    }

    /// Nothing if the message is not well formed.
    fn find_blanks(&mut self, mut within: Range<usize>, path: &[&[usize]]) -> Option<()> {
        while !within.is_empty() {
            let (number, field) = next_field(&self.message, &mut within)?;
            let fixed = <[u8; 8]>::try_from(&self.message[field.clone()]).ok();
            match (path, number) {
                ([wanted, below @ ..], _) if wanted.contains(&number) => {
                    self.find_blanks(field, below)?
                }
                ([], START_TIME) => self.starts.push(fixed.map(|_| field.start)?),
                ([], TIME) => self.times.push(fixed.map(|_| field.start)?),
                ([], VALUE) => {
                    let place = f64::from_le_bytes(fixed?) as usize;
                    self.values
                        .push((field.start, Some(place).filter(|&it| it < self.series.len())?));
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// Takes a field from the start of `within`, and returns its number and where its contents lie.
fn next_field(message: &[u8], within: &mut Range<usize>) -> Option<(usize, Range<usize>)> {
    let mut rest = &message[within.clone()];
    let key = varint(&mut rest).ok()?;
    let length = match key & 7 {
        0 => varint(&mut rest).map(|_| 0).ok()?,
        1 => 8,
        2 => varint(&mut rest).ok()?,
        5 => 4,
        _ => return None,
    };
    let start = within.end - rest.len();
    within.start = start + rest.get(..length)?.len();
    Some((key >> 3, start..within.start))
}
