//! The settings of topics and of brokers.

use std::{collections::BTreeMap, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, IncrementalAlterConfigsRequest,
        describe_configs_request::DescribeConfigsResource,
        describe_configs_response::DescribeConfigsResult,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
};

use super::{Acl, Broker, ByName, Client, Error, Result, error::is_unknown_topic, wire::text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// Keeps a reply under a megabyte.
const TOPICS_AT_ONCE: usize = 500;

pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// `None` if it is unset or a secret.
    pub value: Option<String>,
    pub source: SettingSource,
}

/// Where a value comes from, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Topic,
    Broker,
    Cluster,
    File,
    BuiltIn,
    Unknown,
}

impl Client {
    /// The settings named in `keys`, or all if it is empty. A topic that does not exist is left out.
    pub async fn topic_settings(&self, names: &[&str], keys: &[&str]) -> Result<ByName<Settings>> {
        let mut found = ByName::new();
        for names in names.chunks(TOPICS_AT_ONCE) {
            let results = self.call_any(&describe(TOPIC, names, keys)).await?.results;
            for result in results.iter().filter(|result| !is_unknown_topic(result.error_code)) {
                let name: Arc<str> = result.resource_name.as_str().into();
                found.insert(name.clone(), settings(result, Acl::DescribeTopicConfigs(name)));
            }
        }
        Ok(found)
    }

    pub async fn broker_settings(&self) -> Result<Settings> {
        self.named_broker_settings(&[]).await
    }

    /// The local broker's settings that `keys` names, or all if it is empty.
    pub async fn named_broker_settings(&self, keys: &[&str]) -> Result<Settings> {
        let id = match self.known_local_id() {
            Some(id) => id,
            None => self.ask_local_id().await?,
        };
        settings(&self.describe_broker(id, keys).await?, Acl::DescribeClusterConfigs)
    }

    /// Every level at which `key` is set on that broker, the strongest first, ending with the
    /// built-in default. Empty if the broker's version has no such key.
    pub async fn broker_setting(&self, broker: i32, key: &str) -> Result<Vec<Setting>> {
        let request = describe(BROKER, &[&broker.to_string()], &[key]).with_include_synonyms(true);
        let reply = self.call(self.live_broker(broker).await?, &request).await?;
        let result = reply.results.first().ok_or(Error::OMITTED)?;
        Error::check(result.error_code, || Acl::DescribeClusterConfigs)?;
        let Some(config) = result.configs.iter().find(|config| config.name.as_str() == key) else {
            return Ok(Vec::new());
        };
        // A synonym under another name may be in another unit.
        let synonyms = config.synonyms.iter().filter(|synonym| synonym.name.as_str() == key);
        let mut levels = Vec::from_iter(synonyms.map(|at| setting(at.value.as_deref(), at.source)));
        if levels.last().is_none_or(|last| last.source != SettingSource::BuiltIn) {
            levels.push(Setting { value: None, source: SettingSource::BuiltIn });
        }
        Ok(levels)
    }

    /// Sets that broker's own override, or with `None` deletes it.
    pub async fn set_broker_setting(
        &self,
        broker: i32,
        key: &str,
        value: Option<&str>,
        validate_only: bool,
    ) -> Result<()> {
        let resource = AlterConfigsResource::default()
            .with_resource_type(BROKER)
            .with_resource_name(text(&broker.to_string()))
            .with_configs(vec![change(key, value)]);
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(validate_only);
        let reply = self.call(self.live_broker(broker).await?, &request).await?;
        let result = reply.responses.first().ok_or(Error::OMITTED)?;
        let message = result.error_message.as_deref();
        Error::check_write(result.error_code, message, Acl::AlterClusterConfigs)
    }

    /// Any live broker's settings that `keys` names.
    pub async fn settings_of(&self, broker: i32, keys: &[&str]) -> Result<Settings> {
        let request = describe(BROKER, &[&broker.to_string()], keys);
        let reply = self.call(self.live_broker(broker).await?, &request).await?;
        settings(reply.results.first().ok_or(Error::OMITTED)?, Acl::DescribeClusterConfigs)
    }

    /// Sets the same overrides on each topic, or with `None` deletes them.
    pub async fn set_topic_settings(
        &self,
        topics: &[&str],
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let resources = topics.iter().map(|topic| {
            AlterConfigsResource::default()
                .with_resource_type(TOPIC)
                .with_resource_name(text(topic))
                .with_configs(changes.iter().map(|&(key, value)| change(key, value)).collect())
        });
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
        let reply = self.call_any(&request).await?;
        let results = reply.responses.iter().map(|each| {
            let acl = Acl::AlterTopicConfigs(each.resource_name.as_str().into());
            Error::check_write(each.error_code, each.error_message.as_deref(), acl)
        });
        Error::check_all(results.collect(), topics.len())
    }

    /// A broker that is asked for another's settings says which id it has.
    pub(super) async fn ask_local_id(&self) -> Result<i32> {
        let refusal = self.describe_broker(-1, &[]).await?;
        let message = refusal.error_message.as_deref().unwrap_or_default();
        let own_id = message.split_once(", expected ").and_then(|(_, rest)| rest.split(' ').next());
        let Some(id) = own_id.and_then(|id| id.parse().ok()) else {
            Error::check(refusal.error_code, || Acl::DescribeClusterConfigs)?;
            return Err(Error::OMITTED);
        };
        self.set_local_id(id);
        Ok(id)
    }

    pub(super) async fn may_describe_broker_settings(&self) -> Result<bool> {
        let reply = self.call(Broker::Local, &describe(BROKER, &[""], &["node.id"])).await?;
        match settings(reply.results.first().ok_or(Error::OMITTED)?, Acl::DescribeClusterConfigs) {
            Err(Error::Denied(_)) => Ok(false),
            other => other.map(|_| true),
        }
    }

    async fn describe_broker(&self, id: i32, keys: &[&str]) -> Result<DescribeConfigsResult> {
        let request = describe(BROKER, &[&id.to_string()], keys);
        self.call(Broker::Local, &request).await?.results.pop().ok_or(Error::OMITTED)
    }

    async fn live_broker(&self, id: i32) -> Result<Broker> {
        if !self.cluster().await?.brokers.contains_key(&id) {
            return Err(Error::failed(ResponseError::BrokerNotAvailable));
        }
        Ok(Broker::Id(id))
    }
}

/// A broker has its own settings in memory. Under ZooKeeper, it reads a topic's from there each time.
pub(super) fn is_about_brokers(request: &DescribeConfigsRequest) -> bool {
    request.resources.iter().all(|resource| resource.resource_type == BROKER)
}

fn change(key: &str, value: Option<&str>) -> AlterableConfig {
    AlterableConfig::default()
        .with_name(text(key))
        .with_config_operation(if value.is_some() { SET } else { DELETE })
        .with_value(value.map(text))
}

fn describe(kind: i8, names: &[&str], keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    let resources = names.iter().map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(keys.clone())
    });
    DescribeConfigsRequest::default().with_resources(resources.collect())
}

fn settings(result: &DescribeConfigsResult, acl: Acl) -> Result<Settings> {
    Error::check(result.error_code, || acl)?;
    let settings = result.configs.iter().map(|config| {
        (config.name.to_string(), setting(config.value.as_deref(), config.config_source))
    });
    Ok(settings.collect())
}

fn setting(value: Option<&str>, source: i8) -> Setting {
    let source = match source {
        1 => SettingSource::Topic,
        2 => SettingSource::Broker,
        3 => SettingSource::Cluster,
        4 => SettingSource::File,
        5 => SettingSource::BuiltIn,
        _ => SettingSource::Unknown,
    };
    Setting { value: value.map(str::to_owned), source }
}
