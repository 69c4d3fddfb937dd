use super::*;
use crate::throttle::*;

const RULE: &str = "replication-throttled";
const IN: [(&str, &str); 1] = [("direction", "in")];

fn throttled(direction: &str) -> Bench<Partitions> {
    let mut bench = bench();
    bench.set(RATE, IN, MIB).set(THROTTLED, [ORDERS[0], ("direction", direction)], 1);
    bench.set(REASSIGNING, [], 0);
    bench
}

#[test]
fn a_throttle_is_reported_an_hour_after_the_last_reassignment() {
    let mut bench = throttled("in");
    assert!(bench.set(REASSIGNING, [], 4).run(hours(3)).is_quiet());
    assert!(bench.set(REASSIGNING, [], 0).run(minutes(59)).is_quiet());
    let outcome = bench.run(minutes(2));
    assert_eq!(outcome.firing(), [RULE]);
    assert_eq!(
        outcome.finding(RULE).summary,
        "Replication of orders is limited to 1 MiB/s in, but nothing has been reassigned for at \
        least 1h"
    );
    assert_eq!(outcome.wishes[0].1.kind, ActionKind::ClearReplicationThrottle);
    bench.check_hidden_inputs().run(minutes(6));
    assert_eq!(bench.restart().run(minutes(5)).firing(), [RULE]);
    assert!(bench.remove(RATE, []).remove(REASSIGNING, []).run(minutes(1)).alerts.is_empty());
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn a_rate_that_covers_no_replica_is_harmless() {
    assert!(throttled("out").run(hours(2)).is_quiet());
    assert!(throttled("in").remove(THROTTLED, []).run(hours(2)).is_quiet());
}
