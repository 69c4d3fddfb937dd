//! The policy author's loop. The two journeys follow `docs/write-a-policy.md` to the letter.

mod commands;
mod guide;
mod recording;

use std::{fs, sync::LazyLock};

use brokerguard_lab::*;
use guide::GuideUser;
use serde_json::json;

/// The topic that the guide shows, which both journeys watch.
static ORDERS: LazyLock<&Cluster> = LazyLock::new(|| {
    let cluster = Cluster::shared(KAFKA_4_1);
    cluster.driver().create_topic("orders");
    cluster
});

fn traffic(topic: &str) -> Background {
    ORDERS.driver().start_producer(Producer::to(topic).rate(50).size(1_000))
}

#[test]
fn a_rust_policy_goes_from_an_empty_folder_to_a_finding_on_a_real_broker() {
    let agent = Agent::beside(ORDERS.node(1), "");
    let mut user = GuideUser::new(&agent);
    // As in a team's own repository.
    user.write("Cargo.toml", "[workspace]\nmembers = []\n");
    user.follow(&["Start a project", "Test it in the real engine", "Change it"]);

    let shown = json_of(&user.run("brokerguard plugin inspect hot-topics.wasm --json"));
    let digest = brokerguard::files::digest(&fs::read(user.path("hot-topics.wasm")).unwrap());
    assert_eq!(
        [&shown["reads"], &shown["actions"], &shown["settings"], &shown["digest"]],
        [
            json!(["kafka.topic.io"]),
            json!(["throttle-producer"]),
            json!({"limit": "50MiB"}),
            json!(digest)
        ]
        .each_ref()
    );
    let flood = fs::read_to_string(user.path("scenarios/flood.toml")).unwrap();
    user.write("unlisted.toml", &flood.replace("batch-*", "other-*"));
    let refused = user.run("brokerguard plugin test hot-topics.wasm unlisted.toml --json");
    let failures = json_of(&refused)["scenarios"][0]["failures"].to_string();
    assert_eq!(refused.status.code(), Some(1));
    assert!(failures.contains("blocked: no [[remedy.throttleable]] lists"), "{failures}");

    let producer = traffic("orders");
    user.follow(&["Try it on real traffic", "Install it"]);
    producer.stop();
    recording::a_replay_finds_what_the_live_agent_found(&agent, &user.path("hot-topics.wasm"));
}

/// Compiling Python is slow, so this one component also tries the rest of the SDK.
#[test]
fn a_python_policy_goes_from_an_empty_folder_to_a_finding_on_a_real_broker() {
    let agent = Agent::beside(ORDERS.node(1), "");
    let mut user = GuideUser::new(&agent);
    let steps = guide::steps("The same in Python");
    let (start, rest) = steps.split_first().unwrap();
    assert!(user.run("brokerguard plugin sdk --lang python").status.success());
    user.take(start);
    let source = fs::read_to_string(user.path("policy.py")).unwrap();
    // Where pip would put it.
    let packages = ".venv/lib/python3.11/site-packages";
    fs::create_dir_all(user.path(packages)).unwrap();
    user.write(&format!("{packages}/installed.py"), "");
    user.write("survey.py", include_str!("authoring/survey.py"));
    let mixed_in =
        "import installed\nfrom survey import Survey\nclass Both(Survey, HotTopics): pass\n";
    user.write("policy.py", &(source + mixed_in));
    user.write("scenarios/survey.toml", include_str!("authoring/survey.toml"));
    for step in rest {
        user.take(step);
    }

    for (settings, message) in [
        ("limt = 1", "bad.toml:2: policy.hot-topics.settings.limt: unknown key \"limt\"; did you"),
        ("limit = 0", "bad.toml:2: policy.hot-topics.settings.limit: must be above 0"),
        ("survey = true, stumble = 'clock'", "it failed at 0s: OSError at survey.py:25: a policy"),
        ("survey = true, stumble = 'csv'", "at survey.py:27: a policy has no files"),
    ] {
        let expect = "[[expect]]\nat = '1m'\nquiet = true";
        user.write(
            "bad.toml",
            &format!("[policy.hot-topics]\nsettings = {{ {settings} }}\n{expect}"),
        );
        let output = user.run("brokerguard plugin test . bad.toml");
        assert!(String::from_utf8_lossy(&output.stdout).contains(message), "{output:?}");
    }

    let _producer = traffic("orders");
    user.follow(&["Try it on real traffic", "Install it"]);
}

#[test]
fn the_python_sdk_passes_its_own_tests() {
    let mut python = std::process::Command::new("python3");
    python.args(["-B", "-m", "unittest", "discover", "--start-directory", "tests"]);
    run(python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../sdk/python")));
}
