//! The bench refuses what the agent refuses.

use std::panic::catch_unwind;

use super::*;

#[derive(Default, Serialize, Deserialize)]
struct Careless {
    mistake: String,
}

impl Policy for Careless {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads(["jvm.memory.used"]);
        policy.rule("judge", Self::judge);
        match self.mistake.as_str() {
            "rule name" => _ = policy.rule("ju dge", Self::judge),
            "rule twice" => _ = policy.rule("judge", Self::judge),
            "window" => _ = policy.rule("long", Self::judge).window(hours(200)),
            "output" => _ = policy.emits("brokerguard.mine"),
            _ => {}
        }
    }
}

impl Careless {
    fn judge(&self, round: &Round) -> Judged {
        let heap = round.query("jvm.memory.used").matching("jvm.memory.type", "heap");
        match self.mistake.as_str() {
            "label key" => round.report(Finding::new("").label("Client Id", 1)),
            "reserved" => round.report(Finding::new("").label("team", 1)),
            "cause" => round.report(Finding::new("").cause("Disk full")),
            "matching" => _ = heap.matching("jvm.memory.typ", "heap").rows(),
            "sum_by" => _ = heap.sum_by(["pool"]).rows(),
            "nan" => _ = heap.above(f64::NAN).rows(),
            "setting" => _ = round.topic_settings::<u64>("retention.msec"),
            _ => _ = heap.rows(),
        }
        Ok(())
    }
}

fn refusal(mistake: &str) -> Option<String> {
    let panic = catch_unwind(|| Bench::new(Careless { mistake: mistake.into() }).step()).err()?;
    let fixed = panic.downcast_ref::<&str>().map(|text| text.to_string());
    fixed.or_else(|| panic.downcast_ref::<String>().cloned())
}

#[test]
fn the_bench_refuses_each_mistake_by_name() {
    assert_eq!(refusal("none"), None);
    for (mistake, expected) in [
        ("rule name", "not \"ju dge\""),
        ("rule twice", "the rule judge twice"),
        ("window", "not 1s to 7d"),
        ("output", "the agent's own"),
        ("label key", "not \"Client Id\""),
        ("reserved", "the label \"team\" is the agent's own"),
        ("cause", "not \"Disk full\""),
        ("matching", "jvm.memory.used has no label \"jvm.memory.typ\""),
        ("sum_by", "jvm.memory.used has no label \"pool\""),
        ("nan", "above NaN"),
        ("setting", "does not collect the topic setting \"retention.msec\""),
    ] {
        let refused = refusal(mistake).unwrap_or_default();
        assert!(refused.contains(expected), "{mistake}: {refused:?}");
    }
}
