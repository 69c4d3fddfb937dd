//! One simulated series, as a function of time.

use std::time::Duration;

use super::{
    error::{Error, Reason, require},
    file::{Amount, Series, Step},
};
use crate::series::{Kind, Metric};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SignalValue {
    /// For a counter, this is its total.
    Value(f64),
    Unreadable,
    Absent,
}

pub(super) struct Signal {
    counter: bool,
    /// These are in order. Unless the signal repeats, the last never ends.
    segments: Vec<Segment>,
    /// This is the total length of the steps that end.
    pub length: Duration,
    repeat: bool,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    start: Duration,
    /// This is a gauge's value, or a counter's rate, at the start.
    level: f64,
    /// The level gains this much each second.
    slope: f64,
    /// A counter has reached this at the start.
    total: f64,
    hidden: Option<SignalValue>,
}

impl Signal {
    pub(super) fn new(key: &str, series: &Series, metric: &Metric) -> Result<Self, Error> {
        let Series { value, rate, unreadable, steps, repeat, .. } = series;
        let is_short = value.is_some() || rate.is_some() || *unreadable;
        require(is_short || !steps.is_empty(), key, Reason::Missing("steps, value or rate"))?;
        require(!is_short || steps.is_empty(), key, Reason::Conflict("steps, or value or rate"))?;
        let (value, rate, unreadable) = (value.clone(), rate.clone(), *unreadable);
        let short = [Step { value, rate, unreadable, ..Step::default() }];
        let steps = if is_short { &short[..] } else { steps };

        let counter = metric.kind == Kind::Counter;
        let mut signal =
            Self { counter, segments: vec![], length: Duration::ZERO, repeat: *repeat };
        let (mut end, mut has_value) = (Segment::default(), counter);
        for (index, step) in steps.iter().enumerate() {
            let key = if is_short { key.to_owned() } else { format!("{key}.steps[{index}]") };
            has_value |= step.value.is_some();
            let needs_none = step.unreadable || step.absent;
            let may_not_end = index + 1 == steps.len() && !repeat && step.to.is_none();
            let segment = end.next(step, metric).map_err(|reason| reason.at(&key))?;
            require(has_value || needs_none, &key, Reason::Missing("the value to start from"))?;
            let has_length =
                step.length.map_or(may_not_end, |it| (1..1 << 30).contains(&it.as_secs()));
            require(has_length, &key, Reason::Missing("a length of 1s or more: for = \"10m\""))?;
            signal.segments.push(segment);
            let Some(length) = step.length else { return Ok(signal) };
            end = segment.at(segment.start + length);
            signal.length = end.start;
        }
        signal.segments.push(Segment { slope: 0.0, ..end });
        Ok(signal)
    }

    pub(super) fn at(&self, time: Duration) -> SignalValue {
        let mut time_in_cycle = time;
        let mut earlier_total = 0.0;
        if let Some(end) = self.segments.last()
            && self.repeat
        {
            let cycles = (time.as_millis() / self.length.as_millis()) as u32;
            time_in_cycle = time.saturating_sub(self.length * cycles);
            earlier_total = end.total * f64::from(cycles);
        }
        let begun = self.segments.partition_point(|segment| segment.start <= time_in_cycle);
        let now = self.segments[begun - 1].at(time_in_cycle);
        let value = if self.counter { earlier_total + now.total } else { now.level };
        now.hidden.unwrap_or(SignalValue::Value(value))
    }
}

impl Segment {
    /// Returns what is left of it from `time` on.
    fn at(self, time: Duration) -> Self {
        let seconds = (time - self.start).as_secs_f64();
        let level = self.level + self.slope * seconds;
        let total = self.total + (self.level + level) / 2.0 * seconds;
        Self { start: time, level, total, ..self }
    }

    /// Returns the segment that `step` starts here. What `step` leaves out goes on as it was.
    fn next(self, step: &Step, metric: &Metric) -> Result<Self, Reason> {
        let amount =
            |given: &Option<Amount>| given.as_ref().map(|it| it.of(&metric.unit)).transpose();
        let (value, rate, to, add) =
            (amount(&step.value)?, amount(&step.rate)?, amount(&step.to)?, amount(&step.add)?);
        let hidden = match (step.unreadable, step.absent) {
            (true, true) => return Err(Reason::Conflict("either unreadable or absent")),
            (true, false) => Some(SignalValue::Unreadable),
            (false, true) => Some(SignalValue::Absent),
            (false, false) => None,
        };
        let falls = [rate, to, add].iter().flatten().any(|amount| *amount < 0.0);
        let (level, slope) = match metric.kind {
            Kind::Counter if value.is_some() => return Err(Reason::ValueOfCounter),
            Kind::Counter if falls => return Err(Reason::FallingCounter),
            Kind::Counter => (rate.unwrap_or(self.level), None),
            _ if add.is_some() => return Err(Reason::AddToGauge),
            _ if rate.is_some() && to.is_some() => {
                return Err(Reason::Conflict("either to or rate"));
            }
            _ => (value.unwrap_or(self.level), rate),
        };
        let ramp = to.zip(step.length).map(|(to, length)| (to - level) / length.as_secs_f64());
        let total = self.total + add.unwrap_or_default();
        Ok(Self { level, slope: ramp.or(slope).unwrap_or_default(), total, hidden, ..self })
    }
}
