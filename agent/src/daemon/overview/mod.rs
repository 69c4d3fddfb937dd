//! The figures of `status` and `top`: a few small tables, drawn from each round's series.

mod tables;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tables::{Column, TABLES, TableSpec};

use crate::series::{Answer, Labels, Query, Store};

const ROWS: usize = 100;
const ROWS_WITH_A_TRAIL: usize = 20;
const TRAIL_ROUNDS: usize = 40;

/// This is also its form in `status --json`. A table that is not there is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview(BTreeMap<Subject, Table>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Clients,
    Replication,
    Topics,
    Requests,
    Handlers,
    Network,
    ConsumerLag,
    CopyLag,
    Disks,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// The busiest or the worst come first.
    pub rows: Vec<Row>,
    /// The rows that were seen, of which only the first are kept.
    pub count: usize,
    /// There may be others, which could not be read.
    pub partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub labels: Labels,
    /// `None` could not be read. One that does not exist has no entry.
    pub values: BTreeMap<String, Option<f64>>,
    /// The row's main figure in the latest rounds, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<Option<f32>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Known(f64),
    Absent,
    Unknown,
}

impl Overview {
    /// The overview of the next round, whose series are in `store`.
    pub fn next(&self, store: &Store) -> Self {
        let table = |spec: &TableSpec| {
            let mut table = Table::new(spec, store);
            table.extend_trails(spec, self.table(spec.subject));
            (spec.subject, table)
        };
        Self(TABLES.iter().map(table).collect())
    }

    pub fn table(&self, subject: Subject) -> &Table {
        static UNKNOWN: Table = Table { rows: Vec::new(), count: 0, partial: true };
        self.0.get(&subject).unwrap_or(&UNKNOWN)
    }

    pub fn forget_trails(&mut self) {
        for row in self.0.values_mut().flat_map(|table| &mut table.rows) {
            row.trail.clear();
        }
    }
}

/// The values of the labels that tell a table's rows apart.
type Key<'a> = [Option<&'a str>; 2];

impl Table {
    fn new(spec: &TableSpec, store: &Store) -> Self {
        let answers = Vec::from_iter(spec.columns.iter().map(|it| store.answer(&it.query()).0));
        let columns = Vec::from_iter(answers.iter().map(|answer| Cells::new(answer, spec.by)));
        let leading = &columns[..spec.leading];

        let mut sums = HashMap::<Key, (&Labels, f64)>::new();
        for (key, (labels, value)) in leading.iter().flat_map(|cells| &cells.values) {
            sums.entry(*key).or_insert((labels, 0.0)).1 += value;
        }
        let mut ranked = Vec::from_iter(sums);
        ranked.sort_by(|(key, (_, sum)), (other_key, (_, other_sum))| {
            (spec.order)((key[0], *sum), (other_key[0], *other_sum)).then(key.cmp(other_key))
        });
        let row = |(key, (labels, _)): &(Key, (&Labels, f64))| {
            let value = |(column, cells): (&Column, &Cells)| {
                cells.get(key).map(|value| (column.name.to_owned(), value))
            };
            let values = spec.columns.iter().zip(&columns).filter_map(value).collect();
            Row { labels: labels.only(spec.by), values, trail: Vec::new() }
        };
        Self {
            rows: ranked.iter().take(ROWS).map(row).collect(),
            count: ranked.len(),
            partial: leading.iter().any(|cells| cells.partial),
        }
    }

    fn extend_trails(&mut self, spec: &TableSpec, before: &Table) {
        for row in self.rows.iter_mut().take(ROWS_WITH_A_TRAIL) {
            let old = before.rows.iter().find(|old| old.labels == row.labels);
            let old = old.map_or(&[][..], |old| &old.trail);
            let now = row.sum(spec.trail).known().map(|value| value as f32);
            row.trail = [&old[old.len().saturating_sub(TRAIL_ROUNDS - 1)..], &[now]].concat();
        }
    }
}

struct Cells<'a> {
    values: HashMap<Key<'a>, (&'a Labels, f64)>,
    partial: bool,
}

impl<'a> Cells<'a> {
    fn new(answer: &'a Answer, by: &[&str]) -> Self {
        let (rows, partial) = match answer {
            Answer::Values { rows, partial } => (&rows[..], *partial),
            Answer::Absent => (&[][..], false),
            Answer::Unreadable => (&[][..], true),
        };
        let key = |labels: &'a Labels| [0, 1].map(|index| labels.get(by.get(index)?));
        let values = rows.iter().map(|row| (key(&row.labels), (&row.labels, row.value)));
        Self { values: values.collect(), partial }
    }

    /// As in [`Row::values`]. A series with none of the table's labels holds for every row.
    fn get(&self, key: &Key) -> Option<Option<f64>> {
        let found = self.values.get(key).or_else(|| self.values.get(&[None, None]));
        found.map(|&(_, value)| Some(value)).or(self.partial.then_some(None))
    }
}

impl Row {
    /// A sum with an unknown part is unknown.
    pub fn sum(&self, names: &[&str]) -> Figure {
        let parts = Vec::from_iter(names.iter().filter_map(|name| self.values.get(*name).copied()));
        if parts.is_empty() {
            return Figure::Absent;
        }
        parts.into_iter().sum::<Option<f64>>().map_or(Figure::Unknown, Figure::Known)
    }
}

impl Figure {
    pub fn known(self) -> Option<f64> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }
}

impl Column {
    fn query(&self) -> Query {
        Query {
            name: self.series.into(),
            matching: Labels::new(self.only),
            reduction: self.reduction,
            window: self.window,
            ..Query::default()
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
