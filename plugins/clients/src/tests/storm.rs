use super::*;

const RULE: &str = "connection-storm";

#[test]
fn a_flood_of_open_connections_is_reported_each_time() {
    let mut broker = healthy();
    for _ in 0..2 {
        let outcome = broker.set(OPEN, PUBLIC, 6_000).add(CREATED, PUBLIC, 5_800).run(minutes(6));
        assert_eq!(outcome.firing(), [RULE]);
        let finding = outcome.finding(RULE);
        assert!(finding.summary.starts_with("PUBLIC has 6,000 open connections. Its usual level"));
        assert_eq!(finding.cause.as_deref(), Some("open-connections"));
        assert_eq!(broker.run(hours(2)).firing(), [RULE]);
        assert!(broker.set(OPEN, PUBLIC, 200).run(minutes(6)).firing().is_empty());
    }
    assert_eq!(broker.fired().len(), 2);
}

#[test]
fn a_flood_of_new_connections_is_reported() {
    let mut broker = healthy();
    let outcome = broker.ramp(CREATED, PUBLIC, 50).run(minutes(6));
    assert_eq!(outcome.firing(), [RULE]);
    assert_eq!(outcome.finding(RULE).labels, PUBLIC.into());
    assert_eq!(outcome.finding(RULE).cause.as_deref(), Some("new-connections"));
    assert!(broker.ramp(CREATED, PUBLIC, 1).run(minutes(6)).firing().is_empty());
}

#[test]
fn a_leak_of_connections_is_reported() {
    let mut broker = healthy();
    broker.ramp(OPEN, PUBLIC, 5).ramp(CREATED, PUBLIC, 6);
    assert_eq!(broker.run(minutes(12)).firing(), [RULE]);
}

#[test]
fn hiding_an_input_or_restarting_the_agent_resolves_no_storm() {
    let floods: [fn(&mut Broker) -> &mut Broker; 2] =
        [|broker| broker.set(OPEN, PUBLIC, 3_000), |broker| broker.ramp(CREATED, PUBLIC, 50)];
    for flood in floods {
        let mut broker = healthy();
        flood(&mut broker).run(minutes(6));
        broker.check_hidden_inputs().run(minutes(6));
        let outcome = broker.restart().run(minutes(7));
        assert!(!outcome.finding(RULE).summary.contains("usual"));
        broker.set(OPEN, PUBLIC, 200).ramp(CREATED, PUBLIC, 1);
        assert!(broker.run(minutes(6)).firing().is_empty());
        assert_eq!(broker.fired(), [RULE]);
    }
}

#[test]
fn a_level_that_stays_becomes_the_usual_one() {
    let mut broker = healthy();
    assert_eq!(broker.set(OPEN, PUBLIC, 9_000).run(hours(6)).firing(), [RULE]);
    assert!((0..60).any(|_| !broker.step().withdrawn.is_empty()));
    broker.run(hours(1));
    assert_eq!(broker.fired(), [RULE]);
}

#[test]
fn a_daily_job_is_reported_only_on_its_first_day() {
    let mut broker = healthy();
    broker.interval(minutes(1));
    for _ in 0..3 {
        broker.set(OPEN, PUBLIC, 2_000).run(hours(1));
        broker.set(OPEN, PUBLIC, 200).run(hours(23));
    }
    assert_eq!(broker.fired(), [RULE]);
}

#[test]
fn clients_that_follow_leaders_to_a_new_broker_are_no_storm() {
    let mut broker = healthy();
    broker.set(LEADERS, [], 1_000).set(OPEN, PUBLIC, 8_000).ramp(CREATED, PUBLIC, 90);
    broker.run(hours(1));
    assert!(broker.fired().is_empty());
}

#[test]
fn a_slow_deploy_of_many_clients_is_no_storm() {
    let mut broker = Bench::new(Clients::default());
    broker.set(OPEN, PUBLIC, 20_000).ramp(CREATED, PUBLIC, 2).run(minutes(10));
    broker.set(OPEN, PUBLIC, 25_000).ramp(CREATED, PUBLIC, 100).run(minutes(8));
    assert!(broker.fired().is_empty());
}
