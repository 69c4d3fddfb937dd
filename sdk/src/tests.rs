use serde::{Deserialize, Serialize};

use crate::{ActionState, prelude::*, testing::Bench};

mod events;
mod queries;
mod refusals;
mod requests;
mod unknown;
mod worst;

const LAG: &str = "lag";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Lag {
    limit: Size,
    patience: Period,
    summed: bool,
    warm: bool,
    teams: Vec<Team>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Team {
    name: String,
}

impl Default for Lag {
    fn default() -> Self {
        Self {
            limit: Size(100),
            patience: Period(minutes(90)),
            summed: false,
            warm: false,
            teams: vec![],
        }
    }
}

impl Policy for Lag {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG, "extra"]);
        policy.emits("rounds");
        policy.may(ActionKind::ThrottleConsumer);
        policy.rule("behind", Self::behind);
        policy.rule("count", |_, round| {
            let rounds = round.recall::<u32>("rounds") + 1;
            round.remember("rounds", &rounds);
            round.emit("rounds", [], rounds);
            Ok(())
        });
    }

    fn check(&self) -> Result<(), Invalid> {
        require(self.limit > Size(0), "limit", "must be above 0")
    }
}

impl Lag {
    fn behind(&self, round: &Round) -> Judged {
        let mut query = round.query(LAG).above(self.limit);
        if self.summed {
            query = query.sum_by(["topic"]);
        }
        if self.warm {
            query = query.min().whole_window();
        }
        for row in query.rows()? {
            round.report(Finding::new("behind").labels(&row.labels).label("broker", 1));
        }
        for action in round.actions().iter().filter(|each| each.state == ActionState::Active) {
            let halved = action.value.unwrap_or_default() / 2.0;
            round.wish(Wish::throttle_consumer(Client::of(&action.target), halved));
        }
        round.remember("text", &"a\tb\nc");
        round.query("extra").value().map(drop)
    }
}

fn firing_topics(bench: &mut Bench<Lag>) -> String {
    let outcome = bench.run(minutes(2));
    outcome.alerts.iter().filter_map(|(_, alert)| alert.labels.get("topic")).collect()
}

#[test]
fn settings_left_out_keep_their_defaults() {
    let parsed = crate::settings::parse::<Lag>(r#"{"limit": "2 KiB"}"#);
    assert_eq!(parsed, Ok(Lag { limit: Size(2048), ..Lag::default() }));
}

#[test]
fn a_bad_setting_is_refused_at_its_key() {
    for (json, expected) in [
        (r#"{"limt": 1}"#, "limt: unknown field `limt`, expected `limit`, "),
        (r#"{"teams": [{"name": "a", "nme": "b"}]}"#, "teams[0].nme: unknown key"),
        (r#"{"teams": [{"name": 3}]}"#, "teams[0].name: invalid type"),
        (r#"{"limit": -1}"#, "limit: not a size"),
        (r#"{"limit": "lots"}"#, "limit: not a size"),
        (r#"{"patience": 30}"#, "patience: not a duration"),
        (r#"{"limit": 0}"#, "limit: must be above 0"),
    ] {
        let refused = crate::settings::parse::<Lag>(json).unwrap_err().to_string();
        assert!(refused.starts_with(expected), "{json}: {refused}");
    }
}

#[test]
fn a_policy_with_no_settings_takes_none() {
    #[derive(Default, Serialize, Deserialize)]
    struct Bare;

    impl Policy for Bare {
        fn describe(&self, _: &mut Manifest<Self>) {}
    }

    assert!(Bench::<Bare>::with_settings("{}").is_ok());
    assert_eq!(Bench::<Bare>::with_settings(r#"{"a": 1}"#).err().unwrap().key, "a");
}

#[test]
fn settings_with_units_survive_being_shown_as_defaults() {
    for bytes in [0, 1, 1_000, 1 << 10, 1_536, 5 << 20, 3 << 40, 1 << 52, u64::MAX] {
        let shown = serde_json::to_string(&Size(bytes)).unwrap();
        assert_eq!(serde_json::from_str::<Size>(&shown).unwrap(), Size(bytes), "{shown}");
    }
    assert_eq!(
        serde_json::to_string(&(Size::mib(5), Period(minutes(90)))).unwrap(),
        r#"["5MiB","1h 30m"]"#
    );
}

#[test]
fn a_rule_that_goes_blind_discards_no_reported_finding() {
    let mut bench = Bench::new(Lag::default());
    let outcome = bench.set(LAG, [("topic", "a")], 200).unreadable("extra").step();
    assert_eq!(outcome.stated(), ["behind"]);
    assert_eq!(
        outcome.undecided,
        [("behind".into(), Labels::NONE, "extra could not be read".into())]
    );
    assert_eq!(outcome.emitted("rounds", []), Some(1.0));
}

#[test]
fn a_partial_answer_resolves_only_what_was_read() {
    let mut bench = Bench::new(Lag::default());
    for topic in ["a", "b", "c"] {
        bench.set(LAG, [("topic", topic)], 200);
    }
    assert_eq!(firing_topics(&mut bench), "abc");

    bench.partial(LAG).set(LAG, [("topic", "a")], 0).remove(LAG, [("topic", "b")]);
    assert_eq!(firing_topics(bench.set(LAG, [("topic", "d")], 200)), "bcd");
    assert_eq!(firing_topics(bench.readable(LAG)), "cd");
}

#[test]
fn a_sum_over_a_partial_answer_resolves_nothing() {
    let mut bench = Bench::new(Lag { summed: true, ..Lag::default() });
    for partition in ["0", "1"] {
        bench.set(LAG, [("topic", "a"), ("partition", partition)], 60);
    }
    assert_eq!(firing_topics(&mut bench), "a");
    assert_eq!(firing_topics(bench.partial(LAG).remove(LAG, [("partition", "1")])), "a");
    assert_eq!(firing_topics(bench.readable(LAG)), "");
}

#[test]
fn a_query_for_the_whole_window_is_undecided_until_it_has_one() {
    let mut bench = Bench::new(Lag { warm: true, ..Lag::default() });
    let early = bench.set(LAG, [("topic", "a")], 200).run(minutes(5));
    assert!(early.stated().is_empty() && early.is_undecided("behind"));
    let warm = bench.step();
    assert!(warm.stated() == ["behind"] && !warm.is_undecided("behind"));
}

#[test]
fn what_is_remembered_lasts_from_round_to_round() {
    assert_eq!(Bench::new(Lag::default()).run(minutes(1)).emitted("rounds", []), Some(6.0));
}

#[test]
fn a_rule_sees_the_value_in_force() {
    let mut bench = Bench::new(Lag::default());
    let wish = |rate| Wish::throttle_consumer(Client::user("etl"), rate);
    let outcome = bench.action("behind", &wish(800), ActionState::Active).step();
    assert_eq!(outcome.wishes, [("behind".into(), wish(400))]);
    assert!(bench.release_actions().step().is_quiet());
}

#[test]
#[should_panic = "does not read \"lagg\""]
fn the_bench_refuses_a_series_that_the_policy_did_not_declare() {
    Bench::new(Lag::default()).set("lagg", [], 1);
}

#[test]
fn numbers_read_well_at_their_edges() {
    let numbers = [0.0, -0.04, 0.96, 9.96, -1_234.5, 999_999.6, f64::NAN].map(human::number);
    assert_eq!(numbers, ["0", "0", "1", "10", "-1,235", "1,000,000", "NaN"]);
    assert_eq!([1_023.0, 1_023.9, -2_048.0].map(human::bytes), ["1,023 B", "1 KiB", "-2 KiB"]);
    assert_eq!(
        [0, 59, 60, 3_659, 90_000].map(seconds).map(human::duration),
        ["0s", "59s", "1m", "1h", "1d 1h"]
    );
    assert_eq!([0, 1, 2].map(|count| human::list(0..count, 3)), ["", "0", "0 and 1"]);
}
