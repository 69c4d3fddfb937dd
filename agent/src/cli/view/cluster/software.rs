//! Who runs which version and policies: what most nodes run, and then how the others differ.

use brokerguard_sdk::human;
use ratatui::style::Style;

use super::named;
use crate::{
    cli::view::{
        Extent, ViewOptions,
        fit::{Block, Rank, Section},
        summary::{DETAIL, ITEM, heading, list},
    },
    cluster::Software,
    model::{PeerPolicy, PolicyState},
};

pub(super) fn section(all: &[Software], options: ViewOptions) -> Section {
    let Some((usual, others)) = all.split_first() else { return Section::default() };
    let running = usual.policies.iter().filter(|it| it.state != PolicyState::Off).count();
    let policies = if running == 1 { "1 policy".into() } else { format!("{running} policies") };
    let text = format!(
        "{}: brokerguard {}, {}, {policies}",
        named(&usual.nodes, options),
        usual.version,
        kafka(usual)
    );
    let mut blocks = vec![options.paragraph(Rank::FirstRow, &text, ITEM, Style::new())];
    if options.extent == Extent::All {
        let line = |it| options.paragraph(Rank::Rest(0), &policy(it), DETAIL, Style::new().dim());
        blocks.extend(usual.policies.iter().map(|it| Block { is_item: false, ..line(it) }));
    }
    for (index, other) in others.iter().enumerate() {
        let text =
            format!("{}: {}", named(&other.nodes, options), differences(usual, other).join("; "));
        let rank = if index < 2 { Rank::MoreProblems } else { Rank::MoreRows(index) };
        blocks.push(options.paragraph(rank, &text, ITEM, Style::new().yellow()));
    }
    let note = match others.iter().map(|it| it.nodes.len()).sum::<usize>() {
        0 if usual.nodes.len() > 1 => "the same on all that report".into(),
        0 => String::new(),
        count => format!("different on {}", human::count(count as f64, "node")),
    };
    list(heading("Versions", &note), blocks)
}

fn kafka(software: &Software) -> String {
    format!("Kafka {}", software.kafka_version.as_deref().unwrap_or("unknown"))
}

/// Such as `capacity 1.2.0 (0a1b2c3d) observe`.
fn policy(policy: &PeerPolicy) -> String {
    let version = policy.version.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
    let digest = policy.digest.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{}{version}{digest} {}", policy.name, state(policy))
}

fn state(policy: &PeerPolicy) -> String {
    if policy.state == PolicyState::Active {
        policy.mode.to_string()
    } else {
        policy.state.to_string()
    }
}

fn differences(usual: &Software, other: &Software) -> Vec<String> {
    let mut differences = Vec::new();
    let is_other_release = other.version != usual.version;
    if is_other_release {
        differences.push(format!("brokerguard {}", other.version));
    }
    if other.kafka_version != usual.kafka_version {
        differences.push(kafka(other));
    }
    let mut rebuilt = 0;
    for own in other.policies.iter().filter(|own| !usual.policies.contains(own)) {
        match usual.policies.iter().find(|it| it.name == own.name) {
            None => differences.push(format!("also {}", policy(own))),
            Some(it) if it.digest == own.digest || own.digest.is_none() => {
                differences.push(format!("{} {} (not {})", own.name, state(own), state(it)));
            }
            // Each release has other builds of the built-in policies, and a list of them says little.
            Some(it) if is_other_release && state(it) == state(own) => rebuilt += 1,
            Some(_) => differences.push(policy(own)),
        }
    }
    let lacking =
        usual.policies.iter().filter(|it| other.policies.iter().all(|own| own.name != it.name));
    differences.extend(lacking.map(|it| format!("no {}", it.name)));
    if rebuilt > 0 {
        differences.push(format!("other builds of {rebuilt} of the policies"));
    }
    differences
}
