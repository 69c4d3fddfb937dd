//! Makes each round's line from what differs from the round before.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use super::{
    Counts, Frame, KnownTopics, Line, RoundStatus,
    counts::{self, Values, has_same_labels},
};
use crate::{
    model::{Alert, BrokerSettings, DataSource, Node, PolicyStatus, SourceHealth, TopicSettings},
    series::{Gap, Labels, Metric, Reading, Scope, Timestamp, WallTime},
};

/// A metric is thinned only if more of its values than this change in a round.
const MANY_VALUES: usize = 50;
/// Of more findings than this, a thinned round stores no change in the wording.
const MANY_FINDINGS: usize = 10;

#[derive(Default)]
pub struct Encoder {
    /// The first round by both clocks. Later times count from it, so a clock step changes no rate.
    began: Option<(Timestamp, WallTime)>,
    node: Option<Node>,
    sources: Option<[SourceHealth; 2]>,
    topics: Option<Arc<TopicSettings>>,
    broker_settings: Arc<BrokerSettings>,
    status: Option<RoundStatus>,
    findings: Vec<Alert>,
    policies: Vec<PolicyStatus>,
    series: Option<Vec<Written>>,
    unwritten: Counts,
}

/// What a reader knows of one metric after the last line.
struct Written {
    metric: Arc<Metric>,
    gap: Option<Gap>,
    answered: Option<Vec<Labels>>,
    values: Values,
    /// Many of its values have changed lately. A metric that seldom changes is never thinned.
    is_busy: bool,
}

/// How much of a round is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Full,
    /// It leaves out the metrics of topics, partitions and groups that change all the time.
    Thinned,
}

impl Encoder {
    pub fn line(&mut self, frame: Frame) -> Line {
        self.line_of(&frame, &Vec::from_iter(&frame.snapshot.readings), Detail::Full)
    }

    /// `readings` stand in for the frame's own, so that the agent need not copy them.
    pub fn line_of(&mut self, frame: &Frame, readings: &[&Reading], detail: Detail) -> Line {
        let snapshot = &frame.snapshot;
        let (steady, wall) = *self.began.get_or_insert((snapshot.at, snapshot.at.to_wall()));
        let sources = [DataSource::Jmx, DataSource::Kafka];
        let mut line = Line {
            round: frame.number,
            at: (wall + snapshot.at.since(steady)).as_millis(),
            interval: frame.interval.as_millis() as u64,
            node: change(&mut self.node, &snapshot.node),
            sources: change(&mut self.sources, &sources.map(|it| snapshot.sources.get(it).clone())),
            events: frame.events.clone(),
            ..Line::default()
        };
        self.write_topics(&snapshot.topics, &mut line);
        if self.broker_settings != snapshot.broker_settings {
            self.broker_settings = snapshot.broker_settings.clone();
            line.broker_settings = Some(snapshot.broker_settings.clone());
        }
        if let Some(status) = &frame.status {
            self.write_status(status, detail, &mut line);
        }
        self.write_series(frame, readings, detail, &mut line);
        line
    }

    /// The next line has what the counters gained in this round.
    pub fn leave_out(&mut self, readings: &[&Reading]) {
        self.unwritten.keep(readings.iter().copied());
    }

    /// The next line stands on its own. Its time is `began`, by both clocks.
    pub fn start_again(&mut self, began: (Timestamp, WallTime)) {
        let unwritten = std::mem::take(&mut self.unwritten);
        *self = Self { began: Some(began), unwritten, ..Self::default() };
    }

    /// The metrics of the last line.
    pub fn metrics(&self) -> impl Iterator<Item = &Arc<Metric>> {
        self.series.iter().flatten().map(|written| &written.metric)
    }

    fn write_topics(&mut self, now: &Arc<TopicSettings>, line: &mut Line) {
        match self.topics.replace(now.clone()) {
            Some(before) if Arc::ptr_eq(&before, now) => {}
            Some(before) if before.gap == now.gap => {
                for (topic, settings) in now.iter() {
                    if before.known.get(topic) != Some(settings) {
                        line.topic_changes.insert(topic.clone(), Some(settings.clone()));
                    }
                }
                let gone = before.known.keys().filter(|topic| !now.contains_key(topic));
                line.topic_changes.extend(gone.map(|topic| (topic.clone(), None)));
            }
            _ => {
                line.topics = Some(KnownTopics(now.clone()));
                line.topics_gap = now.gap;
            }
        }
    }

    fn write_status(&mut self, status: &RoundStatus, detail: Detail, line: &mut Line) {
        let can_wait = detail == Detail::Thinned
            && status.findings.len() > MANY_FINDINGS
            && status.findings.iter().map(outline).eq(self.findings.iter().map(outline));
        if !can_wait && self.findings != status.findings {
            self.findings.clone_from(&status.findings);
            line.findings = Some(status.findings.clone());
        }
        if self.policies != status.policies {
            self.policies.clone_from(&status.policies);
            line.policies = Some(status.policies.clone());
        }
        let rest = RoundStatus {
            findings: Vec::new(),
            policies: Vec::new(),
            actions: status.actions.clone(),
            paused: status.paused.clone(),
            undecided: status.undecided.clone(),
            warnings: status.warnings.clone(),
            ..*status
        };
        line.status = change(&mut self.status, &rest);
    }

    fn write_series(
        &mut self,
        frame: &Frame,
        readings: &[&Reading],
        detail: Detail,
        line: &mut Line,
    ) {
        let mut series = self.match_series(readings, line);
        let mut has_new_gaps = line.series.is_some();
        for (index, (written, &reading)) in series.iter_mut().zip(readings).enumerate() {
            if frame.is_thinned(reading) {
                line.thinned.push(index);
                continue;
            }
            let name = &reading.metric.name;
            let mut sums = self.unwritten.0.remove(name);
            if let Some(sums) = &mut sums {
                counts::add(sums, &reading.values);
            }
            let values = sums.as_ref().unwrap_or(&reading.values);
            let is_large = is_detail(reading) && differs_much(&written.values, values);
            // A metric that becomes unreadable, or readable again, shows that at once.
            let has_same_gap = written.gap == reading.gap();
            if is_large && written.is_busy && has_same_gap && detail == Detail::Thinned {
                line.thinned.push(index);
                if let Some(sums) = sums {
                    self.unwritten.0.insert(name.clone(), sums);
                } else {
                    self.unwritten.keep([reading]);
                }
                continue;
            }
            written.is_busy = is_large || (written.is_busy && detail == Detail::Thinned);
            written.write_values(index, values, line);
            if written.answered != reading.answered {
                written.answered.clone_from(&reading.answered);
                line.answered.insert(index, reading.answered.clone());
            }
            written.gap = reading.gap();
            has_new_gaps |= !has_same_gap;
        }
        if has_new_gaps {
            let gaps = series.iter().enumerate().filter_map(|(index, it)| Some((index, it.gap?)));
            line.partial = Some(gaps.clone().map(|(index, _)| index).collect());
            line.gaps = gaps.filter(|(_, gap)| *gap != Gap::Unreadable).collect();
        }
        self.series = Some(series);
    }

    /// Returns what is written of each reading. A name that stays keeps its labels and values.
    fn match_series(&mut self, readings: &[&Reading], line: &mut Line) -> Vec<Written> {
        let is_same = |written: &Written, now: &Reading| {
            written.metric.name == now.metric.name && written.metric.kind == now.metric.kind
        };
        let before = match self.series.take() {
            Some(before)
                if before.len() == readings.len()
                    && before.iter().zip(readings).all(|(it, now)| is_same(it, now)) =>
            {
                return before;
            }
            before => before.unwrap_or_default(),
        };
        let names = readings.iter().map(|it| (it.metric.name.clone(), it.metric.kind));
        line.series = Some(names.collect());
        self.unwritten.0.retain(|name, _| readings.iter().any(|it| it.metric.name == *name));
        let mut by_name: BTreeMap<_, _> =
            before.into_iter().map(|it| (it.metric.name.clone(), it)).collect();
        let written = readings.iter().map(|now| {
            let kept = by_name.remove(&now.metric.name).filter(|it| is_same(it, now));
            kept.unwrap_or_else(|| Written::new(&now.metric))
        });
        written.collect()
    }
}

impl Written {
    fn new(metric: &Arc<Metric>) -> Self {
        Self { metric: metric.clone(), gap: None, answered: None, values: vec![], is_busy: false }
    }

    fn write_values(&mut self, index: usize, now: &[(Labels, f64)], line: &mut Line) {
        if !has_same_labels(&self.values, now) {
            line.labels.insert(index, now.iter().map(|(labels, _)| labels.clone()).collect());
            // No value equals this one, so all are written.
            self.values = now.iter().map(|(labels, _)| (labels.clone(), f64::NAN)).collect();
        }
        let (mut text, mut unchanged) = (String::new(), 0);
        for ((_, before), (_, value)) in self.values.iter_mut().zip(now) {
            if before.to_bits() == value.to_bits() {
                unchanged += 1;
                continue;
            }
            if unchanged > 0 {
                let _ = write!(text, "={} ", std::mem::take(&mut unchanged));
            }
            *before = *value;
            write_number(&mut text, *value);
        }
        if text.is_empty() {
            return;
        }
        if unchanged > 0 {
            let _ = write!(text, "={unchanged} ");
        }
        text.pop();
        line.values.insert(index, text);
    }
}

/// Most values are whole, and an integer is written several times as fast as a float.
fn write_number(text: &mut String, value: f64) {
    let whole = value as i64;
    let _ = if (whole as f64).to_bits() == value.to_bits() {
        write!(text, "{whole} ")
    } else {
        write!(text, "{value} ")
    };
}

/// The labels decide too, since a metric from a recording has no scope.
fn is_detail(reading: &Reading) -> bool {
    if reading.values.len() <= MANY_VALUES || reading.answered.is_some() {
        return false;
    }
    let keys = reading.values[0].0.iter().map(|(key, _)| &**key);
    reading.metric.scope.max(Scope::of_labels(keys)) > Scope::Broker
}

fn differs_much(before: &[(Labels, f64)], now: &[(Labels, f64)]) -> bool {
    let mut changed = before.iter().zip(now).filter(|((_, a), (_, b))| a != b);
    changed.nth(MANY_VALUES).is_some() || !has_same_labels(before, now)
}

fn outline(alert: &Alert) -> impl PartialEq + '_ {
    let Alert { policy, rule, labels, state, severity, cause, shadow, muted, .. } = alert;
    (policy, rule, labels, state, severity, cause, shadow, muted)
}

/// Returns `now` if it is news.
fn change<T: Clone + PartialEq>(last: &mut Option<T>, now: &T) -> Option<T> {
    if last.as_ref() == Some(now) {
        return None;
    }
    *last = Some(now.clone());
    last.clone()
}
