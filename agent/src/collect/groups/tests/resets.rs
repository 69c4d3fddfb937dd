use super::*;

const NONE: (Coverage, Vec<f64>) = (Complete, Vec::new());

fn on_topic(topic_id: u128, partitions: &[(i64, i64)]) -> GroupOffsets {
    let topic_ids = [("orders".into(), topic_id)].into();
    GroupOffsets { topic_ids, ..offsets(&[("billing", "orders", partitions)]) }
}

#[test]
fn a_commit_that_goes_back_is_followed_until_an_hour_after_it_is_read_again() {
    let mut sim = Sim::new("");
    assert_eq!(sim.step(&[(900, 1000), (900, 1000)]).get("reset.size"), NONE);
    let mut figures = |partitions| {
        let seen = sim.step(partitions);
        ["size", "started_over", "remaining", "age"].map(|it| seen.one(&format!("reset.{it}")))
    };
    assert_eq!(figures(&[(0, 1000), (700, 1000)]), [1100.0, 900.0, 1100.0, 0.0]);
    assert_eq!(figures(&[(500, 1000), (950, 1000)]), [1100.0, 900.0, 400.0, 10.0]);
    assert_eq!(figures(&[(1000, 1000), (1000, 1000)]), [1100.0, 900.0, 0.0, 20.0]);
    // A later step back is not added to the finished reset.
    assert_eq!(figures(&[(1000, 1000), (990, 1000)]), [10.0, 0.0, 10.0, 0.0]);
    sim.step(&[(1000, 1000); 2]);
    sim.seconds += 3_600;
    assert_eq!(sim.step(&[(1000, 1000); 2]).get("reset.size"), NONE);
}

#[test]
fn the_margin_of_a_reset_counts_from_what_the_group_had_read() {
    let mut sim = Sim::new("");
    sim.step(&[(900, 1000)]);
    let seen = sim.step(&[(10, 1000)]);
    assert_eq!((seen.one("retention.margin"), seen.one("reset.margin")), (10.0, 900.0));
}

#[test]
fn a_commit_that_vanishes_is_a_reset_only_if_it_soon_comes_back_lower() {
    for (away, commit, wanted) in [(0, 500, vec![400.0]), (0, 950, vec![]), (3_600, 500, vec![])] {
        let mut sim = Sim::new("");
        sim.step(&[(900, 1000)]);
        assert_eq!(sim.step(&[]).get("reset.size"), NONE);
        sim.seconds += away;
        sim.step(&[]);
        assert_eq!(sim.step(&[(commit, 1000)]).get("reset.started_over"), (Complete, wanted));
    }
}

#[test]
fn a_new_or_truncated_log_is_not_a_reset() {
    for vanishes in [false, true] {
        let mut sim = Sim::new("");
        sim.round(&on_topic(1, &[(900, 1000)]));
        if vanishes {
            sim.step(&[]);
        }
        assert_eq!(sim.round(&on_topic(2, &[(5, 2000)])).get("reset.size"), NONE);
    }
    let mut sim = Sim::new("");
    sim.step(&[(900, 1000)]);
    assert_eq!(sim.step(&[(300, 300)]).get("reset.size"), NONE);
}

#[test]
fn a_group_that_leaves_is_forgotten_and_one_that_cannot_be_read_is_not() {
    let mut sim = Sim::new("");
    sim.step(&[(900, 1000)]);
    sim.round(&GroupOffsets::default());
    assert_eq!(sim.step(&[(800, 1000)]).get("reset.size"), NONE);

    let loading =
        GroupOffsets { commits: [("billing".into(), None)].into(), ..GroupOffsets::default() };
    for (commit, wanted) in [(800, vec![]), (100, vec![700.0]), (200, vec![700.0])] {
        assert_eq!(sim.round(&loading).get("reset.size"), (Partial, vec![]));
        assert_eq!(sim.step(&[(commit, 1000)]).get("reset.size"), (Complete, wanted));
    }
}
