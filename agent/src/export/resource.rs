//! Whose data it is. Nothing here changes when the agent or the broker restarts or is upgraded.

use std::collections::BTreeMap;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;

use crate::model::Node;

/// The operator's `attributes` win over the agent's.
pub(super) fn describe(node: &Node, attributes: &BTreeMap<String, String>) -> Resource {
    let host = attributes.get("host.name").cloned();
    let host = host.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
    let instance = match node.node_id {
        Some(id) => format!("{}:{id}", node.cluster_id.as_ref().unwrap_or(&host)),
        None => host.clone(),
    };
    Resource::builder_empty()
        .with_service_name("brokerguard")
        .with_attribute(KeyValue::new("service.instance.id", instance))
        .with_attribute(KeyValue::new("host.name", host))
        .with_attributes(node.cluster_id.clone().map(|id| KeyValue::new("kafka.cluster.id", id)))
        .with_attributes(node.node_id.map(|id| KeyValue::new("kafka.node.id", i64::from(id))))
        .with_attributes(attributes.clone().into_iter().map(|(key, text)| KeyValue::new(key, text)))
        .build()
}
