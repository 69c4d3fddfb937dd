//! A round against a broker that is frozen, starved or closed to the agent.

use std::{
    future::pending,
    net::TcpListener,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant, SystemTime},
};

use brokerguard::{
    collect::{Collector, catalog::Catalog},
    config::Config,
    model::{DataSource, ReadPlan, Snapshot, SourceHealth},
};
use brokerguard_lab::{
    Attribute, Cluster, JmxSetup, KAFKA_4_1, Scratch, Signal, StandIn, Topic, wait_for, wait_until,
};

pub(super) fn collector(config: &str) -> Collector {
    let folder = Scratch::new("slow");
    let config = Config::load(&folder.write("brokerguard.toml", config)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(pending::<()>()));
    Collector::new(&config, Catalog::built_in(), Default::default(), handle)
}

fn round(collector: &mut Collector) -> Snapshot {
    collector.collect(&ReadPlan::default(), SystemTime::now().into())
}

#[test]
fn a_round_fits_the_default_interval_however_slow_the_jvm_is() {
    let jvm = StandIn::start(JmxSetup::default());
    jvm.set_many(5_000, "test:type=Many,name={}", &[("Value", Attribute::Int(1))]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut collector = collector(&format!(
        "kafka.bootstrap = '{}'\n\
         bean = [{{ name = 'many', pattern = 'test:type=Many,*', attribute = 'Value' }}]\n{}",
        silent.local_addr().unwrap(),
        jvm.jmx.toml().replace("\"30s\"", "\"5s\"")
    ));
    let mut timed_round = || {
        let started = Instant::now();
        (round(&mut collector).sources.get(DataSource::Jmx).clone(), started.elapsed())
    };
    wait_for("a session", || timed_round().0 == SourceHealth::Up);

    // As in a collector's thrash: no pause reaches the timeout, and little is done between two.
    let is_over = AtomicBool::new(false);
    let process = jvm.process();
    let mut rounds = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                process.signal(Signal::STOP);
                thread::sleep(Duration::from_secs(3));
                process.signal(Signal::CONT);
                thread::sleep(Duration::from_millis(10));
            }
        });
        let rounds = vec![timed_round(), timed_round()];
        is_over.store(true, SeqCst);
        rounds
    });
    wait_for("a session", || timed_round().0 == SourceHealth::Up);

    process.freeze();
    rounds.extend([timed_round(), timed_round()]);
    assert!(matches!(rounds[3].0, SourceHealth::Unreachable { .. }), "{rounds:?}");
    assert!(rounds.iter().all(|(_, took)| *took < Duration::from_secs(10)), "{rounds:?}");
    process.thaw();
    wait_for("a session", || timed_round().0 == SourceHealth::Up);
}

#[test]
fn a_listener_that_is_silent_or_refuses_the_login_is_not_blamed_on_acls() {
    let cluster = Cluster::shared(KAFKA_4_1);
    cluster.driver().create_topic(Topic::new("slow-tiered").tiered());
    cluster.driver().produce("slow-tiered", 3_000);
    let node = cluster.node(1);
    let folder = Scratch::new("login");
    let login = folder.write(
        "client.properties",
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required username=\"a\" password=\"b\";",
    );
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let jmx = node.jmx.toml();
    let [mut slow, mut refused] = [
        format!("bootstrap = '{}'", silent.local_addr().unwrap()),
        format!("bootstrap = '{}'\nproperties_file = {login:?}", node.address()),
    ]
    .map(|kafka| collector(&format!("{jmx}\n[kafka]\n{kafka}")));

    for (collector, cause) in [(&mut slow, "does not answer"), (&mut refused, "the broker at")] {
        let warnings = || {
            let warnings = round(collector).warnings;
            let blames_acls = |it: &String| it.contains("ACL") || it.contains("Describe on");
            assert!(!warnings.iter().any(blames_acls), "{warnings:?}");
            warnings
        };
        wait_until("the true cause", warnings, |all| {
            all.iter().any(|it| it.contains("copy lag") && it.contains(cause))
        });
    }
}
