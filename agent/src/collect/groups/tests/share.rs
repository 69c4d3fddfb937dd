use super::*;
use crate::collect::groups::{offsets::LagError, share::ShareGroups};

#[test]
fn a_share_group_is_not_behind_on_what_it_has_read_beyond_its_start_offset() {
    let mut sim = Sim::new("");
    let mut step = |end, lag| {
        let mut offsets = offsets(&[("workers", "jobs", &[(0, end)])]);
        offsets.share_lags.insert("workers".into(), [(id("jobs", 0), lag)].into());
        offsets.logs.insert(id("jobs", 0), LogRange { start: Some(300), end });
        sim.round(&offsets)
    };
    for _ in 0..100 {
        let seen = step(300, 0);
        assert_eq!(["share", "lag_sum", "stall.time"].map(|it| seen.one(it)), [1.0, 0.0, 0.0]);
    }
    let seen = step(423, 123);
    assert_eq!((seen.one("lag_sum"), seen.one("retention.margin")), (123.0, 0.0));
    assert!(seen.one("lag.time") <= 10.0);
    assert_eq!(step(423, 123).one("stall.lag"), 123.0);
}

#[test]
fn lag_that_kafka_stops_telling_is_unknown_for_two_minutes_and_then_left_out() {
    let (mut groups, name) = (ShareGroups::default(), "workers".into());
    let mut check = |seconds, first| {
        let offsets = [(id("jobs", 0), first), (id("jobs", 1), Some((3, 9)))];
        let share = groups.check(time(seconds), &name, offsets);
        share.map(|share| Vec::from_iter(share.lags.into_values()))
    };
    let unknown = Err(LagError::ShareLagUntold(id("jobs", 0)));
    assert_eq!(check(0, None), Ok(vec![9]));
    assert_eq!(check(10, Some((7, 123))), Ok(vec![123, 9]));
    assert_eq!(check(20, None), unknown);
    assert_eq!(check(30, Some((7, 0))), Ok(vec![0, 9]));
    for seconds in [500, 619] {
        assert_eq!(check(seconds, None), unknown);
    }
    for seconds in [620, 630] {
        assert_eq!(check(seconds, None), Ok(vec![9]));
    }
}
