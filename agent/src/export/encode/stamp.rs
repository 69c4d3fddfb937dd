//! Sets the times of an encoded metrics request.
//!
//! The SDK starts a series when its instrument is made, and has no way to be told otherwise.
//! Both times are of fixed width, so they are overwritten where they lie.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::decode_length_delimiter as varint;

/// Field numbers from the request down to a point: resource, scope, metric, gauge or sum, point.
const PATH: &[&[usize]] = &[&[1], &[2], &[2], &[5, 7], &[1]];
const START_TIME: usize = 2;
const TIME: usize = 3;

/// Returns the number of points, or nothing if `request` is not well formed.
pub(super) fn set_times(request: &mut [u8], start: SystemTime, now: SystemTime) -> Option<usize> {
    let [start, now] = [start, now].map(|time| {
        (time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64).to_le_bytes()
    });
    visit(request, PATH, start, now)
}

fn visit(mut message: &mut [u8], path: &[&[usize]], start: [u8; 8], now: [u8; 8]) -> Option<usize> {
    let mut points = usize::from(path.is_empty());
    while !message.is_empty() {
        let (number, field) = next_field(&mut message)?;
        match (path, number) {
            ([wanted, below @ ..], _) if wanted.contains(&number) => {
                points += visit(field, below, start, now)?;
            }
            ([], START_TIME) => *field.first_chunk_mut()? = start,
            ([], TIME) => *field.first_chunk_mut()? = now,
            _ => {}
        }
    }
    Some(points)
}

fn next_field<'a>(message: &mut &'a mut [u8]) -> Option<(usize, &'a mut [u8])> {
    let mut rest = &**message;
    let key = varint(&mut rest).ok()?;
    let length = match key & 7 {
        0 => varint(&mut rest).map(|_| 0).ok()?,
        1 => 8,
        2 => varint(&mut rest).ok()?,
        5 => 4,
        _ => return None,
    };
    let heading = message.len() - rest.len();
    message.split_off_mut(..heading)?;
    Some((key >> 3, message.split_off_mut(..length)?))
}
