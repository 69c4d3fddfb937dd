//! Times the cluster view among many agents, and counts their traffic, on a real broker.
//!
//! One agent is real. Each of the others is a real exchange with its own connection, which reads
//! and writes at the default pace, and has a copy of the real agent's summary.

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use brokerguard::{
    cluster::{Exchange, Figures, LiveTopic, Own},
    config::Config,
    kafka::Client,
    model::{Alert, AlertState, Health, Muting, Summary},
    series::{Labels, WallTime},
};
use brokerguard_lab::{Agent, Cluster, KAFKA_4_4, json_of, wait_for};
use clap::Args;
use tokio::runtime::{Builder, Runtime};

const TIMINGS: usize = 10;

#[derive(Args)]
pub(crate) struct Options {
    /// How many agents, the real one included
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(i32).range(2..=1000))]
    agents: i32,
    /// The rounds for which the traffic is counted
    #[arg(long, default_value_t = 10)]
    rounds: u32,
    /// The real agent's binary, such as a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Go on until Ctrl-C, so that you can look at the view
    #[arg(long)]
    stay: bool,
}

struct Others {
    runtime: Runtime,
    interval: Duration,
    agents: Vec<(Summary, Exchange<LiveTopic>)>,
}

impl Others {
    /// The agents' rounds are spread over the interval.
    fn play(&mut self, rounds: u32) {
        let (started, count) = (Instant::now(), self.agents.len() as u32);
        for turn in 0..rounds * count {
            thread::sleep((self.interval * turn / count).saturating_sub(started.elapsed()));
            let (summary, exchange) = &mut self.agents[(turn % count) as usize];
            exchange.offer(Arc::new(Own::new(summary.clone(), None, &Figures::default())));
            self.runtime.block_on(exchange.step(true));
        }
    }
}

pub(crate) fn run(options: &Options) {
    let cluster = Cluster::builder(KAFKA_4_4).start();
    let (jmx, address) = (cluster.node(1).jmx.toml(), cluster.node(1).address());
    let mut agent = Agent::stopped(&format!(
        "interval = '10s'\n{jmx}\n[kafka]\nbootstrap = '{address}'\n[cluster]\nenabled = true"
    ));
    if let Some(binary) = &options.binary {
        agent = agent.with_binary(binary);
    }
    agent.start();
    agent.wait_for_rounds(1);
    let config = Config::load(&agent.folder().join("brokerguard.toml")).expect("a config");
    let mut others = others(&config, options.agents);

    // An agent slows its pace only once it has seen the others.
    others.play(7);
    let bytes = |direction| {
        let labels = [("topic", &*config.cluster.topic), ("direction", direction)];
        agent.value("kafka.topic.io", &labels).expect("the topic's traffic")
    };
    let before = ["in", "out"].map(bytes);
    others.play(options.rounds);
    let agent_seconds =
        f64::from(options.agents) * (config.interval * options.rounds).as_secs_f64();
    let [written, read] =
        [bytes("in") - before[0], bytes("out") - before[1]].map(|it| it / agent_seconds);
    println!("Each of {} agents writes {written:.0} B/s and reads {read:.0} B/s.", options.agents);

    println!("With nothing wrong, {}", time_the_view(&agent, options.agents));
    for (summary, _) in &mut others.agents {
        summary.health = Health::Warning;
        summary.findings = vec![lacks_a_replica()];
    }
    others.play(1);
    println!("With a finding on every node, {}", time_the_view(&agent, options.agents));
    agent.stop();
    let started = Instant::now();
    agent.start();
    wait_for("the whole view", || reporting(&agent) == options.agents);
    println!("An agent that starts has the whole view after {:.2?}.", started.elapsed());

    if options.stay {
        println!("Run: brokerguard top --cluster --socket {}", agent.socket().display());
        loop {
            others.play(1);
        }
    }
}

fn others(config: &Config, count: i32) -> Others {
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
    let exchange = || {
        let client = Client::with_failover(config.kafka.as_ref().expect("[kafka]"));
        let topic = LiveTopic::new(client, &config.cluster.topic, || WallTime::now().to_steady());
        Exchange::new(topic, config.interval, config.cluster.forget_after)
    };
    let mut reader = exchange();
    let real = wait_for("the real agent's summary", || {
        runtime.block_on(reader.step(true));
        reader.known().view(None, WallTime::now().to_steady()).summary_of(1).cloned()
    });
    let copy = |node_id| {
        let (host, findings) = (format!("kafka-{node_id}"), Vec::new());
        Summary { node_id, host, controller: false, health: Health::Ok, findings, ..real.clone() }
    };
    let agents = (2..=count).map(|node_id| (copy(node_id), exchange())).collect();
    Others { runtime, interval: config.interval, agents }
}

fn lacks_a_replica() -> Alert {
    Alert {
        policy: "replica-health".into(),
        rule: "under-replicated".into(),
        state: AlertState::Firing,
        labels: Labels::new([("broker", "1001")]),
        muting: Muting::Fleet,
        summary: "12 partitions led here lack a replica on broker 1001".into(),
        since: WallTime::now().to_steady(),
        ..Alert::default()
    }
}

fn reporting(agent: &Agent) -> i32 {
    let status = json_of(&agent.run(&["status", "--cluster", "--json"]));
    let nodes = status["nodes"].as_array().expect("nodes");
    nodes.iter().filter(|node| node["agent"] == "reporting").count() as i32
}

/// From the start of the command to its end.
fn time_the_view(agent: &Agent, agents: i32) -> String {
    let time = |_| {
        let started = Instant::now();
        assert!(agent.run(&["status", "--cluster"]).status.success());
        started.elapsed()
    };
    let mut times = Vec::from_iter((0..TIMINGS).map(time));
    assert_eq!(reporting(agent), agents);
    times.sort();
    let (median, longest) = (times[TIMINGS / 2], times[TIMINGS - 1]);
    format!("`status --cluster` takes {median:.0?}, and {longest:.0?} at most in {TIMINGS} runs.")
}
