//! Starts each suite's cluster, and carries out its faults. One that fails does not end the others.

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{Mutex, OnceLock},
    thread,
    time::Duration,
};

use super::{
    Fault, List, Outcome, Scene, Suite, network,
    outcome::{Ending, Trial},
    recording,
    watch::Watch,
};
use crate::{Cluster, PATIENCE, locked};

/// This is how long a finding may take at the default clocks.
const DEFAULT_LIMIT: Duration = Duration::from_secs(120);

pub struct Plan {
    pub list: List,
    pub versions: Vec<String>,
    /// Names from the list. If there are none, all of it runs.
    pub only: Vec<String>,
    /// How many clusters run at once.
    pub jobs: usize,
    /// How long a finding may take to fire, and to resolve.
    pub limit: Duration,
    /// The folder that gets a recording of each incident that is found.
    pub record: Option<PathBuf>,
}

type Report<'a> = &'a (dyn Fn(&Fault, Trial) + Sync);

impl Plan {
    pub fn new(list: List, version: &str) -> Self {
        let versions = vec![version.into()];
        Self { list, versions, only: Vec::new(), jobs: 1, limit: PATIENCE, record: None }
    }

    /// Shows each outcome as it comes, and returns them all.
    pub fn run(&self, show: impl Fn(&Outcome) + Sync) -> Vec<Outcome> {
        let outcomes = Mutex::new(Vec::new());
        let run = |(suite, version): (&Suite, &String)| {
            let report = |fault: &Fault, trial| {
                let outcome = Outcome::new(fault, version, trial);
                show(&outcome);
                locked(&outcomes).push(outcome);
            };
            // A thread that has entered a network namespace must run no later suite.
            thread::scope(|scope| _ = scope.spawn(|| self.run_suite(suite, version, &report)));
        };
        let mut suites = self.list.suites();
        for Suite { faults, .. } in &mut suites {
            faults
                .retain(|it| self.only.is_empty() || self.only.iter().any(|name| name == it.name));
        }
        let each = suites.iter().flat_map(|suite| self.versions.iter().map(move |it| (suite, it)));
        let queue = Mutex::new(each);
        let next = || locked(&queue).next();
        thread::scope(|scope| {
            for _ in 0..self.jobs {
                scope.spawn(|| std::iter::from_fn(&next).for_each(&run));
            }
        });
        std::mem::take(&mut *locked(&outcomes))
    }

    fn run_suite(&self, suite: &Suite, version: &str, report: Report) {
        let mut faults = Vec::new();
        for fault in &suite.faults {
            match (fault.obstacle)() {
                Some(reason) => report(fault, Trial::Impossible(reason)),
                None => faults.push(*fault),
            }
        }
        if faults.is_empty() {
            return;
        }
        let start = || {
            // This may download Kafka, so it comes first.
            let cluster = (suite.cluster)(Cluster::builder(version)).stopped();
            if faults.iter().any(|fault| fault.own_network) {
                network::enter_new_namespace();
            }
            cluster.start();
            cluster
        };
        let cluster = match attempt(start) {
            Ok(cluster) => cluster,
            Err(why) => return faults.iter().for_each(|it| report(it, Trial::Broken(why.clone()))),
        };
        let (alone, together): (Vec<_>, Vec<_>) = faults.into_iter().partition(|it| it.alone);
        let waves = Vec::from_iter([&together[..]].into_iter().chain(alone.chunks(1)));
        for (number, faults) in (1..).zip(&waves) {
            let wave = Wave {
                plan: self,
                suite,
                cluster: &cluster,
                faults,
                is_last: number == waves.len(),
                watches: Default::default(),
            };
            thread::scope(|scope| {
                for fault in wave.faults {
                    let wave = &wave;
                    scope.spawn(move || wave.run(fault, report));
                }
            });
        }
    }
}

/// Faults that run at the same time. They get new agents, which remember no earlier fault.
struct Wave<'a> {
    plan: &'a Plan,
    suite: &'a Suite,
    cluster: &'a Cluster,
    faults: &'a [Fault],
    is_last: bool,
    /// With `[kafka]`, and with JMX alone.
    watches: [OnceLock<Watch>; 2],
}

impl Wave<'_> {
    fn run(&self, fault: &Fault, report: Report) {
        let records = self.plan.record.is_some();
        let start = || Watch::start(self.cluster, &self.suite.config, fault, records);
        let watch = match attempt(|| self.watches[usize::from(fault.jmx_alone)].get_or_init(start))
        {
            Ok(watch) => watch,
            Err(why) => return report(fault, Trial::Broken(why)),
        };
        let mut scene = Scene {
            cluster: self.cluster,
            agent: &watch.agent,
            topic: fault.name,
            clients: Vec::new(),
            transaction: None,
            stall: None,
            process: None,
            held: Vec::new(),
        };
        let trial = attempt(|| self.carry_out(fault, watch, &mut scene));
        report(fault, trial.unwrap_or_else(Trial::Broken));
        // An incident is healed only for the sake of the next one.
        if self.plan.list == List::Incidents && !self.is_last {
            let _ = attempt(|| (fault.heal)(&mut scene));
        }
    }

    fn carry_out(&self, fault: &Fault, watch: &Watch, scene: &mut Scene) -> Trial {
        let Plan { list, limit, record, .. } = self.plan;
        let limit = if fault.default_clocks { DEFAULT_LIMIT } else { *limit };
        (fault.prepare)(scene);
        if *list == List::Incidents {
            watch.check_not_found_yet(fault);
        }
        (fault.inject)(scene);
        let seen = watch.wait_for_finding(fault, limit);
        if *list == List::Faults {
            (fault.heal)(scene);
            let resolved = watch.wait_for_recovery(fault, limit) && !seen.found.is_empty();
            return Trial::Done(seen, Ending::Resolved(resolved));
        }
        let sent = watch.wait_for_notifications(|alert| fault.answers_for(alert, self.faults));
        if let (Some(folder), Some(_)) = (record, seen.detected) {
            let file = folder.join(format!("{}-{}.rec", fault.name, self.cluster.version()));
            let config = &self.suite.config;
            // The panic says what is wrong with the recording. The score stands without it.
            let _ = attempt(|| recording::save(fault, &watch.recording(), config, &file));
        }
        Trial::Done(seen, Ending::Notified(sent))
    }
}

/// The error is the first line of a panic. The panic itself has printed the rest.
fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        format!("{:.300}", text.and_then(|text| text.lines().next()).unwrap_or("a panic"))
    })
}
