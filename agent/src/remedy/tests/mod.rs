//! The real gate, journal, lease table and reconciler, on simulated time and a simulated cluster.

mod actions;
mod cluster;
pub(super) mod disk;
mod fleet;
mod formats;
mod hooks;
mod journal;
mod leases;
mod mixed_releases;
pub(super) mod parsed;
mod schedules;
mod throttles;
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

fn verdict(mode: Mode, wishes: Vec<Wish>) -> Verdict {
    let rules = [Rule::new("r", Severity::Warning)].into();
    Verdict { policy: "p".into(), mode, rules, wishes, ..Verdict::default() }
}
