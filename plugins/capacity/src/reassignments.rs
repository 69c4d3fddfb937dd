//! Separates out the growth that a reassignment causes, because that growth ends by itself.

use std::time::Duration;

use brokerguard_sdk::{Point, prelude::*};

use crate::REASSIGNMENT;

pub(crate) const REMAINING: &str = "kafka.reassignment.remaining";

pub(crate) struct Reassignments {
    /// The total bytes copied to this broker, over all its dirs.
    copied: Vec<Point>,
    /// The bytes still to copy to each dir. They are unknown with JMX alone.
    remaining: Vec<Row>,
    pub is_copied_hidden: bool,
    pub is_remaining_hidden: bool,
}

impl Reassignments {
    pub(crate) fn read(round: &Round) -> Self {
        let copied = round.query(REASSIGNMENT).matching("direction", "in").points().answer();
        let remaining = round.query(REMAINING).points().answer();
        Self {
            is_copied_hidden: !copied.is_complete(),
            is_remaining_hidden: !remaining.is_complete(),
            copied: copied.seen().into_iter().flat_map(|row| row.points).collect(),
            remaining: remaining.seen(),
        }
    }

    pub(crate) fn remaining(&self, dir: &Row) -> Option<f64> {
        crate::value_of(&self.remaining, &dir.labels)
    }

    /// Returns the dir's free space as it would have been without the reassignment.
    pub(crate) fn left_out_of(&self, dir: &Row) -> Vec<Point> {
        let own = self.remaining.iter().find(|row| row.labels == dir.labels);
        let own = own.map_or(&[][..], |row| &row.points);
        let moving = |points: &[Point]| points.iter().any(|point| point.value > 0.0);
        let elsewhere = !moving(own) && self.remaining.iter().any(|row| moving(&row.points));
        let copied = if elsewhere { &[] } else { &self.copied[..] };

        let (mut points, mut moved) = (dir.points.clone(), 0.0);
        for (pair, point) in dir.points.windows(2).zip(points.iter_mut().skip(1)) {
            let gain = |series| value_at(series, pair[1].at) - value_at(series, pair[0].at);
            moved += gain(copied).max(-gain(own)).max(0.0);
            point.value += moved;
        }
        points
    }
}

/// Interpolates between the two nearest points.
fn value_at(points: &[Point], time: Duration) -> f64 {
    let (before, after) = points.split_at(points.partition_point(|point| point.at <= time));
    match (before.last(), after.first()) {
        (Some(a), Some(b)) => {
            a.value + (b.value - a.value) * (time - a.at).div_duration_f64(b.at - a.at)
        }
        (one, other) => one.or(other).map_or(0.0, |point| point.value),
    }
}
