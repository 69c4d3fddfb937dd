//! Seeded checks of what must hold for any group.

use fastrand::Rng;

use super::*;

/// From `low` to `high`, with each order of magnitude as likely as another.
fn magnitude(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

#[test]
fn lag_that_grows_without_bound_always_fires() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let mut group = Group::healthy();
        group.period = [10, 10, 60, 120, 300, 420, 540, 600, 1_200, 3_600][seed as usize % 10];
        group.is_age_known = random.bool();
        if random.bool() {
            // With the rule for stalls switched off, `lag-growing` must report all growth.
            group.bench.window_for("consumer-stalled", GROUP, None);
            group.period = group.period.min(1_200);
        }
        // Each is bounded only so that what counts as growth comes about within hours.
        let growth = magnitude(&mut random, 0.01, 500.0);
        group.writes = growth * magnitude(&mut random, 1.1, 100.0);
        group.reads = group.writes - growth;
        let backlog = growth * magnitude(&mut random, 1.0, 500_000.0);
        group.end = group.position + backlog;
        let (writes, wobble) = (group.writes, random.f64());

        let fires = (0..24 * 360).any(|_| {
            group.writes = writes + (random.f64() - 0.5) * growth * wobble * 2.0;
            !group.step().firing().is_empty()
        });
        assert!(fires, "seed {seed}: {growth} a second from {backlog}, every {} s", group.period);
    }
}

#[test]
fn lag_that_rises_in_rare_steps_fires() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.interval(minutes(1)).set(LAG, PAIR, 50_000.0);
    for _ in 0..10 {
        bench.add(LAG, PAIR, 1_000.0).run(hours(3));
    }
    assert_eq!(bench.fired(), ["lag-growing"]);
    assert!(bench.run(hours(7)).firing().is_empty());
}

#[test]
fn level_lag_is_quiet_however_noisy() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut bench = Bench::new(ConsumerLag::default());
        bench.interval(seconds(30));
        let (level, noise) = (magnitude(&mut random, 1e3, 1e8), random.f64());
        for _ in 0..2_880 {
            bench.set(LAG, PAIR, level * (1.0 + noise * random.f64())).step();
        }
        assert_eq!(bench.fired(), [""; 0], "seed {seed}");
    }
}

#[test]
fn hiding_any_input_resolves_no_finding() {
    // Slow, dead, near deletion, and past it.
    for (members, reads, retention, hours_behind, rule) in [
        (2.0, 500.0, 168, 1, "lag-growing"),
        (0.0, 0.0, 168, 1, "consumer-stalled"),
        (2.0, 0.0, 6, 4, "lag-past-retention"),
        (2.0, 100.0, 1, 2, "lag-past-retention"),
    ] {
        let mut group = Group::healthy();
        group.retention = hours(retention);
        group.bench.topic_setting("orders", "retention.ms", group.retention.as_millis());
        group.bench.topic_setting("orders", "cleanup.policy", "delete");
        group.run(hours(5));
        group.members = members;
        group.reads = reads;
        assert!(group.run(hours(hours_behind)).firing().contains(&rule));
        group.bench.check_hidden_inputs();
        group.run(minutes(6));
        group.bench.restart();
        assert!(group.run(minutes(1)).firing().contains(&rule));
    }
}
