//! More pairs than a rule lists or examines at once.

use fastrand::Rng;

use super::*;

fn pair(number: usize) -> Labels {
    Labels::from(TOPIC).with("group", format!("g{number:03}"))
}

fn lose(bench: &mut Bench<ConsumerLag>, number: usize, members: bool, offsets: f64) {
    bench.set(MEMBERS, pair(number).only(["group"]), members);
    bench.set(LAG, pair(number), offsets).set(MARGIN, pair(number), -offsets);
}

#[test]
fn no_cap_drops_a_finding_that_is_more_severe_than_one_that_it_keeps() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let (most, batch) = (random.usize(1..12), random.usize(3..20));
        let settings = format!(r#"{{"max_findings": {most}, "max_behind": {batch}}}"#);
        let mut bench = Bench::<ConsumerLag>::with_settings(&settings).unwrap();
        let mut numbers = Vec::from_iter(0..30);
        random.shuffle(&mut numbers);
        let mut critical = 0;
        for (wave, numbers) in numbers.chunks(15).enumerate() {
            for &number in numbers {
                let has_members = random.u32(..5) <= wave as u32;
                critical += usize::from(has_members);
                lose(&mut bench, number, has_members, random.u32(200..1_000_000).into());
            }
            let outcome = bench.run(minutes(3));
            let (listed, more): (Vec<_>, Vec<_>) =
                outcome.alerts.iter().partition(|(_, alert)| alert.labels.get("group").is_some());
            let pages = listed.iter().filter(|(_, alert)| alert.severity == Severity::Critical);
            assert_eq!((listed.len(), pages.count()), (most, critical.min(most)), "seed {seed}");

            let told = format!("Up to {} more", 15 * (wave + 1) - most);
            let summary = &outcome.findings.last().unwrap().1.summary;
            assert!(more.len() == 1 && summary.starts_with(&told), "seed {seed}: {summary}");
            assert!(critical <= most || more[0].1.severity == Severity::Critical, "seed {seed}");
        }
    }
}

#[test]
fn a_loss_that_pages_is_examined_at_once_among_many_that_do_not() {
    let settings = r#"{"max_findings": 2, "max_behind": 2}"#;
    let mut bench = Bench::<ConsumerLag>::with_settings(settings).unwrap();
    for number in 0..100 {
        lose(&mut bench, number, false, 1e6);
    }
    bench.run(minutes(1));
    lose(&mut bench, 100, true, 200.0);
    assert_eq!(bench.run(seconds(20)).findings[0].1.labels, pair(100));
}

#[test]
fn small_lag_that_grows_is_found_among_much_that_is_larger() {
    let mut bench = Bench::<ConsumerLag>::with_settings(r#"{"max_behind": 3}"#).unwrap();
    for number in 0..40 {
        bench.set(LAG, pair(number), 1e9);
    }
    let outcome = bench.ramp(LAG, pair(40), 1.0).run(minutes(30));
    assert_eq!(outcome.firing(), ["lag-growing"]);
    assert_eq!(outcome.finding("lag-growing").labels, pair(40));
}

#[test]
fn long_names_take_no_room_in_the_state() {
    let mut bench = Bench::new(ConsumerLag::default());
    for topic in 0..9 {
        let labels = Labels::NONE.with("group", "x".repeat(30_000)).with("topic", topic);
        bench.set(LAG, &labels, 200.0).set(MARGIN, &labels, -150.0);
    }
    let outcome = bench.run(minutes(1));
    assert_eq!((outcome.firing().len(), outcome.undecided.len()), (9, 0));
}

#[test]
fn a_stall_that_the_operator_has_made_critical_displaces_larger_ones() {
    let mut bench = Bench::<ConsumerLag>::with_settings(r#"{"max_findings": 3}"#).unwrap();
    bench.severity_for("consumer-stalled", pair(9), Severity::Critical);
    for number in 0..10 {
        let lag = 1e6 / (number + 1) as f64;
        bench.set(LAG, pair(number), lag).set(STALL_LAG, pair(number), lag);
        bench.ramp(STALL_TIME, pair(number), 1.0).run(minutes(1));
    }
    assert_eq!(bench.run(minutes(10)).findings_of("consumer-stalled")[0].labels, pair(9));
}
