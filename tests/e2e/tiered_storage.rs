//! The `tiered-storage` policy on healthy nodes.

use brokerguard_lab::*;

#[test]
fn every_rule_decides_on_healthy_nodes_of_every_kind() {
    let tiered = Cluster::shared(KAFKA_4_1);
    let plain = Cluster::builder(KAFKA_4_4).roles(&[Role::Controller, Role::Broker]).start();
    let topic = "tiering.healthy";
    tiered.driver().create_topic(Topic::new(topic).tiered());
    let _traffic = tiered.driver().start_producer(Producer::to(topic).rate(500));
    let agents = [
        Agent::beside(tiered.node(1), ""),
        Agent::with_jmx_alone(tiered.node(1), ""),
        Agent::beside(plain.node(1), ""),
        Agent::beside(plain.node(2), ""),
    ];
    for agent in &agents[..2] {
        agent.wait_for_value("kafka.tiered.copy.lag", &[("topic", topic)], |lag| lag == 0.0);
    }
    for agent in &agents {
        agent.wait_for_status("the policy to decide", |status| {
            let is_it = |name: &str| name == "tiered-storage";
            status.policies.iter().any(|policy| is_it(&policy.name) && policy.error.is_none())
                && !status.undecided.iter().any(|each| is_it(&each.policy))
                && !status.findings.iter().any(|each| is_it(&each.policy))
        });
    }
    assert!(agents[2..].iter().all(|agent| agent.metrics("kafka.tiered.*").is_empty()));
}
