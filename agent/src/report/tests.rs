use std::{fs, ops::Range, time::Duration};

use tempfile::TempDir;

use super::{plots::Plot, strip::State, *};
use crate::{
    engine::Health,
    history::{self, Ring},
    model::{Alert, AlertState, DataSource, Event, EventKind, Severity, SourceHealth},
    recording::{Frame, RoundStatus, Writer},
    series::{Gap, Kind, Labels, Metric, Reading},
};

/// 2026-12-30 12:00:00 UTC.
const START: u64 = 1_798_632_000;
const BYTES_IN: &str = "Bytes from producers";
const LAG: &str = "kafka.consumer_group.lag_sum";

fn at(round: u64) -> Timestamp {
    Timestamp::from_millis((START + round * 10) * 1000)
}

fn reading(name: &str, kind: Kind, rows: &[(&[(&str, &str)], f64)]) -> Reading {
    let values = rows.iter().map(|(labels, value)| (Labels::new(labels.iter().copied()), *value));
    Reading::complete(&Metric::own(name, kind, "", ""), values)
}

fn bytes_in(bytes: f64) -> Reading {
    reading("kafka.network.io", Kind::Counter, &[(&[("direction", "in")], bytes)])
}

/// The broker takes in 100 bytes a second.
fn healthy(broker: i32, round: u64) -> Frame {
    let mut frame =
        Frame { number: round + 1, interval: Duration::from_secs(10), ..Frame::default() };
    frame.status = Some(RoundStatus { health: Health::Ok, ..RoundStatus::default() });
    frame.snapshot.at = at(round);
    let cluster_id = Some("one".into());
    frame.snapshot.node =
        Node { node_id: Some(broker), cluster_id, broker: true, ..Node::default() };
    frame.snapshot.readings = vec![bytes_in(1000.0)];
    frame
}

fn rounds(broker: i32, range: Range<u64>) -> Vec<Frame> {
    range.map(|round| healthy(broker, round)).collect()
}

fn add_event(frame: &mut Frame, kind: EventKind, labels: &[(&str, &str)], text: &str) {
    let (at, labels) = (frame.snapshot.at, Labels::new(labels.iter().copied()));
    frame.events.push(Event { at, kind, labels, text: text.into() });
}

/// The finding fires in the first of these rounds, and resolves in the last.
fn add_finding(frames: &mut [Frame], rule: &str, more: &[(&str, &str)], text: &str) {
    let since = frames[0].snapshot.at.to_string();
    for (index, state) in [(0, "firing"), (frames.len() - 1, "resolved")] {
        let labels = [("policy", "replica-health"), ("rule", rule), ("severity", "critical")];
        let labels = [&labels[..], &[("state", state), ("since", &since)], more].concat();
        add_event(&mut frames[index], EventKind::Finding, &labels, text);
    }
}

struct Recordings {
    folder: TempDir,
    inputs: Vec<Input>,
}

impl Recordings {
    fn of(recordings: impl IntoIterator<Item = Vec<Frame>>) -> Self {
        let (folder, mut inputs) = (tempfile::tempdir().unwrap(), Vec::new());
        for (index, frames) in recordings.into_iter().enumerate() {
            let path = folder.path().join(format!("{index}.rec"));
            let mut writer = Writer::new(fs::File::create(&path).unwrap(), Some("kafka")).unwrap();
            frames.iter().for_each(|frame| writer.write(frame).unwrap());
            inputs.push(Input::Recording(path));
        }
        Self { folder, inputs }
    }

    fn report(&self) -> Report {
        Report::new(&self.inputs, &Request::default()).unwrap()
    }

    fn between(&self, since: u64, until: u64) -> Result<Report, Error> {
        let request = Request { since: Some(at(since)), until: Some(at(until)), title: None };
        Report::new(&self.inputs, &request)
    }
}

fn plot<'a>(panel: &'a Panel, title: &str) -> &'a Plot {
    panel.plots.iter().find(|plot| plot.figure.title == title).expect(title)
}

/// The first and the last round of each stretch of the first line, and its one value.
fn level_stretches(plot: &Plot) -> Vec<(u64, u64, f64)> {
    let round = |point: &line::Point| point.at.since(at(0)).as_secs() / 10;
    let stretches = plot.lines[0].stretches().into_iter().map(|points| {
        assert!(points.iter().all(|point| point.value == points[0].value), "{points:?}");
        (round(&points[0]), round(points.last().unwrap()), points[0].value)
    });
    stretches.collect()
}

#[test]
fn a_blind_spell_and_a_stopped_agent_are_gaps_and_no_dip_or_spike() {
    let mut frames = rounds(1, 0..100);
    for frame in &mut frames[20..30] {
        let blind = SourceHealth::Unreadable { cause: "login".into(), reason: "refused".into() };
        frame.snapshot.sources = [(DataSource::Jmx, blind)].into();
        frame.snapshot.readings = vec![Reading::unreadable(&bytes_in(0.0).metric)];
    }
    frames[30].snapshot.readings = vec![bytes_in(11_000.0)];
    frames[80].snapshot.readings = vec![bytes_in(0.0)];
    frames.drain(60..80);

    let report = Recordings::of([frames]).report();
    let stretches = level_stretches(plot(&report.overview, BYTES_IN));
    assert_eq!(stretches, [(1, 19, 100.0), (31, 59, 100.0), (81, 99, 100.0)]);
    let states = Vec::from_iter(report.overview.strips[0].runs().map(|(_, state)| state));
    assert_eq!(states, [State::Ok, State::Blind, State::Ok, State::NotRecorded, State::Ok]);
    let notes = report.notes.join("\n");
    assert!(notes.contains("blind for 1m 40s on broker 1"), "{notes}");
    assert!(notes.contains("missing for 3m 20s on broker 1"), "{notes}");
}

#[test]
fn a_series_that_is_stored_once_a_minute_has_no_gaps() {
    let mut frames = rounds(1, 0..61);
    for (round, frame) in frames.iter_mut().enumerate() {
        frame.snapshot.readings = vec![bytes_in(6000.0)];
        if round % 6 > 0 {
            frame.snapshot.readings[0].values.clear();
            frame.snapshot.readings[0].mark_partial(Gap::Cut);
            frame.thinned = vec!["kafka.network.io".into()];
        }
    }
    let report = Recordings::of([frames]).report();
    assert_eq!(level_stretches(plot(&report.overview, BYTES_IN)), [(6, 60, 100.0)]);
}

#[test]
fn a_partial_reading_is_never_drawn_as_zero() {
    let mut frames = rounds(1, 0..30);
    for (round, frame) in frames.iter_mut().enumerate() {
        let value = if round < 20 { 0.0 } else { 7.0 };
        let mut lag = reading(LAG, Kind::Gauge, &[(&[("group", "a"), ("topic", "t")], value)]);
        if round >= 10 {
            lag.mark_partial(Gap::Unreadable);
        }
        frame.snapshot.readings.push(lag);
    }
    let report = Recordings::of([frames]).report();
    let stretches = level_stretches(plot(&report.overview, "Consumer lag, worst group"));
    assert_eq!(stretches, [(0, 9, 0.0), (20, 29, 7.0)]);
}

#[test]
fn an_incident_is_plotted_close_up_and_for_its_own_group() {
    let mut frames = rounds(1, 0..720);
    let [billing, other] = ["billing", "other"].map(|group| [("group", group), ("topic", "t")]);
    for frame in &mut frames {
        frame.snapshot.readings.push(reading(
            LAG,
            Kind::Gauge,
            &[(&billing, 5.0), (&other, 900.0)],
        ));
    }
    let labels = [("label.group", "billing"), ("label.topic", "t")];
    add_finding(&mut frames[300..=312], "consumer-stalled", &labels, "billing has stalled");

    let report = Recordings::of([frames]).report();
    let panel = report.incidents[0].panel.as_ref().unwrap();
    let lag = plot(panel, "Consumer lag, in offsets");
    assert_eq!(lag.subject(), "group billing, topic t");
    assert_eq!(level_stretches(lag), [(240, 330, 5.0)]);
    assert_eq!(plot(&report.overview, "Consumer lag, worst group").highest(), Some(900.0));
}

#[test]
fn overlapping_recordings_of_one_broker_are_one_line_and_one_story() {
    let mut frames = rounds(2, 0..60);
    add_finding(&mut frames[25..=35], "broker-down", &[("cause", "killed")], "It was killed");
    let recordings = [frames[20..].to_vec(), rounds(10, 0..60), frames[..40].to_vec()];

    let report = Recordings::of(recordings).report();
    assert_eq!(Vec::from_iter(report.hosts.iter().map(|it| &*it.name)), ["broker 2", "broker 10"]);
    assert_eq!((report.incident_count, report.timeline.len()), (1, 2));
    let panel = report.incidents[0].panel.as_ref().unwrap();
    assert_eq!(level_stretches(plot(panel, BYTES_IN)), [(1, 53, 100.0)]);
    let summary = "It began at 2026-12-30 12:04:10 UTC on broker 2, and lasted 1m 40s.";
    assert!(report.html().contains(summary) && report.markdown().contains(summary));
}

#[test]
fn an_incident_counts_if_any_of_it_is_in_the_period() {
    let mut frames = rounds(1, 0..100);
    add_finding(&mut frames[30..=60], "broker-down", &[], "It is down");
    for frame in &mut frames[30..60] {
        frame.status.as_mut().unwrap().findings = vec![Alert {
            policy: "replica-health".into(),
            rule: "broker-down".into(),
            severity: Severity::Critical,
            state: AlertState::Firing,
            since: at(30),
            ..Alert::default()
        }];
    }
    let (whole, middle) =
        (Recordings::of([frames.clone()]), Recordings::of([frames[40..50].to_vec()]));
    let spans = |report: Report| {
        Vec::from_iter(report.incidents.iter().map(|it| (it.incident.began, it.incident.ended)))
    };
    assert_eq!(spans(whole.between(0, 20).unwrap()), []);
    assert_eq!(spans(whole.between(0, 50).unwrap()), [(at(30), None)]);
    assert_eq!(spans(whole.between(50, 99).unwrap()), [(at(30), Some(at(60)))]);
    assert_eq!(spans(whole.between(70, 99).unwrap()), []);
    assert_eq!(spans(middle.report()), [(at(30), None)]);

    let mut stop = healthy(1, 50);
    add_event(&mut stop, EventKind::AgentStop, &[], "The agent stopped");
    let stopped = Recordings::of([[&frames[..50], &[stop]].concat()]);
    assert_eq!(spans(stopped.report()), [(at(30), None)]);
}

#[test]
fn history_gives_the_same_page_as_a_recording_of_it() {
    let mut frames = rounds(1, 0..400);
    add_finding(&mut frames[170..=190], "broker-down", &[], "It is down");
    let recordings = Recordings::of([frames.clone()]);
    history::fill(recordings.folder.path(), 64 << 20, frames).unwrap();
    let ring = Input::History(Ring::open(recordings.folder.path()).unwrap());

    let mut from_history = Report::new(&[ring], &Request::default()).unwrap();
    from_history.hosts[0].machine = Some("kafka".into());
    assert_eq!(from_history.html(), recordings.report().html());
}

#[test]
fn no_text_from_a_recording_becomes_markup_or_shows_a_secret() {
    let hostile = "</title>\"><x-evil> |\n# [a](//b) password=hunter2";
    let mut frames = rounds(1, 0..30);
    for frame in &mut frames {
        let [cluster_id, version] = [(); 2].map(|()| Some(hostile.into()));
        frame.snapshot.node = Node { cluster_id, version, ..frame.snapshot.node };
        frame.snapshot.readings.push(reading(LAG, Kind::Gauge, &[(&[("group", "<x-evil>")], 5.0)]));
    }
    add_finding(
        &mut frames[5..20],
        "lag-growing",
        &[("cause", hostile), ("label.group", "<x-evil>")],
        hostile,
    );
    add_finding(&mut frames[6..20], hostile, &[("label.topic", hostile)], hostile);
    add_event(&mut frames[7], EventKind::Log, &[("level", hostile)], hostile);
    let mut report = Recordings::of([frames]).report();
    (report.title, report.notes) = (hostile.into(), vec![hostile.into()]);
    (report.hosts[0].name, report.hosts[0].machine) = (hostile.into(), Some(hostile.into()));

    let (html, markdown) = (report.html(), report.markdown());
    assert!(html.contains("<small>group &lt;x-evil&gt;</small>") && !html.contains("<x-evil"));
    assert!(!html.contains("hunter2") && !markdown.contains("hunter2"));
    for line in markdown.lines().skip(1) {
        let outside_code: String = line.split('`').step_by(2).collect();
        assert!(!outside_code.contains(['<', '[']) && line.matches('`').count() % 2 == 0, "{line}");
    }
}

#[test]
fn a_flood_on_many_hosts_makes_a_small_page_that_still_has_the_death() {
    let mut random = fastrand::Rng::with_seed(3);
    let recordings = Recordings::of((1..=100).map(|broker| {
        let mut frames = rounds(broker, 0..100);
        for frame in &mut frames {
            frame.snapshot.readings = vec![bytes_in(random.f64() * 1e6)];
            for _ in 0..5 {
                let text = format!("Error {}", random.u64(..));
                add_event(frame, EventKind::Log, &[("level", "ERROR")], &text);
            }
        }
        if broker == 77 {
            add_event(&mut frames[10], EventKind::Log, &[("level", "ERROR")], "The last words");
            add_finding(&mut frames[10..20], "broker-down", &[], "It is down");
        }
        frames
    }));
    let report = recordings.report();
    let html = report.html();
    assert!(html.len() < 600_000, "{}", html.len());
    assert!(html.contains("broker-down on broker 77") && html.contains("The last words"));
    assert!(html.contains("The timeline leaves out 49,003 less important events"));
    assert!(report.hosts[76].colour.is_some() && html.contains("92 other nodes"));
    assert_eq!(html.matches("<g class=\"line grey\"><title>").count(), 2 * 92);
}

#[test]
fn the_most_serious_of_many_incidents_gets_the_plots() {
    let mut frames = rounds(1, 0..1500);
    add_finding(&mut frames[..5], "broker-down", &[], "It is down");
    for later in frames[20..].chunks_mut(20) {
        add_finding(&mut later[..3], "isr-churn", &[("severity", "warning")], "It churns");
    }
    let report = Recordings::of([frames]).report();
    assert_eq!((report.incident_count, report.incidents.len()), (75, LISTED_INCIDENTS));
    assert!(report.incidents[0].incident.main.is_death() && report.incidents[0].panel.is_some());
    assert_eq!(report.html().matches("<section id=\"incident-").count(), DETAILED_INCIDENTS);
    assert_eq!(report.notes, ["Only the 50 most serious incidents are listed."]);
}

#[test]
fn a_recording_of_format_1_does_not_pass_for_one_without_incidents() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/recording-1.rec");
    let report = Report::new(&[Input::Recording(path.into())], &Request::default()).unwrap();
    assert!(report.notes.iter().any(|note| note.contains("cannot show incidents")));
    assert!(report.overview.strips[0].runs().all(|(_, state)| state != State::Ok));
}

#[test]
fn a_damaged_recording_gives_its_first_part_and_says_so() {
    let recordings = Recordings::of([rounds(1, 0..100)]);
    let path = recordings.folder.path().join("0.rec");
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 30].fill(0xff);
    fs::write(&path, bytes).unwrap();

    let report = recordings.report();
    assert!((at(20)..at(60)).contains(&report.period.to));
    assert!(report.notes.concat().contains("rounds of 0.rec are left out"), "{:?}", report.notes);
}

#[test]
fn what_cannot_make_a_report_is_refused() {
    let mut other_cluster = rounds(2, 0..1);
    other_cluster[0].snapshot.node.cluster_id = Some("two".into());
    let mixed = Recordings::of([rounds(1, 0..1), other_cluster]);
    assert!(matches!(mixed.between(0, 9), Err(Error::TwoClusters(..))));

    let one_round = Recordings::of([rounds(1, 0..1)]);
    assert!(matches!(one_round.between(9, 0), Err(Error::Backwards)));
    assert!(matches!(one_round.between(5, 9), Err(Error::NothingRecorded)));
    assert!(!one_round.report().html().contains("NaN"));

    fs::write(one_round.folder.path().join("0.rec"), "text").unwrap();
    let refused = one_round.between(0, 9);
    assert!(matches!(refused, Err(Error::Recording(_, recording::Error::NotARecording))));
}

#[test]
fn one_host_tells_of_the_other_nodes_findings_unless_they_have_their_own_recording() {
    let mut own = rounds(1, 0..100);
    add_finding(&mut own[20..50], "broker-down", &[("node", "broker 2")], "It was killed");
    for event in own.iter_mut().flat_map(|frame| &mut frame.events) {
        event.kind = EventKind::PeerFinding;
    }
    let report = Recordings::of([own.clone()]).report();
    let incident = &report.incidents[0].incident;
    assert_eq!((&*incident.main.host, incident.ended), ("broker 2", Some(at(49))));
    assert!(report.markdown().contains("Of broker 2, the report has only the findings"));
    assert!(report.html().contains("broker-down on broker 2"));
    assert!(Recordings::of([own.clone(), rounds(2, 0..100)]).report().incidents.is_empty());

    own[49].events.clear();
    add_event(&mut own[30], EventKind::AgentStart, &[], "The agent started");
    let ended = Recordings::of([own]).report().incidents[0].incident.main.ended;
    assert_eq!(ended, Some((at(30), timeline::End::Withdrawn)));
}
