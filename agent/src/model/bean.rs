use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::series::Kind;

/// A series from beans that are not in the catalog: a `[[bean]]` of the config, or one that a policy declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bean {
    pub name: String,
    pub pattern: String,
    pub attribute: String,
    /// Within composite data.
    pub member: Option<String>,
    #[serde(default)]
    pub kind: Kind,
    /// A value is literal, or `{key}` for a key of the bean's name.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub unit: String,
    #[serde(default)]
    pub help: String,
    pub scale: Option<f64>,
    /// The JVM may rightly have no bean that matches.
    #[serde(default)]
    pub optional: bool,
}
