//! A broker that looks well, and serves no client.

use super::slow::DEFAULT_CLOCKS;
use crate::{
    faults::{
        Fault, Scene, Suite,
        network::{self, Filter},
    },
    wait_for,
};

const SUMMARIES: &str = "__brokerguard_summaries";

pub(super) fn dropped_listener() -> Suite {
    let fault = Fault {
        name: "listener-drops-packets",
        rule: "probe-failing",
        cause: "no-answer",
        says: "Probes of broker 3 ",
        alone: true,
        default_clocks: true,
        own_network: true,
        obstacle: network::obstacle,
        prepare,
        inject: |scene| {
            let port = scene.cluster.node(3).address().port();
            scene.held.push(Box::new(Filter::new(&format!("tcp dport {port} drop"))));
        },
        heal: |scene| scene.held.clear(),
        ..Fault::USUAL
    };
    Suite {
        // Replication has a listener of its own, so no replica falls behind.
        cluster: |cluster| {
            cluster
                .nodes(3)
                .listener("BROKERS", "PLAINTEXT")
                .set("inter.broker.listener.name", "BROKERS")
        },
        config: format!("{DEFAULT_CLOCKS}\n[probe]\nenabled = true\n"),
        faults: vec![fault],
    }
}

fn prepare(scene: &mut Scene) {
    for broker in ["1", "2", "3"] {
        scene.agent.wait_for_value("kafka.probe.up", &[("broker", broker)], |up| up == 1.0);
    }
    // The agents agree through this topic. If broker 3 led it, each of them would notify.
    let driver = scene.cluster.driver();
    wait_for("the topic of the summaries", || driver.has_topic(SUMMARIES));
    driver.reassign(SUMMARIES, 0, &[1, 2, 3]);
    wait_for("three replicas in sync", || driver.in_sync_replicas(SUMMARIES, 0).len() == 3);
    if driver.leader(SUMMARIES, 0) != Some(1) {
        driver.elect_preferred(SUMMARIES, 0);
    }
    scene.agent.wait_for_rounds(2);
}
