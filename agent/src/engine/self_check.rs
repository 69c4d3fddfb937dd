//! The host's judgement of itself. It is tuned and routed like any policy, under the name `agent`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    config::Policies,
    model::{
        Alert, Certificate, Finding, Mode, PolicyState, PolicyStatus, Rule, Severity, Sight,
        Snapshot, Undecided, Verdict,
    },
    remedy::Trouble,
    series::{Labels, Timestamp},
};

pub const NAME: &str = "agent";

const BLIND: &str = "blind";
const CERTIFICATE_EXPIRING: &str = "certificate-expiring";
const POLICY_FAILED: &str = "policy-failed";

const SOURCES: [&str; 2] = ["jmx", "kafka"];
const LONG_BLIND: Duration = Duration::from_secs(15 * 60);
const DAY: u64 = 86_400;
pub const EXPIRY_NOTICE: Duration = Duration::from_secs(30 * DAY);

pub fn rules() -> Vec<Rule> {
    let rules = [
        (BLIND, "The agent cannot see a broker that is there"),
        (CERTIFICATE_EXPIRING, "A certificate that the agent needs expires within 30 days"),
        (POLICY_FAILED, "A plugin failed to load, or is quarantined"),
    ];
    let rule = |(name, summary): (&str, &str)| Rule {
        summary: summary.into(),
        // They need no history, so after a restart they can resolve at once.
        window: *Rule::WINDOWS.start(),
        runbook: Some(format!("docs/policies/agent.md#{name}")),
        ..Rule::new(name, Severity::Warning)
    };
    let grave = [
        (Trouble::UNDO_FAILED, "An action cannot be undone"),
        (Trouble::JOURNAL_DAMAGED, "The journal of actions is damaged"),
        (Trouble::COLLISION, "A reorder of replicas met someone else's change"),
        (Trouble::BUDGET_SPENT, "The hour's budget of new actions is spent"),
    ];
    let grave = grave.map(|each| Rule { severity: Severity::Critical, ..rule(each) });
    rules.map(rule).into_iter().chain(grave).collect()
}

#[derive(Default)]
pub(super) struct SelfCheck {
    /// Plugins are still being compiled, and may yet fail.
    pub awaits_policies: bool,
    mode: Mode,
    rules: Arc<[Rule]>,
    /// Since when each source has been blind.
    blind: BTreeMap<&'static str, Timestamp>,
    /// Since when each rule of each policy has been undecided, with every source in sight.
    undecided: BTreeMap<(Arc<str>, Arc<str>), Timestamp>,
    /// The policies that were undecided for too long before a restart, and still are undecided.
    overdue_before: BTreeSet<Arc<str>>,
    troubles: Vec<Finding>,
    /// Troubles from before a restart, of which the steward has yet to say anything.
    unreported: Vec<Undecided>,
}

impl SelfCheck {
    /// Tuning that names an unknown rule is refused with the config, before it gets here.
    pub(super) fn tune(&mut self, policies: &Policies) {
        self.mode = policies.get(NAME).mode.unwrap_or_default();
        self.rules = policies.tune(NAME, &rules()).unwrap_or_else(|_| rules()).into();
    }

    /// A restart neither ends blindness nor makes it young again.
    pub(super) fn resume(&mut self, alerts: &[Alert]) {
        for alert in alerts.iter().filter(|each| (&*each.policy, &*each.rule) == (NAME, BLIND)) {
            let source = SOURCES.into_iter().find(|&each| alert.labels.get("source") == Some(each));
            self.blind.extend(source.map(|source| (source, alert.since)));
            self.overdue_before.extend(alert.labels.get("plugin").map(Arc::from));
        }
        let troubles =
            alerts.iter().filter(|it| &*it.policy == NAME && Trouble::RULES.contains(&&*it.rule));
        self.unreported.extend(troubles.map(|alert| Undecided {
            rule: alert.rule.clone(),
            labels: alert.labels.clone(),
            reason: "the actions have not been looked at since the start".into(),
        }));
    }

    pub(super) fn set_troubles(&mut self, troubles: &[Trouble]) {
        let finding = |Trouble { rule, labels, summary, advice }| Finding {
            rule: rule.into(),
            labels,
            summary,
            advice,
            ..Finding::default()
        };
        self.troubles = troubles.iter().cloned().map(finding).collect();
        self.unreported.clear();
    }

    pub(super) fn judge(
        &mut self,
        snapshot: &Snapshot,
        policies: &[PolicyStatus],
        verdicts: &[Verdict],
    ) -> Option<Verdict> {
        let at = snapshot.at;
        let mut verdict = Verdict {
            policy: NAME.into(),
            mode: self.mode,
            rules: self.rules.clone(),
            ..Verdict::default()
        };
        for (source, sight) in SOURCES.into_iter().zip([&snapshot.sight, &snapshot.listener]) {
            self.judge_sight(source, sight, at, &mut verdict);
        }
        let in_sight = snapshot.sight == Sight::Clear && snapshot.listener == Sight::Clear;
        let working = verdicts.iter().filter(|verdict| {
            let has_failed = |each: &PolicyStatus| {
                each.name == verdict.policy && each.state != PolicyState::Active
            };
            in_sight && verdict.mode > Mode::Shadow && !policies.iter().any(has_failed)
        });
        verdict.findings.extend(self.long_undecided(working, at));
        verdict.findings.extend(snapshot.certificates.iter().filter_map(|each| expiring(each, at)));
        verdict.findings.extend(policies.iter().filter_map(failed));
        verdict.findings.extend(self.troubles.iter().cloned());
        verdict.undecided.extend(self.unreported.iter().cloned());
        verdict.undecided.extend(self.awaits_policies.then(|| Undecided {
            rule: POLICY_FAILED.into(),
            labels: Labels::default(),
            reason: "a plugin is still being compiled".into(),
        }));
        (self.mode != Mode::Off).then_some(verdict)
    }

    fn judge_sight(
        &mut self,
        source: &'static str,
        sight: &Sight,
        at: Timestamp,
        verdict: &mut Verdict,
    ) {
        let labels = Labels::new([("source", source)]);
        match sight {
            Sight::Clear => drop(self.blind.remove(source)),
            // A broker that goes away has not thereby begun to accept our login.
            Sight::Silent { reason } if self.blind.contains_key(source) => {
                verdict.undecided.push(Undecided {
                    rule: BLIND.into(),
                    labels,
                    reason: reason.clone(),
                });
            }
            Sight::Silent { .. } => {}
            Sight::Blind { cause, reason } => {
                let lasted = at.since(*self.blind.entry(source).or_insert(at));
                verdict.findings.push(Finding {
                    rule: BLIND.into(),
                    labels,
                    severity: (lasted >= LONG_BLIND).then_some(Severity::Critical),
                    cause: Some(cause.clone()),
                    summary: reason.clone(),
                    advice: "Until this is mended, faults of this broker go unseen and its findings cannot resolve. The agent keeps trying, and reads its files anew each time.".into(),
                });
            }
        }
    }

    /// A missing ACL or a spent budget blinds a policy although every source answers.
    fn long_undecided<'a>(
        &mut self,
        verdicts: impl Iterator<Item = &'a Verdict>,
        at: Timestamp,
    ) -> Vec<Finding> {
        let before = std::mem::take(&mut self.undecided);
        let mut findings = Vec::new();
        for verdict in verdicts {
            if verdict.undecided.is_empty() {
                self.overdue_before.remove(&verdict.policy);
            }
            let mut overdue = None;
            for rule in verdict.rules.iter() {
                let Some(open) = verdict.undecided.iter().find(|each| each.rule == rule.name)
                else {
                    continue;
                };
                let key = (verdict.policy.clone(), rule.name.clone());
                let since = before.get(&key).copied().unwrap_or(at);
                self.undecided.insert(key, since);
                // A rule may rightly wait for its window to fill.
                let is_overdue = at.since(since) >= rule.window + LONG_BLIND
                    || self.overdue_before.contains(&verdict.policy);
                overdue = overdue.or(is_overdue.then_some((open, since)));
            }
            findings.extend(overdue.map(|(open, since)| Finding {
                rule: BLIND.into(),
                labels: Labels::new([("plugin", verdict.policy.clone())]),
                cause: Some("undecided".into()),
                summary: format!(
                    "{} has been unable to judge {} since {since}: {}",
                    verdict.policy, open.rule, open.reason
                ),
                advice: "The warnings in `brokerguard status` say what cannot be read. Mend that, or switch the rule off.".into(),
                ..Finding::default()
            }));
        }
        findings
    }
}

fn expiring(certificate: &Certificate, at: Timestamp) -> Option<Finding> {
    let Certificate { name, expires } = certificate;
    let left = expires.since(at);
    (left <= EXPIRY_NOTICE).then(|| Finding {
        rule: CERTIFICATE_EXPIRING.into(),
        labels: Labels::new([("certificate", name.as_str())]),
        summary: match left.as_secs() / DAY {
            _ if left.is_zero() => format!("{name} expired at {expires}"),
            0 | 1 => format!("{name} expires at {expires}"),
            days => format!("{name} expires in {days} days, at {expires}"),
        },
        advice: "Renew it. The agent takes up its own new files by itself; the broker's JMX certificate needs a restart of the broker.".into(),
        ..Finding::default()
    })
}

fn failed(policy: &PolicyStatus) -> Option<Finding> {
    let (cause, what) = match policy.state {
        PolicyState::Off => None?,
        PolicyState::Active => ("not-reloaded", "goes on as it was, since its change was refused"),
        PolicyState::Failed => ("failed", "judges nothing"),
        PolicyState::Quarantined => ("quarantined", "is quarantined, and judges nothing"),
    };
    Some(Finding {
        rule: POLICY_FAILED.into(),
        labels: Labels::new([("plugin", policy.name.clone())]),
        cause: Some(cause.into()),
        summary: format!("{} {what}: {}", policy.name, policy.error.as_ref()?),
        advice: format!(
            "Mend or remove {}, or its settings. `brokerguard validate` checks both.",
            policy.source
        ),
        ..Finding::default()
    })
}
