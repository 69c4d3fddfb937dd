//! Two builds of the agent at the same time on one broker, so that the machine's noise hits both.

use std::{fs, path::Path, thread};

use super::{
    Options, Target,
    agent::{RunningAgent, Setup},
    compare::TOPICS,
    measure::{Reader, resident_bytes, thread_cpu_seconds},
    stage::Stage,
};
use crate::Scratch;

const MOST_GROWTH: f64 = 1.1;

pub(super) fn run(options: &Options, earlier: &Path) -> Vec<Target> {
    let stage = Stage::new(&options.kafka, TOPICS);
    let setups = [("every partition's size", Setup::SameSeries), ("the defaults", Setup::Defaults)];
    // How much of a file is resident depends on how it came into the page cache, so both are copied.
    let folder = Scratch::new("builds");
    let builds = [("earlier", earlier), ("this", &options.binary)].map(|(name, binary)| {
        fs::copy(binary, folder.join(name)).expect("a copy of the agent");
        folder.join(name)
    });
    let pairs = setups.map(|(_, setup)| {
        builds.each_ref().map(|binary| RunningAgent::start(&stage, options, binary, setup))
    });
    pairs[0][0].warm_up();
    let before = pairs.each_ref().map(|pair| pair.each_ref().map(cpu_and_rounds));
    thread::sleep(options.span() * 9);

    println!("| Setup | Build | Own CPU ms | Resident MB |\n|---|---|---|---|");
    let mut targets = Vec::new();
    for (((name, _), pair), before) in setups.iter().zip(&pairs).zip(before) {
        let [old, new] = [(0, "earlier"), (1, "this")].map(|(index, build)| {
            let (cpu, rounds) = cpu_and_rounds(&pair[index]);
            let cpu = (cpu - before[index].0) / (rounds - before[index].1);
            let resident = resident_bytes(pair[index].agent.process().pid());
            println!("| {name} | {build} | {:.1} | {:.1} |", cpu * 1e3, resident / 1e6);
            [cpu, resident]
        });
        for (index, figure) in ["Own CPU", "Resident memory"].into_iter().enumerate() {
            let figure = format!("{figure} with {name}, to the earlier build's");
            targets.push(Target::new(figure, new[index] / old[index], MOST_GROWTH));
        }
    }
    targets
}

/// The scheduler counts in nanoseconds. Clock ticks are too coarse for a round every 10 s.
fn cpu_and_rounds(running: &RunningAgent) -> (f64, f64) {
    let rounds = running.agent.status().rounds;
    (thread_cpu_seconds(running.agent.process().pid(), |_| true), rounds as f64)
}
