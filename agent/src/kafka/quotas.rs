//! Client quotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest,
    alter_client_quotas_request::{EntityData, EntryData, OpData},
    describe_client_quotas_response as described,
};
use serde::{Deserialize, Serialize};

use super::{Acl, Client, Error, Result, wire::text};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";

/// Whom a quota is set on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Name>,
    pub client_id: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Name {
    Default,
    Exact(String),
}

/// Each entity's limits, by Kafka's key.
pub type Quotas = BTreeMap<Entity, BTreeMap<String, f64>>;

impl Client {
    /// Returns all quotas except those on IP addresses.
    pub async fn quotas(&self) -> Result<Quotas> {
        let reply = self.call_any(&DescribeClientQuotasRequest::default()).await?;
        Error::check(reply.error_code, || Acl::DescribeClusterConfigs)?;
        let quotas = reply.entries.iter().flatten().filter_map(|entry| {
            let values = entry.values.iter().map(|each| (each.key.to_string(), each.value));
            Some((entity(&entry.entity)?, values.collect()))
        });
        Ok(quotas.collect())
    }

    /// `None` removes the limit.
    pub async fn set_quota(&self, entity: &Entity, key: &str, value: Option<f64>) -> Result<()> {
        let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
        let parts = parts.into_iter().filter_map(|(kind, name)| {
            let name = match name.as_ref()? {
                Name::Default => None,
                Name::Exact(name) => Some(text(name)),
            };
            Some(EntityData::default().with_entity_type(text(kind)).with_entity_name(name))
        });
        let change = OpData::default()
            .with_key(text(key))
            .with_value(value.unwrap_or_default())
            .with_remove(value.is_none());
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(vec![change]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let reply = self.call_any(&request).await?;
        let result = reply.entries.first().ok_or(Error::OMITTED)?;
        let message = result.error_message.as_deref();
        Error::check_write(result.error_code, message, Acl::AlterClusterConfigs)
    }
}

fn entity(parts: &[described::EntityData]) -> Option<Entity> {
    let mut entity = Entity::default();
    for part in parts {
        let name = part.entity_name.as_ref().map_or(Name::Default, |n| Name::Exact(n.to_string()));
        match part.entity_type.as_str() {
            USER => entity.user = Some(name),
            CLIENT_ID => entity.client_id = Some(name),
            _ => return None,
        }
    }
    Some(entity)
}
