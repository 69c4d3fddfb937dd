//! The demo: a broker that dies among three, and one that is kept alive while its uploads hang.

use std::{
    io::{self, IsTerminal},
    time::Instant,
};

use brokerguard_lab::{
    Agent, Cluster, Collector, Consumer, Outage, Producer, Security, Topic, progress, wait_for,
};

/// Short enough to watch. The defaults are 5m and 30s.
const TIMING: &str = "[policy.replica-health]\nwindow = \"30s\"\nhold = \"3s\"";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Story {
    /// One of three brokers is killed, and a finding fires and resolves
    Crash,
    /// Uploads hang on two small brokers, and the one that has an agent lives
    Outage,
}

pub(crate) fn run(kafka: &str, only: Option<Story>) {
    if only != Some(Story::Outage) {
        crash(kafka);
    }
    if only != Some(Story::Crash) {
        outage(kafka);
    }
}

fn crash(kafka: &str) {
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

fn outage(kafka: &str) {
    let (unguarded, guarded) = (Outage::prepare(kafka), Outage::prepare(kafka));
    let (agent, driver) = (guarded.guard(), guarded.cluster.driver());
    let before = driver.dump_settings();

    println!("\n== Uploads hang on two brokers, each with 80 MiB of disk and 2 MB/s coming in");
    println!("  One has no agent. The other's is in enforce:");
    unguarded.begin();
    guarded.begin();
    let (began, mut due) = (Instant::now(), 0);
    let mut follow = |what: &str, done: &dyn Fn() -> bool| {
        wait_for(what, || {
            assert!(guarded.broker_lives(), "the guarded broker died");
            let seconds = began.elapsed().as_secs();
            if seconds >= due {
                due = seconds + 10;
                println!("  {seconds:>3}s  {}", figures(&guarded, &agent));
            }
            done()
        });
    };
    follow("the unguarded broker to die", &|| !unguarded.broker_lives());
    let lifetime = began.elapsed();
    drop(unguarded);
    println!("\n== The broker with no agent has died of a full disk, after {lifetime:.0?}");
    follow("three times as long", &|| began.elapsed() >= lifetime * 3);
    println!("\n== The other has lived three times as long");
    show(&agent, &["actions", "list"]);

    println!("\n== Uploads return");
    guarded.end();
    follow("every action to end", &|| agent.status().actions.is_empty());
    assert_eq!(driver.dump_settings(), before, "the cluster's settings");
    println!("\n== Every quota, setting and replica order is as it was before");
}

fn figures(outage: &Outage, agent: &Agent) -> String {
    let megabytes = |name, labels| match agent.value(name, labels) {
        Some(bytes) => format!("{:>2.0} MB", bytes / 1e6),
        None => " ? MB".into(),
    };
    let held = |rate: f64| format!("held to {:.0} kB/s", rate / 1e3);
    format!(
        "{} free, {} to upload; the shop is {}, the loader {}",
        megabytes("kafka.log_dir.usable", &[][..]),
        megabytes("kafka.tiered.copy.lag", &[("topic", "bulk")]),
        if outage.shop.is_throttled() { "slowed" } else { "free" },
        outage.loader_quota().map_or("free".into(), held),
    )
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
