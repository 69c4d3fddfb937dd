use std::time::Duration;

use super::{
    series,
    survey::{Log, Survey},
    timeline::{POINTS, Timeline},
    tracker::Tracker,
};
use crate::{
    collect::{Readings, Round, Wanted, catalog::Catalog},
    kafka::{Commits, PartitionId},
    model::{Node, ReadPlan},
    series::{Coverage::*, *},
};

struct Sim {
    tracker: Tracker,
    catalog: Catalog,
    wanted: Wanted,
    seconds: u64,
}

struct Seen(Vec<Reading>);

impl Sim {
    fn new(export: &str) -> Self {
        let catalog = Catalog::built_in();
        let wanted = Wanted::new(&catalog, &toml::from_str(export).unwrap(), &ReadPlan::default());
        Self { tracker: Tracker::default(), catalog, wanted, seconds: 0 }
    }

    /// Ten seconds after the last.
    fn round(&mut self, survey: &Survey) -> Seen {
        self.seconds += 10;
        let (at, node, readings) = (time(self.seconds), &Node::default(), &Readings::default());
        let round = Round { at, catalog: &self.catalog, wanted: &self.wanted, node, readings };
        Seen(series::readings(round, survey, &self.tracker.advance(at, survey)))
    }

    /// The group `billing` on `orders`, with each partition's commit and end.
    fn step(&mut self, partitions: &[(i64, i64)]) -> Seen {
        self.round(&survey(&[("billing", "orders", partitions)]))
    }
}

impl Seen {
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

fn survey(reads: &[Read]) -> Survey {
    let mut survey = Survey::default();
    for &(group, topic, partitions) in reads {
        survey.members.insert(group.into(), Some(1));
        let commits = survey.commits.entry(group.into()).or_default().get_or_insert_default();
        for (index, &(commit, end)) in (0..).zip(partitions) {
            commits.insert(id(topic, index), commit);
            survey.logs.insert(id(topic, index), Log { start: Some(0), end });
        }
    }
    survey
}

#[test]
fn a_commit_past_the_end_is_no_lag_and_offsets_no_other_partitions() {
    let seen = Sim::new("partitions = true").step(&[(120, 100), (70, 100)]);
    assert_eq!(seen.get("lag"), (Complete, vec![0.0, 30.0]));
    assert_eq!(seen.get("offset"), (Complete, vec![120.0, 70.0]));
    assert_eq!((seen.one("lag_sum"), seen.one("offset_sum")), (30.0, 190.0));
}

#[test]
fn no_commit_means_no_value() {
    let mut survey = survey(&[("billing", "orders", &[(5, 100)])]);
    survey.commits.insert("billing".into(), Some(Commits::new()));
    let seen = Sim::new("").round(&survey);
    assert_eq!((seen.get("lag_sum"), seen.one("members")), ((Complete, vec![]), 1.0));
}

#[test]
fn a_silent_leader_makes_its_topic_unreadable_and_spares_the_others() {
    let mut survey =
        survey(&[("billing", "orders", &[(0, 10), (0, 20)]), ("billing", "refunds", &[(0, 5)])]);
    survey.logs.remove(&id("orders", 1));
    let seen = Sim::new("partitions = true").round(&survey);
    assert_eq!(seen.get("lag_sum"), (Partial, vec![5.0]));
    assert_eq!(seen.get("retention.margin"), (Partial, vec![0.0]));
    assert_eq!(seen.get("lag"), (Partial, vec![10.0, 5.0]));
}

#[test]
fn an_acl_that_may_hide_groups_makes_an_empty_list_unreadable() {
    let seen = Sim::new("").round(&Survey { hidden: true, ..Survey::default() });
    assert!(!seen.0.is_empty() && seen.0.iter().all(Reading::is_unreadable));
}

#[test]
fn an_unreadable_group_keeps_its_past_and_a_gone_one_is_forgotten() {
    let mut sim = Sim::new("");
    sim.step(&[(0, 0)]);
    sim.step(&[(0, 100)]);
    let loading = Survey { commits: [("billing".into(), None)].into(), ..Survey::default() };
    assert_eq!(sim.round(&loading).get("lag_sum"), (Partial, vec![]));
    let seen = sim.step(&[(0, 100)]);
    assert_eq!((seen.one("stall.time"), seen.one("lag.time").round()), (20.0, 30.0));

    assert_eq!(sim.round(&Survey::default()).get("lag_sum"), (Complete, vec![]));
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
    assert_eq!(sim.step(&[(50, 51)]).one("lag.time"), 5.0);
}

#[test]
fn a_backlog_from_before_the_agent_is_dated_by_the_rate_or_not_at_all() {
    let mut busy = Sim::new("");
    assert_eq!(busy.step(&[(0, 6000)]).get("lag.time"), (Partial, vec![]));
    assert_eq!(busy.step(&[(0, 7000)]).one("lag.time"), 70.0);
    assert_eq!(busy.step(&[(0, 90_000)]).one("lag.time"), 80.0);

    let mut quiet = Sim::new("");
    for end in [6000, 6000, 6001] {
        assert_eq!(quiet.step(&[(0, end), (9, 9)]).get("lag.time"), (Partial, vec![]));
    }
}

#[test]
fn a_small_table_dates_a_day_of_uneven_traffic() {
    for seed in 0..5 {
        let (mut timeline, mut random) = (Timeline::default(), fastrand::Rng::with_seed(seed));
        let (mut ends, mut rate) = (vec![0], 0);
        for round in 0..8640 {
            if random.u32(..60) == 0 || round == 0 {
                rate = [0, 100, 1000, 3000][random.usize(..4)];
            }
            timeline.record(time(round * 10), ends[ends.len() - 1]);
            ends.push(ends[ends.len() - 1] + random.i64(rate / 2..=rate * 3 / 2));
        }
        assert_eq!(timeline.len(), POINTS);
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
    assert_eq!(sim.step(&[(20, 21)]).one("lag.time"), 5.0);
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
fn the_margin_is_that_of_the_unread_partition_nearest_to_deletion() {
    let margin = |partitions, starts: [i64; 3]| {
        let mut survey = survey(&[("billing", "orders", partitions)]);
        for (index, start) in (0..).zip(starts) {
            survey.logs.get_mut(&id("orders", index)).unwrap().start = Some(start);
        }
        Sim::new("").round(&survey).get("retention.margin")
    };
    assert_eq!(margin(&[(50, 90), (50, 90), (9, 9)], [10, 30, 9]), (Complete, vec![20.0]));
    assert_eq!(margin(&[(50, 90), (50, 90), (9, 9)], [90, 30, 9]), (Complete, vec![-40.0]));
    assert_eq!(margin(&[(90, 90), (90, 90), (9, 9)], [90, 30, 9]), (Complete, vec![]));
}

#[test]
fn filters_leave_out_groups_and_topics() {
    let mut sim = Sim::new("groups.exclude = ['console-*']\ntopics.include = ['orders']");
    let seen = sim.round(&survey(&[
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
        assert_eq!(sim.round(&survey(&reads)).get("lag_sum"), (Complete, vec![1000.0; 1000]));
    }
    assert_eq!(sim.tracker.timelines.len(), 10_000);
}
