//! The Collector's file of OTLP JSON, as flat points and events.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    mem,
    path::PathBuf,
    sync::Arc,
};

use serde_json::Value;

/// Values of other types than string are written as JSON.
type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub name: String,
    pub unit: String,
    pub attributes: Attributes,
    pub value: f64,
    pub kind: PointKind,
    /// A gauge has none.
    pub temporality: Option<Temporality>,
    /// Nanoseconds since 1970, or 0 if unset.
    pub start: u64,
    pub time: u64,
    pub resource: Arc<Attributes>,
}

impl Point {
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    Gauge,
    /// A monotonic sum.
    Counter,
    UpDownCounter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporality {
    Delta,
    Cumulative,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: String,
    pub severity_number: u64,
    pub severity_text: String,
    pub body: String,
    pub attributes: Attributes,
    /// Nanoseconds since 1970, or 0 if unset.
    pub time: u64,
    pub resource: Arc<Attributes>,
}

pub(super) struct Output {
    pub path: PathBuf,
    pub points: Vec<Point>,
    pub events: Vec<Event>,
    file: BufReader<File>,
    /// The Collector may have written only part of it so far.
    line: Vec<u8>,
    /// The start of the line was forgotten, or may have been.
    is_torn: bool,
}

impl Output {
    pub(super) fn new(path: PathBuf) -> Self {
        let file = BufReader::new(File::open(&path).expect("the Collector's file"));
        Self {
            path,
            points: Vec::new(),
            events: Vec::new(),
            file,
            line: Vec::new(),
            is_torn: false,
        }
    }

    pub(super) fn forget(&mut self) {
        File::create(&self.path).expect("the Collector's file");
        *self = Self { is_torn: true, ..Self::new(self.path.clone()) };
    }

    pub(super) fn catch_up(&mut self) -> &Self {
        loop {
            self.file.read_until(b'\n', &mut self.line).expect("the Collector's file");
            if !self.line.ends_with(b"\n") {
                return self;
            }
            let (line, is_torn) = (mem::take(&mut self.line), mem::take(&mut self.is_torn));
            let request: Value = match serde_json::from_slice(&line) {
                Err(_) if is_torn => continue,
                request => request.expect("OTLP JSON"),
            };
            for (metric, resource) in records(&request, "Metrics", "metrics") {
                self.points.extend(points(metric, &resource));
            }
            let events = records(&request, "Logs", "logRecords");
            self.events.extend(events.map(|(record, resource)| event(record, resource)));
        }
    }
}

fn records<'a>(
    request: &'a Value,
    signal: &'a str,
    key: &'a str,
) -> impl Iterator<Item = (&'a Value, Arc<Attributes>)> {
    list(&request[format!("resource{signal}")]).flat_map(move |group| {
        let resource = Arc::new(attributes(&group["resource"]));
        let records =
            list(&group[format!("scope{signal}")]).flat_map(move |scope| list(&scope[key]));
        records.map(move |record| (record, resource.clone()))
    })
}

fn points(metric: &Value, resource: &Arc<Attributes>) -> impl Iterator<Item = Point> {
    let (data, kind) = match (metric.get("gauge"), metric.get("sum")) {
        (Some(gauge), _) => (gauge, PointKind::Gauge),
        (_, Some(sum)) if sum["isMonotonic"] == true => (sum, PointKind::Counter),
        (_, Some(sum)) => (sum, PointKind::UpDownCounter),
        _ => panic!("neither a gauge nor a sum: {metric}"),
    };
    // A flagged point only marks the end of its series.
    let valued = list(&data["dataPoints"]).filter(|point| whole(&point["flags"]) == 0);
    valued.map(move |point| Point {
        name: text(&metric["name"]),
        unit: text(&metric["unit"]),
        attributes: attributes(point),
        value: text(point.get("asInt").unwrap_or(&point["asDouble"])).parse().expect("a number"),
        kind,
        temporality: match whole(&data["aggregationTemporality"]) {
            1 => Some(Temporality::Delta),
            2 => Some(Temporality::Cumulative),
            _ => None,
        },
        start: whole(&point["startTimeUnixNano"]),
        time: whole(&point["timeUnixNano"]),
        resource: resource.clone(),
    })
}

fn event(record: &Value, resource: Arc<Attributes>) -> Event {
    Event {
        name: text(&record["eventName"]),
        severity_number: whole(&record["severityNumber"]),
        severity_text: text(&record["severityText"]),
        body: any_value(&record["body"]),
        attributes: attributes(record),
        time: whole(&record["timeUnixNano"]),
        resource,
    }
}

fn attributes(owner: &Value) -> Attributes {
    list(&owner["attributes"]).map(|pair| (text(&pair["key"]), any_value(&pair["value"]))).collect()
}

/// Such a value is an object with one member, named for its type.
fn any_value(value: &Value) -> String {
    value.as_object().and_then(|typed| typed.values().next()).map(text).unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// OTLP JSON leaves out a zero, and writes a 64-bit number as a string.
fn whole(value: &Value) -> u64 {
    text(value).parse().unwrap_or(0)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
