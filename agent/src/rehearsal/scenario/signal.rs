//! One made-up series, as a function of time.

use std::time::Duration;

use super::file::{Amount, Series, Step};
use crate::{
    config::toml_file::{Invalid, require},
    series::{Kind, Metric},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shown {
    /// For a counter, its total.
    Value(f64),
    Unreadable,
    Absent,
}

pub(super) struct Signal {
    counter: bool,
    /// In order. Unless it repeats, the last never ends.
    stretches: Vec<Stretch>,
    /// Of the steps that end.
    pub length: Duration,
    repeat: bool,
}

#[derive(Clone, Copy, Default)]
struct Stretch {
    start: Duration,
    /// At its start: a gauge's value, or a counter's rate.
    level: f64,
    /// What the level gains a second.
    slope: f64,
    /// What a counter has reached at its start.
    total: f64,
    hidden: Option<Shown>,
}

impl Signal {
    pub(super) fn new(key: &str, series: &Series, metric: &Metric) -> Result<Self, Invalid> {
        let Series { value, rate, unreadable, steps, repeat, .. } = series;
        let is_short = value.is_some() || rate.is_some() || *unreadable;
        require(is_short == steps.is_empty(), key, "give either steps, or a value or rate")?;
        let (value, rate, unreadable) = (value.clone(), rate.clone(), *unreadable);
        let short = [Step { value, rate, unreadable, ..Step::default() }];
        let steps = if is_short { &short[..] } else { steps };

        let counter = metric.kind == Kind::Counter;
        let mut signal =
            Self { counter, stretches: vec![], length: Duration::ZERO, repeat: *repeat };
        let (mut end, mut has_value) = (Stretch::default(), counter);
        for (index, step) in steps.iter().enumerate() {
            let key = if is_short { key.to_owned() } else { format!("{key}.steps[{index}]") };
            has_value |= step.value.is_some();
            let needs_none = step.unreadable || step.absent;
            let may_last = index + 1 == steps.len() && !repeat && step.to.is_none();
            let stretch = end.next(step, metric).map_err(|fault| Invalid::new(&key, fault))?;
            require(has_value || needs_none, &key, "give the value that it starts from")?;
            require(
                step.length.map_or(may_last, |length| (1..1 << 30).contains(&length.as_secs())),
                &key,
                "say how long it lasts, from 1s, such as for = \"10m\"",
            )?;
            signal.stretches.push(stretch);
            let Some(length) = step.length else { return Ok(signal) };
            end = stretch.at(stretch.start + length);
            signal.length = end.start;
        }
        signal.stretches.push(Stretch { slope: 0.0, ..end });
        Ok(signal)
    }

    pub(super) fn at(&self, time: Duration) -> Shown {
        let (mut time, mut earlier) = (time, 0.0);
        if let Some(end) = self.stretches.last().filter(|_| self.repeat) {
            let cycles = (time.as_millis() / self.length.as_millis()) as u32;
            (time, earlier) =
                (time.saturating_sub(self.length * cycles), end.total * f64::from(cycles));
        }
        let begun = self.stretches.partition_point(|stretch| stretch.start <= time);
        let now = self.stretches[begun - 1].at(time);
        now.hidden.unwrap_or(Shown::Value(if self.counter {
            earlier + now.total
        } else {
            now.level
        }))
    }
}

impl Stretch {
    /// What is left of it from `time` on.
    fn at(self, time: Duration) -> Self {
        let seconds = (time - self.start).as_secs_f64();
        let level = self.level + self.slope * seconds;
        Self {
            start: time,
            level,
            total: self.total + (self.level + level) / 2.0 * seconds,
            ..self
        }
    }

    /// The stretch that begins where this one does. What `step` leaves out goes on as it was.
    fn next(self, step: &Step, metric: &Metric) -> Result<Self, String> {
        let amount =
            |given: &Option<Amount>| given.as_ref().map(|it| it.of(&metric.unit)).transpose();
        let (value, rate, to, add) =
            (amount(&step.value)?, amount(&step.rate)?, amount(&step.to)?, amount(&step.add)?);
        let hidden = match (step.unreadable, step.absent) {
            (true, true) => return Err("it is either unreadable or absent".into()),
            (unreadable, absent) => {
                unreadable.then_some(Shown::Unreadable).or(absent.then_some(Shown::Absent))
            }
        };
        let name = &metric.name;
        let (level, slope) = match metric.kind {
            Kind::Counter if value.is_some() => {
                Err(format!("{name} is a counter; give its rate a second, or add"))?
            }
            Kind::Counter if [rate, to, add].iter().flatten().any(|amount| *amount < 0.0) => {
                Err(format!("{name} is a counter, and never falls"))?
            }
            Kind::Counter => (rate.unwrap_or(self.level), None),
            _ if add.is_some() => Err(format!("{name} is no counter; give its value"))?,
            _ if rate.is_some() && to.is_some() => Err("give either to or rate".to_owned())?,
            _ => (value.unwrap_or(self.level), rate),
        };
        let ramp = to.zip(step.length).map(|(to, length)| (to - level) / length.as_secs_f64());
        let total = self.total + add.unwrap_or_default();
        Ok(Self { level, slope: ramp.or(slope).unwrap_or_default(), total, hidden, ..self })
    }
}
