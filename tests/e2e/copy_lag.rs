//! Copy lag on real brokers, against a count made from the files in the log dir and the store.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use brokerguard_lab::*;

const LAG: &str = "kafka.tiered.copy.lag";
const AGE: &str = "kafka.tiered.copy.lag.age";
const ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";
/// What is collected must not depend on what the policy reads.
const NO_POLICY: &str = "[policy.tiered-storage]\nmode = \"off\"";
const FAULTY: [&str; 4] = ["failed", "hung", "slow", "one.hung"];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The size of each segment in the store, by the base offset that its first eight bytes hold.
fn uploaded(cluster: &Cluster, partition: &str) -> BTreeMap<u64, u64> {
    let segment = |folder: PathBuf| {
        let (mut file, mut base) = (File::open(folder.join("LOG")).ok()?, [0; 8]);
        file.read_exact(&mut base).ok()?;
        Some((u64::from_be_bytes(base), file.metadata().ok()?.len()))
    };
    entries(&cluster.remote_store().path().join(partition)).filter_map(segment).collect()
}

/// The bytes of node 1's rolled segments that the store lacks.
fn waiting(cluster: &Cluster, topic: &str) -> f64 {
    let segment = |file: PathBuf| {
        let base = file.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok()?;
        Some((base, file.metadata().ok()?.len()))
    };
    let of_partition = |index| {
        let name = format!("{topic}-{index}");
        let files = entries(&cluster.node(1).log_dirs[0].join(&name));
        let mut local: BTreeMap<u64, u64> = files.filter_map(segment).collect();
        local.pop_last();
        let uploaded = uploaded(cluster, &name);
        local.retain(|base, _| !uploaded.contains_key(base));
        local.values().sum::<u64>()
    };
    (0..3).map(of_partition).sum::<u64>() as f64
}

/// Its segments stay after their upload. With a short retention, Kafka rolls an idle one too.
fn tiered(name: &str) -> Topic {
    Topic::new(name).tiered().assignment(&[&[1]]).set("local.retention.ms", 3_600_000)
}

#[track_caller]
fn wait_for_lag(agent: &Agent, topic: &str, holds: impl Fn(f64) -> bool) -> f64 {
    agent.wait_for_value(LAG, &[("topic", topic)], holds)
}

#[track_caller]
fn wait_for_the_truth(cluster: &Cluster, agent: &Agent, topic: &str) -> f64 {
    let look = || (agent.value(LAG, &[("topic", topic)]), waiting(cluster, topic));
    let equal = |&(lag, truth): &(_, f64)| truth > 0.0 && lag == Some(truth);
    wait_until(&format!("the lag of {topic} to be what waits"), look, equal).1
}

/// Every kind of topic side by side, read by an agent with `[kafka]` and by one with JMX alone.
fn lag_is_true(cluster: &Cluster) -> Agent {
    let (driver, store, node) = (cluster.driver(), cluster.remote_store(), cluster.node(1));
    store.inject_on("failed", Operation::Copy, Effect::Fail);
    store.inject_on("hung", Operation::Copy, Effect::Hang);
    store.inject_on("slow", Operation::Copy, Effect::Slow(Duration::from_secs(10)));
    store.inject_on("one.hung-1", Operation::Copy, Effect::Hang);
    let exact = Agent::beside(node, &format!("[export]\npartitions = true\n{NO_POLICY}"));
    let estimate = Agent::with_jmx_alone(node, NO_POLICY);
    for topic in [
        tiered("failed"),
        tiered("hung").set("local.retention.ms", 1000),
        tiered("slow"),
        tiered("one.hung").assignment(&[&[1], &[1], &[1]]),
        tiered("large").set("segment.bytes", 16 << 20),
        tiered("kept"),
        tiered("disabled").set("remote.log.copy.disable", true).set("local.retention.ms", -2),
        Topic::new("plain").assignment(&[&[1]]).set("segment.bytes", 1 << 20),
    ] {
        driver.create_topic(topic);
    }
    // Nothing is uploaded yet, and each of these has just begun its first segment.
    for topic in FAULTY.iter().chain(&["large", "kept", "disabled"]) {
        wait_for_lag(&exact, topic, |lag| lag == 0.0);
    }
    for topic in ["failed", "hung", "kept", "disabled", "plain"] {
        driver.produce(topic, 3_500);
    }
    for topic in ["slow", "one.hung", "large"] {
        driver.produce(topic, 8_500);
    }

    wait_for("uploads", || !uploaded(cluster, "slow-0").is_empty());
    wait_for("the healthy uploads", || waiting(cluster, "kept") == 0.0);
    for topic in FAULTY {
        wait_for_the_truth(cluster, &exact, topic);
    }
    let partitions = || exact.metrics("kafka.tiered.partition.copy.lag").into_iter();
    let lagging = || partitions().filter(|each| each.labels.get("topic") == Some("one.hung"));
    let names = || lagging().map(|each| each.labels.get("partition").unwrap().to_owned()).collect();
    wait_until("only the hung partition to lag", names, |names: &Vec<_>| names == &["1"]);
    wait_for_lag(&exact, "kept", |lag| lag == 0.0);
    assert!(waiting(cluster, "disabled") > 0.0);
    let lags = ["large", "disabled", "plain"].map(|topic| exact.value(LAG, &[("topic", topic)]));
    assert_eq!(lags, [Some(0.0), Some(0.0), None]);
    assert_eq!(exact.value("kafka.tiered.copy.lag.reported", &[("topic", "plain")]), None);

    outage_is_estimated(cluster, &estimate);
    assert_eq!([&exact, &estimate].map(|agent| agent.value(ESTIMATED, &[])), [0.0, 1.0].map(Some));
    assert_says_why(&estimate, "no [kafka]");

    store.heal();
    for topic in FAULTY {
        let look = || (exact.value(LAG, &[("topic", topic)]), waiting(cluster, topic));
        wait_until(&format!("{topic} to drain"), look, |&seen| seen == (Some(0.0), 0.0));
    }
    for topic in ["failed", "hung"] {
        wait_for_lag(&estimate, topic, |lag| lag == 0.0);
    }
    exact
}

/// `failed` and `hung` have never uploaded, and have a segment waiting.
fn outage_is_estimated(cluster: &Cluster, agent: &Agent) {
    for topic in ["failed", "hung"] {
        wait_for_lag(agent, topic, |lag| lag > 0.0);
    }
    let before = waiting(cluster, "hung");
    for topic in ["failed", "hung"] {
        cluster.driver().produce(topic, 10_000);
    }
    for topic in ["failed", "hung"] {
        let truth = waiting(cluster, topic);
        // Of the segments that rolled before its start, the agent knows only the one that Kafka tried.
        let lag = wait_for_lag(agent, topic, |lag| lag > (truth - before) * 0.8);
        assert!(lag < truth * 1.2, "{topic}: {lag} against {truth}");
    }
    for topic in ["large", "plain"] {
        assert_eq!(agent.value(LAG, &[("topic", topic)]).unwrap_or(0.0), 0.0, "{topic}");
    }
}

#[track_caller]
fn assert_says_why(agent: &Agent, reason: &str) {
    let warnings = agent.status().warnings;
    let said: Vec<_> = warnings.iter().filter(|each| each.contains("is an estimate")).collect();
    assert!(said.len() == 1 && said[0].contains(reason), "{warnings:?}");
}

fn restart_gives_no_spike(cluster: &Cluster, agent: &Agent) {
    let node = cluster.node(1);
    node.stop();
    wait_until("its series to end", || agent.metrics("kafka.tiered.*"), Vec::is_empty);
    node.launch();
    let lag = wait_for_lag(agent, "kept", |_| true);
    assert_eq!((lag, agent.value(ESTIMATED, &[])), (0.0, Some(0.0)));
    node.wait_until_ready();
}

fn beans_are_true(cluster: &Cluster, agent: &Agent) {
    let bytes = uploaded(cluster, "slow-0").values().sum::<u64>() as f64;
    let of = |topic, operation| [("topic", topic), ("operation", operation)];
    agent.wait_for_value("kafka.tiered.topic.io", &of("slow", "copy"), |copied| copied == bytes);
    agent.wait_for_value("kafka.tiered.size", &[("topic", "slow")], |size| size == bytes);
    let requests = agent.value("kafka.tiered.topic.request.count", &of("slow", "copy"));
    assert_eq!(requests, Some(uploaded(cluster, "slow-0").len() as f64));

    cluster.node(1).wait_for_first_segment_to_leave("hung-0");
    let delay = Duration::from_millis(100);
    cluster.remote_store().inject_on("hung", Operation::Fetch, Effect::Slow(delay));
    let reader = cluster.driver().start_consumer(Consumer::new("cold", "hung").rate(2_000));
    let slow = |seconds| (delay.as_secs_f64()..90.0).contains(&seconds);
    agent.wait_for_value("kafka.tiered.fetch.duration.avg", &[], slow);
    agent.wait_for_value("kafka.tiered.topic.io", &of("hung", "fetch"), |fetched| fetched > 0.0);
    drop(reader);
    for (name, value) in [
        ("kafka.tiered.reader.idle", 1.0),
        ("kafka.tiered.reader.queue", 0.0),
        ("kafka.tiered.copier.idle", 1.0),
        ("kafka.tiered.copier.threads", 10.0),
        ("kafka.tiered.reader.threads", 10.0),
        ("kafka.tiered.metadata.lag", 0.0),
    ] {
        // Kafka's gauge of metadata lag is the maximum over about a minute.
        let slack = if name.ends_with("lag") { 100.0 } else { 0.0 };
        agent.wait_for_value(name, &[], |seen| (value..=value + slack).contains(&seen));
    }
    assert_eq!(agent.value("kafka.tiered.copy.quota", &[]), None);
}

#[test]
fn lag_is_true_on_4_1_at_the_default_task_interval() {
    let cluster = Cluster::builder(KAFKA_4_1).tiered();
    let cluster = cluster.set("remote.log.manager.task.interval.ms", 30_000).start();
    let agent = lag_is_true(&cluster);
    assert_eq!(agent.value("kafka.tiered.task.interval", &[]), Some(30.0));
    beans_are_true(&cluster, &agent);
    restart_gives_no_spike(&cluster, &agent);
}

#[test]
fn lag_is_true_on_4_4_and_follows_the_leader() {
    let cluster = Cluster::builder(KAFKA_4_4).nodes(2).tiered().start();
    let (driver, store) = (cluster.driver(), cluster.remote_store());
    driver.create_topic(tiered("idle").assignment(&[&[1, 2]]).set("segment.ms", 1000));
    driver.produce("idle", 1);
    let agent = lag_is_true(&cluster);
    beans_are_true(&cluster, &agent);

    // Its last record is as old as this test, but it rolls only now.
    store.inject_on("idle", Operation::Copy, Effect::Fail);
    let before_the_roll = Instant::now();
    driver.produce("idle", 1);
    wait_for_the_truth(&cluster, &agent, "idle");
    let age = agent.value(AGE, &[("topic", "idle")]).unwrap();
    assert!(age < before_the_roll.elapsed().as_secs_f64() + 1.0, "{age}");

    driver.reassign("idle", 0, &[2, 1]);
    driver.elect_preferred("idle", 0);
    wait_for("the lag to leave", || agent.value(LAG, &[("topic", "idle")]).is_none());

    // The newest segments are held back until 3 MiB more have come.
    let delayed = tiered("delayed");
    driver
        .create_topic(delayed.set("remote.copy.lag.ms", -1).set("remote.copy.lag.bytes", 3 << 20));
    driver.produce("delayed", 5_800);
    wait_for("the due segments' upload", || uploaded(&cluster, "delayed-0").len() == 2);
    agent.wait_for_rounds(1);
    wait_for_lag(&agent, "delayed", |lag| lag == 0.0);
    assert!(waiting(&cluster, "delayed") > 2e6);

    // As in a container that has the path, but not the broker's disk on it.
    let mark = cluster.node(1).log_dirs[0].join("meta.properties");
    fs::rename(&mark, mark.with_extension("away")).unwrap();
    agent.wait_for_value(ESTIMATED, &[], |estimated| estimated == 1.0);
    assert_says_why(&agent, "cannot list");
    a_hang_from_before_the_start_is_never_zero(&cluster);
    fs::rename(mark.with_extension("away"), &mark).unwrap();
    agent.wait_for_value(ESTIMATED, &[], |estimated| estimated == 0.0);

    restart_gives_no_spike(&cluster, &agent);
}

/// The log dir cannot be listed.
fn a_hang_from_before_the_start_is_never_zero(cluster: &Cluster) {
    let (driver, node, topic) = (cluster.driver(), cluster.node(1), "hung.earlier");
    driver.create_topic(tiered(topic));
    driver.produce(topic, 1_500);
    wait_for("its first upload", || !uploaded(cluster, &format!("{topic}-0")).is_empty());
    cluster.remote_store().inject_on(topic, Operation::Copy, Effect::Hang);
    driver.produce(topic, 10_000);

    let by_offsets = Agent::beside(node, NO_POLICY);
    let truth = waiting(cluster, topic);
    wait_for_lag(&by_offsets, topic, |lag| (truth * 0.8..truth * 1.2).contains(&lag));
    by_offsets.wait_for_value("kafka.tiered.copier.idle", &[], |idle| idle < 1.0);

    let jmx_alone = Agent::with_jmx_alone(node, "");
    jmx_alone.wait_for_rounds(4);
    assert_ne!(jmx_alone.value(LAG, &[("topic", topic)]), Some(0.0));
    assert!(jmx_alone.status().undecided.iter().any(|each| &*each.what.rule == "copy-lag"));
    cluster.remote_store().heal();
    wait_for_lag(&by_offsets, topic, |lag| lag == 0.0);
}

#[test]
fn an_outage_is_estimated_on_3_6() {
    let cluster = Cluster::builder(KAFKA_3_6).tiered().start();
    let (driver, store) = (cluster.driver(), cluster.remote_store());
    store.inject_on("failed", Operation::Copy, Effect::Fail);
    store.inject_on("hung", Operation::Copy, Effect::Hang);
    let agent = Agent::beside(cluster.node(1), NO_POLICY);
    for topic in [tiered("failed"), tiered("hung"), tiered("large").set("segment.bytes", 16 << 20)]
    {
        driver.create_topic(topic);
    }
    wait_for_lag(&agent, "large", |lag| lag == 0.0);
    for (topic, records) in [("failed", 1_500), ("hung", 1_500), ("large", 8_000)] {
        driver.produce(topic, records);
    }
    outage_is_estimated(&cluster, &agent);
    assert_says_why(&agent, "before 3.9");
    store.heal();
    for topic in ["failed", "hung"] {
        wait_for_lag(&agent, topic, |lag| lag == 0.0);
    }
}
