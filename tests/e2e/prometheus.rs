//! `[prometheus]`: what a real Prometheus gets from the agent's port.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::Arc,
};

use brokerguard::tls::{self, NameCheck, Store};
use brokerguard_lab::*;
use rustls::{ClientConnection, StreamOwned};
use serde_json::json;

fn exchange(mut stream: impl Read + Write, path: &str) -> Option<(u16, String)> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

fn get(port: u16, path: &str) -> Option<(u16, String)> {
    exchange(TcpStream::connect(("127.0.0.1", port)).ok()?, path)
}

fn page(port: u16) -> String {
    wait_for("a page", || get(port, "/metrics").filter(|(status, _)| *status == 200)).1
}

fn get_over_tls(port: u16, path: &str, trusted: &Pki, own: Option<&Identity>) -> Option<u16> {
    let read = |path| Store::read(path, None).unwrap();
    let own = own.map(|it| tls::Identity::new(&read(&it.cert_pem), &read(&it.key_pem)).unwrap());
    let config = tls::client(read(&trusted.ca_pem).certificates().unwrap(), NameCheck::Host, own);
    let name = "localhost".try_into().unwrap();
    let client = ClientConnection::new(Arc::new(config.unwrap()), name).unwrap();
    let stream = StreamOwned::new(client, TcpStream::connect(("127.0.0.1", port)).ok()?);
    Some(exchange(stream, path)?.0)
}

/// promtool also has opinions on names, which it gives the exit code 3.
#[track_caller]
fn assert_is_valid(page: &str) {
    let folder = Scratch::new("page");
    let input = fs::File::open(folder.write("page", page)).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(input).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(0 | 3)), "{said:.2000}");
    let mut seen = BTreeSet::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        assert!(seen.insert(line.rsplit_once(' ').unwrap().0), "{line} is there twice");
    }
}

#[test]
fn the_otel_names_and_labels_are_those_that_the_collector_writes() {
    let cluster = Cluster::shared(KAFKA_4_1);
    let (driver, topic) = (cluster.driver(), "prometheus.otel");
    driver.create_topic(topic);
    driver.produce(topic, 10);
    driver.commit("prometheus.otel", topic, 0, 4);
    let (fleet, port) = (Fleet::running(), free_port());
    let config = format!(
        "[otlp]\nendpoint = '{}'\n[prometheus]\nlisten = '127.0.0.1:{port}'\n\
         [export]\npartitions = true\nrates = true\n\
         topics.include = ['{topic}']\ngroups.include = ['{topic}']",
        fleet.endpoint(),
    );
    let agent = Agent::beside(cluster.node(1), &config);
    let scraper = Scraper::running(port, json!({}), json!({ "scrape_interval": "1s" }));
    let lag = "kafka_consumer_group_lag_sum_ratio{kafka_node_id='1'}";
    wait_until("the lag", || scraper.value(lag), |lag| *lag == Some(6.0));
    assert_is_valid(&page(port));

    // Series come and go between two looks, so each side is held against all that the other has had.
    let all = "{__name__=~'(kafka|jvm|system|brokerguard)_.*'}";
    let identities = |series: Vec<serde_json::Value>| {
        BTreeSet::from_iter(series.into_iter().map(|mut series| {
            let labels = series["metric"].as_object_mut().unwrap();
            labels.retain(|key, _| key != "job" && key != "instance");
            series["metric"].to_string()
        }))
    };
    let ever = format!("last_over_time({all}[1h])");
    wait_for("both ways to give the same series", || {
        let [pushed, ever_pushed] = [all, &ever].map(|query| identities(fleet.query(query)));
        let [scraped, ever_scraped] = [all, &ever].map(|query| identities(scraper.query(query)));
        let odd = pushed.difference(&ever_scraped).chain(scraped.difference(&ever_pushed));
        let odd = Vec::from_iter(odd.cloned());
        if odd.is_empty() && pushed.len() > 200 { Ok(()) } else { Err((pushed.len(), odd)) }
    });
    agent.stop();
}

#[test]
fn jmx_exporters_names_have_kafkas_own_counts_over_tls_with_a_login() {
    let cluster = Cluster::shared(KAFKA_4_1);
    let (driver, node, topic) = (cluster.driver(), cluster.node(1), "prometheus.jmx");
    driver.create_topic(topic);
    // These are written before the agent starts.
    driver.produce(topic, 25);
    driver.commit("prometheus \"odd\" group", topic, 0, 5);
    let (port, own, folder) = (free_port(), Pki::broker(), Scratch::new("login"));
    let password = folder.write("password", "a secret");
    let open = format!("[prometheus]\nlisten = '127.0.0.1:{port}'\nnames = 'jmx_exporter'");
    let agent = Agent::beside(node, &open);
    let page = wait_until("the lag", || page(port), |it| it.contains("kafka_consumergroup_lag{"));
    assert_is_valid(&page);
    assert!(!page.contains("kafka_log_log_logendoffset"));

    let secure = format!(
        "{open}\npartitions = 'all'\ntimestamps = true\ncert_file = {:?}\nkey_file = {:?}\n\
         username = 'scraper'\npassword_file = {password:?}\n[kafka]\nbootstrap = '{}'\n{}",
        own.cert_pem,
        own.key_pem,
        node.address(),
        node.jmx.toml(),
    );
    agent.configure(&secure);
    let job = json!({
        "scrape_interval": "1s",
        "scheme": "https",
        "tls_config": { "ca_file": Pki::shared().ca_pem },
        "basic_auth": { "username": "scraper", "password_file": password },
    });
    let scraper = Scraper::running(port, json!({}), job);
    let size = format!("kafka.log:type=Log,name=Size,topic={topic},partition=0");
    let expect = |query: &str, value: f64| {
        let query = query.replace("TOPIC", &format!("topic='{topic}'"));
        wait_until(&query, || scraper.value(&query), |seen| *seen == Some(value));
    };
    expect("kafka_server_brokertopicmetrics_messagesin_total{TOPIC}", 25.0);
    expect("kafka_log_log_size{TOPIC,partition='0'}", driver.number(node, &size, "Value").unwrap());
    expect(r#"kafka_consumergroup_lag{TOPIC,consumergroup='prometheus "odd" group'}"#, 20.0);
    expect("kafka_topic_partition_current_offset{TOPIC}", 25.0);
    expect("kafka_cluster_partition_atminisr{TOPIC}", 1.0);
    expect("kafka_cluster_partition_underminisr{TOPIC}", 0.0);
    expect("kafka_controller_kafkacontroller_activecontrollercount", 1.0);
    expect("kafka_server_raftmetrics_current_state{current_state='leader'}", 1.0);
    expect("count(kafka_network_requestmetrics_totaltimems{request='Produce'})", 6.0);
    expect("count(jvm_memory_used_bytes > 0)", 2.0);
    expect("count(process_open_fds > 0)", 1.0);
    expect("kafka_broker_up", 1.0);
    driver.produce(topic, 5);
    expect("kafka_server_brokertopicmetrics_messagesin_total{TOPIC}", 30.0);

    assert_eq!(get_over_tls(port, "/metrics", Pki::shared(), None), Some(401));
    assert_eq!(get(port, "/metrics"), None);
    assert!(!node.process().log().contains("Error getting JMX attribute"));
    assert!(!agent.log().contains("a secret"));
}

#[test]
fn with_no_broker_the_port_waits_for_its_turn_passes_its_probes_and_renews_its_certificate() {
    let port = free_port();
    let other = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let jmx = JmxPort::new(JmxSetup::default()).toml();
    let open = format!(
        "{jmx}\n[policy.agent]\nhold = '0s'\n\
         [prometheus]\nlisten = '127.0.0.1:{port}'\nnames = 'jmx_exporter'\nfail_without_broker = false"
    );
    let agent = Agent::running(&open);
    assert_eq!(agent.wait_for_firing("config-refused").cause.as_deref(), Some("port-taken"));
    drop(other);
    agent.wait_for_resolved("config-refused");
    let page = page(port);
    let of_kafka = Vec::from_iter(page.lines().filter(|line| line.starts_with("kafka_")));
    assert_eq!(of_kafka, ["kafka_broker_up 0"]);

    let (old, new) = (Pki::shared(), &Pki::new("renewed"));
    let install = |identity: &Identity| {
        agent.folder().write("tls.crt", fs::read(&identity.cert_pem).unwrap());
        agent.folder().write("tls.key", fs::read(&identity.key_pem).unwrap());
    };
    let files = "cert_file = 'tls.crt'\nkey_file = 'tls.key'";
    agent.configure(&format!("{open}\n{files}\nclient_ca_file = {:?}", old.ca_pem));
    assert_eq!(agent.wait_for_firing("config-refused").cause.as_deref(), Some("not-reloaded"));
    assert!(!agent.run(&["validate"]).status.success());
    install(Pki::broker());
    wait_for("TLS", || get_over_tls(port, "/metrics", old, Some(Pki::agent())) == Some(200));
    assert_eq!(get_over_tls(port, "/metrics", old, Some(&new.issue("stranger"))), None);
    let anonymous = ["/metrics", "/livez", "/readyz"].map(|it| get_over_tls(port, it, old, None));
    assert_eq!(anonymous, [403, 200, 200].map(Some));

    install(&new.issue("agent"));
    wait_for("the new certificate", || get_over_tls(port, "/livez", new, None) == Some(200));
    agent.configure(&jmx);
    wait_for("the port to close", || TcpListener::bind(("127.0.0.1", port)));
}
