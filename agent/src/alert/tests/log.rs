use AlertState::{Firing, Resolved, Withdrawn};

use super::{critical, in_routed_round, lagging, webhook_body};
use crate::{
    alert::{
        endpoint::FailureKind,
        messages::{Batch, MAX_ENDED, NotificationLog},
        reporter::Reporter,
    },
    model::{Alert, AlertState, Severity},
};

#[derive(Default)]
struct Fixture {
    log: NotificationLog,
    round: usize,
    firing: Vec<Alert>,
    is_down: bool,
    /// Why the receiver does not take a batch.
    refuses: Option<fn(&Batch) -> Option<FailureKind>>,
    sent: Vec<(usize, Batch)>,
    dropped: usize,
}

impl Fixture {
    /// Whatever fired before and is not in `firing` comes to `end`.
    fn change(&mut self, firing: &[Alert], end: AlertState, rounds: usize) {
        let mut ended = std::mem::replace(&mut self.firing, firing.to_vec());
        ended.retain(|alert| firing.iter().all(|each| each.labels != alert.labels));
        for _ in 0..rounds {
            let ended = std::mem::take(&mut ended);
            self.dropped +=
                in_routed_round(self.round, firing, (end, &ended), |round| self.log.observe(round));
            while let Some(batch) = self.log.due(usize::MAX).filter(|_| !self.is_down) {
                if let Some(reason) = self.refuses.and_then(|refuses| refuses(&batch)) {
                    if self.log.shrink(&batch, reason) {
                        continue;
                    }
                    break;
                }
                self.log.mark_delivered(&batch);
                self.sent.push((self.round, batch));
            }
            self.round += 1;
        }
    }

    fn run(&mut self, firing: &[Alert], rounds: usize) {
        self.change(firing, Resolved, rounds);
    }

    fn restart(&mut self) {
        let saved = serde_json::to_string(&self.log.saved).unwrap();
        self.log = NotificationLog::resume(serde_json::from_str(&saved).unwrap());
    }

    /// The round, the status and the count of each message.
    fn outline(&self) -> Vec<(usize, AlertState, usize)> {
        self.sent.iter().map(|(round, batch)| (*round, batch.state, batch.alerts.len())).collect()
    }
}

/// The later, the worse.
fn topics(count: usize) -> Vec<Alert> {
    (0..count).map(|n| Alert { rank: (count - n) as u32, ..lagging(&format!("t{n}")) }).collect()
}

#[test]
fn two_hundred_topics_that_begin_rounds_apart_are_one_message_with_the_worst_few() {
    let mut fixture = Fixture::default();
    for count in [20, 90, 150] {
        fixture.run(&topics(count), 4);
    }
    fixture.run(&topics(200), 1_000);
    assert_eq!(fixture.outline(), [(17, Firing, 200)]);

    let body = webhook_body(&fixture.sent[0].1, "payments", &Reporter::default());
    let lines: Vec<_> = body["text"].as_str().unwrap().lines().collect();
    assert!(lines[0].starts_with("FIRING: 200 findings (200 lag-growing)"), "{lines:?}");
    assert!(lines[1].ends_with("t199 lags") && lines[5].ends_with("t195 lags"), "{lines:?}");
    assert_eq!((lines[6], body["findings"].as_array().unwrap().len()), ("and 195 more", 200));
}

#[test]
fn later_changes_are_batched() {
    let mut fixture = Fixture::default();
    for count in (1..=200).chain((0..200).rev()) {
        fixture.run(&topics(count), 1);
    }
    fixture.run(&[], 20);
    for state in [Firing, Resolved] {
        let counts = fixture.outline().into_iter().filter(|it| it.1 == state).map(|it| it.2);
        assert_eq!((counts.clone().count(), counts.sum()), (11, 200));
    }
}

#[test]
fn a_page_does_not_wait_behind_a_ticket() {
    let mut fixture = Fixture::default();
    fixture.run(&[lagging("a")], 6);
    fixture.run(&[critical("a")], 30);
    assert_eq!(fixture.outline(), [(5, Firing, 1), (8, Firing, 1)]);
}

#[test]
fn a_fall_in_severity_sends_nothing() {
    let mut fixture = Fixture::default();
    fixture.run(&[critical("a")], 30);
    fixture.run(&[lagging("a")], 30);
    fixture.run(&[critical("a")], 30);
    assert_eq!(fixture.outline(), [(2, Firing, 1)]);
}

#[test]
fn a_finding_that_lasts_one_round_is_sent_and_then_resolved() {
    let mut fixture = Fixture::default();
    fixture.run(&[critical("a")], 1);
    fixture.run(&[], 10);
    assert_eq!(fixture.outline(), [(2, Firing, 1), (5, Resolved, 1)]);
}

#[test]
fn a_withdrawn_finding_is_sent_as_that_and_only_to_those_who_heard_of_it() {
    let mut fixture = Fixture::default();
    fixture.run(&[critical("a")], 5);
    fixture.change(&[], Withdrawn, 50);
    fixture.run(&[critical("b")], 1);
    fixture.change(&[], Withdrawn, 50);
    assert_eq!(fixture.outline(), [(2, Firing, 1), (7, Withdrawn, 1)]);
}

#[test]
fn a_restart_repeats_nothing_and_loses_nothing() {
    let mut fixture = Fixture::default();
    fixture.run(&[critical("a")], 1);
    fixture.restart();
    fixture.run(&[critical("a")], 9);
    fixture.restart();
    fixture.run(&[critical("a")], 10);
    fixture.run(&[], 1);
    fixture.restart();
    fixture.run(&[], 10);
    assert_eq!(fixture.outline(), [(3, Firing, 1), (23, Resolved, 1)]);
}

#[test]
fn a_receiver_that_was_away_gets_no_backlog_and_loses_the_least_important() {
    let mut fixture = Fixture { is_down: true, ..Fixture::default() };
    fixture.run(&[critical("first"), lagging("lasting")], 1);
    fixture.run(&[topics(MAX_ENDED + 5), vec![lagging("lasting")]].concat(), 1);
    fixture.run(&[lagging("lasting")], 70);
    fixture.is_down = false;
    fixture.run(&[lagging("lasting")], 30);
    assert_eq!(fixture.outline(), [(72, Firing, 1), (72, Resolved, MAX_ENDED)]);
    assert_eq!((fixture.dropped, fixture.sent[1].1.alerts[0].severity), (6, Severity::Critical));
    assert_eq!((fixture.sent[0].1.dropped, fixture.sent[1].1.dropped), (6, 0));
}

#[test]
fn a_refused_finding_stays_queued() {
    let mut fixture =
        Fixture { refuses: Some(|_| Some(FailureKind::Content)), ..Fixture::default() };
    fixture.run(&[critical("a")], 10_000);
    assert!(fixture.log.has_queued_page());
    fixture.refuses = None;
    fixture.run(&[critical("a")], 10);
    assert_eq!((fixture.outline(), fixture.dropped), (vec![(10_000, Firing, 1)], 0));
}

#[test]
fn a_message_that_is_too_large_is_split_with_the_worst_first() {
    let refuses = |batch: &Batch| (batch.alerts.len() > 30).then_some(FailureKind::TooLarge);
    let mut fixture = Fixture { refuses: Some(refuses), ..Fixture::default() };
    fixture.run(&[topics(200), vec![critical("z")]].concat(), 3);
    assert_eq!(fixture.sent[0].1.alerts[0].severity, Severity::Critical);
    assert_eq!(fixture.outline().iter().map(|it| it.2).sum::<usize>(), 201);
    assert_eq!(fixture.log.queued(), 0);
}

#[test]
fn one_finding_that_is_too_large_is_sent_in_brief() {
    let refuses = |batch: &Batch| {
        let size = webhook_body(batch, "a", &Reporter::default()).to_string().len();
        (size > 1_500).then_some(FailureKind::TooLarge)
    };
    let mut fixture = Fixture { refuses: Some(refuses), ..Fixture::default() };
    fixture.run(
        &[Alert { summary: "s".repeat(2_000), advice: "a".repeat(2_000), ..critical("a") }],
        3,
    );
    assert_eq!(fixture.outline(), [(2, Firing, 1)]);
}

#[test]
fn a_finding_that_is_always_refused_holds_up_no_other() {
    let refuses = |batch: &Batch| {
        let is_bad = |alert: &Alert| alert.labels.get("topic") == Some("bad");
        batch.alerts.iter().any(is_bad).then_some(FailureKind::Content)
    };
    let mut fixture = Fixture { refuses: Some(refuses), ..Fixture::default() };
    fixture.run(&[topics(20), vec![critical("bad")]].concat(), 10);
    fixture.run(&[critical("bad")], 10);
    for state in [Firing, Resolved] {
        let counts = fixture.outline().into_iter().filter(|it| it.1 == state).map(|it| it.2);
        assert_eq!(counts.sum::<usize>(), 20);
    }
    assert_eq!(fixture.log.queued(), 1);

    fixture.run(&[], 9_000);
    assert_eq!((fixture.log.queued(), fixture.dropped), (0, 1));
}
