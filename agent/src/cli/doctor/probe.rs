//! Checks that the agent may probe, without writing a record.

use super::{
    grants::{self, Grantee},
    report::{CheckResult, Component},
};
use crate::{config::Config, kafka::Client};

pub(super) async fn examine(
    config: &Config,
    client: &Client,
    grantee: &Grantee,
) -> Option<CheckResult> {
    if !config.probe.enabled {
        return None;
    }
    Some(match client.missing_probe_acls().await {
        Ok(missing) => grants::for_topic("[probe]", &missing, grantee),
        Err(error) => Component::Acls.skip(format!("cannot check the grants for [probe]: {error}")),
    })
}
