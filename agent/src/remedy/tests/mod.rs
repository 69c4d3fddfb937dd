//! The real gate, journal, lease table and reconciler, on simulated time and a simulated cluster.

mod actions;
mod cluster;
mod demotions;
pub(super) mod disk;
mod extensions;
mod fleet;
mod formats;
mod hooks;
mod irreversible;
mod journal;
mod leases;
mod mixed_releases;
pub(super) mod parsed;
mod schedules;
mod throttles;
mod topic;
mod transactions;
mod wishes;
pub(super) mod world;

use crate::{
    config::Config,
    model::{Mode, Rule, Severity, Verdict, Wish},
    series::Labels,
};

fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

fn wish(kind: &str, target: &[(&str, &str)], value: u64) -> Wish {
    let (target, value) = (Labels::new(target.iter().copied()), Some(value as f64));
    Wish { value, ..Wish::new("r".into(), kind.parse().unwrap(), target) }
}

fn throttle(client: &str, rate: u64) -> Wish {
    wish("throttle-producer", &[("client_id", client)], rate)
}

fn demote(percent: u64) -> Wish {
    Wish { data: Labels::new([("successors", "1,2,3")]), ..wish("demote-broker", &[], percent) }
}

fn extend(group: &str) -> Wish {
    wish("extend-retention", &[("group", group), ("topic", "orders")], 0)
}

fn clear_throttle() -> Wish {
    wish("clear-replication-throttle", &[], 0)
}

fn abort() -> Wish {
    wish("abort-transaction", &[("topic", "orders"), ("partition", "0"), ("start_offset", "7")], 0)
}

fn verdict(mode: Mode, wishes: Vec<Wish>) -> Verdict {
    let rules = [Rule::new("r", Severity::Warning)].into();
    Verdict { policy: "p".into(), mode, rules, wishes, ..Verdict::default() }
}
