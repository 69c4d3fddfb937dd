use brokerguard_lab::*;

use super::doctor::DoctorReport;

#[test]
fn copy_lag_is_exact_through_the_server_of_log_dirs_and_only_while_it_runs() {
    let cluster = Cluster::shared(KAFKA_4_4);
    let node = cluster.node(1);
    cluster.driver().create_topic(Topic::new("served").tiered().assignment(&[&[1]]));
    let folder = Scratch::new("log-dirs");
    let socket = folder.join("socket");
    let mut command = agent_command();
    command.arg("serve-log-dirs").arg("--socket").arg(&socket).args(&node.log_dirs);
    command.args(["--agent-user", run(std::process::Command::new("id").arg("-u")).trim()]);

    let agent = Agent::stopped(&format!(
        "log_dirs_socket = {socket:?}\n{}[kafka]\nbootstrap = \"{}\"\n",
        node.jmx.toml(),
        node.address()
    ));
    agent.start();
    agent.wait_for_status("the missing server to be named", |status| {
        status.warnings.iter().any(|warning| warning.contains("serve-log-dirs"))
    });
    DoctorReport::of(&agent).has("fail", "log-dirs", "serve-log-dirs");

    let _server = Process::spawn(command, &folder.join("server.log"));
    agent.wait_for_value("kafka.tiered.copy.lag.estimated", &[], |estimated| estimated == 0.0);
    agent.wait_for_value("kafka.tiered.copy.lag", &[("topic", "served")], |bytes| bytes == 0.0);
    DoctorReport::of(&agent).has("pass", "log-dirs", "can list");
}
