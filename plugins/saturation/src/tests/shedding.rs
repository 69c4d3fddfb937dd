//! Shedding in a closed loop with 100 leaderships and the agent's steps.

use std::time::Duration;

use brokerguard_sdk::{ActionKind::ShedLeaders, testing::Outcome};

use super::*;
use crate::shedding::{FOLLOWED, INTAKE, LEADERS};

const IN: [(&str, &str); 1] = [("direction", "in")];

struct Site {
    bench: Broker,
    kind: &'static str,
    /// The handlers' time that all leaderships together would take.
    load: f64,
    /// For each second of that.
    bytes: f64,
    unreadable: Option<&'static str>,
}

impl Site {
    fn serving(kind: &'static str) -> Self {
        let mut site = Self { bench: healthy(), kind, load: 0.5, bytes: 100e6, unreadable: None };
        site.bench.enforce();
        assert!(site.run(minutes(20)).is_quiet());
        site
    }

    fn shed(&self) -> f64 {
        self.bench.in_force(ShedLeaders, []).unwrap_or_default()
    }

    fn run(&mut self, time: Duration) -> Outcome {
        let step = |_| {
            // The busiest go first.
            let kept = (1.0 - self.shed() / 100.0).powi(2);
            let (busy, leaders) = ((self.load * kept).min(1.0), 100.0 - self.shed());
            let [own, moved] = match self.kind {
                "Produce" => [busy, self.load * (1.0 - kept)].map(|load| load * self.bytes),
                _ => [kept, 1.0 - kept].map(|share| share * 1e6),
            };
            phase(&mut self.bench, self.kind, "local", busy / 100.0);
            self.bench.set(HANDLERS, [], 1.0 - busy).set(LEADERS, [], leaders);
            self.bench.ramp(INTAKE, IN, own).ramp(FOLLOWED, IN, 80e6 + moved);
            if let Some(name) = self.unreadable {
                self.bench.unreadable(name);
            }
            self.bench.step()
        };
        (0..time.as_secs() / 10).map(step).reduce(|_, last| last).unwrap()
    }
}

#[test]
fn shed_leaders_return_only_when_the_whole_load_fits() {
    for kind in ["Produce", "FetchConsumer"] {
        let mut site = Site::serving(kind);
        site.load = 0.69;
        assert!(site.run(hours(1)).is_quiet());

        site.load = 1.3;
        assert!(site.run(hours(2)).firing().is_empty());
        assert_eq!(site.shed(), 30.0, "{kind}");
        site.load = 0.9;
        site.run(hours(2));
        assert_eq!(site.shed(), 30.0, "{kind}: the broker is at ease only thanks to the others");

        site.load = 0.5;
        assert!(site.run(minutes(10)).is_quiet() && site.shed() == 0.0, "{kind}");
        site.run(hours(2));
        assert_eq!(site.bench.acted(), [ShedLeaders]);
    }
}

#[test]
fn a_broker_that_stays_saturated_sheds_at_most_half() {
    let mut site = Site::serving("Produce");
    site.load = 5.0;
    site.run(hours(12));
    assert_eq!((site.shed(), site.bench.acted()), (50.0, &[ShedLeaders][..]));
}

#[test]
fn a_load_that_has_grown_cheap_comes_back_at_the_retry() {
    let mut site = Site::serving("Produce");
    site.load = 1.0;
    site.run(hours(1));
    site.load = 0.2;
    site.bytes = 500e6;
    assert!(!site.run(hours(5)).wishes.is_empty());
    assert!(site.run(minutes(30)).is_quiet() && site.shed() == 0.0);
}

#[test]
fn a_restart_of_the_agent_gives_nothing_back_until_the_load_falls() {
    let mut site = Site::serving("Produce");
    site.load = 1.3;
    site.run(hours(1));
    site.bench.restart();
    site.run(hours(2));
    assert_eq!(site.shed(), 30.0);
    site.load = 0.3;
    assert!(site.run(minutes(10)).is_quiet());
    assert_eq!(site.bench.acted(), [ShedLeaders]);
}

#[test]
fn load_that_leaderships_do_not_cause_sheds_nothing() {
    let mut paused = Site::serving("Produce");
    paused.load = 1.0;
    paused.bench.ramp(GC, [("jvm.gc.name", "G1 Old Generation")], 0.9);
    assert_eq!(paused.run(hours(1)).firing(), ["handlers-saturated"]);

    let mut stormed = healthy();
    stormed.enforce().set(LEADERS, [], 100).set(HANDLERS, [], 0).run(hours(1));
    assert!(paused.bench.acted().is_empty() && stormed.acted().is_empty());
}

#[test]
fn a_load_that_cannot_be_read_has_not_gone() {
    for name in [INTAKE, FOLLOWED] {
        let mut site = Site::serving("Produce");
        site.load = 1.3;
        site.run(hours(1));
        site.unreadable = Some(name);
        site.run(hours(1));
        assert_eq!((site.shed(), site.bench.acted()), (30.0, &[ShedLeaders][..]), "{name}");
    }
}
