use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{self, Receiver, Sender, error::TrySendError};

use super::{Round, Sink};
use crate::{
    locked,
    model::{Demand, Extras},
    names::exporter,
    policy::limits,
    recording::{Frame, limit_events},
};

pub(in crate::daemon) const MAX_RECORDERS: usize = 2;
/// How many rounds may wait for a slow recorder. Later ones are lost.
const BACKLOG: usize = 4;

/// The `record` commands that are connected. The control socket has a clone.
#[derive(Clone, Default)]
pub(in crate::daemon) struct Recorders(Arc<Mutex<Vec<Recorder>>>);

struct Recorder {
    extra_series: Vec<Arc<str>>,
    frames: Sender<Frame>,
    /// A round that began before it connected has not read its extra series.
    is_in_plan: bool,
    /// The next frame includes this one's events, and what its counters gained.
    lost: Option<Frame>,
}

impl Recorders {
    /// `extra_series` are read until the receiver is dropped. Returns `None` at the limit.
    pub(in crate::daemon) fn add(&self, extra_series: Vec<Arc<str>>) -> Option<Receiver<Frame>> {
        let mut recorders = locked(&self.0);
        recorders.retain(|recorder| !recorder.frames.is_closed());
        if recorders.len() >= MAX_RECORDERS {
            return None;
        }
        let (frames, receiver) = mpsc::channel(BACKLOG);
        recorders.push(Recorder { extra_series, frames, is_in_plan: false, lost: None });
        Some(receiver)
    }

    /// What the round that begins now must read for them.
    pub(in crate::daemon) fn demands(&self) -> Vec<Demand> {
        let mut recorders = locked(&self.0);
        recorders.retain(|recorder| !recorder.frames.is_closed());
        let mut demands = Vec::new();
        for recorder in recorders.iter_mut() {
            recorder.is_in_plan = true;
            let series = recorder.extra_series.clone();
            let exporter_series =
                series.iter().filter(|it| exporter::find(it).is_some()).cloned().collect();
            let extras = Arc::new(Extras { exporter_series, ..Extras::default() });
            demands.push(Demand {
                series,
                extras,
                beans: limits::DEFAULT_MAX_BEANS,
                ..Demand::default()
            });
        }
        demands
    }

    fn send(&self, new_frame: impl Fn() -> Frame) {
        for recorder in locked(&self.0).iter_mut().filter(|recorder| recorder.is_in_plan) {
            let mut frame = new_frame();
            if let Some(lost) = recorder.lost.take() {
                frame.take_over(lost);
            }
            if let Err(TrySendError::Full(frame)) = recorder.frames.try_send(frame) {
                recorder.lost = Some(frame);
            }
        }
    }
}

impl Sink for Recorders {
    fn accept(&mut self, round: &Round) {
        self.send(|| {
            let mut frame = round.frame();
            frame.snapshot.readings.extend(round.readings().cloned());
            limit_events(&mut frame.events);
            frame
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        model::Snapshot,
        series::{Kind, Metric, Reading},
    };

    fn round(recorders: &Recorders, number: u64) {
        let readings = [("bytes", Kind::Counter), ("depth", Kind::Gauge)]
            .map(|(name, kind)| Reading::single(&Metric::own(name, kind, "", ""), 1.0));
        recorders.demands();
        let snapshot = Snapshot { readings: readings.into(), ..Snapshot::default() };
        recorders.send(|| Frame {
            number,
            interval: Duration::from_secs(1),
            snapshot: snapshot.clone(),
            ..Frame::default()
        });
    }

    #[test]
    fn a_stalled_reader_loses_rounds_but_nothing_that_a_counter_gained() {
        let recorders = Recorders::default();
        let mut reader = recorders.add(Vec::new()).unwrap();
        for number in 1..=100 {
            round(&recorders, number);
        }
        let waiting = std::iter::from_fn(|| reader.try_recv().ok());
        assert_eq!(waiting.map(|frame| frame.number).collect::<Vec<_>>(), [1, 2, 3, 4]);

        round(&recorders, 101);
        let next = reader.try_recv().unwrap();
        let values: Vec<_> = next.snapshot.readings.iter().map(|each| each.values[0].1).collect();
        assert_eq!((next.number, values), (101, vec![97.0, 1.0]));
    }

    #[test]
    fn a_dead_reader_frees_its_place() {
        let recorders = Recorders::default();
        let readers = [(); MAX_RECORDERS].map(|()| recorders.add(vec!["detail".into()]).unwrap());
        assert!(recorders.add(Vec::new()).is_none());
        assert_eq!(recorders.demands().len(), MAX_RECORDERS);
        drop(readers);
        assert_eq!(recorders.demands(), []);
        assert!(recorders.add(Vec::new()).is_some());
    }

    #[test]
    fn a_round_that_began_without_its_series_is_not_recorded() {
        let recorders = Recorders::default();
        let mut reader = recorders.add(vec!["detail".into()]).unwrap();
        recorders.send(|| Frame {
            number: 1,
            interval: Duration::from_secs(1),
            ..Frame::default()
        });
        round(&recorders, 2);
        assert_eq!(reader.try_recv().unwrap().number, 2);
    }
}
