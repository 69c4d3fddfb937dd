//! The calls by which a plugin queries a series and reads the answer.

use std::time::Duration;

use wasmtime::{Result, component::Resource};
use wildmatch::WildMatch;

use super::{
    budget::{OVERHEAD, VISIT},
    evidence::{STORE, millis, wit},
    host_state::HostState,
    text::{self, Pairs},
};
use crate::{
    model::text::suggestion,
    policy::{CallError, limits},
    series::{Answer, Condition, Point, Query, Reduction, Row, Store},
};

impl HostState {
    /// Charges for a call that changes a query.
    fn query(&mut self, handle: &Resource<Query>, change: impl FnOnce(&mut Query)) -> Result<()> {
        let query = self.table.get_mut(handle)?;
        self.budget.release(query_size(query));
        change(query);
        self.budget.copy(query_size(query))?;
        self.budget.hold(query_size(query))
    }

    fn add_condition(
        &mut self,
        query: &Resource<Query>,
        key: String,
        text: &str,
        condition: Condition,
    ) -> Result<()> {
        text::label_key(&key)?;
        text::at_most(
            self.table.get(query)?.conditions.len() + 1,
            limits::CONDITIONS,
            "conditions in a query",
        )?;
        self.budget.call([text])?;
        self.query(query, |query| query.conditions.push((key, condition)))
    }

    /// Charges for a call that copies a number from each row.
    fn rows(&mut self, handle: &Resource<Answer>) -> Result<&[Row]> {
        let rows = rows_of(self.table.get(handle)?);
        self.budget.copy(rows.len() * 8)?;
        Ok(rows)
    }
}

fn rows_of(answer: &Answer) -> &[Row] {
    match answer {
        Answer::Values { rows, .. } => rows,
        Answer::Absent | Answer::Unreadable => &[],
    }
}

/// A key that the series does not have would match nothing, which looks healthy.
fn check_keys(query: &Query, declared: Option<&[String]>, store: &Store) -> Result<(), CallError> {
    let summed = query.sum_by.iter().flatten().map(String::as_str);
    let tested = query.conditions.iter().map(|(key, _)| key.as_str());
    for key in query.matching.iter().map(|(key, _)| &**key).chain(summed).chain(tested) {
        if let Some(known) = declared {
            check_label(&query.name, key, known)?;
        } else if let Some(sample) = store.samples_of(|metric| *metric.name == *query.name).next()
            && sample.labels.get(key).is_none()
        {
            // Another series of this name may have the key, so only a near miss is an error.
            let hint = suggestion(key, sample.labels.iter().map(|(own, _)| &**own));
            if !hint.is_empty() {
                let series = query.name.clone();
                return Err(CallError::UnknownLabel { series, key: key.into(), hint });
            }
        }
    }
    Ok(())
}

pub(super) fn check_label(series: &str, key: &str, known: &[String]) -> Result<(), CallError> {
    if known.iter().any(|each| each == key) {
        return Ok(());
    }
    let near_miss = suggestion(key, known.iter().map(String::as_str));
    let hint = format!("{near_miss} (its labels are {known:?})");
    Err(CallError::UnknownLabel { series: series.into(), key: key.into(), hint })
}

/// Anyone who can reach the broker can give a group or a client a name of 32 KB, and a copy of it
/// in each of many rows would use up the plugin's memory. Returns whether any row was cut.
fn cut_long_rows(rows: &mut Vec<Row>) -> bool {
    let before = rows.len();
    let mut room = limits::LONG_ROWS_BYTES;
    rows.retain(|row| {
        let bytes: usize = row.labels.iter().map(|(_, value)| value.len()).sum();
        if bytes <= limits::USUAL_ROW_BYTES {
            return true;
        }
        let Some(left) = room.checked_sub(bytes) else { return false };
        room = left;
        true
    });
    rows.len() < before
}

fn query_size(query: &Query) -> usize {
    let matching = query.matching.iter().map(|(key, value)| key.len() + value.len());
    let keys = query.sum_by.iter().flatten().map(String::len);
    let conditions = query.conditions.iter().map(|(key, condition)| match condition {
        Condition::Like(it) | Condition::Unlike(it) => key.len() + size_of_val(it.pattern_chars()),
        Condition::IsNot(value) => key.len() + value.len(),
    });
    OVERHEAD + query.name.len() + matching.chain(keys).chain(conditions).sum::<usize>()
}

fn pattern(text: &str) -> Result<WildMatch> {
    text::check(
        text.len() <= 1_000,
        "pattern",
        "up to 1,000 bytes",
        format_args!("{} bytes", text.len()),
    )?;
    Ok(WildMatch::new(text))
}

fn answer_size(answer: &Answer) -> usize {
    let row_size = |row: &Row| size_of::<Row>() + size_of::<Point>() * row.points.len();
    OVERHEAD + rows_of(answer).iter().map(row_size).sum::<usize>()
}

impl wit::HostQuery for HostState {
    fn new(&mut self, name: String) -> Result<Resource<Query>> {
        self.view()?.declared_input(&name)?;
        let query = Query { name, ..Query::default() };
        self.budget.hold(query_size(&query))?;
        Ok(self.table.push(query)?)
    }

    fn matching(&mut self, query: Resource<Query>, labels: Pairs) -> Result<()> {
        let labels = self.receive_labels(labels)?;
        self.query(&query, |query| query.matching = labels)
    }

    fn like(&mut self, query: Resource<Query>, key: String, text: String) -> Result<()> {
        self.add_condition(&query, key, &text, Condition::Like(pattern(&text)?))
    }

    fn unlike(&mut self, query: Resource<Query>, key: String, text: String) -> Result<()> {
        self.add_condition(&query, key, &text, Condition::Unlike(pattern(&text)?))
    }

    fn not_matching(&mut self, query: Resource<Query>, key: String, value: String) -> Result<()> {
        self.add_condition(&query, key, &value, Condition::IsNot(value.clone()))
    }

    fn reduce(&mut self, query: Resource<Query>, reduction: String, window: u64) -> Result<()> {
        let reduction: Reduction = text::choice(&reduction)?;
        self.query(&query, |query| {
            query.reduction = reduction;
            query.window = Duration::from_millis(window);
        })
    }

    fn sum_by(&mut self, query: Resource<Query>, keys: Vec<String>) -> Result<()> {
        text::at_most(keys.len(), limits::LABELS, "labels")?;
        self.query(&query, |query| query.sum_by = Some(keys))
    }

    fn above(&mut self, query: Resource<Query>, threshold: f64) -> Result<()> {
        // Nothing is above NaN, so the rule would look healthy.
        text::check(!threshold.is_nan(), "threshold", "a number", threshold)?;
        self.query(&query, |query| query.above = Some(threshold))
    }

    fn below(&mut self, query: Resource<Query>, threshold: f64) -> Result<()> {
        text::check(!threshold.is_nan(), "threshold", "a number", threshold)?;
        self.query(&query, |query| query.below = Some(threshold))
    }

    fn top(&mut self, query: Resource<Query>, count: u32) -> Result<()> {
        self.query(&query, |query| query.top = Some(count as usize))
    }

    fn run(&mut self, query: Resource<Query>) -> Result<Resource<Answer>> {
        let Query { name, matching, .. } = self.table.get(&query)?;
        let (name, matching) = (name.clone(), matching.clone());
        let view = self.view()?;
        let declared = view.declared_input(&name)?.labels.clone();
        let has_unread_parts = !view.was_read(&name, &matching);
        let stored_name = view.manifest.stored_name(&name).into_owned();
        let query = self.table.get(&query)?;
        STORE.with(|store| check_keys(query, declared.as_deref(), store))?;
        let query = Query { name: stored_name, has_unread_parts, ..query.clone() };
        let (mut answer, work) = STORE.with(|store| store.answer(&query));
        if let Answer::Values { rows, partial } = &mut answer {
            *partial |= cut_long_rows(rows);
            rows.shrink_to_fit();
        }
        self.budget.call([])?;
        self.budget.charge(VISIT * work as u64)?;
        self.budget.hold(answer_size(&answer))?;
        Ok(self.table.push(answer)?)
    }

    fn drop(&mut self, query: Resource<Query>) -> Result<()> {
        self.budget.release(query_size(&self.table.delete(query)?));
        Ok(())
    }
}

impl wit::HostAnswer for HostState {
    fn presence(&mut self, answer: Resource<Answer>) -> Result<wit::Presence> {
        self.budget.call([])?;
        Ok(match self.table.get(&answer)? {
            Answer::Values { .. } => wit::Presence::Present,
            Answer::Absent => wit::Presence::Absent,
            Answer::Unreadable => wit::Presence::Unreadable,
        })
    }

    fn partial(&mut self, answer: Resource<Answer>) -> Result<bool> {
        self.budget.call([])?;
        let answer = self.table.get(&answer)?;
        Ok(matches!(answer, Answer::Values { partial: true, .. } | Answer::Unreadable))
    }

    fn labels(&mut self, answer: Resource<Answer>) -> Result<Vec<Pairs>> {
        let rows = rows_of(self.table.get(&answer)?);
        let labels = rows.iter().flat_map(|row| row.labels.iter());
        self.budget.copy(rows.len() * 8)?;
        self.budget.call(labels.flat_map(|(key, value)| [&**key, &**value]))?;
        Ok(rows.iter().map(|row| text::pairs(&row.labels)).collect())
    }

    fn values(&mut self, answer: Resource<Answer>) -> Result<Vec<f64>> {
        Ok(self.rows(&answer)?.iter().map(|row| row.value).collect())
    }

    fn spans(&mut self, answer: Resource<Answer>) -> Result<Vec<u64>> {
        Ok(self.rows(&answer)?.iter().map(|row| millis(row.span)).collect())
    }

    fn points(&mut self, answer: Resource<Answer>, row: u32) -> Result<Vec<(u64, f64)>> {
        let rows = rows_of(self.table.get(&answer)?);
        text::check((row as usize) < rows.len(), "row", "one of the answer's rows", row)?;
        let row = &rows[row as usize];
        self.budget.copy(size_of::<Point>() * row.points.len())?;
        Ok(row.points.iter().map(|point| (point.at.as_millis(), point.value)).collect())
    }

    fn drop(&mut self, answer: Resource<Answer>) -> Result<()> {
        self.budget.release(answer_size(&self.table.delete(answer)?));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::Labels;

    #[test]
    fn only_the_long_rows_that_do_not_fit_are_cut() {
        let row = |group: &str| Row {
            labels: Labels::new([("group", group)]),
            value: 1.0,
            span: Duration::ZERO,
            points: Vec::new(),
        };
        let mut rows = vec![row(&"x".repeat(30_000)); 17];
        assert!(!cut_long_rows(&mut rows));
        rows.extend(vec![rows[0].clone(); 2_000]);
        rows.push(row("billing"));
        assert!(cut_long_rows(&mut rows));
        assert_eq!((rows.len(), rows[17].labels.get("group")), (18, Some("billing")));
    }
}
