//! The link to the Kafka listener, and the agent's ACLs.

use super::{
    grants,
    report::{Item, Link},
};
use crate::{
    config::{self, Config},
    kafka::{Address, Client, Cluster, Error},
    model::{Certificate, Node},
    series::Timestamp,
};

pub(super) async fn examine(config: &Config, node: &Node, now: Timestamp) -> Vec<Item> {
    let Some(kafka) = &config.kafka else { return Vec::new() };
    let client = Client::new(kafka);
    let cluster = match client.cluster().await {
        Ok(cluster) => cluster,
        Err(error) => {
            return vec![Link::Kafka.fail(error), Link::Acls.skip("it needs the listener")];
        }
    };
    let mut items = vec![identity(kafka, &cluster, node)];
    let known = client.certificates();
    let named =
        [("the agent's certificate", known.agent), ("the listener's certificate", known.broker)];
    let named =
        named.map(|(name, expires)| Some(Certificate { name: name.into(), expires: expires? }));
    items.extend(Link::Kafka.expiring(&Vec::from_iter(named.into_iter().flatten()), now));
    let acls = acls(config, &client, &address(kafka)).await;
    items.extend(
        acls.unwrap_or_else(|error| vec![Link::Acls.fail(format!("cannot try them: {error}"))]),
    );
    items
}

async fn acls(config: &Config, client: &Client, broker: &str) -> Result<Vec<Item>, Error> {
    let (principal, kinds) = (client.principal(), grants::allowed_kinds(config));
    let mut items =
        grants::for_reading(&client.missing_acls().await?, broker, principal.as_deref());
    if !kinds.is_empty() {
        let missing = client.missing_write_acls(&config.remedy.topic).await?;
        items.push(grants::for_acting(&kinds, missing, broker, principal.as_deref()));
    }
    Ok(items)
}

fn identity(kafka: &config::Kafka, cluster: &Cluster, node: &Node) -> Item {
    let (address, fix) =
        (address(kafka), "set kafka.bootstrap to a listener of this host's broker");
    let clusters = cluster.id.as_ref().zip(node.cluster_id.as_ref());
    match cluster.local.zip(node.node_id.filter(|_| node.broker)) {
        _ if clusters.is_some_and(|(one, other)| one != other) => {
            Link::Kafka.fail(format!("{address} is of another cluster than JMX; {fix}"))
        }
        Some((dialled, own)) if dialled != own => Link::Kafka
            .fail(format!("{address} is broker {dialled}, and JMX is that of broker {own}; {fix}")),
        _ => {
            Link::Kafka.pass(format!("{address} answers; live brokers: {}", cluster.brokers.len()))
        }
    }
}

fn address(kafka: &config::Kafka) -> String {
    let (host, port) = kafka.bootstrap.clone();
    Address { host, port }.to_string()
}
