//! The demo: three brokers under traffic, an agent beside each, and one broker that dies.

use std::io::{self, IsTerminal};

use brokerguard_lab::{
    Agent, Cluster, Collector, Consumer, Producer, Security, Topic, progress, wait_for,
};

/// Short enough to watch. The defaults are 5m and 30s.
const TIMING: &str = "[policy.replica-health]\nwindow = \"30s\"\nhold = \"3s\"";

pub(crate) fn run(kafka: &str) {
    let collector = Collector::running(Security::Plain);
    let cluster = Cluster::builder(kafka).nodes(3).start();
    let driver = cluster.driver();
    driver.create_topic(Topic::new("orders").partitions(6).replicas(3));
    let _producer = driver.start_producer(Producer::to("orders").rate(200).size(1000));
    let _consumer = driver.start_consumer(Consumer::new("billing", "orders"));

    progress("starting an agent beside each broker");
    let config = format!("[otlp]\nendpoint = \"{}\"\n{TIMING}", collector.http_endpoint());
    let agents: Vec<_> = cluster.nodes().iter().map(|node| Agent::beside(node, &config)).collect();
    let (survivor, victim) = (&agents[0], &agents[2]);
    let all_is_well = || agents.iter().all(Agent::sees_healthy_replicas);

    watch("Three brokers take 200 records a second", &agents, all_is_well);
    show(survivor, &["status"]);
    show(survivor, &["metrics", "kafka.topic.*"]);

    cluster.node(3).kill();
    watch("Broker 3 is killed", &agents, || {
        survivor.firing("under-replicated").is_some() && victim.firing("broker-down").is_some()
    });
    show(survivor, &["status"]);
    show(victim, &["status"]);

    cluster.node(3).launch();
    watch("Broker 3 is started again", &agents, all_is_well);
    let events = wait_for("the Collector to hear of it", || {
        let events = collector.events();
        let resolved = |event: &brokerguard_lab::Event| {
            event.attributes.values().any(|each| each == "resolved")
        };
        events.iter().any(resolved).then_some(events)
    });
    println!("\n== The Collector received {} points, and these events", collector.points().len());
    events.iter().for_each(|event| println!("  {}: {}", event.attributes["state"], event.body));
}

/// Shows each agent's verdict whenever one changes, until `done`.
fn watch(title: &str, agents: &[Agent], done: impl Fn() -> bool) {
    println!("\n== {title}");
    let mut shown = Vec::new();
    wait_for(title, || {
        let done = done();
        let now: Vec<_> = agents.iter().map(verdict).collect();
        for (index, line) in
            now.iter().enumerate().filter(|&(index, line)| shown.get(index) != Some(line))
        {
            println!("  agent {}: {line}", index + 1);
        }
        shown = now;
        done
    });
}

fn verdict(agent: &Agent) -> String {
    let status = agent.status();
    let findings = status.findings.iter().map(|alert| format!(", {} {}", alert.rule, alert.state));
    format!("{}{}", status.health, findings.collect::<String>())
}

fn show(agent: &Agent, arguments: &[&str]) {
    let (bold, plain) = if io::stdout().is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    println!("\n{bold}$ brokerguard {}{plain}", arguments.join(" "));
    print!("{}", String::from_utf8_lossy(&agent.run(arguments).stdout));
}
