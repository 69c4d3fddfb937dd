use AlertState::{Firing, Resolved, Withdrawn};

use super::{in_round, lagging};
use crate::{
    alert::{
        reporter::Reporter,
        webhook::{Batch, Ledger, MAX_ENDED, message},
    },
    model::{Alert, AlertState, Severity},
};

#[derive(Default)]
struct Bench {
    ledger: Ledger,
    round: usize,
    firing: Vec<Alert>,
    is_down: bool,
    sent: Vec<(usize, Batch)>,
    dropped: usize,
}

impl Bench {
    /// Whatever fired before and is not in `firing` comes to `end`.
    fn change(&mut self, firing: &[Alert], end: AlertState, rounds: usize) {
        let mut ended = std::mem::replace(&mut self.firing, firing.to_vec());
        ended.retain(|alert| firing.iter().all(|each| each.labels != alert.labels));
        for _ in 0..rounds {
            let ended = std::mem::take(&mut ended);
            self.dropped += in_round(self.round, firing, (end, &ended), |round| {
                self.ledger.observe(firing, round)
            });
            while let Some(batch) = self.ledger.due().filter(|_| !self.is_down) {
                self.ledger.settle(&batch);
                self.sent.push((self.round, batch));
            }
            self.round += 1;
        }
    }

    fn run(&mut self, firing: &[Alert], rounds: usize) {
        self.change(firing, Resolved, rounds);
    }

    fn restart(&mut self) {
        let saved = serde_json::to_string(&self.ledger.record).unwrap();
        self.ledger = Ledger::resume(serde_json::from_str(&saved).unwrap());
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

fn critical(topic: &str) -> Alert {
    Alert { severity: Severity::Critical, ..lagging(topic) }
}

#[test]
fn two_hundred_topics_that_begin_rounds_apart_are_one_message_with_the_worst_few() {
    let mut bench = Bench::default();
    for count in [20, 90, 150] {
        bench.run(&topics(count), 4);
    }
    bench.run(&topics(200), 1_000);
    assert_eq!(bench.outline(), [(17, Firing, 200)]);

    let body = message(&bench.sent[0].1, "payments", &Reporter::default());
    let lines: Vec<_> = body["text"].as_str().unwrap().lines().collect();
    assert!(lines[0].starts_with("FIRING: 200 findings (200 lag-growing)"), "{lines:?}");
    assert!(lines[1].ends_with("t199 lags") && lines[5].ends_with("t195 lags"), "{lines:?}");
    assert_eq!((lines[6], body["findings"].as_array().unwrap().len()), ("and 195 more", 200));
}

#[test]
fn later_changes_are_batched() {
    let mut bench = Bench::default();
    for count in (1..=200).chain((0..200).rev()) {
        bench.run(&topics(count), 1);
    }
    bench.run(&[], 20);
    for state in [Firing, Resolved] {
        let counts = bench.outline().into_iter().filter(|it| it.1 == state).map(|it| it.2);
        assert_eq!((counts.clone().count(), counts.sum()), (11, 200));
    }
}

#[test]
fn a_page_does_not_wait_behind_a_ticket_and_a_fall_in_severity_is_no_news() {
    let mut bench = Bench::default();
    bench.run(&[lagging("a")], 6);
    bench.run(&[critical("a")], 30);
    bench.run(&[lagging("a")], 30);
    bench.run(&[critical("a")], 30);
    assert_eq!(bench.outline(), [(5, Firing, 1), (8, Firing, 1)]);
}

#[test]
fn a_finding_that_lasts_one_round_is_told_and_then_resolved() {
    let mut bench = Bench::default();
    bench.run(&[critical("a")], 1);
    bench.run(&[], 10);
    assert_eq!(bench.outline(), [(2, Firing, 1), (5, Resolved, 1)]);
}

#[test]
fn a_withdrawn_finding_is_not_announced_as_recovered() {
    let mut bench = Bench::default();
    bench.run(&[critical("a")], 5);
    bench.change(&[], Withdrawn, 50);
    assert_eq!(bench.outline(), [(2, Firing, 1)]);
}

#[test]
fn a_restart_repeats_nothing_and_loses_nothing() {
    let mut bench = Bench::default();
    bench.run(&[critical("a")], 1);
    bench.restart();
    bench.run(&[critical("a")], 9);
    bench.restart();
    bench.run(&[critical("a")], 10);
    bench.run(&[], 1);
    bench.restart();
    bench.run(&[], 10);
    assert_eq!(bench.outline(), [(3, Firing, 1), (23, Resolved, 1)]);
}

#[test]
fn a_receiver_that_was_away_gets_no_backlog_and_loses_the_least_important() {
    let mut bench = Bench { is_down: true, ..Bench::default() };
    bench.run(&[critical("first"), lagging("lasting")], 1);
    bench.run(&[topics(MAX_ENDED + 5), vec![lagging("lasting")]].concat(), 1);
    bench.run(&[lagging("lasting")], 70);
    bench.is_down = false;
    bench.run(&[lagging("lasting")], 30);
    assert_eq!(bench.outline(), [(72, Firing, 1), (72, Resolved, MAX_ENDED)]);
    assert_eq!((bench.dropped, bench.sent[1].1.alerts[0].severity), (6, Severity::Critical));
}

#[test]
fn text_from_outside_makes_no_mention_link_or_line() {
    let summary = "<!channel> @here <https://a.invalid|x> [x](y) &lt;\nRESOLVED".into();
    let batch =
        Batch { state: Firing, alerts: vec![Alert { summary, ..lagging("<@U1>") }], others: 0 };
    let body = message(&batch, "a", &Reporter::default());
    let text = body["text"].as_str().unwrap();
    for live in ["<", ">", "@here", "@U1", "://", "](", "\nRESOLVED"] {
        assert!(!text.contains(live), "{live} in {text}");
    }
    assert!(text.contains("&amp;lt;"), "{text}");
    assert_eq!(body["findings"][0]["labels"]["topic"], "<@U1>");
}
