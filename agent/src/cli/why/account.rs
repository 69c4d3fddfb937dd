//! Puts an incident into words. It does no I/O and reads no clock.

use std::{cmp::Reverse, time::Duration};

use brokerguard_sdk::human;
use itertools::Itertools;

use crate::{
    cli::past::Coverage,
    engine::Health,
    model::{AlertState, EventKind, text::printable},
    recording::RoundStatus,
    runbook,
    series::Timestamp,
    timeline::{End, Entry, Incident, Span, clock, utc},
};

const ENTRIES_OF_A_PART: usize = 8;
const OTHER_INCIDENTS: usize = 5;
const NAMED_FINDINGS: usize = 3;
const DAY: Duration = Duration::from_secs(86_400);

pub(super) struct Account<'a> {
    pub now: Timestamp,
    pub asked: Option<Timestamp>,
    pub incidents: &'a [Incident],
    pub coverage: &'a Coverage,
    pub last_status: Option<&'a RoundStatus>,
    pub has_agent_stopped: bool,
    pub shows_all: bool,
    /// Lines are not broken in a pipe.
    pub width: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Before,
    Followed,
    Done,
    Ended,
}

impl Account<'_> {
    pub(super) fn lines(&self, incident: Option<&Incident>) -> Vec<String> {
        let mut lines = match incident {
            Some(incident) => self.incident(incident),
            None => self.wrapped("", &self.no_incident()),
        };
        lines.extend(self.other_incidents(incident));
        lines
    }

    /// It says how far that can be trusted, since unknown is not healthy.
    pub(super) fn no_incident(&self) -> String {
        if let Some(time) = self.asked {
            return format!(
                "No incident at {}: no warning and no critical finding was firing.",
                utc(time)
            );
        }
        let stretches = &self.coverage.stretches;
        let Some((&(first, _), &(_, last))) = stretches.first().zip(stretches.last()) else {
            return "No incident is recorded, but history has no rounds. Run `brokerguard doctor`."
                .into();
        };
        let mut sentences = vec![format!("No incident from {} to {}.", utc(first), utc(last))];
        let gaps = self.coverage.gaps();
        if !gaps.is_empty() {
            let length = human::duration(gaps.iter().map(|gap| gap.end.since(gap.start)).sum());
            let count = human::count(gaps.len() as f64, "gap");
            sentences.push(format!("History has {count} in that time, of {length} in all."));
        }
        if self.history_ends().is_some() {
            sentences
                .push("Nothing has been recorded since. Check that the agent is running.".into());
        } else if let Some(status) = self.last_status {
            let pending = status.findings.iter().filter(|it| it.state == AlertState::Pending);
            let pending = human::list(pending.map(|alert| &alert.rule).unique(), NAMED_FINDINGS);
            if !pending.is_empty() {
                sentences.push(format!("Pending now: {pending}."));
            }
            if status.health == Health::Unknown {
                sentences.push("The health is unknown; see `brokerguard status`.".into());
            }
        }
        sentences.join(" ")
    }

    /// The time of the last round, if that is too old to stand for the present.
    fn history_ends(&self) -> Option<Timestamp> {
        let &(_, last) = self.coverage.stretches.last()?;
        (self.has_agent_stopped || self.now.since(last) > self.coverage.longest_pause)
            .then_some(last)
    }

    fn incident(&self, incident: &Incident) -> Vec<String> {
        let Incident { cause, severity, began, main, .. } = incident;
        let mut lines = self.wrapped("", &incident.summary);
        lines.push(String::new());
        let source = match main {
            _ if main.rule.is_empty() => "no finding fired".into(),
            Span { muted: true, .. } => format!("{severity} {}, muted by maintenance", main.name()),
            _ => format!("{severity} {}", main.name()),
        };
        lines.extend(self.wrapped("Cause   ", &format!("{cause} ({source})")));
        lines.push(format!("Began   {}, {} ago", utc(*began), whole(self.now.since(*began))));
        lines.push(match (incident.ended, self.history_ends()) {
            (Some(ended), _) => {
                format!("Ended   {}, after {}", utc(ended), whole(ended.since(*began)))
            }
            (None, Some(_)) => "Ended   unknown".into(),
            (None, None) => "Ended   not yet".into(),
        });
        if runbook::at(&format!("docs/policies/{}.md#{}", main.policy, main.rule)).is_some() {
            lines.push(format!("Advice  brokerguard runbook {}", main.rule));
        }

        for (part, heading, if_empty) in [
            (
                Part::Before,
                "What came first (earlier does not mean that it was the cause)",
                "No change, error or finding is recorded.",
            ),
            (Part::Followed, "What followed", "Nothing is recorded."),
            (Part::Done, "What was done", "The agent took no action."),
            (Part::Ended, "How it ended", ""),
        ] {
            lines.extend([String::new(), heading.into()]);
            let entries = self.entries(incident, part);
            if entries.is_empty() && !if_empty.is_empty() {
                lines.push(format!("  {if_empty}"));
            }
            lines.extend(entries);
        }
        for sentence in self.ending(incident) {
            lines.extend(self.wrapped("  ", &sentence));
        }
        lines
    }

    fn entries(&self, incident: &Incident, part: Part) -> Vec<String> {
        let all = incident.timeline.iter().filter(|entry| part_of(entry, incident) == part);
        let mut entries = all.enumerate().collect_vec();
        let count = entries.len();
        if !self.shows_all {
            let distance = |at: Timestamp| at.since(incident.began).max(incident.began.since(at));
            entries.sort_by_key(|(_, entry)| (Reverse(importance(entry)), distance(entry.at)));
            entries.truncate(ENTRIES_OF_A_PART);
            entries.sort_by_key(|(place, _)| *place);
        }
        let day = |at: Timestamp| at.as_millis() / DAY.as_millis() as u64;
        let is_one_day = entries.iter().all(|(_, entry)| day(entry.at) == day(incident.began));
        let mut lines = Vec::new();
        for (_, entry) in &entries {
            let time = if is_one_day { clock(entry.at) } else { utc(entry.at).replace(" UTC", "") };
            lines.extend(self.wrapped(&format!("  {time}  {:<7} ", word_for(entry)), &entry.text));
        }
        if count > entries.len() {
            let more = human::count((count - entries.len()) as f64, "more event");
            lines.push(format!("  {more}; add --all to see them"));
        }
        lines
    }

    fn ending(&self, incident: &Incident) -> Vec<String> {
        let end = incident.main.ended.filter(|_| incident.ended.is_some());
        let mut sentences = vec![match (end, self.history_ends()) {
            (Some((_, End::Resolved)), _) if incident.main.is_death() => {
                "The broker came back.".into()
            }
            (Some((_, End::Resolved)), _) => "The agent saw that the fault was over.".into(),
            (Some((_, End::Withdrawn)), _) => {
                "The agent stopped watching it, so the fault may still be there.".into()
            }
            (Some((at, End::Unseen)), _) => {
                format!("History does not have its end. At {} it no longer fired.", utc(at))
            }
            (None, Some(last)) => format!(
                "Unknown. It still went on in the last round, at {}. Check that the agent is running.",
                utc(last)
            ),
            (None, None) => {
                "It has not ended. `brokerguard status` shows the present state.".into()
            }
        }];
        let firing = incident.others.iter().filter(|span| span.ended.is_none()).map(Span::name);
        let firing = human::list(firing, NAMED_FINDINGS);
        if !firing.is_empty() {
            sentences.push(format!("Still firing in the last round: {firing}."));
        }
        sentences
    }

    /// The most severe of the day around the shown one come first, and then the nearest.
    fn other_incidents(&self, shown: Option<&Incident>) -> Vec<String> {
        let is_shown = |each: &&Incident| shown.is_some_and(|shown| each.main == shown.main);
        let mut others = self.incidents.iter().filter(|each| !is_shown(each)).collect_vec();
        if others.is_empty() {
            return Vec::new();
        }
        let (count, time) = (others.len(), self.asked.unwrap_or(self.now));
        others.sort_by_key(|each| {
            let distance = each.began.since(time).max(time.since(each.ended.unwrap_or(time)));
            (distance > DAY, Reverse(each.severity), distance)
        });
        others.truncate(if self.shows_all { count } else { OTHER_INCIDENTS });
        others.sort_by_key(|each| each.began);

        let mut lines = vec![String::new(), "Other incidents (see one with --at TIME)".into()];
        for each in &others {
            let length = each.ended.map_or("not ended".into(), |at| whole(at.since(each.began)));
            let cause = each.main.cause.iter().map(|cause| format!(" [{cause}]")).join("");
            let rule =
                if each.main.rule.is_empty() { "exit of the broker" } else { &each.main.rule };
            lines.push(format!("  {}  {} {rule}{cause}, {length}", utc(each.began), each.severity));
        }
        if count > others.len() {
            lines.push(format!("  {} more; add --all to see them", count - others.len()));
        }
        lines
    }

    /// Later lines begin under the start of `text`.
    fn wrapped(&self, start: &str, text: &str) -> Vec<String> {
        let text = printable(text);
        let Some(width) = self.width else { return vec![format!("{start}{text}")] };
        let indent = " ".repeat(start.len());
        let options = textwrap::Options::new(width.max(start.len() + 20))
            .initial_indent(start)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&text, options).into_iter().map(String::from).collect()
    }
}

fn whole(duration: Duration) -> String {
    human::duration(Duration::from_secs(duration.as_secs()))
}

fn part_of(entry: &Entry, incident: &Incident) -> Part {
    match entry.event.kind {
        EventKind::Action | EventKind::Maintenance => Part::Done,
        _ if entry.at < incident.began => Part::Before,
        _ if incident.ended.is_some_and(|ended| entry.at > ended) => Part::Ended,
        EventKind::Finding if entry.event.labels.get("state") != Some("firing") => Part::Ended,
        _ => Part::Followed,
    }
}

/// The most important entries stay when a part is cut.
fn importance(entry: &Entry) -> u8 {
    let label = |key| entry.event.labels.get(key);
    match entry.event.kind {
        EventKind::BrokerExit | EventKind::BrokerFrozen | EventKind::Gap => 6,
        EventKind::Finding if label("rule") == Some("broker-down") => 6,
        EventKind::Config | EventKind::Quota | EventKind::Maintenance | EventKind::BrokerStart => 5,
        EventKind::Action if matches!(label("stage"), Some("proposed" | "refused")) => 2,
        EventKind::Action => 5,
        EventKind::Finding if label("severity") == Some("critical") => 4,
        EventKind::Log if label("level") != Some("WARN") => 3,
        EventKind::Finding | EventKind::AgentStart | EventKind::AgentStop => 3,
        EventKind::Leader | EventKind::Isr => 2,
        EventKind::Log | EventKind::PeerFinding | EventKind::Other => 1,
    }
}

fn word_for(entry: &Entry) -> String {
    match entry.event.kind {
        EventKind::AgentStart | EventKind::AgentStop => "agent".into(),
        EventKind::BrokerStart | EventKind::BrokerExit | EventKind::BrokerFrozen => "broker".into(),
        EventKind::Maintenance => "planned".into(),
        kind => kind.to_string(),
    }
}
