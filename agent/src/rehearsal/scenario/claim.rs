//! What an expectation says of one round.

use std::{fmt, sync::Arc};

use toml::Value;

use super::file::Expect;
use crate::{
    config::toml_file::Invalid,
    engine::Outcome,
    model::{AlertState, Severity, text::suggestion},
    policy::Plugin,
    rehearsal::Change,
    series::Labels,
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

pub(super) struct Claim {
    pub subject: Subject,
    /// A rule, a kind of action or a series. Only quiet can do without.
    name: Option<String>,
    state: Option<String>,
    severity: Option<Severity>,
    cause: Option<String>,
    labels: Labels,
    says: Option<String>,
    value: Option<f64>,
    /// Unset, it is one or more.
    count: Option<usize>,
}

/// Whatever a claim may be about, in one shape.
#[derive(Default)]
struct Fact<'a> {
    state: Option<String>,
    severity: Option<Severity>,
    cause: Option<&'a str>,
    labels: Labels,
    texts: [Option<&'a String>; 2],
    value: Option<f64>,
    shown: String,
}

impl Subject {
    /// Its key, the details that it takes, and its states.
    fn grammar(self) -> (&'static str, &'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Finding => (
                "finding",
                &["state", "severity", "cause", "labels", "says", "count"],
                &["firing", "pending", NONE],
            ),
            Self::Action => (
                "action",
                &["state", "labels", "says", "value", "count"],
                &["proposed", "refused", "active", NONE],
            ),
            Self::Undecided => ("undecided", &["state", "labels", "says"], &[NONE]),
            Self::Emits => ("emits", &["state", "labels", "value", "count"], &[NONE]),
            Self::Quiet => ("quiet", &[], &[]),
        }
    }

    fn of(expect: &Expect) -> Result<(Self, Option<String>), &'static str> {
        let quiet = match &expect.quiet {
            None => None,
            Some(Value::Boolean(true)) => Some((Self::Quiet, None)),
            Some(Value::String(rule)) => Some((Self::Quiet, Some(rule.clone()))),
            Some(_) => return Err("quiet is true, or the name of a rule"),
        };
        let named = [
            (Self::Finding, &expect.finding),
            (Self::Action, &expect.action),
            (Self::Undecided, &expect.undecided),
            (Self::Emits, &expect.emits),
        ];
        let named = named.into_iter().filter(|(_, name)| name.is_some());
        let mut given = named.map(|(subject, name)| (subject, name.clone())).chain(quiet);
        let only = given.next().filter(|_| given.next().is_none());
        only.ok_or("give one of finding, action, undecided, emits and quiet")
    }
}

impl Claim {
    pub(super) fn new(key: &str, expect: Expect, plugin: &Plugin) -> Result<Self, Invalid> {
        let (subject, name) = Subject::of(&expect).map_err(|fault| Invalid::new(key, fault))?;
        let (word, details, states) = subject.grammar();
        let refuse = |part: &str, fault: String| Invalid::new(format!("{key}.{part}"), fault);
        let Expect { state, severity, cause, labels, says, value, count, .. } = expect;
        let given = [
            ("state", state.is_some()),
            ("severity", severity.is_some()),
            ("cause", cause.is_some()),
            ("labels", !labels.is_empty()),
            ("says", says.is_some()),
            ("value", value.is_some()),
            ("count", count.is_some()),
        ];
        if let Some((extra, _)) = given.iter().find(|(it, given)| *given && !details.contains(it)) {
            return Err(refuse(extra, format!("it does not go with {word}")));
        }
        if state.as_deref().is_some_and(|state| !states.contains(&state)) {
            return Err(refuse("state", format!("use one of {}", states.join(", "))));
        }

        let manifest = plugin.manifest();
        let outputs = || manifest.outputs.iter().map(|output| &output.metric);
        let (what, declared): (_, Vec<&Arc<str>>) = match subject {
            Subject::Action => ("action", manifest.actions.iter().collect()),
            Subject::Emits => ("series", outputs().map(|metric| &metric.name).collect()),
            _ => ("rule", manifest.rules.iter().map(|rule| &rule.name).collect()),
        };
        if let Some(name) =
            name.as_deref().filter(|name| !declared.iter().any(|it| ***it == **name))
        {
            let near_miss = suggestion(name, declared.iter().map(|each| &***each));
            return Err(refuse(word, format!("the policy declares no {what} {name:?}{near_miss}")));
        }
        let unit = outputs().find(|it| Some(&*it.name) == name.as_deref()).map(|it| &*it.unit);
        let value = value.map(|amount| amount.of(unit.unwrap_or("By"))).transpose();
        let value = value.map_err(|fault| refuse("value", fault))?;

        let (state, count) = match (state.as_deref(), subject) {
            (Some(NONE), _) if count.is_some() => {
                return Err(refuse("count", format!("it does not go with state = {NONE:?}")));
            }
            (Some(NONE), _) | (_, Subject::Quiet) => (None, Some(0)),
            (None, Subject::Finding) => (Some("firing".into()), count),
            _ => (state, count),
        };
        Ok(Self { subject, name, state, severity, cause, labels, says, value, count })
    }

    pub(super) fn is_about(&self, name: &str) -> bool {
        self.name.as_deref().is_none_or(|own| own == name)
    }

    /// If it does not hold, what there is instead.
    pub(super) fn check(&self, outcome: &Outcome) -> Result<(), Vec<String>> {
        let facts = self.facts(outcome);
        let matching = facts.iter().filter(|fact| self.matches(fact)).count();
        match self.count.map_or(matching > 0, |count| matching == count) {
            true => Ok(()),
            false => Err(facts.into_iter().map(|fact| fact.shown).collect()),
        }
    }

    fn matches(&self, fact: &Fact) -> bool {
        // To a thousandth, since a rate seldom comes out even.
        let close =
            |wanted: f64| fact.value.is_some_and(|it| (it - wanted).abs() <= wanted.abs() / 1e3);
        (self.state.is_none() || self.state == fact.state)
            && (self.severity.is_none() || self.severity == fact.severity)
            && (self.cause.is_none() || self.cause.as_deref() == fact.cause)
            && fact.labels.includes(&self.labels)
            && self
                .says
                .as_ref()
                .is_none_or(|part| fact.texts.iter().flatten().any(|text| text.contains(part)))
            && self.value.is_none_or(close)
    }

    fn facts<'a>(&self, outcome: &'a Outcome) -> Vec<Fact<'a>> {
        let quiet = self.subject == Subject::Quiet;
        let alerts = outcome.alerts.iter().filter(|alert| self.is_about(&alert.rule));
        let alerts = alerts.filter(|alert| !quiet || alert.state == AlertState::Firing);
        let findings = alerts.map(|alert| Fact {
            state: Some(alert.state.to_string()),
            severity: Some(alert.severity),
            cause: alert.cause.as_deref(),
            labels: alert.labels.clone(),
            texts: [Some(&alert.summary), Some(&alert.advice)],
            shown: Change::Finding(alert.clone()).to_string(),
            ..Fact::default()
        });
        let actions = outcome.actions.iter();
        let actions = actions.filter(|it| self.is_about(if quiet { &it.rule } else { &it.kind }));
        let actions = actions.map(|action| Fact {
            state: Some(action.state.to_string()),
            labels: action.target.clone(),
            texts: [Some(&action.reason), action.obstacle.as_ref()],
            value: action.value,
            shown: Change::Action(action.clone()).to_string(),
            ..Fact::default()
        });
        let undecided = outcome.verdicts.iter().flat_map(|verdict| &verdict.undecided);
        let undecided = undecided.filter(|each| self.is_about(&each.rule)).map(|each| Fact {
            labels: each.labels.clone(),
            texts: [Some(&each.reason), None],
            shown: format!("undecided {}{}: {}", each.rule, each.labels, each.reason),
            ..Fact::default()
        });
        let series = outcome.verdicts.iter().flat_map(|verdict| &verdict.series);
        let emitted = series.filter(|each| self.is_about(&each.metric.name)).flat_map(|reading| {
            reading.values.iter().map(|(labels, value)| Fact {
                labels: labels.clone(),
                value: Some(*value),
                shown: format!("{}{labels} = {value}", reading.metric.name),
                ..Fact::default()
            })
        });
        match self.subject {
            Subject::Finding => findings.collect(),
            Subject::Action => actions.collect(),
            Subject::Undecided => undecided.collect(),
            Subject::Emits => emitted.collect(),
            Subject::Quiet => findings.chain(actions).collect(),
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            match (self.subject, self.count) {
                (Subject::Quiet, _) => Some("quiet".into()),
                (_, Some(0)) => Some("no".into()),
                (_, count) => count.map(|count| format!("exactly {count}")),
            },
            (self.subject == Subject::Undecided).then(|| "undecided".into()),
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
