//! Whether a run passed, from its samples and its faults alone.

use std::fmt::{self, Display};

use crate::{
    rig::Checked,
    sample::Sample,
    schedule::{Attempt, Outcome},
};

/// Its name, how to read it, and how much it may grow.
type Measure = (&'static str, fn(&Sample) -> u64, u64);

const OF_AN_AGENT: [Measure; 4] = [
    ("resident KiB", |it| it.resident_kib, 3072),
    ("anonymous KiB", |it| it.anonymous_kib, 2048),
    ("descriptors", |it| it.descriptors, 3),
    ("threads", |it| it.threads, 1),
];
/// A broker starts and ends threads of its own as leaders move.
const OF_A_BROKER: [Measure; 2] = [
    ("broker threads", |it| it.broker_threads, 8),
    ("broker RMI threads", |it| it.broker_rmi_threads, 1),
];
const MOST_RMI_THREADS: u64 = 24;
/// Seconds: twice what the deadlines of a round add up to beside a frozen broker.
const LONGEST_ROUND: u64 = 30;
/// Seconds. A JVM keeps a session that was abandoned during a freeze for two minutes.
const SETTLING: u64 = 150;
const FEWEST_SAMPLES: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    rows: Vec<String>,
    pub failures: Vec<String>,
}

impl Verdict {
    /// The samples of each node, from node 1 on.
    pub(crate) fn of_samples(&mut self, nodes: &[Vec<Sample>]) {
        self.row("", (1..=nodes.len()).map(|id| format!("node {id}")));
        self.of_each(nodes, "rounds / seconds", rounds);
        self.of_each(nodes, "longest stall, s", stall);
        for measure in OF_AN_AGENT {
            self.of_each(nodes, measure.0, |samples| match Drift::of(samples, measure) {
                Some(drift) => drift.cell(),
                None => ("-".into(), Some("too few samples; run it for longer".into())),
            });
        }
        self.of_each(nodes, "peak resident KiB", |it| {
            (peak(it, |it| it.resident_kib).to_string(), None)
        });
        self.of_each(nodes, "JVM lives judged", |it| (lives(it).len().to_string(), None));
        if nodes.iter().all(|samples| lives(samples).is_empty()) {
            self.failures.push("no JVM was up for long enough to be judged".into());
        }
        for measure in OF_A_BROKER {
            self.of_each(nodes, measure.0, |samples| {
                let drifts = lives(samples).into_iter().flat_map(|life| Drift::of(&life, measure));
                drifts.max_by_key(Drift::growth).map_or(("-".into(), None), Drift::cell)
            });
        }
        self.of_each(nodes, "peak broker RMI threads", |samples| {
            let peak = peak(samples, |it| it.broker_rmi_threads);
            let is_wrong = !(1..=MOST_RMI_THREADS).contains(&peak);
            (peak.to_string(), is_wrong.then(|| format!("{peak}, not 1 to {MOST_RMI_THREADS}")))
        });
    }

    pub(crate) fn of_faults<'a>(&mut self, names: impl Iterator<Item = &'a str>, all: &[Attempt]) {
        self.rows.push(String::new());
        self.row("", ["passed / tried", "under an action"]);
        for name in names {
            let tried = Vec::from_iter(all.iter().filter(|it| it.fault == name));
            let passed = tried.iter().filter(|it| it.outcome == Outcome::Passed).count();
            let under_action = tried.iter().filter(|it| it.under_action).count();
            self.row(name, [format!("{passed} / {}", tried.len()), under_action.to_string()]);
            for Attempt { at, outcome, .. } in &tried {
                if let Outcome::Failed(why) = outcome {
                    self.failures.push(format!("{name}, at {at}s: {why}"));
                }
            }
            if passed * 2 <= tried.len() {
                let tried = tried.len();
                self.failures.push(format!("{name}: {passed} of {tried} passed; see faults.log"));
            }
        }
        if !all.iter().any(|it| it.under_action && it.fault.starts_with("broker")) {
            self.failures.push("no broker failed while an action was in force".into());
        }
    }

    pub(crate) fn of_the_end(&mut self, end: Checked) {
        self.rows.push(String::new());
        self.row("nothing left behind", [if end.is_ok() { "yes" } else { "no" }]);
        self.failures.extend(end.err().map(|why| format!("at the end: {why}")));
    }

    fn of_each(&mut self, nodes: &[Vec<Sample>], name: &str, judge: impl Fn(&[Sample]) -> Cell) {
        let (texts, faults): (Vec<_>, Vec<_>) = nodes.iter().map(|samples| judge(samples)).unzip();
        self.row(name, texts);
        for (fault, id) in faults.into_iter().zip(1..) {
            self.failures.extend(fault.map(|fault| format!("node {id}, {name}: {fault}")));
        }
    }

    fn row(&mut self, name: &str, cells: impl IntoIterator<Item = impl Display>) {
        let cells = String::from_iter(cells.into_iter().map(|cell| format!("{cell:>17}")));
        self.rows.push(format!("{name:<27}{cells}"));
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "FAILED {failure}"))?;
        if self.failures.is_empty() { writeln!(f, "PASSED") } else { Ok(()) }
    }
}

/// What the table shows, and what is wrong with it.
type Cell = (String, Option<String>);

/// The medians of the second quarter and of the last. The first is for warming up, and a median
/// overlooks what a fault takes and gives back.
struct Drift {
    early: u64,
    late: u64,
    allowed: u64,
}

impl Drift {
    fn of(samples: &[Sample], (_, read, allowed): Measure) -> Option<Self> {
        let quarter = samples.len() / 4;
        let median = |from: usize| {
            let mut values = Vec::from_iter(samples[from..from + quarter].iter().map(read));
            *values.select_nth_unstable(quarter / 2).1
        };
        (samples.len() >= FEWEST_SAMPLES).then(|| Self {
            early: median(quarter),
            late: median(samples.len() - quarter),
            allowed,
        })
    }

    fn growth(&self) -> i64 {
        self.late as i64 - self.early as i64
    }

    fn cell(self) -> Cell {
        let Self { early, late, allowed } = self;
        let fault = format!("grew from {early} to {late}, which is more than {allowed}");
        (format!("{early} -> {late}"), (late > early + allowed).then_some(fault))
    }
}

fn rounds(samples: &[Sample]) -> Cell {
    let (rounds, seconds) = (peak(samples, |it| it.rounds), peak(samples, |it| it.second));
    let fault = format!("only {rounds} rounds in {seconds}s");
    (format!("{rounds} / {seconds}"), (rounds * 2 < seconds).then_some(fault))
}

/// The longest time in which no round was seen to end.
fn stall(samples: &[Sample]) -> Cell {
    let (mut advanced, mut longest, mut from) = (Sample::default(), 0, 0);
    for sample in samples {
        if sample.rounds > advanced.rounds {
            advanced = *sample;
        } else if sample.second - advanced.second > longest {
            (longest, from) = (sample.second - advanced.second, advanced.second);
        }
    }
    let fault = format!("no round ended for {longest}s, from {from}s on");
    (longest.to_string(), (longest > LONGEST_ROUND).then_some(fault))
}

fn peak(samples: &[Sample], read: fn(&Sample) -> u64) -> u64 {
    samples.iter().map(read).max().unwrap_or(0)
}

/// Of each JVM that has enough of them, the samples for which it had been up for a while.
fn lives(samples: &[Sample]) -> Vec<Vec<Sample>> {
    let settled = |life: &[Sample]| {
        let mut disturbed = life[0].second;
        Vec::from_iter(life.iter().copied().filter(|sample| {
            if !sample.broker_up {
                disturbed = sample.second;
            }
            sample.second - disturbed >= SETTLING
        }))
    };
    let lives = samples.chunk_by(|a, b| a.broker_pid == b.broker_pid).map(settled);
    lives.filter(|life| life.len() >= FEWEST_SAMPLES).collect()
}
