mod rejoins;
mod resets;
mod share;

use std::time::Duration;

use super::{
    offsets::{GroupOffsets, LogRange},
    rejoins::Rejoins,
    series,
    timeline::{OffsetTimeline, POINTS},
    tracker::PositionTracker,
};
use crate::{
    collect::{Round, WantedSeries, catalog::Catalog},
    kafka::{Commits, Members, PartitionId},
    model::ReadPlan,
    series::{Coverage::*, *},
};

struct Sim {
    tracker: PositionTracker,
    rejoins: Rejoins,
    catalog: Catalog,
    wanted: WantedSeries,
    seconds: u64,
}

struct RoundReadings(Vec<Reading>);

impl Sim {
    fn new(export: &str) -> Self {
        let catalog = Catalog::built_in();
        let wanted =
            WantedSeries::new(&catalog, &toml::from_str(export).unwrap(), &ReadPlan::default());
        Self {
            tracker: PositionTracker::default(),
            rejoins: Rejoins::default(),
            catalog,
            wanted,
            seconds: 0,
        }
    }

    /// Ten seconds after the last.
    fn round(&mut self, offsets: &GroupOffsets) -> RoundReadings {
        self.seconds += 10;
        let at = time(self.seconds);
        let round = &Round::fake(at, &self.catalog, &self.wanted);
        let mut readings = series::readings(round, offsets, &self.tracker.advance(at, offsets));
        self.rejoins.advance(at, offsets);
        readings.extend(self.rejoins.readings(round, offsets));
        RoundReadings(readings)
    }

    /// The group `billing` on `orders`, with each partition's commit and end.
    fn step(&mut self, partitions: &[(i64, i64)]) -> RoundReadings {
        self.round(&offsets(&[("billing", "orders", partitions)]))
    }
}

impl RoundReadings {
    fn get(&self, name: &str) -> (Coverage, Vec<f64>) {
        let name = format!("kafka.consumer_group.{name}");
        let reading = self.0.iter().find(|reading| *reading.metric.name == name).unwrap();
        (reading.coverage, reading.values.iter().map(|&(_, value)| value).collect())
    }

    #[track_caller]
    fn one(&self, name: &str) -> f64 {
        match self.get(name) {
            (Complete, values) if values.len() == 1 => values[0],
            other => panic!("{name} is {other:?}"),
        }
    }
}

fn time(seconds: u64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000) + Duration::from_secs(seconds)
}

fn id(topic: &str, index: i32) -> PartitionId {
    PartitionId::new(topic, index)
}

type Read<'a> = (&'a str, &'a str, &'a [(i64, i64)]);

fn offsets(reads: &[Read]) -> GroupOffsets {
    let mut offsets = GroupOffsets::default();
    for &(group, topic, partitions) in reads {
        offsets.members.insert(group.into(), Some(Members { count: 1, ..Members::default() }));
        let commits = offsets.commits.entry(group.into()).or_default().get_or_insert_default();
        for (index, &(commit, end)) in (0..).zip(partitions) {
            commits.insert(id(topic, index), commit);
            offsets.logs.insert(id(topic, index), LogRange { start: Some(0), end });
        }
    }
    offsets
}

#[test]
fn a_commit_past_the_end_does_not_hide_the_lag_of_other_partitions() {
    let seen = Sim::new("partitions = true").step(&[(120, 100), (70, 100)]);
    assert_eq!(seen.get("lag"), (Complete, vec![0.0, 30.0]));
    assert_eq!(seen.get("offset"), (Complete, vec![120.0, 70.0]));
    assert_eq!((seen.one("lag_sum"), seen.one("offset_sum")), (30.0, 190.0));
    assert_eq!(seen.one("offset.past_end"), 20.0);
    assert_eq!(Sim::new("").step(&[(100, 100)]).get("offset.past_end"), (Complete, vec![]));
}

#[test]
fn no_commit_means_no_value() {
    let mut offsets = offsets(&[("billing", "orders", &[(5, 100)])]);
    offsets.commits.insert("billing".into(), Some(Commits::new()));
    let seen = Sim::new("").round(&offsets);
    assert_eq!((seen.get("lag_sum"), seen.one("members")), ((Complete, vec![]), 1.0));
}

#[test]
fn a_silent_leader_makes_only_its_own_topic_unreadable() {
    let mut offsets =
        offsets(&[("billing", "orders", &[(0, 10), (0, 20)]), ("billing", "refunds", &[(0, 5)])]);
    offsets.logs.remove(&id("orders", 1));
    let seen = Sim::new("partitions = true").round(&offsets);
    assert_eq!(seen.get("lag_sum"), (Partial, vec![5.0]));
    assert_eq!(seen.get("retention.margin"), (Partial, vec![0.0]));
    assert_eq!(seen.get("lag"), (Partial, vec![10.0, 5.0]));
}

#[test]
fn an_acl_that_may_hide_groups_makes_an_empty_list_unreadable() {
    let seen = Sim::new("")
        .round(&GroupOffsets { hidden: Some(Gap::Forbidden), ..GroupOffsets::default() });
    assert!(!seen.0.is_empty() && seen.0.iter().all(Reading::is_unreadable));
    assert!(seen.0.iter().all(|reading| reading.gap() == Some(Gap::Forbidden)));
}

#[test]
fn an_unreadable_group_keeps_its_history() {
    let mut sim = Sim::new("");
    sim.step(&[(0, 0)]);
    sim.step(&[(0, 100)]);
    let loading =
        GroupOffsets { commits: [("billing".into(), None)].into(), ..GroupOffsets::default() };
    assert_eq!(sim.round(&loading).get("lag_sum"), (Partial, vec![]));
    let seen = sim.step(&[(0, 100)]);
    assert_eq!((seen.one("stall.time"), seen.one("lag.time").round()), (20.0, 30.0));
}

#[test]
fn a_deleted_group_is_forgotten() {
    let mut sim = Sim::new("");
    sim.step(&[(0, 100)]);
    assert_eq!(sim.round(&GroupOffsets::default()).get("lag_sum"), (Complete, vec![]));
    assert_eq!((sim.tracker.cursors.capacity(), sim.tracker.timelines.len()), (0, 0));
}

#[test]
fn a_dead_consumer_falls_behind_with_the_clock_whatever_the_producers_do() {
    let (mut sim, mut random, mut end) = (Sim::new(""), fastrand::Rng::with_seed(1), 1000);
    assert_eq!(sim.step(&[(1000, end)]).one("lag.time"), 0.0);
    for round in 1..=8640 {
        end += if round == 1 || round % 500 > 300 { random.i64(100..10_000) } else { 0 };
        assert_eq!(sim.step(&[(1000, end)]).one("lag.time").round(), round as f64 * 10.0);
    }
    assert_eq!(sim.step(&[(end, end)]).one("lag.time"), 0.0);
}

#[test]
fn a_record_after_a_quiet_night_is_seconds_old() {
    let mut sim = Sim::new("");
    for _ in 0..3000 {
        sim.step(&[(50, 50)]);
    }
    assert_eq!(sim.step(&[(50, 52)]).one("lag.time"), 7.5);
}

#[test]
fn a_backlog_from_before_the_agent_has_no_age_whatever_is_written_later() {
    for written in [0, 5, 1_000, 1_000_000] {
        let mut sim = Sim::new("");
        for round in 0..100 {
            let seen = sim.step(&[(0, 15_000 + round * written), (9, 9)]);
            assert_eq!(seen.get("lag.time"), (Partial, vec![]));
        }
    }
}

#[test]
fn an_age_is_within_a_factor_of_two_despite_gaps_in_sampling() {
    let mut dated = 0;
    for seed in 0..30 {
        let (mut timeline, mut random) =
            (OffsetTimeline::default(), fastrand::Rng::with_seed(seed));
        let (mut ends, mut blind_until) = (vec![0], 0);
        for round in 0..=500 {
            if round % 100 == 20 {
                blind_until = round + random.u64(5..70);
            }
            if round >= blind_until {
                timeline.record(time(round * 10), ends[ends.len() - 1]);
            }
            let written = if random.u32(..40) == 0 { 15_000 } else { random.i64(0..50) };
            ends.push(ends[ends.len() - 1] + written);
        }
        for round in (0..497).filter(|&round| ends[round + 1] > ends[round]) {
            let Some(written) = timeline.written(ends[round]) else { continue };
            let ratio = time(5_000).since(written).as_secs_f64() / (5_000 - round * 10) as f64;
            assert!((0.5..=2.0).contains(&ratio), "seed {seed}, round {round}: {ratio}");
            dated += 1;
        }
    }
    assert!(dated > 10_000, "{dated}");
}

#[test]
fn a_partition_that_stops_before_a_transaction_marker_is_not_behind() {
    let mut sim = Sim::new("");
    let mut resting = offsets(&[("billing", "orders", &[(1, 2); 200])]);
    resting.logs.values_mut().for_each(|log| log.start = Some(2));
    for _ in 0..100 {
        let seen = sim.round(&resting);
        assert_eq!((seen.one("lag_sum"), seen.one("stall.lag")), (200.0, 0.0));
        assert_eq!(seen.get("lag.time"), (Complete, vec![]));
        assert_eq!(seen.get("retention.margin"), (Complete, vec![]));
    }
    assert!(sim.step(&[(1, 50)]).one("lag.time") <= 10.0);
}

#[test]
fn a_topic_that_no_member_subscribes_to_is_marked_also_during_a_rebalance() {
    let mut sim = Sim::new("");
    let mut marked = |count, topics: Option<&[&str]>| {
        let mut offsets = offsets(&[("billing", "old", &[(1, 9)]), ("billing", "new", &[(1, 9)])]);
        let topics = topics.map(|names| names.iter().map(|&name| name.into()).collect());
        offsets
            .members
            .insert("billing".into(), Some(Members { count, topics, ..Members::default() }));
        sim.round(&offsets).get("unsubscribed").1.len()
    };
    assert_eq!(marked(1, None), 0);
    assert_eq!(marked(1, Some(&["old", "new"])), 0);
    assert_eq!(marked(1, Some(&["new"])), 1);
    assert_eq!(marked(2, None), 1);
    assert_eq!(marked(0, None), 0);
}

#[test]
fn a_stall_goes_on_counting_while_an_acl_hides_its_topic() {
    let mut sim = Sim::new("");
    sim.step(&[(0, 100)]);
    let mut denied = offsets(&[("billing", "refunds", &[(0, 0)])]);
    denied.hide(Gap::Forbidden, crate::kafka::Error::Failed(29));
    denied.denied_topics.insert("orders".into());
    assert_eq!(sim.round(&denied).get("lag_sum"), (Partial, vec![0.0]));
    assert_eq!(sim.step(&[(0, 100)]).one("stall.time"), 20.0);
}

#[test]
fn shortened_group_names_stay_distinct() {
    let names = ["a", "b"].map(|last| "€".repeat(10_000) + last);
    let reads = names.each_ref().map(|name| (name.as_str(), "orders", &[(0, 9)][..]));
    let seen = Sim::new("partitions = true").round(&offsets(&reads));
    let all = seen.0.iter().flat_map(|reading| &reading.values);
    let groups = std::collections::BTreeSet::from_iter(all.map(|(it, _)| it.get("group").unwrap()));
    assert_eq!(groups.len(), 2);
    assert!(groups.iter().all(|group| group.len() <= 255 && group.starts_with("€€€")));
}

#[test]
fn a_small_table_dates_a_day_of_uneven_traffic() {
    for seed in 0..5 {
        let (mut timeline, mut random) =
            (OffsetTimeline::default(), fastrand::Rng::with_seed(seed));
        let (mut ends, mut rate) = (vec![0], 0);
        for round in 0..8640 {
            if random.u32(..60) == 0 || round == 0 {
                rate = [0, 100, 1000, 3000][random.usize(..4)];
            }
            timeline.record(time(round * 10), ends[ends.len() - 1]);
            ends.push(ends[ends.len() - 1] + random.i64(rate / 2..=rate * 3 / 2));
        }
        assert_eq!(timeline.points.len(), POINTS);
        for round in (0..8639).filter(|&round| ends[round + 1] > ends[round]) {
            let age = time(86_390).since(timeline.written(ends[round]).unwrap()).as_secs_f64();
            let truth = (86_390 - round * 10) as f64;
            assert!((age - truth).abs() <= 10.0 + truth * 0.15, "{seed}: {age} s, not {truth} s");
        }
    }
}

#[test]
fn a_log_that_starts_again_forgets_its_past() {
    let mut sim = Sim::new("");
    sim.step(&[(0, 0)]);
    sim.step(&[(900, 1000)]);
    assert_eq!(sim.step(&[(10, 20)]).get("lag.time"), (Partial, vec![]));
    assert_eq!(sim.step(&[(20, 22)]).one("lag.time"), 7.5);
}

#[test]
fn only_a_commit_that_stands_still_before_unread_data_is_stalled() {
    let mut sim = Sim::new("");
    assert_eq!(sim.step(&[(10, 50), (10, 50), (7, 7)]).get("stall.lag"), (Partial, vec![]));
    let mut stall = |partitions| {
        let seen = sim.step(partitions);
        (seen.one("stall.lag"), seen.one("stall.time"))
    };
    assert_eq!(stall(&[(10, 60), (20, 60), (7, 7)]), (50.0, 10.0));
    assert_eq!(stall(&[(10, 70), (30, 70), (7, 8)]), (60.0, 20.0));
    assert_eq!(stall(&[(11, 80), (40, 80), (8, 8)]), (0.0, 0.0));
}

#[test]
fn the_detail_of_a_stall_has_only_the_stalled_partitions() {
    let mut sim = Sim::new("");
    let names = ["offset", "lag", "time"].map(|name| format!("stall.partition.{name}"));
    let plan = names.iter().map(|name| {
        let name = format!("kafka.consumer_group.{name}");
        crate::model::Demand::requesting(&name, [Labels::new([("topic", "orders")])])
    });
    sim.wanted = WantedSeries::new(&sim.catalog, &Default::default(), &ReadPlan(plan.collect()));
    let mut step = |moving| {
        let orders = [(10, 50), (moving, 50)];
        sim.round(&offsets(&[("billing", "orders", &orders), ("billing", "other", &[(1, 9)])]))
    };
    step(20);
    let seen = step(30);
    assert_eq!(names.map(|name| seen.one(&name)), [10.0, 40.0, 10.0]);
}

#[test]
fn the_margin_is_that_of_the_unread_partition_nearest_to_deletion() {
    let margin = |partitions, starts: [i64; 3]| {
        let mut offsets = offsets(&[("billing", "orders", partitions)]);
        for (index, start) in (0..).zip(starts) {
            offsets.logs.get_mut(&id("orders", index)).unwrap().start = Some(start);
        }
        Sim::new("").round(&offsets).get("retention.margin")
    };
    assert_eq!(margin(&[(50, 90), (50, 90), (9, 9)], [10, 30, 9]), (Complete, vec![20.0]));
    assert_eq!(margin(&[(50, 90), (50, 90), (9, 9)], [90, 30, 9]), (Complete, vec![-40.0]));
    assert_eq!(margin(&[(90, 90), (90, 90), (9, 9)], [90, 30, 9]), (Complete, vec![]));
}

#[test]
fn export_filters_apply_to_lag() {
    let mut sim = Sim::new("groups.exclude = ['console-*']\ntopics.include = ['orders']");
    let seen = sim.round(&offsets(&[
        ("billing", "orders", &[(1, 9)]),
        ("billing", "refunds", &[(2, 9)]),
        ("console-7", "orders", &[(3, 9)]),
    ]));
    assert_eq!((seen.one("lag_sum"), seen.one("members")), (8.0, 1.0));
}

#[test]
fn a_thousand_groups_share_the_timelines_of_ten_thousand_partitions() {
    let names = Vec::from_iter((0..1000).map(|n| (format!("g{n}"), format!("t{}", n / 2))));
    let mut sim = Sim::new("");
    for end in [100, 200, 300] {
        let partitions = [(end - 50, end); 20];
        let reads = Vec::from_iter(names.iter().map(|(g, t)| (&**g, &**t, &partitions[..])));
        assert_eq!(sim.round(&offsets(&reads)).get("lag_sum"), (Complete, vec![1000.0; 1000]));
    }
    assert_eq!(sim.tracker.timelines.len(), 10_000);
}
