//! `cargo install --git`, as a user with no wasm target runs it.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use brokerguard_lab::*;

/// Fails any build for WebAssembly, as a machine without that target would.
const NO_WASM: &str =
    "#!/bin/sh\ncase \"$*\" in *'--target wasm32'*) exit 1 ;; esac\nexec \"$@\"\n";

#[test]
fn the_installed_binary_does_the_main_job_outside_the_checkout() {
    let home = Scratch::new("install");
    install(&home);

    let (cluster, collector) = (Cluster::shared(KAFKA_4_1), Collector::running(Security::Plain));
    let otlp = format!("[otlp]\nendpoint = '{}'", collector.http_endpoint());
    let agent = Agent::stopped(&format!("{otlp}\n{}", cluster.node(1).jmx.toml()));
    // An empty state folder, so that it compiles its policies itself.
    fs::create_dir(agent.folder().join("state")).unwrap();
    let mut command = Command::new(home.join("bin/brokerguard"));
    command
        .args(["run", "--config", "brokerguard.toml"])
        .current_dir(&**agent.folder())
        .env_clear();
    agent.start_as(command);
    agent.wait_for_status("the broker", |status| status.broker.up);

    cluster.driver().create_topic("installed");
    cluster.driver().produce("installed", 25);
    wait_for("the records", || {
        collector.latest("kafka.topic.message.count", &[("topic", "installed")]) == Some(25.0)
    });
    let judged = [("policy", "replica-health"), ("rule", "under-replicated")];
    wait_for("a verdict", || collector.latest("brokerguard.finding", &judged) == Some(0.0));
}

/// From a repository of the files as they are now, committed or not, which is gone afterwards.
fn install(home: &Scratch) {
    let (checkout, repository) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Scratch::new("repository"));
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(repository.join(".git")).arg("--work-tree").arg(&checkout);
        run(git
            .args([
                "-c",
                "user.name=lab",
                "-c",
                "user.email=lab@localhost",
                "-c",
                "commit.gpgsign=false",
            ])
            .args(arguments));
    };
    run(Command::new("git").args(["init", "--quiet"]).arg(&*repository));
    git(&["add", "--all"]);
    git(&["commit", "--quiet", "--no-verify", "--message", "Snapshot"]);

    let wrapper = home.write("no-wasm", NO_WASM);
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o700)).unwrap();
    // The tests' own target folder, to spare a second build of wasmtime.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "install",
        "--locked",
        "--debug",
        "--git",
        &format!("file://{}", repository.display()),
        "brokerguard",
    ]);
    cargo.arg("--root").arg(&**home).arg("--target-dir").arg(target).env("RUSTC_WRAPPER", wrapper);
    progress("cargo install");
    run(cargo.current_dir(&**home));
}
