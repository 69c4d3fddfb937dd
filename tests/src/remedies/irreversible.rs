//! A transaction hangs, and a throttle is left behind. In `enforce`, both still wait for a person.

use std::time::Instant;

use brokerguard::model::Stage;

use super::Clocks;
use crate::{Agent, Cluster, ClusterBuilder, Consumer, Topic, run, wait_for, wait_within};

pub fn allow_hanging(cluster: ClusterBuilder) -> ClusterBuilder {
    cluster.set("transaction.partition.verification.enable", false)
}

pub fn config(clocks: Clocks) -> String {
    format!(
        "{}\n[policy.partitions]\nmode = 'enforce'\n\
         allow = ['abort-transaction', 'clear-replication-throttle']\n",
        clocks.config()
    )
}

/// A live transaction on the same topic must survive.
pub fn abort_transaction(cluster: &Cluster, agent: &Agent, clocks: Clocks) {
    let (driver, topic) = (cluster.driver(), "payments");
    driver.create_topic(Topic::new(topic).set("retention.ms", -1));
    driver.hang_transaction(cluster.node(1).address(), topic);
    let began = Instant::now();
    let live = driver.open_transaction(topic, 5);
    driver.produce(topic, 10);
    let reader = Consumer::new("payments", topic).set("isolation.level", "read_committed");
    let reader = driver.start_consumer(reader);

    let id = proposal(agent, clocks, "abort-transaction");
    clocks.note(began, "the abort is proposed");
    assert_eq!(reader.records(), 0);
    run(&mut agent.command(&["actions", "approve", &id]));
    assert!(!agent.run(&["actions", "approve", &id]).status.success());
    live.commit();
    wait_within(clocks.patience(), "the reader to get past it", || reader.records() >= 15);
    assert_eq!(reader.stop(), 15, "only the record of the hanging transaction is discarded");
    clocks.note(began, "it is aborted, and the reader has every other record");
    clocks.wait_for_end(agent, "abort-transaction");
}

pub fn clear_throttle(cluster: &Cluster, agent: &Agent, clocks: Clocks) {
    let (driver, topic) = (cluster.driver(), "moved");
    driver.create_topic(topic);
    let keys = ["leader", "follower"].map(|side| format!("{side}.replication.throttled"));
    for key in &keys {
        driver.set_topic_config(topic, &format!("{key}.replicas"), Some("0:1"));
        driver.set_broker_config(Some(1), &format!("{key}.rate"), Some("100000"));
    }
    let count_set = || {
        let lists = keys.iter().map(|key| driver.topic_config(topic, &format!("{key}.replicas")));
        let rates = keys.iter().map(|key| driver.broker_config(Some(1), &format!("{key}.rate")));
        lists.chain(rates).flatten().count()
    };
    let began = Instant::now();

    let id = proposal(agent, clocks, "clear-replication-throttle");
    clocks.note(began, "the clearing is proposed");
    assert_eq!(count_set(), 4);
    run(&mut agent.command(&["actions", "approve", &id]));
    wait_for("the throttle to be gone", || count_set() == 0);
    clocks.wait_for_end(agent, "clear-replication-throttle");
    let history = run(&mut agent.command(&["actions", "history"]));
    assert!(history.contains("leader.replication.throttled.rate=100000"), "{history}");
}

/// Returns the id of a proposal that has waited for a few rounds.
fn proposal(agent: &Agent, clocks: Clocks, kind: &str) -> String {
    let action = clocks.wait_for_action(agent, kind, Stage::Proposed, |it| it.proposal.is_some());
    assert!(action.obstacle.is_some_and(|it| it.contains("cannot be undone")));
    agent.wait_for_rounds(3);
    action.id
}
