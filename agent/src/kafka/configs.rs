//! The settings of topics and of the local broker.

use std::{collections::BTreeMap, sync::Arc};

use kafka_protocol::messages::{
    DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource,
    describe_configs_response::DescribeConfigsResult,
};

use super::{Acl, Broker, Client, Each, Error, Result, error::is_unknown_topic, wire::text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Keeps a reply under a megabyte.
const TOPICS_AT_ONCE: usize = 500;

pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// `None` if it is unset or a secret.
    pub value: Option<String>,
    pub source: Source,
}

/// Where a value comes from, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Broker,
    Cluster,
    File,
    BuiltIn,
    Unknown,
}

impl Client {
    /// The settings named in `keys`, or all if it is empty. A topic that does not exist is left out.
    pub async fn topic_settings(
        &self,
        names: &[&str],
        keys: &[&str],
    ) -> Result<Each<Arc<str>, Settings>> {
        let mut found = Each::new();
        for names in names.chunks(TOPICS_AT_ONCE) {
            let results = self.describe_configs(TOPIC, names, keys).await?;
            for result in results.iter().filter(|result| !is_unknown_topic(result.error_code)) {
                let name: Arc<str> = result.resource_name.as_str().into();
                found.insert(name.clone(), settings(result, Acl::DescribeTopicConfigs(name)));
            }
        }
        Ok(found)
    }

    pub async fn broker_settings(&self) -> Result<Settings> {
        let id = match self.known_local_id() {
            Some(id) => id,
            None => self.ask_local_id().await?,
        };
        settings(&self.describe_broker(id).await?, Acl::DescribeClusterConfigs)
    }

    /// A broker that is asked for another's settings says which id it has.
    pub(super) async fn ask_local_id(&self) -> Result<i32> {
        let refusal = self.describe_broker(-1).await?;
        let message = refusal.error_message.as_deref().unwrap_or_default();
        let told = message.split_once(", expected ").and_then(|(_, rest)| rest.split(' ').next());
        let Some(id) = told.and_then(|id| id.parse().ok()) else {
            Error::check(refusal.error_code, || Acl::DescribeClusterConfigs)?;
            return Err(Error::OMITTED);
        };
        self.set_local_id(id);
        Ok(id)
    }

    /// Asks for next to nothing, to learn whether the agent may ask.
    pub(super) async fn try_broker_settings(&self) -> Result<()> {
        let defaults = self.describe_configs(BROKER, &[""], &["node.id"]).await?;
        settings(defaults.first().ok_or(Error::OMITTED)?, Acl::DescribeClusterConfigs).map(drop)
    }

    async fn describe_broker(&self, id: i32) -> Result<DescribeConfigsResult> {
        self.describe_configs(BROKER, &[&id.to_string()], &[]).await?.pop().ok_or(Error::OMITTED)
    }

    async fn describe_configs(
        &self,
        kind: i8,
        names: &[&str],
        keys: &[&str],
    ) -> Result<Vec<DescribeConfigsResult>> {
        let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
        let resources = names.iter().map(|name| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configuration_keys(keys.clone())
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        Ok(self.call(Broker::Local, &request).await?.results)
    }
}

fn settings(result: &DescribeConfigsResult, acl: Acl) -> Result<Settings> {
    Error::check(result.error_code, || acl)?;
    let settings = result.configs.iter().map(|config| {
        let source = match config.config_source {
            1 => Source::Topic,
            2 => Source::Broker,
            3 => Source::Cluster,
            4 => Source::File,
            5 => Source::BuiltIn,
            _ => Source::Unknown,
        };
        let value = config.value.as_deref().map(str::to_owned);
        (config.name.to_string(), Setting { value, source })
    });
    Ok(settings.collect())
}
