//! Which beans a plugin may declare.
//!
//! A plugin gets only numbers and the keys of bean names, so no text attribute can reach it. The
//! beans that describe the JVM's own setup are refused as well.

use brokerguard_jmx::ObjectName;

use super::{LoadError, Result};
use crate::{
    config::{Policy, toml_file::Invalid},
    model::{Bean, Glob, text::printable},
    names::exporter,
};

/// These have the JVM's flags, properties, loggers, recordings and diagnostic commands.
const CLOSED_DOMAINS: [&str; 5] =
    ["com.sun.", "java.util.logging", "jdk.", "JMImplementation", "sun."];
const RUNTIME: &str = "java.lang:type=Runtime";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{}", printable(.0))]
    Invalid(String),
    #[error(
        "that may show the JVM's flags or properties, which no plugin may read; name one domain and a type"
    )]
    Closed,
    #[error(
        "a label must be plain text, or one key of the bean's name such as \"{{topic}}\"; no plugin may read an attribute as text"
    )]
    Label,
    #[error("that name is the agent's own; choose another")]
    ReservedName,
    #[error("its beans differ in their kind or their label keys; make them agree")]
    Conflict,
}

pub(super) fn check(policy: &str, beans: &[Bean], config: &Policy) -> Result<()> {
    for bean in beans {
        check_one(bean, beans).map_err(|reason| LoadError::Bean {
            series: bean.name.clone(),
            pattern: bean.pattern.clone(),
            reason,
        })?;
        let is_allowed = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.matches(&bean.pattern));
        if !config.allow_beans.as_ref().is_none_or(is_allowed) {
            let message = format!(
                "the policy reads {:?}; add that pattern here, or remove the policy",
                bean.pattern
            );
            return Err(Invalid::new(format!("policy.{policy}.allow_beans"), message).into());
        }
    }
    Ok(())
}

fn check_one(bean: &Bean, all: &[Bean]) -> Result<(), Refusal> {
    let pattern =
        bean.pattern.parse::<ObjectName>().map_err(|error| Refusal::Invalid(error.to_string()))?;
    bean.check(0).map_err(|invalid| {
        Refusal::Invalid(format!(
            "its {} is refused: {}",
            invalid.key.trim_start_matches("bean[0]."),
            invalid.message
        ))
    })?;
    let domain = pattern.domain();
    let is_closed = (domain.contains(['*', '?']) && !domain.starts_with("kafka."))
        || CLOSED_DOMAINS.iter().any(|closed| domain.starts_with(closed))
        || RUNTIME.parse().is_ok_and(|runtime| pattern.matches(&runtime));
    let is_plain_or_key = |text: &String| {
        let key = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        !key.filter(|key| !key.is_empty() && !key.starts_with('@'))
            .unwrap_or(text)
            .contains(['{', '}'])
    };
    let disagrees = |other: &Bean| {
        other.name == bean.name
            && (other.kind != bean.kind || other.labels.keys().ne(bean.labels.keys()))
    };
    if is_closed {
        Err(Refusal::Closed)
    } else if !bean.labels.values().all(is_plain_or_key) {
        Err(Refusal::Label)
    } else if bean.name.starts_with("brokerguard.") || exporter::find(&bean.name).is_some() {
        Err(Refusal::ReservedName)
    } else if all.iter().any(disagrees) {
        Err(Refusal::Conflict)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(pattern: &str, label: &str) -> Option<Refusal> {
        let (name, pattern, attribute) = ("acme.x".into(), pattern.into(), "Value".into());
        let bean = Bean {
            name,
            pattern,
            attribute,
            labels: [("key".into(), label.into())].into(),
            ..Bean::default()
        };
        check_one(&bean, &[]).err()
    }

    #[test]
    fn no_pattern_can_reach_the_flags_or_properties_of_the_jvm() {
        for pattern in [
            "java.lang:type=Runtime",
            "java.lang:*",
            "java.lang:type=Run?ime,*",
            "*:*",
            "java.lan?:type=Runtime",
            "com.sun.management:type=HotSpotDiagnostic",
            "jdk.management.jfr:type=FlightRecorder",
        ] {
            assert_eq!(refusal(pattern, "a"), Some(Refusal::Closed), "{pattern}");
        }
        for pattern in ["java.lang:type=Threading", "kafka.*:type=A,*", "com.acme:*"] {
            assert_eq!(refusal(pattern, "{name}"), None, "{pattern}");
        }
    }

    #[test]
    fn no_attribute_can_become_a_label() {
        for label in ["{@Name}", "a{@Name}", "{}", "{{@Name}}"] {
            assert_eq!(refusal("kafka.server:*", label), Some(Refusal::Label), "{label}");
        }
    }
}
