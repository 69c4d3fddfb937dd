//! The parts of the view that are numbers. `?` could not be read, and `-` does not exist.

use std::time::Duration;

use brokerguard_sdk::human;
use ratatui::style::{Style, Stylize};

use super::{
    ViewOptions, colour_of,
    fit::{Rank, Section},
    summary::heading,
    table::{Heading, TableRow, table},
    text::sparkline,
};
use crate::daemon::{
    Status,
    overview::{Figure, Row, Subject},
};

/// A heading, the figures that add up to it, and their unit.
type Column = (Heading, &'static [&'static str], fn(f64) -> String);

const THROUGHPUT: [Column; 3] = [
    (("in", 11), &["bytes_in"], human::rate),
    (("out", 11), &["bytes_out"], human::rate),
    (("records/s", 10), &["records"], human::number),
];
const REQUESTS: [Column; 8] = [
    (("per s", 6), &["requests"], human::number),
    (("p99", 6), &["p99_ms"], milliseconds),
    (("mean", 6), &["mean_ms"], milliseconds),
    (("queue", 6), &["request_queue"], seconds),
    (("local", 6), &["local"], seconds),
    (("remote", 6), &["remote"], seconds),
    (("quota", 6), &["throttle"], seconds),
    (("reply", 6), &["response_queue", "send"], seconds),
];
const CONSUMER_LAG: [Column; 2] =
    [(("records", 11), &["records"], human::number), (("behind", 10), &["seconds"], seconds)];
const COPY_LAG: [Column; 4] = [
    (("waiting", 9), &["bytes"], human::bytes),
    (("oldest", 8), &["seconds"], seconds),
    (("ingest", 11), &["ingest"], human::rate),
    (("upload", 11), &["upload"], human::rate),
];
/// The one column that is a quotient.
const FREE_SHARE: [&str; 2] = ["usable", "capacity"];
const DISKS: [Column; 4] = [
    (("free", 9), &["usable"], human::bytes),
    (("size", 9), &["capacity"], human::bytes),
    (("% free", 7), &FREE_SHARE, human::percent),
    (("full in", 8), &["seconds_to_full"], seconds),
];

pub(super) fn sections(status: &Status, options: ViewOptions) -> Vec<Section> {
    let (figures, node) = (Figures { status, options }, &status.broker.node);
    // A node that was never reached may be anything.
    if node.controller && !node.broker {
        return vec![figures.idle()];
    }
    let mut sections =
        vec![figures.throughput(), figures.requests(), figures.idle(), figures.consumer_lag()];
    if node.tiered {
        sections.push(figures.copy_lag());
    }
    sections.push(figures.disks());
    sections
}

struct Figures<'a> {
    status: &'a Status,
    options: ViewOptions,
}

impl<'a> Figures<'a> {
    fn throughput(&self) -> Section {
        let total = |subject, name: &str, rank| {
            let entries = self.entries(subject, &THROUGHPUT, |_| name.into());
            entries.into_iter().map(move |entry| TableRow { rank, ..entry })
        };
        let mut topics = self.entries(Subject::Topics, &THROUGHPUT, |row| label(row, "topic"));
        if let Some(busiest) = topics.first_mut() {
            busiest.rank = Rank::MoreRows(0);
        }
        let entries = total(Subject::Clients, "(all topics)", Rank::FirstRow)
            .chain(total(Subject::Replication, "(replication)", Rank::MoreRows(2)))
            .chain(topics);
        self.section("Throughput", Subject::Topics, &THROUGHPUT, entries.collect(), "none")
    }

    fn requests(&self) -> Section {
        let entries = self.entries(Subject::Requests, &REQUESTS, |row| {
            let kind = label(row, "type").to_lowercase();
            kind.strip_prefix("fetch").unwrap_or(&kind).into()
        });
        self.section("Requests", Subject::Requests, &REQUESTS, entries, "none")
    }

    fn idle(&self) -> Section {
        let mut line = heading("Idle", "");
        for (name, subject) in [("handlers", Subject::Handlers), ("network", Subject::Network)] {
            let table = self.status.overview.table(subject);
            let row = table.rows.first();
            let missing = if table.partial { Figure::Unknown } else { Figure::Absent };
            let idle = show(row.map_or(missing, |row| row.sum(&["idle"])), human::percent);
            line.push_span(format!("{name} {idle:<5}"));
            if self.options.sparklines {
                let trail = row.map_or(&[][..], |row| &row.trail);
                line.push_span(sparkline(trail, Some(1.0), self.options.gutter()).blue());
            }
            line.push_span("  ");
        }
        Section::line(Rank::FirstRow, line)
    }

    fn consumer_lag(&self) -> Section {
        let name = |row: &Row| format!("{} on {}", label(row, "group"), label(row, "topic"));
        let entries = self.entries(Subject::ConsumerLag, &CONSUMER_LAG, name);
        let none = "no group is coordinated here, or [kafka] is not set";
        self.section("Consumer lag", Subject::ConsumerLag, &CONSUMER_LAG, entries, none)
    }

    fn copy_lag(&self) -> Section {
        let first = self.status.overview.table(Subject::CopyLag).rows.first();
        let is_estimate = first.is_some_and(|row| row.sum(&["estimated"]) == Figure::Known(1.0));
        let title = if is_estimate { "Copy lag, estimated" } else { "Copy lag" };
        let entries = self.entries(Subject::CopyLag, &COPY_LAG, |row| label(row, "topic"));
        self.section(title, Subject::CopyLag, &COPY_LAG, entries, "no tiered topic is led here")
    }

    fn disks(&self) -> Section {
        let entries = self.entries(Subject::Disks, &DISKS, |row| label(row, "log_dir"));
        self.section("Disks", Subject::Disks, &DISKS, entries, "none")
    }

    fn entries(
        &self,
        subject: Subject,
        columns: &[Column],
        name: impl Fn(&Row) -> String,
    ) -> Vec<TableRow<'a>> {
        let entry = |(index, row): (usize, &'a Row)| TableRow {
            rank: match index {
                0 => Rank::FirstRow,
                1..5 => Rank::MoreRows(index),
                _ => Rank::Rest(index),
            },
            name: name(row),
            style: self.style_of(row),
            cells: columns.iter().map(|(_, names, unit)| show(figure(row, names), *unit)).collect(),
            trail: &row.trail,
        };
        self.status.overview.table(subject).rows.iter().enumerate().map(entry).collect()
    }

    /// The view holds no threshold: a row has a colour only if a finding is about it.
    fn style_of(&self, row: &Row) -> Style {
        let about = self.status.findings.iter().filter(|alert| {
            alert.is_live() && !row.labels.is_empty() && alert.labels == row.labels
        });
        let worst = about.map(|alert| alert.severity).max();
        worst.map_or(Style::new(), |severity| Style::new().fg(colour_of(severity)))
    }

    fn section(
        &self,
        title: &'static str,
        subject: Subject,
        columns: &[Column],
        entries: Vec<TableRow>,
        none: &str,
    ) -> Section {
        let seen = self.status.overview.table(subject);
        if entries.is_empty() {
            let note = if seen.partial { "unknown" } else { none };
            return Section::line(Rank::FirstRow, heading(title, note));
        }
        let title = if seen.partial { format!("{title} (partial)") } else { title.into() };
        let headings = Vec::from_iter(columns.iter().map(|(heading, ..)| *heading));
        let beyond = seen.count.saturating_sub(seen.rows.len());
        Section { beyond, ..table(&title, &headings, &entries, self.options) }
    }
}

fn label(row: &Row, key: &str) -> String {
    row.labels.get(key).unwrap_or_default().into()
}

fn figure(row: &Row, names: &[&str]) -> Figure {
    if names != FREE_SHARE {
        return row.sum(names);
    }
    let [free, size] = FREE_SHARE.map(|name| row.sum(&[name]).known());
    let share = free.zip(size).map(|(free, size)| free / size).filter(|share| share.is_finite());
    share.map_or(Figure::Unknown, Figure::Known)
}

fn show(figure: Figure, unit: fn(f64) -> String) -> String {
    match figure {
        Figure::Known(value) => unit(value),
        Figure::Absent => "-".into(),
        Figure::Unknown => "?".into(),
    }
}

pub(super) fn milliseconds(value: f64) -> String {
    seconds(value / 1000.0)
}

fn seconds(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.9995 => format!("{}ms", human::number(value * 1000.0)),
        ..59.5 => format!("{}s", human::number(value)),
        _ => Duration::try_from_secs_f64(value.round()).map_or("?".into(), human::duration),
    }
}
