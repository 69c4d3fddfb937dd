//! Checks that the agent can share its summary and its right to stop, without writing.

use super::{
    grants::{self, Grantee},
    report::{CheckResult, Component},
};
use crate::{
    cluster::{Error, LiveTopic},
    config::Config,
    kafka::{self, Acl, Client},
    restart::right,
};

pub(super) async fn examine(
    config: &Config,
    client: &Client,
    grantee: &Grantee,
) -> Vec<CheckResult> {
    if !config.cluster.enabled {
        return Vec::new();
    }
    let (topic, link) = (&config.cluster.topic, Component::Cluster);
    let missing = async {
        let for_summaries = client.missing_write_acls(topic).await?;
        Ok::<_, kafka::Error>(
            [for_summaries, client.missing_write_acls(right::TOPIC).await?].concat(),
        )
    };
    let acls = match missing.await {
        Ok(mut missing) => {
            missing.retain(|acl| {
                matches!(acl, Acl::CreateTopic(_) | Acl::ReadTopic(_) | Acl::WriteTopic(_))
            });
            grants::for_topic("[cluster]", &missing, grantee)
        }
        Err(error) => {
            Component::Acls.skip(format!("cannot check the grants for [cluster]: {error}"))
        }
    };
    let settings = match LiveTopic::exists(client, topic).await {
        Ok(true) => link.pass(format!("the topic {topic} can hold the summaries")),
        Ok(false) => {
            link.note(format!("the topic {topic} does not exist yet; the agent creates it"))
        }
        Err(error @ Error::Setting { .. }) => link.fail(error),
        Err(error) => link.skip(format!("cannot check the topic {topic}: {error}")),
    };
    vec![acls, settings]
}
