//! One page for a post-mortem, from history or from the recordings of several hosts.
//!
//! The inputs are read twice, one round at a time. The first pass finds the incidents, which
//! decide what the second pass plots. Everything that is kept has a limit, and a cut is reported.

mod figures;
mod formula;
mod html;
mod importance;
mod line;
mod markdown;
mod peers;
mod period;
mod plots;
mod strip;
mod survey;
mod svg;
mod text;
mod unit;
mod words;

use std::{cmp::Reverse, path::PathBuf};

use itertools::Itertools;
use period::Period;
use plots::Panel;
pub use survey::Input;
use survey::Survey;

use crate::{
    model::Node,
    recording,
    series::Timestamp,
    timeline::{self, Entry, Incident},
};

/// Each report has this near its start.
pub const SIGNATURE: &str = "<!-- brokerguard report -->";

const MOST_INPUTS: usize = 256;
const LISTED_INCIDENTS: usize = 50;
const DETAILED_INCIDENTS: usize = 5;
const TIMELINE_ENTRIES: usize = 1000;
/// People cannot tell more colours apart. The lines of the other nodes are grey.
const COLOURS: usize = 8;
/// A coloured line has this many columns.
const COLUMNS: usize = 400;
/// The grey lines of a plot share this many.
const GREY_COLUMNS: usize = 4000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {}", .0.display(), .1)]
    Recording(PathBuf, recording::Error),
    #[error("{0} and {1} are recordings of different clusters; make one report for each cluster")]
    TwoClusters(String, String),
    #[error("a report takes at most {MOST_INPUTS} recordings; name only the hosts that matter")]
    TooManyInputs,
    #[error("the start is not before the end; correct --since or --until")]
    Backwards,
    #[error("nothing was recorded in that time; check the dates of --since and --until, in UTC")]
    NothingRecorded,
}

/// What the operator asks for. Without a time, the report goes as far as the inputs do.
#[derive(Default)]
pub struct Request {
    pub title: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct Report {
    title: String,
    period: Period,
    hosts: Vec<Host>,
    /// In the order in which they began. Their numbers count from 1.
    incidents: Vec<Section>,
    /// It includes those that are not listed.
    incident_count: usize,
    overview: Panel,
    timeline: Vec<Entry>,
    /// What a reader must know about the data, so as not to take its absence for health.
    notes: Vec<String>,
}

struct Host {
    name: String,
    machine: Option<String>,
    node: Node,
    rounds: Option<Period>,
    /// It is less than [`COLOURS`].
    colour: Option<usize>,
}

struct Section {
    incident: Incident,
    key_events: Vec<Entry>,
    /// Only the most serious incidents have one.
    panel: Option<Panel>,
}

impl Report {
    pub fn new(inputs: &[Input], request: &Request) -> Result<Self, Error> {
        if inputs.len() > MOST_INPUTS {
            return Err(Error::TooManyInputs);
        }
        let from = request.since.unwrap_or_default();
        let asked = Period { from, to: request.until.unwrap_or(Timestamp::from_millis(u64::MAX)) };
        if asked.from >= asked.to {
            return Err(Error::Backwards);
        }
        let surveys = survey::survey(inputs, asked)?;
        let extents = surveys.iter().filter_map(|survey| survey.extent(asked));
        let period = extents.reduce(Period::joined).ok_or(Error::NothingRecorded)?;

        let peers = peers::findings(&surveys);
        let mut sources = Vec::from_iter(surveys.iter().map(Survey::for_timeline));
        sources.extend(peers.iter().map(|(name, events)| timeline::Host {
            name,
            events,
            ..Default::default()
        }));
        let mut incidents = timeline::incidents(&sources);
        incidents.retain(|incident| incident.has_finding_until(period.from));
        incidents.sort_by_key(seriousness);
        let incident_count = incidents.len();
        incidents.truncate(LISTED_INCIDENTS);
        let mut timeline = timeline::merge(&sources);
        timeline.retain(|entry| period.contains(entry.at));
        let cut = importance::cut(&mut timeline, TIMELINE_ENTRIES, period.from, |it| &it.event);

        let hosts = hosts(&surveys, &incidents);
        let detailed = incidents.iter().take(DETAILED_INCIDENTS);
        let mut panels = Vec::from_iter(detailed.map(|it| Panel::of_incident(it, period)));
        panels.insert(0, Panel::of_period(period, &panels));
        fill(&mut panels, &surveys, &hosts, period)?;
        let overview = panels.remove(0);
        let mut report = Self {
            title: request.title.clone().unwrap_or_else(|| "Kafka incident report".into()),
            period,
            hosts,
            incidents: sections(incidents, panels, period),
            incident_count,
            overview,
            timeline,
            notes: Vec::new(),
        };
        report.notes = words::notes(&report, request, &surveys, cut);
        report.notes.extend(peers::note(peers.keys()));
        Ok(report)
    }

    pub fn html(&self) -> String {
        html::Page(self).to_string()
    }

    pub fn markdown(&self) -> String {
        markdown::Page(self).to_string()
    }

    /// Such as `3 nodes and 1 incident, from ...`.
    pub fn contents(&self) -> String {
        words::contents(self)
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Each with its number.
    fn sections(&self) -> impl Iterator<Item = (usize, &Section)> {
        (1..).zip(&self.incidents)
    }
}

/// The most serious sorts first, and of equals the latest.
fn seriousness(incident: &Incident) -> impl Ord + use<> {
    let main = &incident.main;
    Reverse((!main.is_about_the_agent(), incident.severity, main.is_death(), incident.began))
}

/// The colours go to the nodes that have the main findings, and then to those with other findings.
fn hosts(surveys: &[Survey], incidents: &[Incident]) -> Vec<Host> {
    let mains = incidents.iter().take(DETAILED_INCIDENTS).map(|incident| &incident.main);
    let spans = mains.chain(incidents.iter().flat_map(|incident| &incident.others));
    let names = spans.map(|span| &span.host).chain(surveys.iter().map(|survey| &survey.name));
    let names = names.filter(|name| surveys.iter().any(|survey| survey.name == **name));
    let coloured = Vec::from_iter(names.unique().take(COLOURS));
    let mut colours = 0..COLOURS;
    let host = |survey: &Survey| Host {
        name: survey.name.clone(),
        machine: survey.machine.clone(),
        node: survey.node.clone(),
        rounds: survey.rounds,
        colour: if coloured.contains(&&survey.name) { colours.next() } else { None },
    };
    surveys.iter().map(host).collect()
}

fn fill(
    panels: &mut [Panel],
    surveys: &[Survey],
    hosts: &[Host],
    period: Period,
) -> Result<(), Error> {
    let grey_columns = GREY_COLUMNS / hosts.len().saturating_sub(COLOURS).max(1);
    for (survey, host) in surveys.iter().zip(hosts) {
        let columns = if host.colour.is_some() { COLUMNS } else { grey_columns.min(COLUMNS) };
        plots::fill(panels, survey, period, columns)?;
    }
    for panel in panels {
        panel.plots.retain(|plot| plot.highest().is_some());
    }
    Ok(())
}

/// The panels are those of the first incidents.
fn sections(incidents: Vec<Incident>, panels: Vec<Panel>, period: Period) -> Vec<Section> {
    let mut panels = panels.into_iter();
    let section = |incident| Section {
        key_events: importance::key_events(&incident, period),
        incident,
        panel: panels.next(),
    };
    incidents.into_iter().map(section).sorted_by_key(|section| section.incident.began).collect()
}

#[cfg(test)]
mod tests;
