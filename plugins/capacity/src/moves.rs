//! A reassignment's growth, which ends with the partitions being moved.

use std::time::Duration;

use brokerguard_sdk::{Point, prelude::*};

use crate::REASSIGNMENT;

pub(crate) const REMAINING: &str = "kafka.reassignment.remaining";

pub(crate) struct Moves {
    /// Into this broker, whatever the dir.
    brought: Vec<Point>,
    /// For each dir. There are none with JMX alone.
    remaining: Vec<Row>,
}

impl Moves {
    pub(crate) fn read(round: &Round) -> Self {
        let brought =
            round.query(REASSIGNMENT).matching("direction", "in").points().answer().seen();
        Self {
            brought: brought.into_iter().flat_map(|row| row.points).collect(),
            remaining: round.query(REMAINING).points().answer().seen(),
        }
    }

    pub(crate) fn remaining(&self, dir: &Row) -> Option<f64> {
        crate::value_of(&self.remaining, &dir.labels)
    }

    /// The dir's free space as it would have been with no move.
    pub(crate) fn left_out_of(&self, dir: &Row) -> Vec<Point> {
        let own = self.remaining.iter().find(|row| row.labels == dir.labels);
        let own = own.map_or(&[][..], |row| &row.points);
        let moving = |points: &[Point]| points.iter().any(|point| point.value > 0.0);
        let elsewhere = !moving(own) && self.remaining.iter().any(|row| moving(&row.points));
        let brought = if elsewhere { &[] } else { &self.brought[..] };

        let (mut points, mut moved) = (dir.points.clone(), 0.0);
        for (pair, point) in dir.points.windows(2).zip(points.iter_mut().skip(1)) {
            let gain = |series| value_at(series, pair[1].at) - value_at(series, pair[0].at);
            moved += gain(brought).max(-gain(own)).max(0.0);
            point.value += moved;
        }
        points
    }
}

/// Between two points, on the line that joins them.
fn value_at(points: &[Point], time: Duration) -> f64 {
    let (before, after) = points.split_at(points.partition_point(|point| point.at <= time));
    match (before.last(), after.first()) {
        (Some(a), Some(b)) => {
            a.value + (b.value - a.value) * (time - a.at).div_duration_f64(b.at - a.at)
        }
        (one, other) => one.or(other).map_or(0.0, |point| point.value),
    }
}
