//! The three exports, and the real host. Only `export!` should use this module.

use std::time::Duration;

use bindings::brokerguard::policy::{evidence, host, manifest, verdict};

use crate::{
    Action, ActionState, Alert, Answer, Event, EventKind, File, Finding, Gap, Labels, Level,
    Loading, Manifest, Point, Policy, Row, Series, Severity, Wish,
    host::{Host, Reduce},
    query::{Condition, QuerySpec},
    round, settings,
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
    // `check-settings` reports bad settings, so this falls back to the defaults.
    let mut policy = configured::<P>().unwrap_or_default();
    let prepared = policy.prepare(&Agent);
    manifest::prepare(&prepared);
    policy.take_prepared(&prepared);
    let declared = Manifest::of(&policy);
    manifest::default_settings(&serde_json::Value::Object(settings::defaults::<P>()).to_string());
    for kind in &declared.actions {
        manifest::action(kind.name());
    }
    declare_inputs(&declared);
    for each in &declared.outputs {
        let output = manifest::Output::new(&each.name);
        output.kind(each.kind);
        output.unit(&each.unit);
        output.help(&each.help);
        for key in &each.labels {
            output.label(key);
        }
    }
    for (each, _) in &declared.rules {
        let rule = manifest::Rule::new(&each.name);
        rule.summary(&each.summary);
        rule.severity(severity_name(each.severity));
        rule.window(millis(each.window));
        rule.hold(millis(each.hold));
        if let Some(time) = each.keep_firing {
            rule.keep_firing(millis(time));
        }
        rule.owner(each.owner);
        rule.muting(each.muting);
        rule.runbook(&each.runbook);
    }
    Ok(())
}

fn declare_inputs<P>(declared: &Manifest<P>) {
    for (name, history) in &declared.inputs {
        let input = manifest::Input::new(name);
        if let Some(history) = *history {
            input.history(millis(history));
        }
    }
    for (name, history) in &declared.detailed_inputs {
        let input = manifest::Input::new(name);
        input.history(millis(*history));
        input.every_point();
    }
    for each in &declared.beans {
        let bean = manifest::Bean::new(&each.series, &each.pattern, &each.attribute);
        bean.kind(each.kind);
        if let Some(member) = &each.member {
            bean.member(member);
        }
        for (key, value) in &each.labels {
            bean.label(key, value);
        }
        if let Some(factor) = each.scale {
            bean.scale(factor);
        }
        if each.is_optional {
            bean.optional();
        }
    }
    for key in &declared.topic_keys {
        manifest::topic_setting(key);
    }
    for key in &declared.broker_keys {
        manifest::broker_setting(key);
    }
}

pub fn configured<P: Policy>() -> Result<P, String> {
    std::panic::set_hook(Box::new(|panic| host::abort(&panic.to_string().replacen('\n', " ", 1))));
    settings::parse(&host::settings()).map_err(|invalid| invalid.to_string())
}

pub fn evaluate<P: Policy>() -> Result<(), String> {
    let mut policy = configured::<P>()?;
    policy.take_prepared(&host::prepared());
    round::evaluate(&policy, &Agent);
    Ok(())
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

fn parse_severity(name: String) -> Severity {
    match name.as_str() {
        "info" => Severity::Info,
        "critical" => Severity::Critical,
        _ => Severity::Warning,
    }
}

fn parse_gap(name: String) -> Gap {
    match name.as_str() {
        "cut" => Gap::Cut,
        "forbidden" => Gap::Forbidden,
        "not-collected" => Gap::NotCollected,
        "not-requested" => Gap::NotRequested,
        _ => Gap::Unreadable,
    }
}

/// `finish` gets each row and a way to fetch its points. It may change or drop the row.
fn ask(
    spec: &QuerySpec,
    mut finish: impl FnMut(Row, &dyn Fn() -> Vec<Point>) -> Option<Row>,
) -> Answer {
    let query = evidence::Query::new(&spec.name);
    query.matching(&spec.matching.0);
    for (condition, key, text) in &spec.conditions {
        match condition {
            Condition::Like => query.like(key, text),
            Condition::Unlike => query.unlike(key, text),
            Condition::NotMatching => query.not_matching(key, text),
        }
    }
    query.reduce(spec.reduction, millis(spec.window));
    if let Some(keys) = &spec.sum_by {
        query.sum_by(keys);
    }
    if let Some(threshold) = spec.above {
        query.above(threshold);
    }
    if let Some(threshold) = spec.below {
        query.below(threshold);
    }
    if let Some(count) = spec.top {
        query.top(count);
    }
    let answer = query.run();
    match answer.presence() {
        evidence::Presence::Absent => return Answer::Absent,
        evidence::Presence::Unreadable => return Answer::Unreadable,
        evidence::Presence::Present => {}
    }
    let point = |(at, value)| Point { at: Duration::from_millis(at), value };
    let columns = answer.labels().into_iter().zip(answer.values()).zip(answer.spans());
    let rows = columns.zip(0..).filter_map(|(((labels, value), span), number)| {
        let (labels, span) = (Labels(labels), Duration::from_millis(span));
        let row = Row { labels, value, span, points: Vec::new() };
        finish(row, &|| answer.points(number).into_iter().map(point).collect())
    });
    Answer::Values { rows: rows.collect(), partial: answer.partial() }
}

struct Agent;

impl Loading for Agent {
    fn files(&self) -> Vec<File> {
        manifest::files().into_iter().map(|(path, text)| File { path, text }).collect()
    }

    fn prometheus_series(&self, name: &str) -> Result<Vec<Series>, String> {
        let found = manifest::prometheus_series(name)?;
        Ok(found.into_iter().map(|(name, labels)| Series { name, labels }).collect())
    }

    fn previous(&self) -> Vec<u8> {
        host::prepared()
    }

    fn warn(&self, text: &str) {
        manifest::warn(text);
    }
}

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

    fn fixed_severity(&self, rule: &str, labels: &Labels) -> Option<Severity> {
        evidence::fixed_severity(rule, &labels.0).map(parse_severity)
    }

    fn fact(&self, name: &str) -> Option<String> {
        evidence::fact(name)
    }

    fn topic_setting(&self, topic: &str, key: &str) -> Result<Option<String>, Gap> {
        evidence::lookup_topic_setting(topic, key).map_err(parse_gap)
    }

    fn topic_settings(&self, key: &str) -> (Vec<(String, String)>, Option<Gap>) {
        let (values, gap) = evidence::lookup_topic_settings(key);
        (values, gap.map(parse_gap))
    }

    fn broker_setting(&self, key: &str) -> Result<Option<String>, Gap> {
        evidence::broker_setting(key).map_err(parse_gap)
    }

    fn watched(&self, series: &str, window: Duration) -> Duration {
        Duration::from_millis(evidence::watched(series, millis(window)))
    }

    fn gap(&self, series: &str) -> Option<Gap> {
        evidence::gap(series).map(parse_gap)
    }

    fn events(&self, kind: EventKind, window: Duration) -> (Vec<Event>, Option<Gap>) {
        let (events, gap) = evidence::events(kind.name(), millis(window));
        let events = events.into_iter().map(|(at, labels, text)| Event {
            at: Duration::from_millis(at),
            labels: Labels(labels),
            text,
        });
        (events.collect(), gap.map(parse_gap))
    }

    fn state(&self) -> Vec<u8> {
        evidence::state()
    }

    fn answer(&self, spec: &QuerySpec) -> Answer {
        let has_points = spec.reduction == "points";
        ask(spec, |row, points| {
            Some(if has_points { Row { points: points(), ..row } } else { row })
        })
    }

    fn reduce_points(&self, spec: &QuerySpec, reduce: Reduce) -> Answer {
        ask(spec, |row, points| Some(Row { value: reduce(&points())?, ..row }))
    }

    fn alerts(&self, rule: &str) -> Vec<Alert> {
        let alerts = evidence::alerts(rule).into_iter().map(|alert| Alert {
            labels: Labels(alert.labels()),
            firing: alert.firing(),
            since: Duration::from_millis(alert.since()),
            severity: parse_severity(alert.severity()),
            cause: alert.cause(),
        });
        alerts.collect()
    }

    fn throttle_floor(&self, client: &Labels) -> Option<f64> {
        evidence::throttle_floor(&client.0)
    }

    fn actions(&self, rule: &str) -> Vec<Action> {
        let actions = evidence::actions(rule).into_iter().filter_map(|action| {
            Some(Action {
                kind: serde_json::from_value(action.kind().into()).ok()?,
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
        let reported = verdict::Finding::new(rule, &finding.labels.0);
        reported.summary(&finding.summary);
        reported.advice(&finding.advice);
        if let Some(cause) = finding.cause {
            reported.cause(&cause);
        }
        if let Some(severity) = finding.severity {
            reported.severity(severity_name(severity));
        }
        if finding.skips_hold {
            reported.skip_hold();
        }
    }

    fn wish(&self, rule: &str, wish: Wish) {
        let reported = verdict::Wish::new(rule, wish.kind.name(), &wish.target.0);
        if let Some(value) = wish.value {
            reported.value(value);
        }
        reported.reason(&wish.reason);
        reported.data(&wish.data.0);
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

    fn request(&self, series: &str, labels: &Labels) {
        verdict::request(series, &labels.0);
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
