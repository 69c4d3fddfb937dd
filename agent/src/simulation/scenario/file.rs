//! A scenario as it is written.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use super::error::Reason;
use crate::{
    config::{
        self, Config,
        toml_file::Invalid,
        units::{duration, optional_duration, parse_duration},
    },
    model::{self, Severity},
    series::Labels,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    #[serde(deserialize_with = "optional_duration")]
    interval: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub duration: Option<Duration>,
    pub node: Node,
    pub topic: Vec<Topic>,
    pub topics_unreadable: Option<Outage>,
    pub log_unreadable: Option<Outage>,
    pub series: Vec<Series>,
    pub event: Vec<Event>,
    pub expect: Vec<Expect>,
    // These are as in the agent's config.
    policy_defaults: config::Timing,
    policy: BTreeMap<String, config::Policy>,
    remedy: config::Remedy,
    bean: Vec<model::Bean>,
}

impl File {
    pub(super) fn config(&self) -> Result<Config, Invalid> {
        let usual = Config::default();
        let config = Config {
            interval: self.interval.unwrap_or(usual.interval),
            policy_defaults: self.policy_defaults,
            policy: self.policy.clone(),
            remedy: self.remedy.clone(),
            beans: self.bean.clone(),
            ..usual
        };
        config.check_for_policies().map(|()| config)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Node {
    id: Option<i32>,
    cluster_id: Option<String>,
    version: Option<String>,
    broker: Option<bool>,
    controller: bool,
    kraft: Option<bool>,
    tiered: bool,
    #[serde(deserialize_with = "texts")]
    pub settings: Labels,
}

impl From<&Node> for model::Node {
    fn from(node: &Node) -> Self {
        Self {
            node_id: node.id.or(Some(1)),
            cluster_id: node.cluster_id.clone().or(Some("scenario".into())),
            version: node.version.clone().or(Some("4.1.0".into())),
            broker: node.broker.unwrap_or(true),
            controller: node.controller,
            kraft: node.kraft.or(Some(true)),
            tiered: node.tiered,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Topic {
    pub name: String,
    #[serde(deserialize_with = "texts")]
    pub settings: Labels,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Event {
    #[serde(deserialize_with = "duration")]
    pub at: Duration,
    pub kind: String,
    #[serde(default, deserialize_with = "texts")]
    pub labels: Labels,
    #[serde(default)]
    pub text: String,
}

/// By default it lasts from the start to the end.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Outage {
    #[serde(deserialize_with = "optional_duration")]
    from: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    until: Option<Duration>,
}

impl Outage {
    pub(super) fn covers(&self, time: Duration) -> bool {
        self.from.is_none_or(|from| time >= from) && self.until.is_none_or(|until| time < until)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Series {
    pub name: String,
    #[serde(default, deserialize_with = "texts")]
    pub labels: Labels,
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub repeat: bool,
    // These three are a short form of one step that never ends.
    pub value: Option<Amount>,
    pub rate: Option<Amount>,
    #[serde(default)]
    pub unreadable: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Step {
    #[serde(rename = "for", deserialize_with = "optional_duration")]
    pub length: Option<Duration>,
    pub value: Option<Amount>,
    pub rate: Option<Amount>,
    pub to: Option<Amount>,
    pub add: Option<Amount>,
    pub unreadable: bool,
    pub absent: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expect {
    #[serde(deserialize_with = "optional_duration")]
    pub at: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub from: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub until: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub by: Option<Duration>,

    pub finding: Option<String>,
    pub action: Option<String>,
    pub undecided: Option<String>,
    pub emits: Option<String>,
    /// This is `true`, or the name of a rule.
    pub quiet: Option<Value>,

    pub state: Option<String>,
    pub severity: Option<Severity>,
    pub cause: Option<String>,
    #[serde(alias = "target", deserialize_with = "texts")]
    pub labels: Labels,
    pub says: Option<String>,
    pub value: Option<Amount>,
    pub count: Option<usize>,
}

impl Expect {
    pub(super) fn last_time(&self) -> Duration {
        [self.at, self.from, self.until, self.by].into_iter().flatten().max().unwrap_or_default()
    }
}

/// A number, or text that only its unit can explain: "5m" may be minutes or megabytes.
#[derive(Clone, Deserialize)]
pub(super) struct Amount(Value);

impl Amount {
    /// `unit` is in UCUM.
    pub(super) fn of(&self, unit: &str) -> Result<f64, Reason> {
        let size = |text: &str| Some(text.parse::<bytesize::ByteSize>().ok()?.as_u64() as f64);
        let time = |text: &str| Some(parse_duration(text).ok()?.as_secs_f64());
        let (parse, example): (fn(&str) -> Option<f64>, _) = match unit {
            "By" | "By/s" => (size, ", or a size such as \"64MiB\""),
            "s" => (time, ", or a duration such as \"5m\""),
            _ => (|_| None, ", with no quotes"),
        };
        let number = match &self.0 {
            Value::Integer(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            Value::String(text) => {
                let text = text.trim().trim_end_matches("/s");
                text.strip_prefix('-').map_or_else(|| parse(text), |rest| Some(-parse(rest)?))
            }
            _ => None,
        };
        // The bound keeps every sum of a scenario finite.
        let bounded = number.filter(|number| number.abs() < 1e30);
        bounded.ok_or(Reason::BadValue(format!("a number{example}")))
    }
}

/// Kafka's keys have dots, and many of its values are numbers, so neither needs quotes.
fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let mut open: Vec<_> = toml::Table::deserialize(deserializer)?.into_iter().collect();
    let mut pairs = Vec::new();
    while let Some((key, value)) = open.pop() {
        match value {
            Value::Table(inner) => {
                open.extend(
                    inner.into_iter().map(|(rest, value)| (format!("{key}.{rest}"), value)),
                );
            }
            Value::String(text) => pairs.push((key, text)),
            Value::Array(_) => {
                return Err(D::Error::custom(format!("write {key} as one text, in quotes")));
            }
            scalar => pairs.push((key, scalar.to_string())),
        }
    }
    Ok(Labels::new(pairs))
}
