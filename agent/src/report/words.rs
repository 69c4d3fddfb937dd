//! The sentences and the tables that both forms of the page have. Nothing here is escaped yet.

use std::{iter, time::Duration};

use brokerguard_sdk::human;
use itertools::Itertools;

use super::{
    Host, Report, Request,
    period::{Period, date, date_and_clock},
    seriousness,
    strip::{State, Strip},
    survey::Survey,
};
use crate::{
    model::{Event, EventKind, Severity},
    series::Timestamp,
    timeline::{End, Entry, Incident, Span, clock, utc},
};

/// Less time without readings is not worth a note.
const NOTABLE: Duration = Duration::from_secs(60);
const NAMES_IN_A_LIST: usize = 3;
const MOST_FINDINGS: usize = 12;
const MOST_DAMAGE: usize = 10;

pub(super) const INCIDENT_HEADINGS: [&str; 6] =
    ["No.", "Severity", "Began", "Lasted", "Cause", "What happened"];
pub(super) const FINDING_HEADINGS: [&str; 5] = ["Severity", "Finding", "Seen on", "From", "Until"];
pub(super) const HOST_HEADINGS: [&str; 7] =
    ["Node", "Host", "Kafka", "Rounds", "Not answering", "Blind", "Not recorded"];

pub(super) fn contents(report: &Report) -> String {
    let nodes = count(report.hosts.len(), "node");
    format!("{nodes} and {}, {}", count(report.incident_count, "incident"), report.period.text())
}

pub(super) fn scope(report: &Report) -> Vec<String> {
    let cluster = report.hosts.iter().find_map(|host| host.node.cluster_id.as_ref());
    let period = format!("{} ({})", report.period.text(), length(report.period.length()));
    let nodes = count(report.hosts.len(), "node");
    [period, nodes].into_iter().chain(cluster.map(|id| format!("cluster {id}"))).collect()
}

pub(super) fn summary(report: &Report) -> String {
    let incidents = || report.sections().map(|(number, section)| (number, &section.incident));
    let Some((number, worst)) = incidents().min_by_key(|(_, it)| seriousness(it)) else {
        return "The recorded events show no incident.".into();
    };
    let opening = match report.incident_count {
        1 => "There was one incident. It".into(),
        all => format!("There were {}. The most serious, number {number},", count(all, "incident")),
    };
    let end = match worst.ended {
        None => "had not ended when the record ends".into(),
        Some(_) if is_end_unsure(worst) => "may not be over, as nothing shows its end".into(),
        Some(ended) => format!("lasted {}", length(ended.since(worst.began))),
    };
    format!("{opening} began at {} on {}, and {end}.", utc(worst.began), worst.main.host)
}

fn is_end_unsure(incident: &Incident) -> bool {
    incident.main.ended.is_some_and(|(_, end)| end != End::Resolved)
}

pub(super) fn lasted(incident: &Incident) -> String {
    match incident.ended {
        None => "not ended".into(),
        Some(_) if is_end_unsure(incident) => "end not seen".into(),
        Some(ended) => length(ended.since(incident.began)),
    }
}

/// Such as `broker-down on broker 2`.
pub(super) fn headline(incident: &Incident) -> String {
    format!("{} on {}", rule(&incident.main), incident.main.host)
}

fn rule(span: &Span) -> &str {
    if span.rule.is_empty() { "exit" } else { &span.rule }
}

pub(super) fn facts(incident: &Incident, period: Period) -> Vec<(&'static str, String)> {
    let mut facts = vec![("Cause", incident.cause.clone())];
    if incident.first_sign() + Duration::from_secs(1) < incident.began {
        facts.push(("First sign", time(incident.first_sign(), period)));
    }
    facts.push(("Began", time(incident.began, period)));
    if let Some(ended) = incident.ended.filter(|_| !is_end_unsure(incident)) {
        facts.push(("Ended", time(ended, period)));
    }
    facts.push(("Lasted", lasted(incident)));
    if incident.main.muted {
        facts.push(("Alerts", "muted by maintenance".into()));
    }
    facts
}

/// A row has the cells that follow the severity. Also returns how many rows were left out.
pub(super) fn findings(
    incident: &Incident,
    period: Period,
) -> (Vec<(Severity, [String; 4])>, usize) {
    let spans = iter::once(&incident.main).chain(&incident.others);
    let groups = spans.clone().into_group_map_by(|span| (&span.rule, &span.labels));
    let firsts = spans.unique_by(|span| (&span.rule, &span.labels)).take(MOST_FINDINGS);
    let row = |first: &Span| {
        let same = &groups[&(&first.rule, &first.labels)];
        let began = same.iter().map(|span| span.began).fold(first.began, Timestamp::min);
        let ends: Option<Vec<_>> = same.iter().map(|span| span.ended).collect();
        let until = match ends.and_then(|ends| ends.into_iter().max_by_key(|(at, _)| *at)) {
            None => "not ended".into(),
            Some((at, End::Resolved)) => time(at, period),
            Some((at, End::Withdrawn)) => format!("withdrawn at {}", time(at, period)),
            Some((_, End::Unseen)) => "end not seen".into(),
        };
        let hosts = names(same.iter().map(|span| &span.host));
        let name = format!("{}{}", rule(first), first.labels);
        let severity = same.iter().map(|span| span.severity).fold(first.severity, Severity::max);
        (severity, [name, hosts, time(began, period), until])
    };
    (firsts.map(row).collect(), groups.len().saturating_sub(MOST_FINDINGS))
}

pub(super) fn host_row(host: &Host, strip: &Strip, period: Period) -> [String; 7] {
    let known = |text: &Option<String>| text.clone().unwrap_or_else(|| "unknown".into());
    let rounds =
        host.rounds.map(|it| format!("{} to {}", time(it.from, period), time(it.to, period)));
    let [down, blind, missing] = [State::Down, State::Blind, State::NotRecorded]
        .map(|state| strip.time_in(state))
        .map(|time| if time.as_secs() == 0 { "-".into() } else { length(time) });
    let (machine, version) = (known(&host.machine), known(&host.node.version));
    [host.name.clone(), machine, version, rounds.unwrap_or("none".into()), down, blind, missing]
}

pub(super) fn seen_on(entry: &Entry) -> String {
    names(&entry.hosts)
}

/// Such as `brokers 1, 2 and 10`.
pub(super) fn names<'a>(hosts: impl IntoIterator<Item = &'a String>) -> String {
    let hosts = hosts.into_iter().sorted_by_key(|&name| (name.len(), name)).dedup().collect_vec();
    let ids: Option<Vec<_>> = hosts.iter().map(|name| name.strip_prefix("broker ")).collect();
    match ids {
        Some(ids) if ids.len() > 1 => format!("brokers {}", human::list(ids, NAMES_IN_A_LIST)),
        _ => human::list(hosts, NAMES_IN_A_LIST),
    }
}

/// A word or two for what sort of event it is.
pub(super) fn kind(event: &Event) -> String {
    let key = if event.kind == EventKind::Log { "level" } else { "state" };
    match (event.kind, event.labels.get(key)) {
        (EventKind::Finding, Some(state)) => state.into(),
        (EventKind::Log, Some(level)) => format!("log {}", level.to_lowercase()),
        (EventKind::Isr, _) => "ISR".into(),
        (kind, _) => kind.to_string().replace('-', " "),
    }
}

/// The letter by which the plots mark a key event.
pub(super) fn letter(index: usize) -> char {
    ('A'..='Z').nth(index).unwrap_or('?')
}

/// It has the date, unless the whole report is of that day.
pub(super) fn time(at: Timestamp, period: Period) -> String {
    let is_plain = [period.from, period.to].iter().all(|end| date(*end) == date(at));
    if is_plain { clock(at) } else { date_and_clock(at) }
}

/// `entries_cut` is the number of entries that the timeline had no room for.
pub(super) fn notes(
    report: &Report,
    request: &Request,
    surveys: &[Survey],
    entries_cut: usize,
) -> Vec<String> {
    let (mut notes, period) = (Vec::new(), report.period);
    if let Some(since) = request.since.filter(|since| period.from.since(*since) > NOTABLE) {
        notes.push(format!("Nothing is recorded from {} until {}.", utc(since), utc(period.from)));
    }
    if let Some(until) = request.until.filter(|until| until.since(period.to) > NOTABLE) {
        notes.push(format!("Nothing is recorded from {} until {}.", utc(period.to), utc(until)));
    }
    for (state, opening) in
        [(State::Blind, "The agent was blind"), (State::NotRecorded, "Rounds are missing")]
    {
        let times = report.hosts.iter().zip(&report.overview.strips);
        let times = times.map(|(host, strip)| (&host.name, strip.time_in(state)));
        let times = times.filter(|(_, time)| *time > NOTABLE);
        let times = times.map(|(name, time)| format!("for {} on {name}", length(time)));
        let times = human::list(times, NAMES_IN_A_LIST);
        if !times.is_empty() {
            notes.push(format!("{opening} {times}. An incident in that time may not show."));
        }
    }
    let old = surveys.iter().filter(|survey| survey.lacks_events).map(|survey| &survey.name);
    let old = human::list(old, NAMES_IN_A_LIST);
    if !old.is_empty() {
        notes.push(format!(
            "What was recorded of {old} has format 1, which holds no events and no findings. \
             So the report cannot show incidents from there."
        ));
    }
    if report.incident_count > report.incidents.len() {
        let listed = report.incidents.len();
        notes.push(format!("Only the {listed} most serious incidents are listed."));
    }
    let cut = entries_cut + surveys.iter().map(|survey| survey.events_cut).sum::<usize>();
    if cut > 0 {
        let events = count(cut, "less important event");
        notes.push(format!("The timeline leaves out {events}. A shorter period shows more."));
    }
    let damage = surveys.iter().flat_map(|it| it.damage.iter().map(|text| (&it.name, text)));
    notes.extend(
        damage.take(MOST_DAMAGE).map(|(name, text)| format!("Data of {name} is lost: {text}")),
    );
    notes
}

pub(super) fn footer() -> String {
    format!(
        "Made by brokerguard {}. All times are in UTC, by the clock of each host.",
        env!("CARGO_PKG_VERSION")
    )
}

pub(super) fn count(count: usize, noun: &str) -> String {
    human::count(count as f64, noun)
}

fn length(duration: Duration) -> String {
    human::duration(duration)
}
