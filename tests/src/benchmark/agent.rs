//! The agent with its built-in policies, pushing to a real Collector.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path, thread, time::Duration};

use brokerguard::config::Config;

use super::{
    Options,
    measure::{Delivered, Reader},
    stage::Stage,
};
use crate::{Agent, Collector, Point, Security, wait_for};

const SAME_SERIES: &str = "interval = \"1s\"\nexport.partitions = [\"kafka.log.size\"]";
const WARM_UP: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setup {
    SameSeries,
    JmxAlone,
    Defaults,
}

pub(super) struct RunningAgent {
    pub agent: Agent,
    collector: Collector,
    warm_up: Duration,
}

impl RunningAgent {
    pub(super) fn start(stage: &Stage, options: &Options, binary: &Path, setup: Setup) -> Self {
        Self::start_with(stage, options, binary, setup, "")
    }

    /// `more` is added to its config.
    pub(super) fn start_with(
        stage: &Stage,
        options: &Options,
        binary: &Path,
        setup: Setup,
        more: &str,
    ) -> Self {
        let default = format!("interval = \"{:?}\"", Config::default().interval);
        let mut config = vec![if setup == Setup::Defaults { default } else { SAME_SERIES.into() }];
        config.extend((setup != Setup::JmxAlone).then(|| listener(stage)));
        config.push(more.into());
        let running = Self::launch(stage, Some(binary), &config.join("\n"));
        Self { warm_up: WARM_UP.min(options.span() * 2), ..running }
    }

    /// It has the default settings otherwise. Without a binary, it is the lab's own agent.
    pub(super) fn every(interval: Duration, stage: &Stage, binary: Option<&Path>) -> Self {
        Self::launch(stage, binary, &format!("interval = \"{interval:?}\"\n{}", listener(stage)))
    }

    fn launch(stage: &Stage, binary: Option<&Path>, config: &str) -> Self {
        let collector = Collector::stopped(Security::Plain);
        // Its file would take megabytes a second on the broker's disk, which slows the producer.
        fs::remove_file(collector.output_file()).expect("the Collector's file");
        symlink("/dev/null", collector.output_file()).expect("the Collector's file");
        collector.start();
        let (endpoint, jmx) = (collector.http_endpoint(), stage.node().jmx.toml());
        let mut agent = Agent::stopped(&format!("otlp.endpoint = \"{endpoint}\"\n{config}\n{jmx}"));
        if let Some(binary) = binary {
            // How much of a file is resident depends on how it came into the page cache.
            let copy = agent.folder().join("brokerguard");
            fs::copy(binary, &copy).expect("a copy of the agent");
            agent = agent.with_binary(&copy);
        }
        agent.start();
        agent.wait_for_status("its policies", |status| {
            !status.policies.is_empty() && status.policies.iter().all(|each| each.fuel > 0)
        });
        Self { agent, collector, warm_up: WARM_UP }
    }

    /// The mean of each round's evaluations, all policies together, since the start.
    pub(super) fn evaluation_time(&self) -> f64 {
        self.total("brokerguard.policy.time") / self.agent.status().rounds as f64
    }

    pub(super) fn skipped_rounds(&self) -> f64 {
        self.total("brokerguard.round.skipped")
    }

    /// Of the next few rounds.
    pub(super) fn round_times(&self) -> Vec<f64> {
        let times = (0..9).map(|_| {
            thread::sleep(Duration::from_secs(1));
            self.total("brokerguard.round.duration")
        });
        times.collect()
    }

    fn total(&self, name: &str) -> f64 {
        let series = self.agent.metrics(name);
        assert!(!series.is_empty(), "the agent has no {name}");
        series.iter().map(|each| each.value).sum()
    }
}

fn listener(stage: &Stage) -> String {
    format!("kafka.bootstrap = \"{}\"", stage.node().address())
}

impl Reader for RunningAgent {
    fn warm_up(&self) {
        thread::sleep(self.warm_up);
    }

    fn collect_for(&self, span: Duration) -> usize {
        let before = self.agent.status().rounds;
        thread::sleep(span);
        (self.agent.status().rounds - before) as usize
    }

    /// Only now does the Collector get a real file, which `forget` makes and opens.
    fn delivered(&self) -> Delivered {
        let status = self.agent.status();
        assert!(status.policies.iter().all(|each| each.error.is_none()), "{:?}", status.policies);
        self.collector.stop();
        fs::remove_file(self.collector.output_file()).expect("the Collector's link");
        self.collector.forget();
        self.collector.start();
        let round: Vec<Point> = wait_for("a whole round in the Collector", || {
            let points = self.collector.points();
            let times = Vec::from_iter(BTreeSet::from_iter(points.iter().map(|point| point.time)));
            let &[_, whole, _, ..] = &times[..] else { return None };
            Some(points.into_iter().filter(|point| point.time == whole).collect())
        });
        let named = |name: &'static str| round.iter().filter(move |point| point.name == name);
        let bytes_in = named("kafka.topic.io").filter(|it| it.attribute("direction") == Some("in"));
        Delivered {
            all: round.len(),
            partition_sizes: named("kafka.log.size").count(),
            topic_bytes_in: bytes_in.count(),
            group_lags: named("kafka.consumer_group.lag_sum").count(),
        }
    }

    fn pid(&self) -> Option<u32> {
        Some(self.agent.process().pid())
    }
}
