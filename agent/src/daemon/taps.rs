//! Hands each round to those who record it. Nothing here waits for them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::mpsc::{self, Receiver, Sender, error::TrySendError};

use super::locked;
use crate::{
    model::{Demand, Snapshot},
    policy::limits,
    recording::Frame,
};

pub(super) const MAX_TAPS: usize = 2;
/// Rounds that wait for a slow reader. Later ones are lost.
const BACKLOG: usize = 4;

#[derive(Default)]
pub(super) struct Taps(Mutex<Vec<Tap>>);

struct Tap {
    series: Vec<Arc<str>>,
    frames: Sender<Frame>,
    /// A round has begun since it was opened, and so has read its series.
    served: bool,
    lost: Option<Frame>,
}

impl Taps {
    /// `series` are read for as long as the receiver lives. `None` if all taps are taken.
    pub(super) fn open(&self, series: Vec<Arc<str>>) -> Option<Receiver<Frame>> {
        let mut taps = locked(&self.0);
        taps.retain(|tap| !tap.frames.is_closed());
        (taps.len() < MAX_TAPS).then(|| {
            let (frames, receiver) = mpsc::channel(BACKLOG);
            taps.push(Tap { series, frames, served: false, lost: None });
            receiver
        })
    }

    /// What the round that now begins should read for them.
    pub(super) fn demands(&self) -> Vec<Demand> {
        let mut taps = locked(&self.0);
        taps.retain(|tap| !tap.frames.is_closed());
        let demand = |tap: &mut Tap| {
            tap.served = true;
            Demand { series: tap.series.clone(), beans: limits::BEANS, ..Demand::default() }
        };
        taps.iter_mut().map(demand).collect()
    }

    pub(super) fn offer(&self, number: u64, interval: Duration, snapshot: &Snapshot) {
        for tap in locked(&self.0).iter_mut().filter(|tap| tap.served) {
            let mut frame = Frame { number, interval, snapshot: snapshot.clone() };
            if let Some(lost) = tap.lost.take() {
                frame.absorb(lost);
            }
            if let Err(TrySendError::Full(frame)) = tap.frames.try_send(frame) {
                tap.lost = Some(frame);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::{Kind, Metric, Reading};

    fn round(taps: &Taps, number: u64) {
        let readings = [("bytes", Kind::Counter), ("depth", Kind::Gauge)]
            .map(|(name, kind)| Reading::single(&Metric::own(name, kind, "", ""), 1.0));
        taps.demands();
        let snapshot = Snapshot { readings: readings.into(), ..Snapshot::default() };
        taps.offer(number, Duration::from_secs(1), &snapshot);
    }

    #[test]
    fn a_stalled_reader_loses_rounds_but_nothing_that_a_counter_gained() {
        let taps = Taps::default();
        let mut reader = taps.open(Vec::new()).unwrap();
        (1..=100).for_each(|number| round(&taps, number));
        let waiting = std::iter::from_fn(|| reader.try_recv().ok());
        assert_eq!(waiting.map(|frame| frame.number).collect::<Vec<_>>(), [1, 2, 3, 4]);

        round(&taps, 101);
        let next = reader.try_recv().unwrap();
        let values: Vec<_> = next.snapshot.readings.iter().map(|each| each.values[0].1).collect();
        assert_eq!((next.number, values), (101, vec![97.0, 1.0]));
    }

    #[test]
    fn a_dead_reader_frees_its_tap_and_its_series() {
        let taps = Taps::default();
        let readers = [(); MAX_TAPS].map(|()| taps.open(vec!["detail".into()]).unwrap());
        assert!(taps.open(Vec::new()).is_none());
        assert_eq!(taps.demands().len(), MAX_TAPS);
        drop(readers);
        assert_eq!(taps.demands(), []);
        assert!(taps.open(Vec::new()).is_some());
    }

    #[test]
    fn a_round_that_began_without_its_series_is_not_recorded() {
        let taps = Taps::default();
        let mut reader = taps.open(vec!["detail".into()]).unwrap();
        taps.offer(1, Duration::from_secs(1), &Snapshot::default());
        round(&taps, 2);
        assert_eq!(reader.try_recv().unwrap().number, 2);
    }
}
