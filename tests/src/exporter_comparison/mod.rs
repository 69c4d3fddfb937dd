//! Asks Strimzi's queries of the agent and of a real jmx_exporter, on one loaded broker.
//!
//! Each has a Prometheus of its own with the same target labels, so no query has to be changed.

mod answer;
mod strimzi;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use answer::Answer;
use serde_json::json;
use strimzi::Query;

use crate::{
    Agent, Background, Cluster, Consumer, Producer, Scraper, Scratch, Topic, benchmark, free_port,
    http, progress, wait_for,
};

const REQUIRED_SHARE: f64 = 0.95;
/// The answers are compared over this many seconds at the end.
const COMPARED: u64 = 120;
const STEP: u64 = 10;
/// It is the Prometheus Operator's default. On a busy machine, jmx_exporter needs much of it.
const SCRAPE: &str = "30s";

#[derive(clap::Args)]
pub struct Options {
    /// The folder examples/metrics of Strimzi's repository
    folder: PathBuf,
    /// The Kafka version
    #[arg(long, default_value = crate::KAFKA_4_4)]
    kafka: String,
    /// How long both are scraped. With less than 8, the queries look back to before the first scrape
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(4..1000))]
    minutes: u64,
}

pub fn run(options: &Options) -> ExitCode {
    let mut kafka = strimzi::dashboard(&options.folder, "strimzi-kafka.json");
    kafka.extend(strimzi::alerts(&options.folder));
    let kraft = strimzi::dashboard(&options.folder, "strimzi-kraft.json");

    let (folder, ports) = (Scratch::new("comparison"), [free_port(), free_port()]);
    let [exporter_port, agent_port] = ports;
    let rules = folder.write("rules.yml", strimzi::exporter_rules(&options.folder));
    let jar = benchmark::exporter_jar();
    let flag =
        format!("-javaagent:{}=127.0.0.1:{exporter_port}:{}", jar.display(), rules.display());
    let cluster = Cluster::builder(&options.kafka)
        .nodes(2)
        .jvm_flag_on(1, &flag)
        .set("offsets.topic.replication.factor", 1)
        .start();
    let _clients = load(&cluster);
    let section = format!("listen = '127.0.0.1:{agent_port}'\nnames = 'jmx_exporter'");
    let _agent =
        Agent::beside(cluster.node(1), &format!("interval = '10s'\n[prometheus]\n{section}"));
    let job = json!({ "scrape_interval": SCRAPE, "scrape_timeout": SCRAPE });
    let scrapers = ports.map(|port| Scraper::running(port, strimzi::target_labels(), job.clone()));

    progress(format_args!("scraping for {} minutes", options.minutes));
    thread::sleep(Duration::from_secs(options.minutes * 60));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970").as_secs();
    let always_up = format!("min_over_time(up[{}s])", COMPARED + 60);
    let is_reference_whole = scrapers[0].value(&always_up) == Some(1.0);
    assert!(is_reference_whole, "a scrape of jmx_exporter failed; run this on a quieter machine");
    let shares = [("Kafka dashboard and alerts", kafka), ("KRaft dashboard", kraft)]
        .map(|(title, queries)| compare(title, &queries, &scrapers, now - STEP));
    compare_names(ports);
    if shares.iter().all(|&share| share >= REQUIRED_SHARE) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The second broker is there only to die, so that the counts of faulty partitions are not all 0.
fn load(cluster: &Cluster) -> Vec<Background> {
    let driver = cluster.driver();
    let here: &[u32] = &[1];
    driver.create_topic(Topic::new("at-min-isr").assignment(&[&[1, 2], &[1, 2]]));
    let strict = Topic::new("under-min-isr").assignment(&[&[1, 2]]);
    driver.create_topic(strict.set("min.insync.replicas", 2));
    driver.create_topic(Topic::new("offline").assignment(&[&[2]]));
    driver.create_topic(Topic::new("keyed").assignment(&[here]).set("cleanup.policy", "compact"));
    cluster.node(2).kill();
    wait_for("the second broker to leave", || driver.in_sync_replicas("at-min-isr", 0) == [1]);

    // A compacted topic refuses records that have no key.
    let mut clients = vec![driver.start_producer(Producer::to("keyed").rate(5))];
    for (topic, partitions, rate) in [("orders", 12, 500), ("audit.eu", 3, 100)] {
        driver.create_topic(Topic::new(topic).assignment(&vec![here; partitions]));
        for partition in 0..partitions as u32 {
            driver.produce(Producer::to(topic).partition(partition), 1);
        }
        clients.push(driver.start_producer(Producer::to(topic).size(500).rate(rate)));
        clients.push(driver.start_consumer(Consumer::new(&format!("{topic}-reader"), topic)));
    }
    clients
}

/// Prints a line for each query, and returns the share of the broker's queries that match.
fn compare(title: &str, queries: &[Query], scrapers: &[Scraper; 2], end: u64) -> f64 {
    println!(
        "\n{title}\n{:13} {:>22} {:>22}  Query",
        "", "jmx_exporter (series)", "agent (series)"
    );
    let (mut asked, mut matching) = (0_u32, 0_u32);
    for query in queries {
        if query.is_for_kubernetes() {
            println!("{:59}  {}", "not a query of the broker", query.title);
            continue;
        }
        let ask = |it: &Scraper| Answer::new(&it.range(&query.promql, end - COMPARED, end, STEP));
        let [theirs, ours] = scrapers.each_ref().map(ask);
        let likeness = ours.likeness(&theirs);
        let (text, theirs, ours) = (likeness.text(), theirs.summary(), ours.summary());
        println!("{text:13} {theirs:>22} {ours:>22}  {}", query.title);
        asked += 1;
        if likeness.is_match() {
            matching += 1;
        } else {
            println!("{:13} {}", "", query.promql);
        }
    }
    let share = f64::from(matching) / f64::from(asked);
    println!("{matching} of {asked} match: {:.1}%. Two empty answers are no match.", share * 100.0);
    share
}

/// Prints the names that the agent lacks, or gives another type.
fn compare_names(ports: [u16; 2]) {
    let [theirs, ours] = ports.map(|port| {
        let page = http::send(port, "GET /metrics", "");
        let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        BTreeMap::from_iter(types.map(|(name, kind)| (name.to_owned(), kind.to_owned())))
    });
    let others = Vec::from_iter(theirs.iter().filter(|(name, kind)| ours.get(*name) != Some(kind)));
    let (all, same) = (theirs.len(), theirs.len() - others.len());
    println!("\nThe agent has {same} of jmx_exporter's {all} names, with their types. The others:");
    for (name, kind) in others {
        println!("{name}: {kind}, and {} in the agent", ours.get(name).map_or("absent", |it| it));
    }
}
