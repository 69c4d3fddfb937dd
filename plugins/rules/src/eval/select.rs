//! Asks the host for a selector's series, once in a round however many rules have it.

use std::{borrow::Cow, time::Duration};

use brokerguard_sdk::{Gap, Labels, Round, Row, Unknown, human};

use super::{
    Evaluator, FUEL_TO_FILTER, labels, range,
    vector::{Bound, Sample, Vector},
};
use crate::expression::{Matcher, Selector, Window};

pub(super) const FUEL_TO_MATCH: usize = 10_000;
/// The share of a range that must have been read. One missed round must not blind a long range.
const ENOUGH_WATCHED: f64 = 0.9;
const FUEL_FOR_A_SERIES: usize = 6_000;
const FUEL_FOR_A_POINT: usize = 120;

impl Evaluator {
    pub(super) fn select(&mut self, round: &Round, selector: &Selector) -> Result<Vector, Unknown> {
        if let Some(place) = self.answers.iter().position(|(asked, _)| asked == selector) {
            self.spend(self.answers[place].1.samples.len(), FUEL_TO_FILTER)?;
            return Ok(self.answers[place].1.clone());
        }
        let vector = self.ask(round, selector)?;
        self.answers.push((selector.clone(), vector.clone()));
        Ok(vector)
    }

    fn ask(&mut self, round: &Round, selector: &Selector) -> Result<Vector, Unknown> {
        let Selector { series, matching, window } = selector;
        let matching = Labels::from_iter(matching.iter().map(|(key, value)| (&**key, &**value)));
        round.request(series, &matching);

        let interval = round.interval();
        let length = |range: Option<Duration>| range.unwrap_or(interval * 3 / 2);
        let needed = window.map_or(Duration::ZERO, |it| length(it.range) + it.offset);
        let watched = if window.is_some() { round.watched(series, needed) } else { needed };
        let points = watched.div_duration_f64(interval) as usize;
        let fuel = FUEL_FOR_A_SERIES.saturating_add(points.saturating_mul(FUEL_FOR_A_POINT));
        // One more than can be afforded shows that there are too many.
        let most = self.affordable_series(fuel);
        let query = round.query(series).matching_all(&matching).top(most as u32 + 1);
        let mut asked = 0;
        let answer = match window {
            None => query.answer(),
            Some(window) => query.over(needed).reduce_points(|points| {
                asked += 1;
                let end = round.now().saturating_sub(window.offset);
                range::reduce(window.function, points, end, length(window.range), window.offset)
            }),
        };
        let is_complete = answer.is_complete();
        let mut rows = answer.seen();
        // The host has done this work, whether or not it can be afforded.
        let count = rows.len().max(asked);
        if count > most {
            self.fuel_used += count * fuel;
        }
        self.spend(count, fuel)?;
        rows.sort_by(|a, b| a.labels.cmp(&b.labels));

        let samples = rows.iter().map(|row| self.sample(row)).collect();
        let mut vector = Vector { samples, ..Vector::default() };
        if !is_complete {
            let gap = round.gap(series).unwrap_or(Gap::Unreadable);
            let part = if rows.is_empty() { "" } else { "part of " };
            vector.gap = Some(format!("{part}{series} {gap}").into());
        }
        // What was read after an offset range says nothing about that range.
        let is_short = |it: &Window| {
            let later =
                if it.offset.is_zero() { it.offset } else { round.watched(series, it.offset) };
            watched.saturating_sub(later) < length(it.range).mul_f64(ENOUGH_WATCHED)
        };
        if let Some(window) = window.filter(is_short) {
            vector.bound = range::bound_with_short_history(window.function);
            if vector.bound != Bound::Exact || window.offset > Duration::ZERO || rows.is_empty() {
                let reason = format!(
                    "{series} was not read for all of the last {}",
                    human::duration(needed)
                );
                vector.gap.get_or_insert(reason.into());
            }
        }
        Ok(vector)
    }

    fn sample(&mut self, row: &Row) -> Sample {
        let mut all = self.target.to_vec();
        for (key, value) in row.labels.iter().filter(|(_, value)| !value.is_empty()) {
            let key =
                if key.contains('.') { Cow::Owned(key.replace('.', "_")) } else { key.into() };
            labels::set(&mut all, self.symbols.of(&key), Some(self.symbols.of(value)));
        }
        Sample { labels: all.into(), value: row.value }
    }

    pub(super) fn filter(
        &mut self,
        mut vector: Vector,
        matchers: &[Matcher],
    ) -> Result<Vector, Unknown> {
        let empty = self.symbols.of("");
        for Matcher { key, text, is_pattern, is_negated } in matchers {
            self.spend(vector.samples.len(), FUEL_TO_FILTER)?;
            let key = self.symbols.of(key);
            let value = |sample: &Sample| labels::get(&sample.labels, key).unwrap_or(empty);
            if !is_pattern {
                let wanted = self.symbols.of(text);
                vector.samples.retain(|sample| (value(sample) == wanted) != *is_negated);
                continue;
            }
            let seen = self.pattern(text)?.1;
            let mut new = Vec::from_iter(vector.samples.iter().map(value));
            new.retain(|value| !seen.contains_key(value));
            new.sort_unstable();
            new.dedup();
            self.spend(new.len(), FUEL_TO_MATCH)?;
            let (regex, seen, symbols) = self.pattern(text)?;
            seen.extend(new.into_iter().map(|value| (value, regex.is_match(symbols.text(value)))));
            vector.samples.retain(|sample| seen[&value(sample)] != *is_negated);
        }
        Ok(vector)
    }
}
