//! Three real brokers with `[cluster]`, whose agents send to a webhook, Teams and PagerDuty.

use brokerguard_lab::*;

use super::services::{KEY, incidents, pagerduty_keys, wait_for_incidents};

const BROKERS: [u32; 3] = [1, 2, 3];
const HOOK: &str = "/hook";
const TEAMS: &str = "/teams";

/// The policies that are off would judge the machine that the test runs on.
fn config(sink: &Sink, node: &Node) -> String {
    format!(
        "[cluster]\nenabled = true\n\
         [[route]]\nwebhook_url = {:?}\nteams_url_file = 'teams.url'\n{}\
         [policy.replica-health]\nhold = '3s'\n\
         [policy.capacity]\nmode = 'off'\n\
         [policy.saturation]\nmode = 'off'\n\
         [kafka]\nbootstrap = '{}'\n{}",
        sink.url(HOOK),
        pagerduty_keys(sink),
        node.address(),
        node.jmx.toml(),
    )
}

/// Such as `firing broker-down`.
fn messages(sink: &Sink) -> Vec<String> {
    let outline = |Received { body, .. }: Received| {
        let rules = body["findings"].as_array().unwrap().iter().map(|it| &it["rule"]);
        let words = [&body["status"]].into_iter().chain(rules).map(|it| it.as_str().unwrap());
        words.collect::<Vec<_>>().join(" ")
    };
    sink.taken(HOOK).into_iter().map(outline).collect()
}

#[test]
fn a_rolling_restart_sends_no_message_and_a_kill_sends_one() {
    let sink = Sink::start();
    let cluster = Cluster::builder(KAFKA_4_4)
        .roles(&[Role::Broker, Role::Broker, Role::Broker, Role::Controller])
        .set("auto.leader.rebalance.enable", false)
        .start();
    let spread = Topic::new("orders").assignment(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    cluster.driver().create_topic(spread.set("min.insync.replicas", 2));
    let agents = BROKERS.map(|id| {
        let agent = Agent::stopped(&config(&sink, cluster.node(id)));
        agent.folder().write("pagerduty.key", KEY);
        agent.folder().write("teams.url", sink.url(TEAMS));
        agent.start();
        agent
    });
    let agent = |id: u32| &agents[id as usize - 1];
    let wait_until_healthy = || {
        for agent in &agents {
            agent.wait_for_value("kafka.partition.under_replicated", &[], |count| count == 0.0);
        }
    };
    let wait_for_survivors = |away: u32| {
        let survivors = BROKERS.into_iter().filter(|&id| id != away);
        let reports = survivors.map(|id| {
            wait_for("a survivor's report", || {
                agent(id).status().findings.into_iter().find(|it| {
                    it.is_live()
                        && &*it.rule == "under-replicated"
                        && it.labels.get("broker") == Some(&away.to_string())
                })
            })
        });
        reports.collect::<Vec<_>>()
    };
    wait_until_healthy();

    for id in BROKERS {
        let start = || agent(id).run(&["maintenance", "start", "--for", "30m"]);
        wait_until("the right to stop", start, |output| output.status.success());
        cluster.node(id).stop();
        assert!(wait_for_survivors(id).iter().all(|report| report.muted));
        cluster.node(id).start();
        wait_until_healthy();
        cluster.driver().elect_preferred("orders", id - 1);
        assert!(agent(id).run(&["maintenance", "end"]).status.success());
    }
    for agent in &agents {
        agent.wait_for_status("the findings to end", |it| {
            it.findings.iter().all(|finding| &*finding.policy != "replica-health")
        });
        assert!(agent.run(&["maintenance", "end", "--grace", "0s"]).status.success());
    }
    agent(1).wait_for_rounds(3);
    assert_eq!((messages(&sink), sink.taken(TEAMS).len(), incidents(&sink).len()), (vec![], 0, 0));

    cluster.node(3).kill();
    assert!(wait_for_survivors(3).iter().all(|report| !report.muted));
    // A survivor that knew of no other message would have sent its own by now.
    agent(1).wait_for_rounds(7);
    cluster.node(3).start();
    wait_for_incidents(&sink, &[false]);
    wait_until(
        "the end",
        || messages(&sink),
        |all| all.iter().any(|it| it.starts_with("resolved")),
    );
    agent(1).wait_for_rounds(3);
    assert_eq!(messages(&sink), ["firing broker-down", "resolved broker-down"]);
    assert_eq!(sink.wait_for(TEAMS, 2).len(), 2);
}
