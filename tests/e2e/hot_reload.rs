//! Plugins that change under a running agent.

use std::{fs, thread};

use brokerguard::model::PolicyState;
use brokerguard_lab::*;

use crate::sandbox::probe;

/// What the probe reads, from a bean that every JVM has.
pub(crate) const INPUT: &str = "[[bean]]\nname = 'test.input'\npattern = 'java.lang:type=Threading'\nattribute = 'ThreadCount'";
const OBSERVED: &str = "[policy.probe]\nmode = 'observe'";

fn wait_for_verdict(agent: &Agent, version: &str) {
    let verdict = || agent.firing("first").map(|alert| alert.summary);
    wait_until(&format!("the verdict of {version}"), verdict, |summary| {
        summary.as_deref() == Some(version)
    });
}

#[test]
fn the_verdict_follows_the_last_file_that_loaded() {
    for version in [KAFKA_4_1, KAFKA_4_4] {
        // With rounds an hour apart, only the change itself can bring a new verdict.
        let config = format!("interval = '1h'\n{INPUT}\n{OBSERVED}\n[policy.agent]\nhold = '0s'");
        let agent = Agent::beside(Cluster::shared(version).node(1), &config);
        assert!(agent.status().broker.up && !agent.folder().join("plugins").exists());

        let path = agent.install_plugin("probe.wasm", &probe("probe", "one"));
        wait_for_verdict(&agent, "one");
        let since = agent.firing("first").unwrap().since;
        agent.install_plugin("probe.wasm", &probe("probe", "two"));
        wait_for_verdict(&agent, "two");

        let third = probe("probe", "three");
        fs::write(&path, &third[..third.len() / 2]).unwrap();
        let alert = agent.wait_for_firing("policy-failed");
        assert!(
            alert.summary.contains("probe.wasm") && alert.cause.as_deref() == Some("not-reloaded"),
            "{alert:?}"
        );
        let status =
            agent.status().policies.into_iter().find(|each| &*each.name == "probe").unwrap();
        assert_eq!((status.state, status.version.as_deref()), (PolicyState::Active, Some("two")));
        assert_eq!(agent.firing("first").unwrap().summary, "two");

        fs::write(&path, &third).unwrap();
        wait_for_verdict(&agent, "three");
        agent.wait_for_resolved("policy-failed");
        assert_eq!(agent.firing("first").unwrap().since, since);
        assert_eq!(
            agent.log().matches("firing critical probe/first").count(),
            1,
            "{}",
            agent.log()
        );

        fs::remove_file(&path).unwrap();
        agent.wait_for_resolved("first");
        assert!(agent.log().contains("withdrawn probe/first"), "{}", agent.log());
    }
}

#[test]
fn a_plugin_that_keeps_failing_is_quarantined_without_stopping_the_others() {
    let port = JmxPort::new(JmxSetup::default());
    let config = format!(
        "{INPUT}\n{OBSERVED}\nsettings.do = 'trap'\n[policy_defaults]\nhold = '0s'\n{}",
        port.toml()
    );
    let agent = Agent::running(&config);
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    wait_for("the quarantine", || {
        agent.firing("policy-failed").is_some_and(|it| it.cause.as_deref() == Some("quarantined"))
    });
    assert!(agent.status().undecided.iter().any(|each| &*each.policy == "probe"));
    agent.wait_for_firing("broker-down");
}

#[test]
fn a_wish_is_exported_from_proposal_to_end() {
    let collector = Collector::running(Security::Plain);
    let rest = format!(
        "[remedy.hook.0]\ncommand = ['/bin/true']\n[otlp]\nendpoint = '{}'\n{}",
        collector.http_endpoint(),
        JmxPort::new(JmxSetup::default()).toml()
    );
    let agent = Agent::running(&format!(
        "{INPUT}\n{OBSERVED}\nsettings = {{ do = 'wishes', n = 1 }}\n{rest}"
    ));
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    let action =
        agent.wait_for_status("a proposal", |status| !status.actions.is_empty()).actions.remove(0);
    assert_eq!(action.obstacle.as_deref(), Some("policy.probe.allow does not list run-hook"));
    let proposed = [("kind", "run-hook"), ("state", "proposed")];
    wait_for("its series", || collector.latest("brokerguard.action", &proposed) == Some(1.0));

    agent.configure(&format!("{INPUT}\n{OBSERVED}\n{rest}"));
    let states = || {
        let events =
            collector.events().into_iter().filter(|event| event.name == "brokerguard.action");
        events
            .map(|event| format!("{} {}", event.attributes["state"], event.attributes["id"]))
            .collect::<Vec<_>>()
    };
    wait_until("both events", states, |seen| {
        *seen == ["proposed", "ended"].map(|state| format!("{state} {}", action.id))
    });
}

#[test]
fn five_hundred_reloads_under_load_do_not_disturb_the_agent() {
    let (cluster, collector) = (Cluster::shared(KAFKA_4_1), Collector::running(Security::Plain));
    cluster.driver().create_topic("reloaded");
    let _traffic = cluster.driver().start_producer("reloaded");
    let config = format!("{INPUT}\n{OBSERVED}\n[otlp]\nendpoint = '{}'", collector.http_endpoint());
    let agent = Agent::beside(cluster.node(1), &config);
    let versions = [probe("probe", "even"), probe("probe", "odd")];
    let loads = || agent.log().matches("loaded probe").count();
    let reload = |count: usize| {
        agent.install_plugin("probe.wasm", &versions[count % 2]);
        wait_for("the plugin to load", || loads() > count);
    };
    reload(0);
    wait_for_verdict(&agent, "even");

    let [before, after] = thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            [1..=100, 101..=500].map(|counts| {
                for count in counts {
                    reload(count);
                }
                agent.wait_for_rounds(1);
                agent.process().own_memory()
            })
        });
        while !reloading.is_finished() {
            assert!(agent.firing("first").is_some(), "a round went without the plugin");
            agent.wait_for_rounds(0);
        }
        reloading.join().unwrap_or_else(|_| panic!("{}", agent.log()))
    });
    progress(format_args!("own memory after 100 reloads {before}, after 500 {after}"));
    assert!(after - before < 4e6, "from {before} to {after}");

    let rounds = agent.status().rounds as usize;
    let evaluated = || collector.points_of("brokerguard.finding", &[("rule", "first")]);
    wait_for("every round to arrive", || {
        collector.points_of("kafka.broker.up", &[]).len() >= rounds
    });
    let since_loaded = collector.points_of("kafka.broker.up", &[]);
    let (evaluated, last) = (evaluated(), since_loaded[rounds - 1].time);
    for round in since_loaded.iter().filter(|up| (evaluated[0].time..last).contains(&up.time)) {
        assert!(
            evaluated.iter().any(|point| point.time == round.time && point.value == 1.0),
            "{round:?}"
        );
    }
    assert_eq!(agent.log().matches("firing critical probe/first").count(), 1);
}
