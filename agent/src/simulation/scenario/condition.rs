//! The condition that an expectation sets for one round.

use std::fmt;

use Subject::{Action, Emits, Finding, Quiet, Undecided};
use toml::Value;

use super::{
    error::{Error, Reason, require_known},
    file::Expect,
};
use crate::{
    engine::Outcome,
    model::{AlertState, Severity},
    policy::Plugin,
    series::Labels,
    simulation::timeline::{describe_action, describe_finding},
};

const NONE: &str = "none";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Finding,
    Action,
    Undecided,
    Emits,
    Quiet,
}

pub(super) struct Condition {
    pub subject: Subject,
    /// A rule, a kind of action or a series. Only `quiet` may have none.
    name: Option<String>,
    state: Option<String>,
    severity: Option<Severity>,
    cause: Option<String>,
    labels: Labels,
    says: Option<String>,
    value: Option<f64>,
    /// If it is not set, one or more must match.
    count: Option<usize>,
}

/// One finding, action, undecided mark or emitted value, in the form that a condition compares.
#[derive(Default)]
pub(super) struct Observation<'a> {
    state: Option<String>,
    severity: Option<Severity>,
    cause: Option<&'a str>,
    labels: Labels,
    texts: [Option<&'a String>; 2],
    value: Option<f64>,
    pub description: String,
}

impl Subject {
    /// Returns its key in the file, and the states that it may have.
    fn grammar(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Finding => ("finding", &["firing", "pending", NONE]),
            Self::Action => ("action", &["proposed", "refused", "active", NONE]),
            Self::Undecided => ("undecided", &[NONE]),
            Self::Emits => ("emits", &[NONE]),
            Self::Quiet => ("quiet", &[]),
        }
    }

    fn of(expect: &Expect) -> Result<(Self, Option<String>), Reason> {
        const KEYS: &str = "one of finding, action, undecided, emits and quiet";
        let mut given = vec![
            (Self::Finding, expect.finding.clone()),
            (Self::Action, expect.action.clone()),
            (Self::Undecided, expect.undecided.clone()),
            (Self::Emits, expect.emits.clone()),
        ];
        given.retain(|(_, name)| name.is_some());
        match &expect.quiet {
            None => {}
            Some(Value::Boolean(true)) => given.push((Self::Quiet, None)),
            Some(Value::String(rule)) => given.push((Self::Quiet, Some(rule.clone()))),
            Some(_) => return Err(Reason::BadValue("quiet = true, or the name of a rule".into())),
        }
        if given.len() > 1 {
            return Err(Reason::Conflict(KEYS));
        }
        given.pop().ok_or(Reason::Missing(KEYS))
    }
}

impl Condition {
    pub(super) fn new(key: &str, expect: Expect, plugin: &Plugin) -> Result<Self, Error> {
        let (subject, name) = Subject::of(&expect).map_err(|reason| reason.at(key))?;
        let (word, states) = subject.grammar();
        let key_of = |part: &str| format!("{key}.{part}");
        let Expect { state, severity, cause, labels, says, value, count, .. } = expect;
        for (detail, is_given, allowed_with) in [
            ("state", state.is_some(), &[Finding, Action, Undecided, Emits][..]),
            ("severity", severity.is_some(), &[Finding]),
            ("cause", cause.is_some(), &[Finding]),
            ("labels", !labels.is_empty(), &[Finding, Action, Undecided, Emits]),
            ("says", says.is_some(), &[Finding, Action, Undecided]),
            ("value", value.is_some(), &[Action, Emits]),
            ("count", count.is_some(), &[Finding, Action, Emits]),
        ] {
            if is_given && !allowed_with.contains(&subject) {
                return Err(Reason::NotAllowedWith(word).at(key_of(detail)));
            }
        }
        if state.as_deref().is_some_and(|state| !states.contains(&state)) {
            return Err(Reason::BadValue(states.join(" or ")).at(key_of("state")));
        }

        let manifest = plugin.manifest();
        let outputs = || manifest.outputs.iter().map(|output| &output.metric);
        let (what, declared): (_, Vec<&str>) = match subject {
            Action => ("declared action", manifest.actions.iter().map(|it| it.name()).collect()),
            Emits => ("emitted series", outputs().map(|metric| &*metric.name).collect()),
            _ => ("rule", manifest.rules.iter().map(|rule| &*rule.name).collect()),
        };
        if let Some(name) = &name {
            require_known(&key_of(word), what, name, declared.into_iter())?;
        }
        let unit = outputs().find(|it| Some(&*it.name) == name.as_deref()).map(|it| &*it.unit);
        let value = value.map(|amount| amount.of(unit.unwrap_or("By"))).transpose();
        let value = value.map_err(|reason| reason.at(key_of("value")))?;

        let (state, count) = match (state.as_deref(), subject) {
            (Some(NONE), _) if count.is_some() => {
                return Err(Reason::NotAllowedWith("state = \"none\"").at(key_of("count")));
            }
            (Some(NONE), _) | (_, Quiet) => (None, Some(0)),
            (None, Finding) => (Some("firing".into()), count),
            _ => (state, count),
        };
        Ok(Self { subject, name, state, severity, cause, labels, says, value, count })
    }

    pub(super) fn is_about(&self, name: &str) -> bool {
        self.name.as_deref().is_none_or(|own| own == name)
    }

    pub(super) fn holds(&self, observed: &[Observation]) -> bool {
        let matching = observed.iter().filter(|each| self.matches(each)).count();
        self.count.map_or(matching > 0, |count| matching == count)
    }

    fn matches(&self, seen: &Observation) -> bool {
        // A value may be off by a thousandth, since a rate seldom comes out even.
        let is_close = |to: f64| seen.value.is_some_and(|it| (it - to).abs() <= to.abs() / 1e3);
        let is_said = |part: &String| seen.texts.iter().flatten().any(|text| text.contains(part));
        (self.state.is_none() || self.state == seen.state)
            && (self.severity.is_none() || self.severity == seen.severity)
            && (self.cause.is_none() || self.cause.as_deref() == seen.cause)
            && seen.labels.includes(&self.labels)
            && self.says.as_ref().is_none_or(is_said)
            && self.value.is_none_or(is_close)
    }

    pub(super) fn observe<'a>(&self, outcome: &'a Outcome) -> Vec<Observation<'a>> {
        let quiet = self.subject == Quiet;
        let alerts = outcome.alerts.iter().filter(|alert| self.is_about(&alert.rule));
        let alerts = alerts.filter(|alert| !quiet || alert.state == AlertState::Firing);
        let findings = alerts.map(|alert| Observation {
            state: Some(alert.state.to_string()),
            severity: Some(alert.severity),
            cause: alert.cause.as_deref(),
            labels: alert.labels.clone(),
            texts: [Some(&alert.summary), Some(&alert.advice)],
            description: describe_finding(alert),
            ..Observation::default()
        });
        let actions = outcome.actions.iter();
        let actions = actions.filter(|it| self.is_about(if quiet { &it.rule } else { &it.kind }));
        let actions = actions.map(|action| Observation {
            state: Some(action.state.to_string()),
            labels: action.target.clone(),
            texts: [Some(&action.reason), action.obstacle.as_ref()],
            value: action.value,
            description: describe_action(action),
            ..Observation::default()
        });
        let undecided = outcome.verdicts.iter().flat_map(|verdict| &verdict.undecided);
        let undecided = undecided.filter(|each| self.is_about(&each.rule));
        let undecided = undecided.map(|each| Observation {
            labels: each.labels.clone(),
            texts: [Some(&each.reason), None],
            description: format!("undecided {}{}: {}", each.rule, each.labels, each.reason),
            ..Observation::default()
        });
        let series = outcome.verdicts.iter().flat_map(|verdict| &verdict.series);
        let emitted = series.filter(|each| self.is_about(&each.metric.name)).flat_map(|reading| {
            reading.values.iter().map(|(labels, value)| Observation {
                labels: labels.clone(),
                value: Some(*value),
                description: format!("{}{labels} = {value}", reading.metric.name),
                ..Observation::default()
            })
        });
        match self.subject {
            Finding => findings.collect(),
            Action => actions.collect(),
            Undecided => undecided.collect(),
            Emits => emitted.collect(),
            Quiet => findings.chain(actions).collect(),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            match (self.subject, self.count) {
                (Quiet, _) => Some("quiet".into()),
                (_, Some(0)) => Some("no".into()),
                (_, count) => count.map(|count| format!("exactly {count}")),
            },
            (self.subject == Undecided).then(|| "undecided".into()),
            self.state.clone(),
            self.severity.map(|severity| severity.to_string()),
            self.name.as_ref().map(|name| format!("{name}{}", self.labels)),
            self.cause.as_ref().map(|cause| format!("[{cause}]")),
            self.value.map(|value| format!("= {value}")),
            self.says.as_ref().map(|part| format!("that says {part:?}")),
        ];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
