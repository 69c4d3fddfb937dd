//! Reads a rule file: Prometheus's own form, or a `PrometheusRule` of its Kubernetes operator.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_norway::{Deserializer, Value};

use super::refusal::Refusal;

const KEYS: [&str; 7] =
    ["alert", "record", "expr", "for", "keep_firing_for", "labels", "annotations"];
const GROUP_KEYS: [&str; 5] = ["name", "interval", "limit", "labels", "query_offset"];
const MAX_MERGE_DEPTH: usize = 8;

pub(super) type Texts = BTreeMap<String, String>;

pub(super) struct WrittenRule {
    pub name: String,
    pub is_recording: bool,
    pub body: Result<Body, Refusal>,
}

pub(super) struct Body {
    pub expression: String,
    pub hold: Option<String>,
    pub keep_firing: Option<String>,
    pub labels: Texts,
    pub annotations: Texts,
}

/// A fault in one rule stays in that rule. Any other fails the file.
pub(super) fn parse(text: &str) -> Result<Vec<WrittenRule>, String> {
    let mut rules = Vec::new();
    for document in Deserializer::from_str(text) {
        let invalid = |error| format!("it is not valid YAML: {error}");
        let mut document = Value::deserialize(document).map_err(invalid)?;
        // Each pass resolves one link of a chain of merges.
        for _ in text.matches("<<").take(MAX_MERGE_DEPTH) {
            document.apply_merge().map_err(invalid)?;
        }
        if document.is_null() {
            continue;
        }
        let groups = document.get("groups").or(document["spec"].get("groups"));
        let groups =
            groups.ok_or("it has no `groups`; begin it with `groups:`, as Prometheus wants")?;
        for group in list(groups, "groups")? {
            if group.get("rules").is_none() && !is_empty_group(group) {
                return Err("a group has no `rules`; check the indentation".into());
            }
            for rule in list(&group["rules"], "rules")? {
                rules.push(written_rule(rule, &group["labels"], rules.len() + 1));
            }
        }
    }
    Ok(rules)
}

/// Its rules may all be commented out.
fn is_empty_group(group: &Value) -> bool {
    let is_group_key = |key: &Value| key.as_str().is_some_and(|key| GROUP_KEYS.contains(&key));
    group.as_mapping().is_some_and(|mapping| mapping.keys().all(is_group_key))
}

fn list<'v>(value: &'v Value, key: &str) -> Result<&'v [Value], String> {
    match value {
        Value::Null => Ok(&[]),
        Value::Sequence(items) => Ok(items),
        _ => Err(format!("`{key}` is not a list; begin each item with `- `")),
    }
}

fn written_rule(rule: &Value, group_labels: &Value, number: usize) -> WrittenRule {
    let (alert, record) = (text(&rule["alert"]), text(&rule["record"]));
    let is_recording = alert.is_none() && record.is_some();
    let body = match alert.is_some() == record.is_some() {
        true => Err("it needs either `alert` or `record`; check the indentation".into()),
        false => body(rule, group_labels),
    };
    let name = alert.or(record).unwrap_or_else(|| format!("rule-{number}"));
    WrittenRule { name, is_recording, body: body.map_err(Refusal::Malformed) }
}

fn body(rule: &Value, group_labels: &Value) -> Result<Body, String> {
    for key in rule.as_mapping().into_iter().flat_map(|mapping| mapping.keys()) {
        let key = text(key).unwrap_or_default();
        if !KEYS.contains(&&*key) {
            return Err(format!("it has the unknown key {key:?}; use one of {}", KEYS.join(", ")));
        }
    }
    let optional = |key: &str| match &rule[key] {
        Value::Null => Ok(None),
        value => text(value).map(Some).ok_or(format!("its `{key}` is not text; put it in quotes")),
    };
    let mut labels = texts(group_labels, "labels")?;
    labels.extend(texts(&rule["labels"], "labels")?);
    Ok(Body {
        expression: optional("expr")?.ok_or("it has no `expr`; check the indentation")?,
        hold: optional("for")?,
        keep_firing: optional("keep_firing_for")?,
        labels,
        annotations: texts(&rule["annotations"], "annotations")?,
    })
}

fn texts(value: &Value, what: &str) -> Result<Texts, String> {
    let fault = || format!("its `{what}` must be keys with text; put a template in quotes");
    match value {
        Value::Null => Ok(Texts::new()),
        Value::Mapping(pairs) => {
            let given = pairs.iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| text(key).zip(text(value)).ok_or_else(fault)).collect()
        }
        _ => Err(fault()),
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}
