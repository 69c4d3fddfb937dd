use std::time::Instant;

use brokerguard_lab::*;

use super::wait_for_active;

#[test]
fn a_guarded_broker_outlives_hung_uploads_three_times_over_and_loses_nothing() {
    let (unguarded, guarded) = (Outage::prepare(KAFKA_4_1), Outage::prepare(KAFKA_4_1));
    let (agent, driver) = (guarded.guard(), guarded.cluster.driver());
    let before = driver.dump_settings();
    assert_eq!(guarded.loader_quota(), None);

    // The twins run side by side, so that a busy machine slows both alike.
    unguarded.begin();
    guarded.begin();
    let (began, sold, mut loader_was_slowed) = (Instant::now(), guarded.shop.records(), false);
    let mut watch = || {
        assert!(guarded.broker_lives(), "it died after {:?}\n{}", began.elapsed(), agent.log());
        assert!(!guarded.shop.is_throttled());
        loader_was_slowed |= guarded.loader.is_throttled();
    };
    wait_for("the unguarded broker to die", || {
        watch();
        !unguarded.broker_lives()
    });
    let lifetime = began.elapsed();
    assert!(unguarded.cluster.node(1).process().log().contains("No space left on device"));
    drop(unguarded);
    wait_within(lifetime * 3, "three lifetimes", || {
        watch();
        began.elapsed() >= lifetime * 3
    });
    assert!(loader_was_slowed);
    let throttle = wait_for_active(&agent, "throttle-producer");
    assert!(throttle.reason.contains("only buys time"), "{throttle}");
    let lowest = guarded.loader_quota().unwrap();
    progress(format_args!(
        "unguarded, it lived {lifetime:.0?}; guarded, it has {:.0} MB free after {:.0?}, with the \
        loader at {:.0} kB/s and the shop at {:.1} records a second",
        agent.value("kafka.log_dir.usable", &[]).unwrap() / 1e6,
        began.elapsed(),
        lowest / 1e3,
        (guarded.shop.records() - sold) as f64 / began.elapsed().as_secs_f64(),
    ));

    guarded.end();
    agent.wait_for_value("kafka.tiered.copy.lag", &[("topic", "bulk")], |lag| lag == 0.0);
    wait_until("the limit to rise", || guarded.loader_quota(), |it| *it > Some(lowest * 2.0));
    wait_until("every action to end", || agent.status().actions, Vec::is_empty);
    driver.wait_for_settings(&before);

    for (topic, producer) in [("bulk", &guarded.loader), ("orders", &guarded.shop)] {
        producer.pause();
        assert_eq!((driver.end_offset(topic, 0), producer.errors()), (producer.records(), 0));
        let consumer = driver.start_consumer(Consumer::new(topic, topic));
        wait_until("all to be read back", || consumer.records(), |it| *it == producer.records());
    }
}
