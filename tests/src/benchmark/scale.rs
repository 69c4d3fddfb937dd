//! The agent on ten times the groups, and on ten times the partitions.

use super::{
    Options, Target,
    agent::{RunningAgent, Setup},
    measure::{self, Cost, Reader, spread},
    stage::{PARTITIONS_A_TOPIC, Stage},
};

const HEAD: &str = "| Partitions | Groups | Series | Round ms | Broker CPU ms | Own CPU ms \
                    | Resident MB |\n|---|---|---|---|---|---|---|";

struct Size {
    cost: Cost,
    round: f64,
    longest_round: f64,
}

pub(super) fn run(options: &Options) -> Vec<Target> {
    let mut stage = Stage::new(&options.kafka, 100);
    println!("\n{HEAD}");
    let [few_groups, many_groups, few_partitions] =
        [100, 1_000, 0].map(|groups| row(&stage, options, groups));
    stage.grow_to(1_000);
    let many_partitions = row(&stage, options, 0);

    let pairs =
        [("partitions", few_partitions, many_partitions), ("groups", few_groups, many_groups)];
    let targets = pairs.into_iter().flat_map(|(what, few, many)| {
        let resident = |size: &Size| size.cost.resident.expect("the agent's memory");
        [
            ("a round's time", many.round / few.round, 10.0),
            ("all CPU", many.cost.all_cpu() / few.cost.all_cpu(), 10.0),
            ("memory", resident(&many) / resident(&few), 10.0),
            ("the longest round, in its interval of 1 s", many.longest_round, 1.0),
        ]
        .map(|(figure, ratio, at_most)| {
            Target::new(format!("Ten times the {what}: {figure}"), ratio, at_most)
        })
    });
    targets.collect()
}

fn row(stage: &Stage, options: &Options, groups: usize) -> Size {
    stage.set_groups(groups);
    let (running, span) = (
        RunningAgent::start(stage, options, &options.binary, Setup::SameSeries),
        options.span() / 3,
    );
    running.warm_up();
    running.agent.process().freeze();
    let idle = measure::idle(stage, span * 3 / 2);
    running.agent.process().thaw();
    running.agent.wait_for_rounds(2);

    let skipped = running.skipped_rounds();
    let cost = Cost::measure(stage, &running, idle, span);
    let [_, round, longest_round] = spread(&running.round_times());
    // A round that is skipped shows that one between the samples took longer than the interval.
    let longest_round =
        if running.skipped_rounds() > skipped { f64::INFINITY } else { longest_round };
    let lags = running.agent.metrics("kafka.consumer_group.lag_sum").len();
    assert_eq!(lags, groups, "the agent has not read every group");
    let delivered = running.delivered();
    delivered.check("the agent", stage, true);
    println!(
        "| {} | {groups} | {} | {:.0} | {:.1} | {:.1} | {:.1} |",
        stage.topics * PARTITIONS_A_TOPIC,
        delivered.all,
        round * 1e3,
        cost.broker_cpu * 1e3,
        cost.own_cpu.unwrap_or_default() * 1e3,
        cost.resident.unwrap_or_default() / 1e6,
    );
    Size { cost, round, longest_round }
}
