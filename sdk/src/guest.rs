//! The three exports, and the real host. Only `export!` has any business here.

use std::time::Duration;

use bindings::brokerguard::policy::{evidence, host, manifest, verdict};

use crate::{
    Action, ActionKind, ActionState, Alert, Answer, Finding, Labels, Level, Manifest, Point,
    Policy, Row, Severity, Wish, host::Host, query::Question, round, settings,
};

#[allow(missing_docs, unsafe_code, clippy::all)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "policy",
        pub_export_macro: true,
        export_macro_name: "export_plugin",
    });
}

pub fn describe<P: Policy>(name: &str, version: &str, summary: &str) -> Result<(), String> {
    manifest::identify(&name.replace('_', "-"), version);
    manifest::summary(summary);
    // Bad settings are for `check-settings` to report.
    let declared = Manifest::of(&configured::<P>().unwrap_or_default());
    manifest::default_settings(&serde_json::Value::Object(settings::defaults::<P>()).to_string());
    declared.actions.iter().for_each(|kind| manifest::action(kind.name()));
    for (name, history) in &declared.inputs {
        let input = manifest::Input::new(name);
        history.inspect(|&history| input.history(millis(history)));
    }
    for each in &declared.outputs {
        let output = manifest::Output::new(&each.name);
        output.kind(each.kind);
        output.unit(&each.unit);
        output.help(&each.help);
        each.labels.iter().for_each(|key| output.label(key));
    }
    for (each, _) in &declared.rules {
        let rule = manifest::Rule::new(&each.name);
        rule.summary(&each.summary);
        rule.severity(severity_name(each.severity));
        rule.window(millis(each.window));
        rule.hold(millis(each.hold));
        rule.owner(each.owner);
        rule.muting(each.muting);
        rule.runbook(&each.runbook);
    }
    Ok(())
}

pub fn configured<P: Policy>() -> Result<P, String> {
    std::panic::set_hook(Box::new(|panic| host::abort(&panic.to_string().replacen('\n', " ", 1))));
    settings::parse(&host::settings()).map_err(|invalid| invalid.to_string())
}

pub fn evaluate<P: Policy>() -> Result<(), String> {
    configured::<P>().map(|policy| round::evaluate(&policy, &Agent))
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "info",
        Severity::Warning => "warning",
        Severity::Critical => "critical",
    }
}

struct Agent;

impl Host for Agent {
    fn now(&self) -> Duration {
        Duration::from_millis(evidence::now())
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(evidence::interval())
    }

    fn window(&self, rule: &str, labels: &Labels) -> Option<Duration> {
        evidence::window(rule, &labels.0).map(Duration::from_millis)
    }

    fn fact(&self, name: &str) -> Option<String> {
        evidence::fact(name)
    }

    fn topic_setting(&self, topic: &str, key: &str) -> Option<String> {
        evidence::topic_setting(topic, key)
    }

    fn topic_settings(&self, key: &str) -> Vec<(String, String)> {
        evidence::topic_settings(key)
    }

    fn state(&self) -> Vec<u8> {
        evidence::state()
    }

    fn answer(&self, question: &Question) -> Answer {
        let query = evidence::Query::new(&question.name);
        query.matching(&question.matching.0);
        query.reduce(question.reduction, millis(question.window));
        question.sum_by.as_ref().inspect(|keys| query.sum_by(keys));
        question.above.inspect(|&threshold| query.above(threshold));
        question.top.inspect(|&count| query.top(count));
        let answer = query.run();
        match answer.presence() {
            evidence::Presence::Absent => return Answer::Absent,
            evidence::Presence::Unreadable => return Answer::Unreadable,
            evidence::Presence::Present => {}
        }
        let points = |row| match question.reduction {
            "points" => answer.points(row),
            _ => Vec::new(),
        };
        let columns = answer.labels().into_iter().zip(answer.values()).zip(answer.spans());
        let rows = columns.zip(0..).map(|(((labels, value), span), row)| Row {
            labels: Labels(labels),
            value,
            span: Duration::from_millis(span),
            points: points(row)
                .into_iter()
                .map(|(at, value)| Point { at: Duration::from_millis(at), value })
                .collect(),
        });
        Answer::Values { rows: rows.collect(), partial: answer.partial() }
    }

    fn alerts(&self, rule: &str) -> Vec<Alert> {
        let alerts = evidence::alerts(rule).into_iter().map(|alert| Alert {
            labels: Labels(alert.labels()),
            firing: alert.firing(),
            since: Duration::from_millis(alert.since()),
            severity: match alert.severity().as_str() {
                "info" => Severity::Info,
                "critical" => Severity::Critical,
                _ => Severity::Warning,
            },
            cause: alert.cause(),
        });
        alerts.collect()
    }

    fn throttle_floor(&self, client: &Labels) -> Option<f64> {
        evidence::throttle_floor(&client.0)
    }

    fn actions(&self, rule: &str) -> Vec<Action> {
        use ActionKind::*;
        let kinds = [
            ThrottleProducer,
            ThrottleConsumer,
            MeterClients,
            LimitRemoteFetch,
            ResizePool,
            ShedLeaders,
            RunHook,
        ];
        let actions = evidence::actions(rule).into_iter().filter_map(|action| {
            let name = action.kind();
            Some(Action {
                kind: kinds.into_iter().find(|kind| kind.name() == name)?,
                target: Labels(action.target()),
                state: match action.state().as_str() {
                    "refused" => ActionState::Refused,
                    "active" => ActionState::Active,
                    "releasing" => ActionState::Releasing,
                    _ => ActionState::Proposed,
                },
                value: action.value(),
            })
        });
        actions.collect()
    }

    fn report(&self, rule: &str, finding: Finding) {
        let stated = verdict::Finding::new(rule, &finding.labels.0);
        stated.summary(&finding.summary);
        stated.advice(&finding.advice);
        finding.cause.inspect(|cause| stated.cause(cause));
        finding.severity.inspect(|&severity| stated.severity(severity_name(severity)));
    }

    fn wish(&self, rule: &str, wish: Wish) {
        let stated = verdict::Wish::new(rule, wish.kind.name(), &wish.target.0);
        wish.value.inspect(|&value| stated.value(value));
        stated.reason(&wish.reason);
        stated.data(&wish.data.0);
    }

    fn undecided(&self, rule: &str, labels: &Labels, reason: &str) {
        verdict::undecided(rule, &labels.0, reason);
    }

    fn withdraw(&self, rule: &str, labels: &Labels) {
        verdict::withdraw(rule, &labels.0);
    }

    fn emit(&self, name: &str, labels: &Labels, value: f64) {
        verdict::emit(name, &labels.0, value);
    }

    fn keep_state(&self, state: &[u8]) {
        verdict::keep_state(state);
    }

    fn log(&self, level: Level, message: &str) {
        let level = match level {
            Level::Debug => "debug",
            Level::Info => "info",
            Level::Warn => "warn",
            Level::Error => "error",
        };
        host::log(level, message);
    }
}
