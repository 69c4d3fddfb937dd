//! Checks the connection to the Kafka listener, and through it the agent's ACLs and the cluster.

use std::collections::BTreeSet;

use super::{
    cluster,
    grants::{self, Grantee},
    report::{CheckResult, Component},
};
use crate::{
    collect::OneShotSession,
    config::{self, Config},
    kafka::{Address, Client, Cluster, Error},
    model::{Node, SourceHealth},
    series::Timestamp,
};

const LOGS: &str = "kafka.log:type=Log,name=Size,*";

pub(super) async fn examine(config: &Config, node: &Node, now: Timestamp) -> Vec<CheckResult> {
    let Some(kafka) = &config.kafka else { return Vec::new() };
    let client = Client::new(kafka);
    let cluster = match client.cluster().await {
        Ok(cluster) => cluster,
        Err(error) => return failed(error),
    };
    let mut items = vec![identity(kafka, &cluster, node)];
    items.extend(Component::Kafka.expiring(&client.certificates(), now));
    // If JMX has failed, that is already reported, so this does not wait for it again.
    let topics = if node.broker { read_jmx(config, &client, now).ok() } else { None };
    let topics = Vec::from_iter(topics.iter().flatten().map(String::as_str));
    let grantee = Grantee { broker: Address::of(kafka).to_string(), principal: client.principal() };
    let acls = async {
        let mut items = grants::for_reading(&client.missing_acls(&topics).await?, &grantee);
        let optional = client.missing_optional_acls().await?.into_iter();
        items.extend(optional.map(|acl| grants::for_optional(acl, &grantee)));
        let kinds = grants::allowed_kinds(config);
        if !kinds.is_empty() {
            let missing = client.missing_write_acls(&config.remedy.topic).await?;
            items.push(grants::for_acting(&kinds, missing, &grantee));
        }
        Ok(items)
    };
    match acls.await {
        Ok(acls) => items.extend(acls),
        Err(error @ Error::NoZooKeeper(_)) => items.push(Component::Acls.skip(error.to_string())),
        Err(error) => return [items, failed(error)].concat(),
    }
    // A controller's agent does not know whether the broker that it asks has its ZooKeeper session.
    if node.broker {
        items.extend(cluster::examine(&client, &cluster, &grantee.broker).await);
    }
    items
}

fn failed(error: Error) -> Vec<CheckResult> {
    let skipped = [Component::Acls, Component::Cluster].map(|it| it.skip("this check needs Kafka"));
    [&[Component::Kafka.fail(error)], &skipped[..]].concat()
}

/// Gives `client` the state of the ZooKeeper session, and returns the topics with a replica here.
/// The listener lists those only in a request that a hung disk would block.
fn read_jmx(
    config: &Config,
    client: &Client,
    now: Timestamp,
) -> Result<BTreeSet<String>, SourceHealth> {
    let mut jmx = OneShotSession::open(&config.jmx, now)?;
    let logs = jmx.beans(LOGS)?;
    client.set_zookeeper_session(jmx.zookeeper_session()?);
    let topics = logs.iter().filter_map(|bean| Some(bean.property("topic")?.to_string()));
    Ok(topics.filter(|topic| topic != "__cluster_metadata").collect())
}

fn identity(kafka: &config::Kafka, cluster: &Cluster, node: &Node) -> CheckResult {
    let address = Address::of(kafka);
    let fix = "set kafka.bootstrap to a listener of this host's broker";
    let broker_id = if node.broker { node.node_id } else { None };
    let clusters = cluster.id.as_ref().zip(node.cluster_id.as_ref());
    let link = Component::Kafka;
    if clusters.is_some_and(|(one, other)| one != other) {
        return link.fail(format!("{address} and JMX belong to different clusters; {fix}"));
    }
    match cluster.local.zip(broker_id) {
        Some((dialled, own)) if dialled != own => link
            .fail(format!("{address} is broker {dialled}, but JMX belongs to broker {own}; {fix}")),
        // A controller may name any broker of its cluster.
        None if node.broker || !node.controller => link.skip(format!(
            "{address} answers, but the agent cannot check that it belongs to this node; that needs JMX and the broker id"
        )),
        _ => link.pass(format!("{address} answers; live brokers: {}", cluster.brokers.len())),
    }
}
