//! Configs, quotas, users and ACLs. Setting a value to `None` removes it.
//!
//! A broker shows a change a moment after the controller confirms it, so wait for the getter.

use std::collections::BTreeSet;

use super::Driver;
use crate::{conversation::Request, wait_until};

impl Driver {
    pub fn set_topic_config(&self, topic: &str, key: &str, value: Option<&str>) {
        self.set(Request::new("set-config").with("topic", topic), key, value);
    }

    /// The topic's own override.
    pub fn topic_config(&self, topic: &str, key: &str) -> Option<String> {
        self.optional_text(Request::new("config").with("topic", topic).with("key", key))
    }

    /// With no broker, the cluster-wide default.
    pub fn set_broker_config(&self, broker: Option<u32>, key: &str, value: Option<&str>) {
        self.set(about_broker("set-config", broker), key, value);
    }

    /// The override at that very level.
    pub fn broker_config(&self, broker: Option<u32>, key: &str) -> Option<String> {
        self.optional_text(about_broker("config", broker).with("key", key))
    }

    /// An entity is like `[("user", "<default>"), ("client-id", "loader")]`.
    pub fn set_quota(&self, entity: &[(&str, &str)], key: &str, value: Option<f64>) {
        self.set(about_entity("set-quota", entity), key, value);
    }

    pub fn quota(&self, entity: &[(&str, &str)], key: &str) -> Option<f64> {
        self.jvm.ask(about_entity("quota", entity).with("key", key)).parse().ok()
    }

    /// A line for every quota, every override of a live broker, the cluster or a topic, and every
    /// partition's replica order. Topics whose names start with `_` are left out, since Kafka and
    /// the agent make theirs on first use.
    pub fn dump_settings(&self) -> BTreeSet<String> {
        self.jvm.ask(Request::new("dump")).split_terminator('\t').map(str::to_owned).collect()
    }

    /// Waits until [`Self::dump_settings`] gives what it gave `before`.
    #[track_caller]
    pub fn wait_for_settings(&self, before: &BTreeSet<String>) {
        let changed = || Vec::from_iter(self.dump_settings().symmetric_difference(before).cloned());
        wait_until("the settings to be as before", changed, Vec::is_empty);
    }

    /// `mechanism` is `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn add_scram_user(&self, mechanism: &str, user: &str, password: &str) {
        let request = Request::new("scram-user").with("mechanism", mechanism);
        self.jvm.ask(request.with("user", user).with("password", password));
    }

    /// As in `allow("User:agent", "DESCRIBE_CONFIGS", "TOPIC", "*")`.
    pub fn allow(&self, principal: &str, operation: &str, resource: &str, name: &str) {
        let request =
            Request::new("allow").with("principal", principal).with("operation", operation);
        self.jvm.ask(request.with("resource", resource).with("name", name));
    }

    fn set(&self, request: Request, key: &str, value: Option<impl std::fmt::Display>) {
        let request = request.with("key", key);
        self.jvm.ask(match value {
            Some(value) => request.with("value", value),
            None => request,
        });
    }
}

fn about_broker(verb: &str, broker: Option<u32>) -> Request {
    Request::new(verb).with("broker", broker.map(|id| id.to_string()).unwrap_or_default())
}

fn about_entity(verb: &str, entity: &[(&str, &str)]) -> Request {
    entity.iter().fold(Request::new(verb), |request, (kind, name)| {
        request.with(&format!("entity.{kind}"), name)
    })
}
