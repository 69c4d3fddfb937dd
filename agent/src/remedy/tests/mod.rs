//! The real gate, journal, fold and steward, on simulated time and a simulated cluster.

mod actions;
pub(super) mod drive;
mod fleet;
mod formats;
mod hooks;
mod leases;
mod link;
mod schedules;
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
    Wish { rule: "r".into(), kind: kind.into(), target, value, ..Wish::default() }
}

fn throttle(client: &str, rate: u64) -> Wish {
    wish("throttle-producer", &[("client_id", client)], rate)
}

fn verdict(mode: Mode, wishes: Vec<Wish>) -> Verdict {
    let rules = [Rule::new("r", Severity::Warning)].into();
    Verdict { policy: "p".into(), mode, rules, wishes, ..Verdict::default() }
}
