//! The agent, or the controller, dies part-way.

use std::thread;

use brokerguard::daemon::control;

use super::{
    relay::{Relay, WRITES},
    *,
};

const ENTITY: [(&str, &str); 1] = [("client-id", "batch")];

#[test]
fn nothing_is_left_behind_at_whichever_step_the_agent_or_the_controller_dies() {
    let roles = [Role::Broker, Role::Broker, Role::Controller];
    let cluster =
        Cluster::builder(KAFKA_4_4).roles(&roles).tiered().set("quota.window.num", 3).start();
    let driver = cluster.driver();
    driver.create_topic(Topic::new("orders").assignment(&[&[1, 2]]));
    driver.create_topic(Topic::new("audit").assignment(&[&[1]]));
    driver.set_quota(&ENTITY, PRODUCE, Some(900_000.0));
    let _traffic = ["orders", "audit"]
        .map(|it| driver.start_producer(Producer::to(it).client_id("batch").rate(20)));
    let subjects = ["quota", "pool", "order"].map(|name| Subject::new(&cluster, name));
    let before = driver.dump_settings();

    let [quota, pool, order] = &subjects;
    thread::scope(|scope| {
        let is_back = || driver.quota(&ENTITY, PRODUCE) == Some(900_000.0);
        scope.spawn(move || quota.dies_at_every_step(&throttle("batch", 500_000), is_back));
        let is_back = || driver.broker_config(Some(1), COPIERS).is_none();
        scope.spawn(move || pool.dies_at_every_step(grow_copiers(), is_back));
        let is_back =
            || driver.replicas("orders", 0) == [1, 2] && driver.leader("orders", 0) == Some(1);
        scope.spawn(move || order.dies_at_every_step(&shed(1), is_back));
    });
    cluster.driver().wait_for_settings(&before);

    // One action is in force, and the controller dies as the write of another reaches it.
    pool.guard.wish(grow_copiers());
    pool.guard.holds_at(20);
    let controller = cluster.node(3).process();
    quota.relay.strike(&[49], 1, move || controller.signal(Signal::KILL));
    quota.guard.wish(&throttle("batch", 500_000));
    wait_for("the blow", || quota.relay.has_struck());
    [quota, pool].iter().for_each(|subject| subject.guard.wish(""));
    let paged = pool.guard.agent.wait_for_firing("undo-failed");
    assert!(paged.summary.contains(COPIERS), "{paged:?}");
    cluster.node(3).process().wait();
    cluster.node(3).start();
    [quota, pool].iter().for_each(|subject| subject.guard.lets_go());
    pool.guard.agent.wait_for_resolved("undo-failed");
    cluster.driver().wait_for_settings(&before);
}

/// An agent with a lease topic of its own, so that no other cleans up after it.
struct Subject {
    guard: Guard,
    relay: Relay,
}

impl Subject {
    fn new(cluster: &Cluster, name: &str) -> Self {
        let topic = format!("_leases-{name}");
        let made = Topic::new(&topic).assignment(&[&[1]]).set("retention.ms", -1);
        cluster.driver().create_topic(made.set("message.timestamp.type", "LogAppendTime"));
        let relay = Relay::to(cluster.node(1).address());
        let remedy = format!("topic = '{topic}'\ncooldown = '0s'\nbudget = 1000");
        let guard = Guard::new(cluster.node(1), relay.address, "", &remedy);
        guard.wish("");
        Self { guard, relay }
    }

    fn dies_at_every_step(&self, wish: &str, is_back: impl Fn() -> bool) {
        let Self { guard, relay } = self;
        let stages = || {
            let actions = control::status(&guard.agent.socket()).ok()?.actions;
            Some(Vec::from_iter(actions.iter().map(|action| action.state)))
        };
        for step in 0.. {
            let process = guard.agent.process();
            relay.strike(&WRITES, step, move || process.signal(Signal::KILL));
            guard.configure("enforce", wish);
            wait_for("the action or the blow", || {
                relay.has_struck() || stages() == Some(vec![Stage::Active])
            });
            if !relay.has_struck() {
                wait_for("its effect or the blow", || relay.has_struck() || !is_back());
                guard.configure("enforce", "");
                wait_for("the undo or the blow", || {
                    relay.has_struck() || stages() == Some(vec![]) && is_back()
                });
            }
            if !relay.disarm() {
                // A claim, a withdrawal, and twice a record, a write and a note: each has two moments.
                assert!(step >= 16, "{wish} had only {step} steps");
                println!("{wish} survived a kill at each of {step} steps");
                return guard.lets_go();
            }
            guard.agent.process().wait();
            guard.lets_go();
            wait_for(&format!("{wish} to be undone after a kill at step {step}"), &is_back);
        }
    }
}
