//! Finds the ACLs that the agent lacks. Kafka leaves out of a list whatever the caller may not
//! see, but refuses a request by name, even for a name that does not exist.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{DescribeClusterRequest, FindCoordinatorRequest},
};

use super::{
    Broker, ByName, Client, Error, Result, TransactionAccess, cluster::metadata_request,
    error::quote, wire::text,
};

/// A name that only a wildcard ACL covers.
pub(super) const PROBE: &str = "_any_name_";

/// The most ACLs for single topics and groups that are reported.
const MAX_NAMED: usize = 20;

/// An operation and its resource. The name `*` is Kafka's wildcard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Acl {
    #[display("Describe on Cluster")]
    DescribeCluster,
    #[display("DescribeConfigs on Cluster")]
    DescribeClusterConfigs,
    #[display("Describe on Topic {}", quote(_0))]
    DescribeTopic(Arc<str>),
    #[display("DescribeConfigs on Topic {}", quote(_0))]
    DescribeTopicConfigs(Arc<str>),
    #[display("Describe on Group {}", quote(_0))]
    DescribeGroup(Arc<str>),
    #[display("Describe on TransactionalId {}", quote(_0))]
    DescribeTransactionalId(Arc<str>),
    #[display("Alter on Cluster")]
    AlterCluster,
    #[display("AlterConfigs on Cluster")]
    AlterClusterConfigs,
    #[display("AlterConfigs on Topic {}", quote(_0))]
    AlterTopicConfigs(Arc<str>),
    #[display("Create on Topic {}", quote(_0))]
    CreateTopic(Arc<str>),
    #[display("Read on Topic {}", quote(_0))]
    ReadTopic(Arc<str>),
    #[display("Write on Topic {}", quote(_0))]
    WriteTopic(Arc<str>),
    #[display("Delete on Topic {}", quote(_0))]
    DeleteTopic(Arc<str>),
}

impl Client {
    /// What the agent lacks to read everything. Where it has the wildcard, this names those of
    /// `topics` and of the local groups that a Deny rule hides. Each refusal is a line in the
    /// authorizer's log.
    ///
    /// A command cannot keep a request outstanding after it exits, so this sends none that a hung
    /// disk can block.
    pub async fn missing_acls(&self, topics: &[&str]) -> Result<Vec<Acl>> {
        const DESCRIBE: u8 = 8;

        let mut missing = BTreeSet::new();
        if self.cluster_operations().await? & (1 << DESCRIBE) == 0 {
            missing.insert(Acl::DescribeCluster);
        }
        if !self.may_describe_broker_settings().await? {
            missing.insert(Acl::DescribeClusterConfigs);
        }

        if self.may_describe_any_topic().await? {
            missing.extend(denials(self.topics(Some(topics)).await?).take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeTopic("*".into()));
        }

        let keys = ["cleanup.policy"];
        if denials(self.topic_settings(&[PROBE], &keys).await?).next().is_none() {
            missing.extend(denials(self.topic_settings(topics, &keys).await?).take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeTopicConfigs("*".into()));
        }

        if self.may_describe_any_group().await? {
            missing.extend(self.denied_groups().await?.into_iter().take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeGroup("*".into()));
        }
        Ok(missing.into_iter().collect())
    }

    /// What the agent lacks to name an open transaction, and the topic that producer ids belong to.
    /// It finds every fault without these, so an operator may choose not to grant them.
    pub async fn missing_optional_acls(&self) -> Result<Vec<Acl>> {
        let mut missing = Vec::new();
        if self.transaction_access().await? == TransactionAccess::LacksAcl {
            missing.push(Acl::DescribeTransactionalId("*".into()));
        }
        match self.producers(&PROBE.into(), &[0]).await {
            Err(Error::Denied(_)) => missing.push(Acl::ReadTopic("*".into())),
            Err(error) if !error.is_not_led_here() => return Err(error),
            _ => {}
        }
        Ok(missing)
    }

    /// What the agent lacks to change the cluster and to keep a log in `topic`, which need not
    /// exist. The broker lists what its caller may do, so no write is tried.
    pub async fn missing_write_acls(&self, topic: &str) -> Result<Vec<Acl>> {
        self.missing_acls_for(topic, false).await
    }

    /// The probe topic is made again when brokers come or go, so it always needs Create.
    pub async fn missing_probe_acls(&self) -> Result<Vec<Acl>> {
        let mut missing = self.missing_acls_for(super::PROBE_TOPIC, true).await?;
        missing.retain(|acl| !matches!(acl, Acl::AlterCluster | Acl::AlterClusterConfigs));
        Ok(missing)
    }

    async fn missing_acls_for(&self, topic: &str, is_made_again: bool) -> Result<Vec<Acl>> {
        // Kafka's codes for operations, which are also their bits in such a list.
        const READ: u8 = 3;
        const WRITE: u8 = 4;
        const CREATE: u8 = 5;
        const DELETE: u8 = 6;
        const ALTER: u8 = 7;
        const ALTER_CONFIGS: u8 = 11;

        let cluster = self.cluster_operations().await?;
        let request =
            metadata_request(Some(&[topic])).with_include_topic_authorized_operations(true);
        let topics = self.call(Broker::Local, &request).await?.topics;
        let log = topics.first().ok_or(Error::OMITTED)?;

        let on_cluster = |code: u8| cluster & (1 << code) != 0;
        let on_log = |code: u8| log.topic_authorized_operations & (1 << code) != 0;
        let stays = log.error_code == 0 && !is_made_again;
        let held = [
            (Acl::AlterCluster, on_cluster(ALTER)),
            (Acl::AlterClusterConfigs, on_cluster(ALTER_CONFIGS)),
            (Acl::CreateTopic(topic.into()), stays || on_log(CREATE) || on_cluster(CREATE)),
            (Acl::ReadTopic(topic.into()), on_log(READ)),
            (Acl::WriteTopic(topic.into()), on_log(WRITE)),
            (Acl::DeleteTopic(topic.into()), on_log(DELETE)),
        ];
        Ok(held.into_iter().filter_map(|(acl, is_held)| (!is_held).then_some(acl)).collect())
    }

    /// What the agent lacks to change any topic's settings, and to abort any transaction.
    pub async fn missing_wildcard_acls(&self) -> Result<Vec<Acl>> {
        const ALTER_CONFIGS: u8 = 11;

        let request =
            metadata_request(Some(&[PROBE])).with_include_topic_authorized_operations(true);
        let topics = self.call(Broker::Local, &request).await?.topics;
        let operations = topics.first().ok_or(Error::OMITTED)?.topic_authorized_operations;
        let mut missing = self.missing_optional_acls().await?;
        if operations & (1 << ALTER_CONFIGS) == 0 {
            missing.push(Acl::AlterTopicConfigs("*".into()));
        }
        Ok(missing)
    }

    /// A bit for each operation that the agent may do on the cluster.
    async fn cluster_operations(&self) -> Result<i32> {
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let cluster = self.call(Broker::Local, &request).await?;
        Error::check(cluster.error_code, || Acl::DescribeCluster)?;
        Ok(cluster.cluster_authorized_operations)
    }

    /// Asking for a group's coordinator needs the same ACL as its commits, and takes no lock.
    async fn denied_groups(&self) -> Result<Vec<Acl>> {
        let groups = self.groups().await?;
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let names = groups.iter().map(|group| text(&group.name)).collect();
        let request = FindCoordinatorRequest::default().with_coordinator_keys(names);
        let mut answers = self.call(Broker::Local, &request).await?.coordinators;
        answers.retain(|each| each.error_code == ResponseError::GroupAuthorizationFailed.code());
        Ok(answers.iter().map(|each| Acl::DescribeGroup(each.key.as_str().into())).collect())
    }

    /// Without this permission, lists of topics and of commits may be incomplete.
    pub async fn may_describe_any_topic(&self) -> Result<bool> {
        Ok(denials(self.topics(Some(&[PROBE])).await?).next().is_none())
    }

    /// Without this permission, the list of groups may be incomplete.
    pub async fn may_describe_any_group(&self) -> Result<bool> {
        Ok(denials(self.commits(&[PROBE]).await?).next().is_none())
    }
}

fn denials<T>(answers: ByName<T>) -> impl Iterator<Item = Acl> {
    answers.into_values().filter_map(|answer| match answer {
        Err(Error::Denied(acl)) => Some(acl),
        _ => None,
    })
}
