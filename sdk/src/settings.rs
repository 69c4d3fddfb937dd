use std::fmt;

use serde_json::{Map, Value};

use crate::Policy;

/// A setting that is refused. The operator is shown the file and line of its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// The key under `settings`, such as `limit` or `topics[0].name`.
    pub key: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.message)
    }
}

impl std::error::Error for Invalid {}

/// Refuses a setting unless the condition holds. Use it in [`Policy::check`].
///
/// ```
/// # use brokerguard_sdk::require;
/// let idle = 1.3;
/// let refused = require((0.0..=1.0).contains(&idle), "idle", "must be from 0 to 1").unwrap_err();
/// assert_eq!(refused.to_string(), "idle: must be from 0 to 1");
/// ```
pub fn require(holds: bool, key: &str, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid { key: key.into(), message: message.into() }) }
}

pub(crate) fn defaults<P: Policy>() -> Map<String, Value> {
    match serde_json::to_value(P::default()) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

/// Applies the operator's settings to the defaults, and checks the result.
pub(crate) fn parse<P: Policy>(json: &str) -> Result<P, Invalid> {
    let given: Map<String, Value> = serde_json::from_str(json)
        .map_err(|error| Invalid { key: String::new(), message: error.to_string() })?;
    // This runs in every round, and most policies are left at their defaults.
    if given.is_empty() {
        let policy = P::default();
        return policy.check().map(|()| policy);
    }
    let mut merged = defaults::<P>();
    let known: Vec<_> = merged.keys().map(|key| format!("`{key}`")).collect();
    // The host recognises serde's wording, and suggests a similar key.
    let unknown_field = |key: String| {
        if key.contains('.') {
            return Invalid { message: "unknown key".into(), key };
        }
        Invalid { message: format!("unknown field `{key}`, expected {}", known.join(", ")), key }
    };
    merged.extend(given);
    // A unit struct is not a JSON object, so it needs its own check.
    if let (Ok(_), Some(key)) = (serde_json::from_value::<P>(Value::Null), merged.keys().next()) {
        return Err(unknown_field(key.clone()));
    }

    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(key_of(&path));
    let watched = serde_ignored::Deserializer::new(Value::Object(merged), &mut note);
    let policy: P = serde_path_to_error::deserialize(watched).map_err(|error| Invalid {
        key: error.path().to_string(),
        message: error.inner().to_string(),
    })?;
    match unknown {
        Some(key) => Err(unknown_field(key)),
        None => policy.check().map(|()| policy),
    }
}

fn key_of(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", key_of(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", key_of(parent)),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => key_of(parent),
    }
}
