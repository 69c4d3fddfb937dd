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
fn lag_that_kafka_stops_telling_is_unknown_and_not_zero() {
    let (mut groups, name) = (ShareGroups::default(), "workers".into());
    let mut check = |first| {
        let share = groups.check(&name, [(id("jobs", 0), first), (id("jobs", 1), None)]);
        share.map(|share| Vec::from_iter(share.lags.into_values()))
    };
    assert_eq!(check(None), Ok(vec![]));
    assert_eq!(check(Some((7, 123))), Ok(vec![123]));
    for _ in 0..2 {
        assert_eq!(check(None), Err(LagError::ShareLagUntold(id("jobs", 0))));
    }
    assert_eq!(check(Some((7, 0))), Ok(vec![0]));
}
