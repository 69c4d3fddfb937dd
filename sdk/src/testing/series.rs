//! Simulated series. Unlike the agent, the bench never thins their history.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{Answer, Gap, Labels, Point, Row, query::QuerySpec};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Coverage {
    #[default]
    Complete,
    Partial,
    Unreadable,
}

/// All series of one name.
#[derive(Clone, Default)]
pub(super) struct Family {
    pub coverage: Coverage,
    /// Why the coverage is not complete. `None` means that the series could not be read.
    pub cause: Option<Gap>,
    pub all: BTreeMap<Labels, Series>,
    /// It is `None` for a series that is read without a request.
    pub requests: Option<Requests>,
    /// The rounds in which it was readable, and how far, as far back as its history goes.
    pub read_at: VecDeque<(Duration, Coverage)>,
}

/// What the policy asked for in the round before.
#[derive(Clone, Default)]
pub(super) struct Requests {
    granted: Vec<Labels>,
    is_cut: bool,
}

impl Requests {
    /// The agent grants a policy this many requests for one series.
    const LIMIT: usize = 20;

    pub(super) fn new(asked: Vec<&Labels>) -> Self {
        let is_cut = asked.len() > Self::LIMIT;
        Self { granted: asked.into_iter().take(Self::LIMIT).cloned().collect(), is_cut }
    }

    fn covers(&self, labels: &Labels) -> bool {
        self.granted.iter().any(|request| labels.includes(request))
    }
}

#[derive(Clone, Default)]
pub(super) struct Series {
    pub value: f64,
    pub slope: f64,
    pub history: VecDeque<Point>,
    /// It exists, but is left out of what the policy sees.
    pub cut: bool,
}

impl Family {
    pub(super) fn series(&mut self, labels: Labels) -> &mut Series {
        if self.coverage == Coverage::Unreadable {
            self.coverage = Coverage::Complete;
        }
        self.all.entry(labels).or_default()
    }

    pub(super) fn gap(&self) -> Option<Gap> {
        let own =
            (self.coverage != Coverage::Complete).then_some(self.cause.unwrap_or(Gap::Unreadable));
        match &self.requests {
            Some(requests) if requests.granted.is_empty() => Some(Gap::NotRequested),
            Some(requests) if own.is_none() && !requests.covers(&Labels::NONE) => {
                Some(if requests.is_cut { Gap::Cut } else { Gap::NotRequested })
            }
            _ => own,
        }
    }

    fn is_read_for(&self, labels: &Labels) -> bool {
        self.requests.as_ref().is_none_or(|requests| requests.covers(labels))
    }

    pub(super) fn advance(&mut self, now: Duration, interval: Duration, retention: Duration) {
        self.read_at
            .extend((self.coverage != Coverage::Unreadable).then_some((now, self.coverage)));
        while self.read_at.pop_front_if(|(at, _)| *at + retention < now).is_some() {}
        for (labels, series) in &mut self.all {
            series.value += series.slope * interval.as_secs_f64();
            if self.requests.as_ref().is_some_and(|requests| !requests.covers(labels)) {
                series.history.clear();
            } else if self.coverage != Coverage::Unreadable && !series.cut {
                while series.history.get(1).is_some_and(|second| second.at + retention <= now) {
                    series.history.pop_front();
                }
                series.history.push_back(Point { at: now, value: series.value });
            }
        }
    }

    pub(super) fn answer(&self, spec: &QuerySpec, now: Duration) -> Answer {
        if self.coverage == Coverage::Unreadable {
            return Answer::Unreadable;
        }
        let shown = self.all.iter().filter(|(labels, it)| !it.cut && self.is_read_for(labels));
        let selected = shown
            .filter(|(labels, _)| labels.includes(&spec.matching) && spec.admits(labels, None));
        let reduced: Vec<_> =
            selected.map(|(labels, series)| series.row(labels, spec, now)).collect();
        let partial = self.coverage == Coverage::Partial
            || reduced.contains(&None)
            || !self.is_read_for(&spec.matching);
        let mut rows: Vec<Row> = reduced.into_iter().flatten().collect();
        if rows.is_empty() {
            return if partial { Answer::Unreadable } else { Answer::Absent };
        }
        if let Some(keys) = &spec.sum_by {
            let mut sums = BTreeMap::new();
            for row in rows {
                let labels = row.labels.only(keys.iter().map(String::as_str));
                let empty = Row { labels: labels.clone(), span: row.span, ..Row::default() };
                let sum = sums.entry(labels).or_insert(empty);
                sum.value += row.value;
                sum.span = sum.span.min(row.span);
            }
            rows = sums.into_values().collect();
        }
        rows.retain(|row| spec.above.is_none_or(|threshold| row.value > threshold));
        if let Some(threshold) = spec.below {
            let may_lack_parts = partial && spec.sum_by.is_some();
            rows.retain(|row| row.value < threshold && !may_lack_parts);
        }
        if let Some(count) = spec.top {
            rows.sort_by(|a, b| b.value.total_cmp(&a.value));
            rows.truncate(count as usize);
        }
        Answer::Values { rows, partial }
    }
}

impl Series {
    fn row(&self, labels: &Labels, spec: &QuerySpec, now: Duration) -> Option<Row> {
        let start = now.saturating_sub(spec.window);
        // A difference starts at the last point before the window, so that it covers all of it.
        let lead = self.history.partition_point(|point| point.at <= start).saturating_sub(1);
        let led: Vec<Point> = self.history.range(lead..).copied().collect();
        let (first, last) = (*led.first()?, *led.last()?);
        let inside = &led[usize::from(first.at < start)..];
        let values = inside.iter().map(|point| point.value);
        let value = match spec.reduction {
            "increase" => last.value - first.value,
            "rate" => (last.value - first.value) / (last.at - first.at).as_secs_f64(),
            "trend" => trend(&led),
            "min" => values.reduce(f64::min)?,
            "max" => values.reduce(f64::max)?,
            "mean" => values.sum::<f64>() / inside.len() as f64,
            _ => last.value,
        };
        let points = if spec.reduction == "points" { inside.to_vec() } else { Vec::new() };
        let span = spec.window.min(now - first.at);
        value.is_finite().then(|| Row { labels: labels.clone(), value, span, points })
    }
}

fn trend(points: &[Point]) -> f64 {
    let time = |point: &Point| (point.at - points[0].at).as_secs_f64();
    let middle = points.iter().map(time).sum::<f64>() / points.len() as f64;
    let rise = |point: &Point| (time(point) - middle) * (point.value - points[0].value);
    let spread = |point: &Point| (time(point) - middle).powi(2);
    points.iter().map(rise).sum::<f64>() / points.iter().map(spread).sum::<f64>()
}
