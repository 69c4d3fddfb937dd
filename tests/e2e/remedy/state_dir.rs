//! A hook is undone though the journal has turned read-only, and orders bear their sender's name.

use brokerguard::{
    daemon::control,
    remedy::{ActionsChange, ActionsCommand},
};

use super::*;

const READ_ONLY: &str = r#"mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@""#;

/// It has no Kafka listener, and so writes nothing to the shared cluster.
fn with_a_hook(mark: &std::path::Path) -> Guard {
    let jmx = Cluster::shared(KAFKA_4_4).node(1).jmx.toml();
    let hook = format!("command = ['/bin/touch', {mark:?}]\nundo = ['/bin/rm', '-f', {mark:?}]");
    let guard =
        Guard { agent: Agent::stopped(""), config: format!("{jmx}\n[remedy.hook.drain]\n{hook}") };
    guard.agent.install_plugin("probe.wasm", &probe("probe", "one"));
    guard
}

#[test]
fn a_hook_is_undone_from_a_journal_that_is_read_only() {
    let folder = Scratch::new("hook");
    let mark = folder.join("drained");
    let guard = with_a_hook(&mark);
    guard.wish("{ kind = 'run-hook', target.hook = 'drain' }");
    wait_for("the hook", || guard.actions(&["history"]).contains(" ran "));
    guard.kill();
    // So that only the journal tells of the hook, as after a reboot.
    fs::remove_dir_all(guard.agent.folder().join("run")).unwrap();
    assert!(mark.exists());

    guard.configure("enforce", "");
    let agent = guard.agent.command(&["run"]);
    // The lab's program is the agent only under that name, and a shell cannot pass it another.
    let program = folder.join(AGENT_NAME);
    std::os::unix::fs::symlink(agent.get_program(), &program).unwrap();
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", READ_ONLY]).arg(guard.agent.folder().join("state"));
    command.arg(program).args(agent.get_args());
    guard.agent.start_as(command);
    wait_for("the undo", || !mark.exists());
    let stuck = guard.agent.wait_for_firing("actions-stuck");
    assert_eq!(stuck.cause.as_deref(), Some("journal-unwritable"));
}

#[test]
fn an_order_bears_the_name_of_the_sockets_peer_whatever_it_claims() {
    let folder = Scratch::new("hook");
    let guard = with_a_hook(&folder.join("drained"));
    guard.wish("");
    let order = ActionsCommand::Change { change: ActionsChange::Pause, by: "somebody-else".into() };
    let by = control::actions(&guard.agent.socket(), order).unwrap().paused.unwrap().by;
    let user = run(Command::new("id").arg("-un"));
    assert!(by.contains(&format!("{}@", user.trim())), "{by}");
}
