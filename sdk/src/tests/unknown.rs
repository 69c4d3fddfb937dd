//! Missing data ends no finding, and the bench catches a policy that gets this wrong.

use super::*;
use crate::{Gap, TopicSetting};

/// Each way to find the topics that are behind, or that keep their data for ever.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Way {
    #[default]
    Rows,
    WhateverWasSeen,
    AllSettings,
    OneSetting,
    SettingIfSeen,
    Role,
    /// It reports only after three rounds in a row, and starts again after a gap.
    Streak,
    Hoarder,
}

#[derive(Default, Serialize, Deserialize)]
struct Finder {
    way: Way,
}

impl Policy for Finder {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([LAG]);
        policy.rule("found", |policy, round| {
            for topic in policy.topics(round)? {
                round.report(Finding::new("found").label("topic", topic));
            }
            Ok(())
        });
    }
}

impl Finder {
    fn topics(&self, round: &Round) -> Result<Vec<String>, Unknown> {
        let names = |rows: Vec<Row>| rows.iter().map(|row| row.label("topic").into()).collect();
        let mut all = vec!["a".to_owned(), "b".to_owned()];
        match self.way {
            Way::Rows => all = names(round.query(LAG).above(0).rows()?),
            Way::WhateverWasSeen => all = names(round.query(LAG).above(0).answer().seen()),
            Way::AllSettings => {
                let settings = round.topic_settings::<i64>("retention.ms");
                all.retain(|topic| settings.get(topic) == Some(&-1));
            }
            Way::OneSetting => all.retain(|it| round.topic_setting(it, "retention.ms") == Some(-1)),
            Way::SettingIfSeen => all.retain(|topic| {
                round.lookup_topic_setting(topic, "retention.ms") == TopicSetting::Value(-1)
            }),
            Way::Role if !round.node().broker => all.clear(),
            Way::Role => {}
            Way::Streak => {
                let streak = round.recall::<u32>("streak") + 1;
                round.remember("streak", &0);
                all = names(round.query(LAG).above(0).rows()?);
                round.remember("streak", &streak);
                all.retain(|_| streak >= 3);
            }
            Way::Hoarder => {
                let rounds = round.recall::<u32>("rounds") + 1;
                round.remember("rounds", &rounds);
                round.remember("hoard", &"x".repeat(300_000));
                all = vec![rounds.to_string()];
            }
        }
        Ok(all)
    }
}

fn firing(way: Way) -> Bench<Finder> {
    let mut bench = Bench::new(Finder { way });
    for topic in ["a", "b"] {
        bench.set(LAG, [("topic", topic)], 1).topic_setting(topic, "retention.ms", -1);
    }
    assert_eq!(bench.run(minutes(2)).firing(), ["found"; 2]);
    bench
}

#[test]
fn the_plain_calls_end_no_finding_when_inputs_are_hidden() {
    for way in [Way::Rows, Way::AllSettings, Way::OneSetting, Way::Role] {
        assert_eq!(firing(way).check_hidden_inputs().run(minutes(10)).firing(), ["found"; 2]);
    }
}

#[test]
#[should_panic = r#"series: {"lag": All}"#]
fn hiding_catches_a_rule_that_takes_unreadable_for_healthy() {
    firing(Way::WhateverWasSeen).check_hidden_inputs().step();
}

#[test]
#[should_panic = "topic_settings: Some(All)"]
fn hiding_catches_a_rule_that_takes_unknown_settings_for_none() {
    firing(Way::SettingIfSeen).check_hidden_inputs().step();
}

#[test]
#[should_panic = "rounds: Some("]
fn hiding_catches_a_rule_that_forgets_its_finding_in_a_gap() {
    firing(Way::Streak).check_hidden_inputs().run(minutes(10));
}

#[test]
fn hiding_lets_a_finding_end_with_its_fault() {
    let mut bench = firing(Way::Rows);
    bench.check_hidden_inputs().remove(LAG, []);
    assert!(bench.run(minutes(10)).firing().is_empty());
}

#[test]
fn unknown_settings_hold_only_the_topics_that_they_hide() {
    for way in [Way::AllSettings, Way::OneSetting] {
        let mut bench = firing(way);
        bench.unknown_topic_settings(Gap::Forbidden).topic_setting("a", "retention.ms", 1);
        let outcome = bench.run(minutes(2));
        let [(_, alert)] = &outcome.alerts[..] else { panic!("{outcome:?}") };
        assert_eq!(alert.labels.get("topic"), Some("b"));
        assert_eq!(outcome.undecided[0].2, "the topic setting retention.ms is hidden by an ACL");
    }
}

#[test]
fn an_undecided_rule_names_the_gap() {
    let mut bench = firing(Way::Rows);
    let outcome = bench.gap(LAG, Gap::Cut).step();
    assert_eq!(outcome.undecided[0].2, "part of lag was cut to stay within a limit");
    let outcome = bench.gap(LAG, Gap::Forbidden).remove(LAG, []).step();
    assert_eq!(outcome.undecided[0].2, "lag is hidden by an ACL");
}

#[test]
fn a_state_that_is_too_large_loses_only_its_largest_value() {
    let outcome = Bench::new(Finder { way: Way::Hoarder }).run(seconds(30));
    assert_eq!(outcome.finding("found").labels.get("topic"), Some("3"));
    assert!(outcome.undecided[0].2.contains("\"hoard\" was forgotten"), "{outcome:?}");
}
