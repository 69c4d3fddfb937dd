//! `broker-slow` on a real broker. `scripts/incidents` has its other causes, at the default clocks.

use std::{thread, time::Duration};

use brokerguard_lab::*;

const RULE: &str = "broker-slow";
const CONFIG: &str = "[policy.saturation.settings]\nwarm_up = '0s'\n\
    [policy.saturation.rule.broker-slow]\nwindow = '12s'\nhold = '2s'";

/// Stops the process for 1.4 seconds in every 1.7, while `work` runs.
fn while_stalling<T: Send>(process: &Process, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            process.signal(Signal::STOP);
            thread::sleep(Duration::from_millis(1_400));
            process.thaw();
            thread::sleep(Duration::from_millis(300));
        }
        work.join().unwrap()
    })
}

#[test]
fn a_broker_that_stalls_again_and_again_is_slow_but_not_after_one_pause_or_a_stalled_agent() {
    let cluster = Cluster::builder(KAFKA_4_4).start();
    let (node, driver) = (cluster.node(1), cluster.driver());
    driver.create_topic("orders");
    let _producer = driver.start_producer(Producer::to("orders").rate(20));
    let agent = Agent::beside(node, CONFIG);
    agent.wait_for_value("kafka.broker.slow", &[], |slow| slow == 0.0);
    agent.wait_for_value("system.cpu.time", &[("mode", "busy")], |seconds| seconds > 0.0);
    for name in ["kafka.disk.read", "system.network.packet.dropped", "kafka.broker.work.time"] {
        agent.wait_for_value(name, &[], |value| value >= 0.0);
    }

    while_stalling(&agent.process(), || agent.wait_for_rounds(8));
    assert!(agent.firing(RULE).is_none(), "{}", agent.log());
    node.freeze();
    thread::sleep(Duration::from_secs(4));
    node.thaw();
    agent.wait_for_rounds(4);
    assert!(agent.firing(RULE).is_none(), "{}", agent.log());

    let slow = while_stalling(&node.process(), || {
        agent.wait_for_value("kafka.request_thread.cpu.waiting", &[], |threads| threads >= 0.0);
        wait_for("the cause", || {
            agent.firing(RULE).filter(|it| it.cause.as_deref() == Some("process-stalled"))
        })
    });
    assert_eq!(slow.labels.get("broker"), Some("1"));
    assert!(slow.summary.contains("to answer a call that needs no work"), "{}", slow.summary);
    agent.wait_for_resolved(RULE);
}
