use std::thread;

use brokerguard_lab::{
    remedies::{Clocks, demotion, irreversible, retention},
    *,
};

use crate::setup::{as_restricted_user, with_acls};

#[test]
fn a_slow_broker_is_demoted_and_its_leaderships_return() {
    demotion::play(KAFKA_4_4, Clocks::Short);
}

/// The agents have only the ACLs that the manual lists.
#[test]
fn unread_data_is_kept_and_what_cannot_be_undone_waits_for_approval() {
    let cluster = irreversible::allow_hanging(with_acls(Cluster::builder(KAFKA_4_1))).start();
    for (operations, resource, name) in [
        (
            &["DESCRIBE", "DESCRIBE_CONFIGS", "ALTER", "ALTER_CONFIGS"][..],
            "CLUSTER",
            "kafka-cluster",
        ),
        (&["DESCRIBE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS", "READ"], "TOPIC", "*"),
        (&["DESCRIBE"], "GROUP", "*"),
        (&["DESCRIBE"], "TRANSACTIONAL_ID", "*"),
        (&["CREATE", "WRITE", "DELETE"], "TOPIC", "__brokerguard_leases"),
    ] {
        operations.iter().for_each(|it| cluster.driver().allow("User:agent", it, resource, name));
    }
    let (node, folder) = (cluster.node(1), Scratch::new("login"));
    let kafka = as_restricted_user(node, &folder);
    let agent = |config: String| Agent::with_jmx_alone(node, &format!("{config}\n{kafka}"));
    thread::scope(|scope| {
        scope.spawn(|| {
            retention::play(&cluster, &agent(retention::config(Clocks::Short)), Clocks::Short)
        });
        let agent = agent(irreversible::config(Clocks::Short));
        let doctor = String::from_utf8(agent.run(&["doctor"]).stdout).unwrap();
        assert!(doctor.contains("has the grants for abort-transaction"), "{doctor}");
        irreversible::clear_throttle(&cluster, &agent, Clocks::Short);
        irreversible::abort_transaction(&cluster, &agent, Clocks::Short);
    });
}
