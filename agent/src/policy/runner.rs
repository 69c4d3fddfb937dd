//! The running policies, and what each keeps from round to round.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use super::{
    CallError, Evidence, Plugin, PolicySet, limits,
    sandbox::{self, ResourceUsage, safe_text},
};
use crate::{
    backoff::Backoff,
    model::{Mode, PolicyState, PolicyStatus, ReadPlan, Requests, Undecided, Verdict},
    series::{Kind, Labels, Metric, Reading, Store, Timestamp},
};

static METRICS: LazyLock<[Arc<Metric>; 5]> = LazyLock::new(|| {
    [
        ("fuel", Kind::Gauge, "{instruction}", "The fuel that a policy's last evaluation used."),
        ("memory", Kind::Gauge, "By", "The memory that a policy's last evaluation used."),
        ("time", Kind::Counter, "s", "The time that a policy's evaluations took."),
        ("failures", Kind::Counter, "{evaluation}", "Evaluations of a policy that failed."),
        (
            "info",
            Kind::Gauge,
            "",
            "Always 1, with each policy's `version`, `digest`, `mode` and `state`.",
        ),
    ]
    .map(|(name, kind, unit, help)| {
        Metric::own(&format!("brokerguard.policy.{name}"), kind, unit, help)
    })
});

/// The series of [`PolicyRunner::readings`]. Each has the label `policy`.
pub fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub struct PolicyRunner {
    policies: BTreeMap<Arc<str>, RunningPolicy>,
    failed_to_load: Vec<PolicyStatus>,
    /// From before a restart. Each waits here until its policy is next evaluated.
    inherited: PolicyStates,
}

/// What each policy has kept, by its name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyStates {
    /// The time of the round after which it was taken.
    pub at: Timestamp,
    pub by_name: BTreeMap<Arc<str>, Vec<u8>>,
}

struct RunningPolicy {
    plugin: Arc<Plugin>,
    load_error: Option<String>,
    state: Vec<u8>,
    /// These are from its last verdict, so they end when it fails.
    requests: Requests,
    usage: ResourceUsage,
    failures: Option<FailureStreak>,
}

/// The evaluations that have failed since the last success.
struct FailureStreak {
    last_error: CallError,
    count: u32,
    /// It is false if the last round skipped the policy because of the quarantine.
    failed_last_round: bool,
    quarantine: Backoff,
    retry_at: Option<Timestamp>,
}

impl PolicyRunner {
    /// State carries over by name. A quarantine ends if the plugin or its config has changed.
    pub fn adopt(&mut self, set: PolicySet) {
        let mut previous = std::mem::take(&mut self.policies);
        for (plugin, load_error) in set.running {
            let name = plugin.manifest.name.clone();
            let (usage, requests) = (ResourceUsage::default(), Requests::new());
            let mut new = RunningPolicy {
                plugin,
                load_error,
                state: vec![],
                requests,
                usage,
                failures: None,
            };
            if let Some(old) = previous.remove(&name) {
                new.state = old.state;
                new.usage = old.usage;
                new.requests = old.requests;
                let is_same_file = old.plugin.digest() == new.plugin.digest()
                    && old.plugin.manifest.prepared == new.plugin.manifest.prepared;
                if is_same_file && old.plugin.config == new.plugin.config {
                    new.failures = old.failures;
                }
            }
            self.policies.insert(name, new);
        }
        self.failed_to_load = set.failed;
    }

    /// Returns one verdict for each policy that is not off. A failed policy decides nothing.
    /// The thread needs 1 MiB of free stack.
    pub fn evaluate(&mut self, evidence: &Evidence) -> Vec<Verdict> {
        let enabled = self.policies.values_mut().filter(|policy| policy.is_enabled());
        let verdicts = enabled.map(|policy| {
            if let Some(state) = self.inherited.by_name.remove(&policy.plugin.manifest.name) {
                policy.resume(state, self.inherited.at, evidence);
            }
            let verdict = policy.evaluate(evidence);
            policy.plugin.manifest.keep_apart(verdict)
        });
        verdicts.collect()
    }

    pub fn states(&self, at: Timestamp) -> PolicyStates {
        let keeping = self.policies.iter().filter(|(_, policy)| !policy.state.is_empty());
        let by_name = keeping.map(|(name, policy)| (name.clone(), policy.state.clone()));
        PolicyStates { at, by_name: by_name.collect() }
    }

    /// Continues with the states of an earlier run of the agent.
    pub fn inherit(&mut self, mut states: PolicyStates) {
        states.by_name.retain(|_, state| state.len() <= limits::STATE_BYTES);
        self.inherited = states;
    }

    pub fn plan(&self) -> ReadPlan {
        ReadPlan(self.enabled().map(|policy| policy.plugin.demand(&policy.requests)).collect())
    }

    pub fn statuses(&self) -> Vec<PolicyStatus> {
        let running = self.policies.values().map(RunningPolicy::status);
        running.chain(self.failed_to_load.clone()).collect()
    }

    pub fn last_error(&self, policy: &str) -> Option<&CallError> {
        Some(&self.policies.get(policy)?.failures.as_ref()?.last_error)
    }

    /// These describe the last evaluation, so record them once a round.
    pub fn readings(&self) -> Vec<Reading> {
        let reading = |metric, value: fn(&RunningPolicy) -> f64| {
            let labels = |name: &Arc<str>| Labels::new([("policy", name.clone())]);
            let values = self.enabled().map(|it| (labels(&it.plugin.manifest.name), value(it)));
            Reading::complete(metric, values)
        };
        let [fuel, memory, time, failures, info] = &*METRICS;
        let identity = |status: PolicyStatus| {
            let PolicyStatus { name, version, digest, mode, state, .. } = status;
            let labels = [
                ("policy", name.to_string()),
                ("version", version.unwrap_or_default()),
                ("digest", digest.unwrap_or_default()),
                ("mode", mode.to_string()),
                ("state", state.to_string()),
            ];
            (Labels::new(labels), 1.0)
        };
        vec![
            reading(fuel, |policy| policy.usage.fuel as f64),
            reading(memory, |policy| policy.usage.memory as f64),
            reading(time, |policy| policy.usage.time.as_secs_f64()),
            reading(failures, |it| it.failures.iter().any(|it| it.failed_last_round).into()),
            Reading::complete(info, self.statuses().into_iter().map(identity)),
        ]
    }

    fn enabled(&self) -> impl Iterator<Item = &RunningPolicy> {
        self.policies.values().filter(|policy| policy.is_enabled())
    }
}

impl RunningPolicy {
    fn is_enabled(&self) -> bool {
        self.plugin.mode() != Mode::Off
    }

    fn evaluate(&mut self, evidence: &Evidence) -> Verdict {
        let plugin = &*self.plugin;
        let requested = std::mem::take(&mut self.requests);
        if let Some(streak) = self.failures.as_mut().filter(|it| it.is_quarantined(evidence.at)) {
            streak.failed_last_round = false;
            self.usage = ResourceUsage::default();
            return undecided(plugin, &streak.message());
        }
        let (result, usage) = sandbox::evaluate(plugin, evidence, &mut self.state, requested);
        self.usage = usage;
        if let Ok(verdict) = &result {
            self.requests.clone_from(&verdict.requests);
            self.failures = None;
        }
        result.unwrap_or_else(|error| self.fail(error, evidence.at))
    }

    /// The policy sees the agent's pause as one round in which nothing could be read. So it forgets
    /// whatever holds only while it watches. That round's verdict is dropped.
    fn resume(&mut self, mut state: Vec<u8>, saved_at: Timestamp, evidence: &Evidence) {
        let at = saved_at + Duration::from_millis(1);
        let pause = Evidence { at, store: &Store::default(), readings: &[], ..*evidence };
        let (result, _) = sandbox::evaluate(&self.plugin, &pause, &mut state, Requests::new());
        if result.is_ok() {
            self.state = state;
        }
    }

    fn fail(&mut self, error: CallError, now: Timestamp) -> Verdict {
        let earlier = self.failures.take();
        let mut streak = FailureStreak {
            last_error: error,
            count: earlier.as_ref().map_or(1, |earlier| earlier.count.saturating_add(1)),
            failed_last_round: true,
            quarantine: earlier.map_or(limits::QUARANTINE, |earlier| earlier.quarantine),
            retry_at: None,
        };
        let mut quarantine = None;
        if streak.count >= limits::FAILURES_BEFORE_QUARANTINE {
            let delay = streak.quarantine.next_delay();
            streak.retry_at = Some(now + delay);
            quarantine = Some(tracing::field::display(humantime::format_duration(delay)));
            // The state may be the cause of the failures.
            self.state = Vec::new();
        }
        let message = self.failures.insert(streak).message();
        let policy = &*self.plugin.manifest.name;
        tracing::warn!(policy, quarantine, "the policy failed: {message}");
        undecided(&self.plugin, &message)
    }

    fn status(&self) -> PolicyStatus {
        let (plugin, failures) = (&self.plugin, self.failures.as_ref());
        let errors = [failures.map(FailureStreak::message), self.load_error.clone()];
        PolicyStatus {
            name: plugin.manifest.name.clone(),
            state: match failures {
                _ if !self.is_enabled() => PolicyState::Off,
                None => PolicyState::Active,
                Some(FailureStreak { retry_at: None, .. }) => PolicyState::Failed,
                Some(_) => PolicyState::Quarantined,
            },
            mode: plugin.mode(),
            digest: Some(plugin.digest().into()),
            error: errors.into_iter().flatten().reduce(|a, b| format!("{a}; {b}")),
            version: Some(plugin.manifest.version.clone()),
            source: plugin.source().to_string(),
            fuel: self.usage.fuel,
            memory: self.usage.memory,
            retry_at: failures.and_then(|streak| streak.retry_at),
        }
    }
}

impl FailureStreak {
    /// A clock that is set far back does not lengthen the quarantine.
    fn is_quarantined(&self, now: Timestamp) -> bool {
        self.retry_at.is_some_and(|at| now < at && at.since(now) <= limits::LONGEST_QUARANTINE)
    }

    fn message(&self) -> String {
        safe_text(&self.last_error.to_string())
    }
}

fn undecided(plugin: &Plugin, error: &str) -> Verdict {
    let reason = format!("the policy failed: {error}");
    let mut verdict = plugin.empty_verdict();
    for rule in plugin.rules.iter() {
        let (rule, reason) = (rule.name.clone(), reason.clone());
        verdict.undecided.push(Undecided { rule, labels: Labels::default(), reason });
    }
    for output in &plugin.manifest.outputs {
        verdict.series.push(Reading::unreadable(&output.metric));
    }
    verdict
}
