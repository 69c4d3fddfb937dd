//! Checks the connection to the Kafka listener, and through it the agent's ACLs and the cluster.

use super::{
    broker::Broker,
    cluster,
    grants::{self, Grantee},
    probe,
    report::{CheckResult, Component},
    summaries,
};
use crate::{
    config::{self, Config},
    kafka::{Acl, Address, Client, Cluster, Error},
    model::Node,
    series::Timestamp,
};

pub(super) async fn examine(
    config: &Config,
    node: &Node,
    broker: Option<&Broker>,
    now: Timestamp,
) -> Vec<CheckResult> {
    let Some(kafka) = &config.kafka else { return Vec::new() };
    let client = Client::new(kafka);
    let cluster = match client.cluster().await {
        Ok(cluster) => cluster,
        Err(error) => return failed(error),
    };
    let mut items = vec![identity(kafka, &cluster, node)];
    items.extend(Component::Kafka.expiring(&client.certificates(), now));
    if let Some(broker) = broker {
        client.set_zookeeper_session(broker.zookeeper);
    }
    let topics = Vec::from_iter(broker.iter().flat_map(|it| &it.topics).map(String::as_str));
    let grantee = Grantee { broker: Address::of(kafka).to_string(), principal: client.principal() };
    let acls = async {
        let mut items = grants::for_reading(&client.missing_acls(&topics).await?, &grantee);
        items.extend(optional_acls(client.missing_optional_acls().await, &grantee));
        let kinds = grants::allowed_kinds(config);
        if !kinds.is_empty() {
            let mut missing = client.missing_write_acls(&config.remedy.topic).await?;
            if grants::need_wildcards(&kinds) {
                missing.extend(client.missing_wildcard_acls().await?);
            }
            items.push(grants::for_acting(&kinds, missing, &grantee));
        }
        Ok(items)
    };
    match acls.await {
        Ok(acls) => items.extend(acls),
        Err(error @ Error::NoZooKeeper(_)) => items.push(Component::Acls.skip(error.to_string())),
        Err(error) => return [items, failed(error)].concat(),
    }
    items.extend(summaries::examine(config, &client, &grantee).await);
    items.extend(probe::examine(config, &client, &grantee).await);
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

/// The agent works without these ACLs, so a failure here says nothing about the others.
fn optional_acls(missing: Result<Vec<Acl>, Error>, grantee: &Grantee) -> Vec<CheckResult> {
    match missing {
        Ok(missing) => missing.into_iter().map(|acl| grants::for_optional(acl, grantee)).collect(),
        Err(error) => {
            vec![Component::Acls.skip(format!("cannot check the optional ACLs: {error}"))]
        }
    }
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

#[cfg(test)]
mod tests {
    use super::{super::report::Level, *};
    use crate::kafka::ReplyError;

    #[test]
    fn a_failed_probe_of_the_optional_acls_skips_only_itself() {
        let grantee = Grantee { broker: "localhost:9092".into(), principal: None };
        let items = optional_acls(Err(Error::BadReply(ReplyError::Incomplete)), &grantee);
        let results = Vec::from_iter(items.iter().map(|item| (item.link, item.level)));
        assert_eq!(results, [(Component::Acls, Level::Skip)]);
    }
}
