//! A series that is on request shows only where it was requested, and waiting is not blindness.

use super::*;
use crate::Gap;

const AGE: &str = "kafka.partition.oldest.age";

/// It requests the age of each topic that has lag, and reports the old ones.
#[derive(Default, Serialize, Deserialize)]
struct Suspicious {
    queries_all: bool,
}

impl Policy for Suspicious {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG, AGE]);
        policy.rule("old", Self::old);
    }
}

impl Suspicious {
    fn old(&self, round: &Round) -> Judged {
        let mut asked = Vec::new();
        for suspect in round.query(LAG).above(0).top(100).rows()? {
            round.request(AGE, &suspect.labels);
            asked.push(suspect.labels);
        }
        if self.queries_all {
            asked = vec![Labels::NONE];
        }
        for labels in asked {
            for row in round.query(AGE).matching_all(&labels).above(100).rows()? {
                round.report(Finding::new("old").labels(&row.labels));
            }
        }
        Ok(())
    }
}

fn two_old_topics(queries_all: bool) -> Bench<Suspicious> {
    let mut bench = Bench::new(Suspicious { queries_all });
    bench.set(AGE, [("topic", "a")], 500).set(AGE, [("topic", "b")], 500);
    bench
}

#[test]
fn detail_shows_from_the_round_after_its_request_and_for_its_labels_alone() {
    for queries_all in [false, true] {
        let mut bench = two_old_topics(queries_all);
        assert!(bench.run(minutes(1)).is_quiet());

        let asking = bench.set(LAG, [("topic", "a")], 1).step();
        assert_eq!(asking.requested(AGE), [&Labels::from([("topic", "a")])]);
        assert!(asking.is_quiet());

        let answered = bench.step();
        assert_eq!(answered.finding("old").labels, Labels::from([("topic", "a")]));
        assert!(!answered.is_undecided("old"));
    }
}

#[test]
fn a_finding_waits_for_its_answer_and_resolves_if_there_is_none() {
    let mut bench = two_old_topics(false);
    assert_eq!(bench.set(LAG, [("topic", "a")], 1).run(minutes(1)).firing(), ["old"]);
    bench.check_hidden_inputs().run(minutes(10));

    let restarted = bench.restart().step();
    assert!(restarted.findings.is_empty() && restarted.is_undecided("old"));

    let gone = bench.remove(AGE, [("topic", "a")]).run(minutes(1));
    assert!(gone.is_quiet() && gone.firing().is_empty());
}

#[test]
fn a_request_that_fails_leaves_the_rule_undecided() {
    let mut bench = Bench::new(Suspicious::default());
    assert!(bench.gap(AGE, Gap::Forbidden).step().is_quiet());
    let outcome = bench.set(LAG, [("topic", "a")], 1).run(minutes(1));
    assert_eq!(outcome.undecided[0].2, format!("{AGE} is hidden by an ACL"));
}

#[test]
fn the_first_requests_survive_the_limit() {
    let mut bench = Bench::new(Suspicious::default());
    for number in 1..=21 {
        let topic = Labels::NONE.with("topic", number);
        bench.set(LAG, &topic, number).set(AGE, &topic, 500);
    }
    let outcome = bench.run(minutes(1));
    let findings = outcome.findings_of("old");
    assert_eq!((findings.len(), findings[19].labels.get("topic")), (20, Some("2")));
    assert_eq!(outcome.undecided[0].2, format!("{AGE} was cut to stay within a limit"));
}

#[test]
#[should_panic(expected = "has no label \"group\"")]
fn a_request_with_a_label_that_the_series_lacks_is_refused() {
    Bench::new(Suspicious { queries_all: true }).set(LAG, [("group", "g")], 1).step();
}
