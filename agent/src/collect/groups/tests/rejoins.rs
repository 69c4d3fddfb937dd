use super::*;

/// Each member is its id and its client id.
fn members(list: impl IntoIterator<Item = (u32, u32)>) -> Members {
    let mut members = Members::default();
    for (id, client) in list {
        let member = members.by_id.entry(id.to_string().into()).or_default();
        member.client_id = format!("client-{client}").into();
        member.host = "10.0.0.7".into();
        members.count += 1;
    }
    members
}

impl Sim {
    fn see(&mut self, members: impl Into<Option<Members>>) -> RoundReadings {
        let members = [("billing".into(), members.into())].into();
        self.round(&GroupOffsets { members, ..GroupOffsets::default() })
    }

    /// Returns the rejoins in these rounds, and how many the oldest member has outlasted at the end.
    fn rejoins(&mut self, rounds: impl IntoIterator<Item = Members>) -> (f64, f64) {
        let mut counts = (0.0, 0.0);
        for members in rounds {
            let seen = self.see(members);
            let sum = |name| seen.get(name).1.iter().sum::<f64>();
            counts = (counts.0 + sum("rejoins"), sum("rejoins.outlasted"));
        }
        counts
    }
}

#[test]
fn a_consumer_that_keeps_coming_back_counts_each_time_whether_or_not_it_is_seen_away() {
    let unseen = (1..=11).map(|id| members([(0, 0), (id, 1)]));
    assert_eq!(Sim::new("").rejoins(unseen), (10.0, 10.0));
    let seen = (1..=11).flat_map(|id| [members([(0, 0)]), members([(0, 0), (id, 1)])]);
    assert_eq!(Sim::new("").rejoins(seen), (10.0, 10.0));
    let job = (1..=11).flat_map(|id| [members([]), members([(id, 1)])]);
    assert_eq!(Sim::new("").rejoins(job), (10.0, 0.0));
}

#[test]
fn a_rolling_deploy_counts_once_even_if_all_members_have_the_same_name() {
    for (names, surge) in [(1, 0), (1, 5), (50, 0), (50, 5)] {
        // Three deploys follow each other with no pause.
        let rounds = (0..=150).map(|oldest| {
            let newest = (oldest + 50 + if oldest == 0 { 0 } else { surge }).min(200);
            members((oldest..newest).map(|id| (id, id % names)))
        });
        let (rejoins, outlasted) = Sim::new("").rejoins(rounds);
        assert!(rejoins <= 3.0 && outlasted <= 1.0, "{names}, {surge}: {rejoins}, {outlasted}");
    }
}

#[test]
fn new_consumers_are_not_rejoins() {
    let scaling = (1..50).flat_map(|id| [members([(0, 0)]), members([(0, 0), (id, id)])]);
    assert_eq!(Sim::new("").rejoins(scaling), (0.0, 0.0));
}

#[test]
fn the_epoch_shows_a_rejoin_under_the_same_member_id() {
    let at = |epoch, count| Members { epoch: Some(epoch), ..members((0..count).map(|n| (n, n))) };
    assert_eq!(Sim::new("").rejoins([3, 3, 5, 5, 7].map(|epoch| at(epoch, 2))), (2.0, 2.0));
    assert_eq!(Sim::new("").rejoins([3, 5, 7].map(|epoch| at(epoch, 1))), (2.0, 0.0));
    // Members join, and then a topic gains partitions.
    assert_eq!(Sim::new("").rejoins([at(1, 1), at(5, 5), at(6, 5)]), (0.0, 0.0));
}

#[test]
fn a_failed_read_is_unknown_and_an_old_rejoin_is_forgotten() {
    let mut sim = Sim::new("");
    sim.see(members([(1, 1)]));
    assert_eq!(sim.see(None).get("rejoins"), (Partial, vec![]));
    assert_eq!(sim.see(members([(1, 1)])).get("rejoins"), (Complete, vec![]));
    assert_eq!(sim.see(members([(2, 1)])).one("rejoins"), 1.0);
    assert_eq!(sim.see(members([(2, 1)])).one("rejoins"), 0.0);
    sim.seconds += 2 * 3_600;
    assert_eq!(sim.see(members([(2, 1)])).get("rejoins"), (Complete, vec![]));
}

#[test]
fn a_rebalance_is_timed_until_the_group_is_seen_stable() {
    let mut sim = Sim::new("");
    let mut time = |is_rebalancing| {
        sim.see(Members { is_rebalancing, ..members([(1, 1)]) }).get("rebalance.time").1
    };
    assert_eq!(
        [true, true, false, true].map(&mut time),
        [vec![0.0], vec![10.0], vec![], vec![0.0]]
    );
}
