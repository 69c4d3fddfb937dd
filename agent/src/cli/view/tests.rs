use super::*;
use crate::{
    daemon::{Broker, overview::tests::Rounds},
    model::{ActionState, Alert, AlertState, Node, PolicyStatus, Stage},
    series::{Labels, Timestamp},
};

const SERIES: &str = "
    kafka.network.io direction=in 31457280
    kafka.network.io direction=out 0
    kafka.message.count 120000
    kafka.replication.io direction=in 0
    kafka.topic.io topic=orders direction=in 31457280
    kafka.topic.message.count ?
    kafka.request.completed type=FetchConsumer 0
    kafka.request.completed type=Produce 5000
    kafka.request.time.99p type=Produce 1500
    kafka.request.time.avg type=Produce 12.3
    kafka.request.phase.duration.avg type=Produce phase=local 0.012
    kafka.request.phase.duration.avg type=Produce phase=send 0.0001
    kafka.request.phase.duration.avg type=Produce phase=response_queue 0.0002
    kafka.request_handler.idle 0.25
    kafka.consumer_group.lag_sum group=billing topic=orders 1200000
    kafka.consumer_group.lag.time group=billing topic=orders 125
    kafka.tiered.copy.lag topic=orders 3221225472
    kafka.tiered.copy.lag.age topic=orders 900
    kafka.tiered.copy.lag.estimated 1
    kafka.tiered.topic.io topic=orders operation=copy 0
    kafka.log_dir.usable log_dir=/data 53687091200
    kafka.log_dir.capacity log_dir=/data 536870912000";
const HOSTILE: &str = "\x1b]0;x\x07\x1b[2J\r\u{9b}1m\u{202e}注文👩‍👩‍👧❤️";

fn broker(more_series: &str) -> Status {
    let mut rounds = Rounds::new();
    (0..3).for_each(|_| _ = rounds.play(&format!("{SERIES}\n{more_series}")));
    let node = Node { node_id: Some(1), broker: true, tiered: true, ..Node::default() };
    Status {
        health: Health::Ok,
        rounds: 3,
        at: Some(Timestamp::from_millis(300_000)),
        interval_seconds: 10.0,
        broker: Broker { up: true, error: None, node },
        policies: vec![PolicyStatus { source: "built-in".into(), ..PolicyStatus::default() }],
        overview: rounds.overview,
        ..Status::default()
    }
}

fn finding(rule: &str, severity: Severity, topic: &str, rank: u32) -> Alert {
    Alert {
        policy: "p".into(),
        rule: rule.into(),
        severity,
        state: AlertState::Firing,
        labels: Labels::new([("topic", topic)]),
        summary: format!("{topic} is behind"),
        advice: "ViewOptions at it.".into(),
        rank,
        ..Alert::default()
    }
}

/// More of everything than a screen holds, and all of it named `name`.
fn besieged(name: &str) -> Status {
    let word = name.replace(char::is_whitespace, "");
    let topic = |n| format!("kafka.topic.io topic={word}{n} direction=in {n}\n");
    let mut status = broker(&(0..300).map(topic).collect::<String>());
    let lagging = |n| finding("lag", Severity::Warning, &format!("{name}{n}"), n);
    status.findings = (1..=200).map(lagging).collect();
    status.findings.push(finding("other", Severity::Warning, name, 1));
    status
        .findings
        .push(Alert { summary: name.repeat(50), ..finding("down", Severity::Critical, name, 1) });
    status.actions = vec![ActionState { reason: name.into(), ..ActionState::default() }; 30];
    status.warnings = vec![name.into(); 10];
    status.broker.node.cluster_id = Some(name.into());
    status.policies[0].error = Some(name.into());
    status
}

fn options(width: usize, extent: Extent) -> ViewOptions {
    ViewOptions { width, extent, colour: true, sparklines: false }
}

fn text(status: &Status, options: ViewOptions) -> String {
    View::new(status, options).lines.iter().map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_healthy_broker_in_human_units() {
    let expected = "\
OK  broker 1
round 3 at 1970-01-01T00:05:00Z, every 10s
Findings      none
Throughput                                  in         out  records/s
  (all topics)                         3 MiB/s       0 B/s     12,000
  (replication)                          0 B/s           -          -
  orders                               3 MiB/s           -          ?
Requests       per s    p99   mean  queue  local remote  quota  reply
  produce        500   1.5s   12ms      -   12ms      -      -  0.3ms
  consumer         0      -      -      -      -      -      -      -
Idle          handlers 25%    network ?
Consumer lag                                       records     behind
  billing on orders                              1,200,000      2m 5s
Copy lag, estimated          waiting   oldest      ingest      upload
  orders                       3 GiB      15m     3 MiB/s       0 B/s
Disks                                 free      size  % free  full in
  /data                             50 GiB   500 GiB     10%        ?
Actions       none
Policies      1 observe
";
    for extent in [Extent::Screen(22), Extent::Pipe(22)] {
        assert_eq!(text(&broker(""), options(80, extent)), expected);
        assert_eq!(View::new(&broker(""), options(80, extent)).left_out, 0);
    }
}

#[test]
fn what_was_not_read_is_never_zero_or_none() {
    let mut status = broker("");
    (status.overview, status.broker.up) = Default::default();
    let text = text(&status, options(80, Extent::Screen(22)));
    let figures = text.split_once("10s\n").unwrap().1.split_once("Actions").unwrap().0;
    assert!(!figures.contains('0') && !figures.contains("none"), "{text}");
    assert_eq!(
        (figures.matches("unknown").count(), figures.matches('?').count()),
        (5, 2),
        "{text}"
    );
}

#[test]
fn any_screen_holds_the_view_and_no_text_escapes_it() {
    let status = besieged(HOSTILE);
    for (width, height) in [(0, 0), (1, 1), (7, 3), (40, 10), (59, 22), (80, 22), (300, 80)] {
        for extent in [Extent::Screen(height), Extent::All] {
            let view =
                View::new(&status, ViewOptions { sparklines: true, ..options(width, extent) });
            assert!(extent == Extent::All || view.lines.len() <= height && view.left_out > 0);
            for line in view.lines {
                let text = line.to_string();
                assert!(line.width() <= width, "{text:?} in {width} columns");
                assert!(!text.contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
            }
        }
    }
}

#[test]
fn a_flood_of_one_rule_hides_no_other_rule() {
    let mut status = besieged("t");
    (status.warnings, status.actions, status.policies) = Default::default();
    let text = text(&status, options(80, Extent::Screen(22)));
    let titles = text.lines().filter_map(|line| line.split_once(" p/")?.1.split_once('{'));
    assert_eq!(Vec::from_iter(titles.map(|(rule, _)| rule)), ["down", "lag", "other"], "{text}");
    assert!(text.contains("1 critical, 201 warning") && text.contains("+199 more"), "{text}");
    assert!(text.contains("/data"), "{text}");
}

#[test]
fn the_rows_left_out_are_those_that_all_adds() {
    let status = besieged("topic");
    let all = View::new(&status, options(80, Extent::All));
    let rows = all.lines.iter().filter(|line| line.width() > 0).count();
    assert_eq!(all.left_out, 0);
    for extent in [Extent::Screen(5), Extent::Screen(22), Extent::Pipe(22)] {
        let view = View::new(&status, options(80, extent));
        assert_eq!(view.lines.len() + view.left_out, rows, "{extent:?}");
    }
}

#[test]
fn a_pipe_gets_every_finding_and_all_gets_whole_names() {
    let name = "a.very.long.name.".repeat(3);
    let [piped, all] =
        [Extent::Pipe(22), Extent::All].map(|it| text(&besieged(&name), options(80, it)));
    assert_eq!(piped.matches("warning p/").count(), 201);
    assert!(all.contains(&format!("\n  {name}299\n")) && all.contains("+201 more"), "{all}");
}

#[test]
fn an_action_in_force_is_first_and_in_its_unit() {
    let mut status = broker("");
    let active = ActionState {
        id: "a1".into(),
        kind: "throttle-producer".into(),
        target: Labels::new([("client_id", "x")]),
        state: Stage::Active,
        value: Some(524_288.0),
        expires: Some(Timestamp::from_millis(900_000)),
        ..ActionState::default()
    };
    status.actions = vec![ActionState::default(), active];
    let expected = "1 active, 1 proposed\n  active throttle-producer{client_id=\"x\"} = 512 KiB/s [a1, lease 10m]";
    let text = text(&status, options(80, Extent::Screen(22)));
    assert!(text.contains(expected), "{text}");
}

#[test]
fn with_no_colour_nothing_has_a_style() {
    let styled = |colour| {
        let view = View::new(&besieged("t"), ViewOptions { colour, ..options(80, Extent::All) });
        view.lines
            .iter()
            .flat_map(|line| line.styled_graphemes(Style::new()))
            .any(|it| it.style != Style::new())
    };
    assert_eq!([styled(true), styled(false)], [true, false]);
}
