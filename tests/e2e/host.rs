//! What the agent reads about a real node from the kernel and from its listeners.

use std::{net::TcpStream, time::Duration};

use brokerguard_lab::*;

const REMAINING: &str = "kafka.listener.certificate.remaining";
const DROPPED: &str = "kafka.listener.accept.dropped";
const DAY: f64 = 86_400.0;

#[test]
fn each_listener_has_its_own_certificate_and_accept_queue() {
    let expired = Pki::shared().issue_expired("old");
    let brief = Pki::shared().issue_for_days("brief", 10);
    let cluster = Cluster::builder(KAFKA_4_4)
        .listener("STRICT", "SSL")
        .listener("OLD", "SSL")
        .set("listener.name.strict.ssl.client.auth", "required")
        .set("listener.name.strict.ssl.keystore.location", brief.keystore_p12.display())
        .set("listener.name.old.ssl.keystore.location", expired.keystore_p12.display())
        .set("socket.listen.backlog.size", 2)
        .start();
    let node = cluster.node(1);

    // One agent asks the broker for its listeners, and the other reads the properties file.
    let agents = [Agent::beside(node, ""), Agent::with_jmx_alone(node, "")];
    for agent in &agents {
        let is_ten_days = |left: f64| (9.0 * DAY..=10.0 * DAY).contains(&left);
        agent.wait_for_value(REMAINING, &[("listener", "STRICT")], is_ten_days);
        agent.wait_for_value(REMAINING, &[("listener", "OLD")], |left| left < 0.0);
        assert_eq!(agent.metrics(REMAINING).len(), 2);
    }
    let [agent, _] = &agents;
    agent.wait_for_rounds(3);
    for listener in ["STRICT", "OLD"] {
        let failed = agent.value("kafka.authentication.failed", &[("listener", listener)]);
        assert_eq!(failed, Some(0.0), "{listener}");
    }
    assert!(!node.process().log().contains("Failed authentication"));
    agent.wait_for_value("system.tcp.segments.sent", &[], |sent| sent > 0.0);
    agent.wait_for_value("kafka.listener.accept.limit", &[("listener", "OLD")], |it| it == 2.0);

    node.freeze();
    let connect =
        |()| TcpStream::connect_timeout(&node.listener("OLD"), Duration::from_millis(200));
    let _clients = [(); 6].map(connect);
    node.thaw();
    agent.wait_for_value(DROPPED, &[("listener", "OLD")], |dropped| dropped > 0.0);
    agent.wait_for_value("system.tcp.listen.overflows", &[], |overflows| overflows > 0.0);
    assert_eq!(agent.value(DROPPED, &[("listener", "STRICT")]), Some(0.0));
}
