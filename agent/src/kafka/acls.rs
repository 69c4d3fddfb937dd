//! Finds the ACLs that the agent lacks. Kafka leaves out of a list whatever the caller may not
//! see, but refuses a request by name, even for a name that does not exist.

use std::{collections::BTreeSet, fmt, sync::Arc};

use kafka_protocol::messages::DescribeClusterRequest;

use super::{Broker, Client, Each, Error, Result, cluster::metadata_request, error::quote};

/// A name that only a wildcard ACL covers.
const PROBE: &str = "_any_name_";

/// The most ACLs for single topics and groups that are reported.
const MAX_NAMED: usize = 20;

/// An operation and its resource. The name `*` is Kafka's wildcard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acl {
    DescribeCluster,
    DescribeClusterConfigs,
    DescribeTopic(Arc<str>),
    DescribeTopicConfigs(Arc<str>),
    DescribeGroup(Arc<str>),
    AlterCluster,
    AlterClusterConfigs,
    CreateTopic(Arc<str>),
    ReadTopic(Arc<str>),
    WriteTopic(Arc<str>),
    DeleteTopic(Arc<str>),
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DescribeCluster => f.write_str("Describe on Cluster"),
            Self::DescribeClusterConfigs => f.write_str("DescribeConfigs on Cluster"),
            Self::DescribeTopic(name) => write!(f, "Describe on Topic {}", quote(name)),
            Self::DescribeTopicConfigs(name) => {
                write!(f, "DescribeConfigs on Topic {}", quote(name))
            }
            Self::DescribeGroup(name) => write!(f, "Describe on Group {}", quote(name)),
            Self::AlterCluster => f.write_str("Alter on Cluster"),
            Self::AlterClusterConfigs => f.write_str("AlterConfigs on Cluster"),
            Self::CreateTopic(name) => write!(f, "Create on Topic {}", quote(name)),
            Self::ReadTopic(name) => write!(f, "Read on Topic {}", quote(name)),
            Self::WriteTopic(name) => write!(f, "Write on Topic {}", quote(name)),
            Self::DeleteTopic(name) => write!(f, "Delete on Topic {}", quote(name)),
        }
    }
}

impl Client {
    /// What the agent lacks to read everything. Where it has the wildcard, this names the local
    /// topics and groups that a Deny rule hides. Each refusal is a line in the authorizer's log.
    pub async fn missing_acls(&self) -> Result<Vec<Acl>> {
        let mut missing = BTreeSet::new();
        let dirs = unless_denied(self.log_dirs().await, &mut missing)?;
        unless_denied(self.try_broker_settings().await, &mut missing)?;

        let replicas = dirs.iter().flat_map(|dir| &dir.replicas);
        let topics: BTreeSet<&str> = replicas.map(|replica| &*replica.partition.topic).collect();
        let topics = Vec::from_iter(topics);
        if self.may_describe_any_topic().await? {
            missing.extend(denials(self.topics(Some(&topics)).await?).take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeTopic("*".into()));
        }

        let keys = ["cleanup.policy"];
        if denials(self.topic_settings(&[PROBE], &keys).await?).next().is_none() {
            missing.extend(denials(self.topic_settings(&topics, &keys).await?).take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeTopicConfigs("*".into()));
        }

        if self.may_describe_any_group().await? {
            let groups = self.groups().await?;
            let groups = Vec::from_iter(groups.iter().map(|group| &*group.name));
            missing.extend(denials(self.commits(&groups).await?).take(MAX_NAMED));
        } else {
            missing.insert(Acl::DescribeGroup("*".into()));
        }
        Ok(missing.into_iter().collect())
    }

    /// What the agent lacks to change the cluster and to keep a log in `topic`, which need not
    /// exist. The broker lists what its caller may do, so no write is tried.
    pub async fn missing_write_acls(&self, topic: &str) -> Result<Vec<Acl>> {
        // Kafka's codes for operations, which are also their bits in such a list.
        const READ: u8 = 3;
        const WRITE: u8 = 4;
        const CREATE: u8 = 5;
        const DELETE: u8 = 6;
        const ALTER: u8 = 7;
        const ALTER_CONFIGS: u8 = 11;

        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let cluster = self.call(Broker::Local, &request).await?;
        Error::check(cluster.error_code, || Acl::DescribeCluster)?;
        let request =
            metadata_request(Some(&[topic])).with_include_topic_authorized_operations(true);
        let topics = self.call(Broker::Local, &request).await?.topics;
        let log = topics.first().ok_or(Error::OMITTED)?;

        let on_cluster = |code: u8| cluster.cluster_authorized_operations & (1 << code) != 0;
        let on_log = |code: u8| log.topic_authorized_operations & (1 << code) != 0;
        let exists = log.error_code == 0;
        let held = [
            (Acl::AlterCluster, on_cluster(ALTER)),
            (Acl::AlterClusterConfigs, on_cluster(ALTER_CONFIGS)),
            (Acl::CreateTopic(topic.into()), exists || on_log(CREATE) || on_cluster(CREATE)),
            (Acl::ReadTopic(topic.into()), on_log(READ)),
            (Acl::WriteTopic(topic.into()), on_log(WRITE)),
            (Acl::DeleteTopic(topic.into()), on_log(DELETE)),
        ];
        Ok(held.into_iter().filter_map(|(acl, is_held)| (!is_held).then_some(acl)).collect())
    }

    /// If not, lists of topics and of commits may be incomplete.
    pub async fn may_describe_any_topic(&self) -> Result<bool> {
        Ok(denials(self.topics(Some(&[PROBE])).await?).next().is_none())
    }

    /// If not, the list of groups may be incomplete.
    pub async fn may_describe_any_group(&self) -> Result<bool> {
        Ok(denials(self.commits(&[PROBE]).await?).next().is_none())
    }
}

fn unless_denied<T: Default>(result: Result<T>, missing: &mut BTreeSet<Acl>) -> Result<T> {
    match result {
        Err(Error::Denied(acl)) => {
            missing.insert(acl);
            Ok(T::default())
        }
        other => other,
    }
}

fn denials<T>(answers: Each<Arc<str>, T>) -> impl Iterator<Item = Acl> {
    answers.into_values().filter_map(|answer| match answer {
        Err(Error::Denied(acl)) => Some(acl),
        _ => None,
    })
}
