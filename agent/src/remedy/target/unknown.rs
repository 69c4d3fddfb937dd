//! A target of a type that only a newer release knows. It is stored as it came, and never changed.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{BatchRead, Cluster, KafkaTools, Observed, StepInput, TargetSetting, Value};
use crate::kafka::{Error, Result};

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("the setting {}", serde_json::json!(self))]
pub(crate) struct UnknownTarget(BTreeMap<String, Field>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
enum Field {
    Number(i64),
    Text(String),
}

impl TargetSetting for UnknownTarget {
    async fn read(&self, _: &impl Cluster, _: &BatchRead) -> Result<Observed> {
        Ok(Observed { must_wait: true, ..Observed::default() })
    }

    async fn write(&self, _: &impl Cluster, _: &Value) -> Result<()> {
        Err(Error::Config(format!("this release cannot change {self}; upgrade the agent")))
    }

    fn next_value(&self, _: &StepInput<'_>) -> Option<Value> {
        None
    }

    fn command(&self, _: &KafkaTools, _: &Value) -> String {
        String::new()
    }
}
