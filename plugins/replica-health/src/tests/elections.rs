use super::*;

const ELECTIONS: &str = "kafka.unclean.election.rate";
const TIMEOUTS: &str = "kafka.controller.heartbeat.timeouts";
const BROKERS: &str = "kafka.controller.broker.count";
const FENCED: [(&str, &str); 1] = [("state", "fenced")];

/// One broker has been fenced for long, as after it was taken out of service.
fn controller(release: &str) -> Bench {
    let mut bench = healthy();
    bench.fact("kafka.release", release).set(ELECTIONS, [], 7).set(TIMEOUTS, [], 3);
    bench.set(BROKERS, FENCED, 1).set("kafka.partition.offline", [], 0);
    assert!(bench.run(minutes(6)).is_quiet());
    bench
}

fn severity(outcome: &testing::Outcome) -> Option<Severity> {
    let mut alerts = outcome.alerts.iter();
    alerts.find(|(rule, _)| rule == "unclean-election").map(|(_, alert)| alert.severity)
}

#[test]
fn an_unclean_election_pages_for_the_window() {
    let mut bench = controller("4.1");
    assert_eq!(severity(&bench.add(ELECTIONS, [], 1).step()), Some(Severity::Critical));
    assert_eq!(bench.run(minutes(4)).firing(), ["unclean-election"]);
    assert!(bench.run(minutes(1)).firing().is_empty());
}

#[test]
fn the_advice_names_the_log_that_has_the_partitions() {
    for (kraft, log) in [(true, "controller.log"), (false, "state-change.log")] {
        let outcome = controller("3.9")
            .fact("node.kraft", kraft)
            .add(TIMEOUTS, [], 1)
            .add(ELECTIONS, [], 1)
            .step();
        assert!(outcome.finding("unclean-election").advice.contains(log));
    }
}

#[test]
fn the_end_of_a_reassignment_does_not_page() {
    for release in ["3.9", "4.0"] {
        let mut bench = controller(release);
        bench.add(TIMEOUTS, [], 1).run(minutes(2));
        bench.add(ELECTIONS, [], 1);
        for _ in 0..40 {
            assert!(severity(&bench.step()) <= Some(Severity::Info));
        }
    }
}

#[test]
fn before_4_1_an_election_pages_if_a_leader_may_have_been_lost() {
    let signs: [fn(&mut Bench) -> &mut Bench; 5] = [
        |bench| bench.add(TIMEOUTS, [], 1),
        |bench| bench.add(BROKERS, FENCED, 1),
        |bench| bench.set("kafka.partition.offline", [], 1),
        |bench| bench.unreadable(BROKERS),
        |bench| bench.fact("node.kraft", false),
    ];
    for sign in signs {
        let mut bench = controller("3.9");
        sign(&mut bench).step();
        bench.set("kafka.partition.offline", [], 0).add(ELECTIONS, [], 1);
        for _ in 0..29 {
            assert_eq!(severity(&bench.step()), Some(Severity::Critical));
        }
    }
}

#[test]
fn a_broker_that_is_fenced_just_after_the_election_makes_it_page() {
    let mut bench = controller("3.9");
    assert_eq!(severity(&bench.add(ELECTIONS, [], 1).step()), Some(Severity::Info));
    assert_eq!(severity(&bench.add(BROKERS, FENCED, 1).step()), Some(Severity::Critical));
}
