//! The policies in force, and what each carries from round to round.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::{Evidence, Lineup, Plugin, limits, sandbox::Usage};
use crate::{
    model::{Mode, PolicyState, PolicyStatus, ReadPlan, Rule, Undecided, Verdict},
    series::{Kind, Labels, Metric, Reading, Timestamp},
};

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    [
        ("fuel", Kind::Gauge, "{instruction}", "The fuel that a policy's last evaluation used."),
        ("memory", Kind::Gauge, "By", "The memory that a policy's last evaluation used."),
        ("time", Kind::Counter, "s", "The time that a policy's evaluations took."),
        ("failures", Kind::Counter, "{evaluation}", "Evaluations of a policy that failed."),
    ]
    .map(|(name, kind, unit, help)| {
        Metric::own(&format!("brokerguard.policy.{name}"), kind, unit, help)
    })
});

/// The series of [`Roster::readings`]. Each has the label `policy`.
pub fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<Arc<str>, Member>,
    failed_to_load: Vec<PolicyStatus>,
}

struct Member {
    plugin: Arc<Plugin>,
    load_error: Option<String>,
    state: Vec<u8>,
    usage: Usage,
    trouble: Option<Trouble>,
}

/// An unbroken run of failed evaluations.
struct Trouble {
    error: String,
    count: u32,
    /// The last round added to the count, rather than sitting it out.
    just_failed: bool,
    retry_at: Option<Timestamp>,
}

impl Roster {
    /// State carries over by name. A quarantine ends if the plugin or its config has changed.
    pub fn adopt(&mut self, lineup: Lineup) {
        let mut before = std::mem::take(&mut self.members);
        for (plugin, load_error) in lineup.running {
            let name = plugin.manifest.name.clone();
            let (state, usage, trouble) =
                before.remove(&name).map_or_else(Default::default, |old| {
                    let same = old.plugin.digest() == plugin.digest()
                        && old.plugin.config == plugin.config;
                    (old.state, old.usage, old.trouble.filter(|_| same))
                });
            self.members.insert(name, Member { plugin, load_error, state, usage, trouble });
        }
        self.failed_to_load = lineup.failed;
    }

    /// One verdict for each policy that is not off. That of a failed one decides nothing.
    /// The thread needs 1 MiB of free stack.
    pub fn evaluate(&mut self, evidence: &Evidence) -> Vec<Verdict> {
        let in_force = self.members.values_mut().filter(|member| member.is_on());
        in_force.map(|member| member.evaluate(evidence)).collect()
    }

    pub fn plan(&self) -> ReadPlan {
        ReadPlan(self.in_force().map(|member| member.plugin.demand()).collect())
    }

    pub fn statuses(&self) -> Vec<PolicyStatus> {
        self.members.values().map(Member::status).chain(self.failed_to_load.clone()).collect()
    }

    /// About the last evaluation. Record them once a round.
    pub fn readings(&self) -> Vec<Reading> {
        let values: [fn(&Member) -> f64; 4] = [
            |member| member.usage.fuel as f64,
            |member| member.usage.memory as f64,
            |member| member.usage.time.as_secs_f64(),
            |member| member.trouble.as_ref().is_some_and(|trouble| trouble.just_failed).into(),
        ];
        let labels =
            |member: &Member| Labels::new([("policy", member.plugin.manifest.name.clone())]);
        let reading = |(metric, value): (_, fn(&Member) -> f64)| {
            Reading::complete(metric, self.in_force().map(|member| (labels(member), value(member))))
        };
        METRICS.iter().zip(values).map(reading).collect()
    }

    fn in_force(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.is_on())
    }
}

impl Member {
    fn is_on(&self) -> bool {
        self.plugin.mode() != Mode::Off
    }

    fn evaluate(&mut self, evidence: &Evidence) -> Verdict {
        let (plugin, now) = (&*self.plugin, evidence.at);
        if let Some(trouble) = self.trouble.as_mut().filter(|trouble| trouble.is_resting(now)) {
            (trouble.just_failed, self.usage) = (false, Usage::default());
            return undecided(plugin, &trouble.error);
        }
        let (outcome, usage) = plugin.compiled.code.evaluate(plugin, evidence, &mut self.state);
        self.usage = usage;
        let earlier = self.trouble.take();
        outcome.unwrap_or_else(|error| {
            let count = earlier.map_or(1, |trouble| trouble.count.saturating_add(1));
            let rest = count.checked_sub(limits::STRIKES).map(|again| {
                (limits::FIRST_QUARANTINE * (1 << again.min(16))).min(limits::LONGEST_QUARANTINE)
            });
            if rest.is_some() {
                // The state may be what it chokes on.
                self.state = Vec::new();
            }
            let policy = &*plugin.manifest.name;
            let quarantine =
                rest.map(|rest| tracing::field::display(humantime::format_duration(rest)));
            tracing::warn!(policy, quarantine, "the policy failed: {error}");
            let verdict = undecided(plugin, &error);
            let retry_at = rest.map(|rest| now + rest);
            self.trouble = Some(Trouble { error, count, just_failed: true, retry_at });
            verdict
        })
    }

    fn status(&self) -> PolicyStatus {
        let (plugin, trouble) = (&self.plugin, self.trouble.as_ref());
        let errors = [trouble.map(|trouble| &*trouble.error), self.load_error.as_deref()];
        PolicyStatus {
            name: plugin.manifest.name.clone(),
            state: match trouble {
                _ if !self.is_on() => PolicyState::Off,
                None => PolicyState::Active,
                Some(Trouble { retry_at: None, .. }) => PolicyState::Failed,
                Some(_) => PolicyState::Quarantined,
            },
            mode: plugin.mode(),
            digest: Some(plugin.digest().into()),
            error: errors
                .into_iter()
                .flatten()
                .map(String::from)
                .reduce(|a, b| format!("{a}; {b}")),
            version: Some(plugin.manifest.version.clone()),
            source: plugin.source().to_string(),
            fuel: self.usage.fuel,
            memory: self.usage.memory,
            retry_at: trouble.and_then(|trouble| trouble.retry_at),
        }
    }
}

impl Trouble {
    /// A clock that is set far back does not lengthen the rest.
    fn is_resting(&self, now: Timestamp) -> bool {
        self.retry_at.is_some_and(|at| now < at && at.since(now) <= limits::LONGEST_QUARANTINE)
    }
}

fn undecided(plugin: &Plugin, error: &str) -> Verdict {
    let reason = format!("the policy failed: {error}");
    let whole = |rule: &Rule| Undecided {
        rule: rule.name.clone(),
        labels: Labels::default(),
        reason: reason.clone(),
    };
    let outputs = plugin.manifest.outputs.iter();
    Verdict {
        undecided: plugin.rules.iter().map(whole).collect(),
        series: outputs.map(|output| Reading::unreadable(&output.metric)).collect(),
        ..plugin.empty_verdict()
    }
}
