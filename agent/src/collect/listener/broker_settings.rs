//! The settings of the broker that policies have declared.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use itertools::Itertools;

use crate::{
    collect::{KafkaRound, SourceOutput, broker_log::mask},
    kafka::Result,
    model::BrokerSettings,
    series::Timestamp,
};

const REFRESH: Duration = Duration::from_secs(60);
/// After this time without an answer, the last values no longer count.
const LONGEST_KEPT: Duration = Duration::from_secs(150);

#[derive(Default)]
pub(crate) struct DeclaredSettings {
    settings: Arc<BrokerSettings>,
    /// When they were read, and for which keys.
    read: Option<(Timestamp, BTreeSet<String>)>,
}

impl DeclaredSettings {
    pub(in crate::collect) fn latest(&self, now: Timestamp) -> Arc<BrokerSettings> {
        let is_recent = self.read.as_ref().is_none_or(|(at, _)| now.since(*at) <= LONGEST_KEPT);
        if is_recent { self.settings.clone() } else { Arc::default() }
    }

    pub(super) async fn read(&mut self, round: &KafkaRound<'_>) -> Result<SourceOutput> {
        let keys = &round.wanted.extras.broker_keys;
        if keys.is_empty() {
            *self = Self::default();
            return Ok(SourceOutput::default());
        }
        if self
            .read
            .as_ref()
            .is_none_or(|(at, read)| read != keys || round.at.since(*at) >= REFRESH)
        {
            let names = Vec::from_iter(keys.iter().map(String::as_str));
            let all = round.client.named_broker_settings(&names).await.inspect_err(|error| {
                Arc::make_mut(&mut self.settings).gap = super::gap_after(error);
            })?;
            // Kafka gives no value for a secret, but an ordinary setting may have a login in it.
            let declared = all.into_iter().filter(|(key, _)| keys.contains(key));
            let known =
                declared.map(|(key, it)| (key, it.value.map(|text| mask(&text).into_owned())));
            self.settings =
                Arc::new(BrokerSettings { known: known.collect(), ..Default::default() });
            self.read = Some((round.at, keys.clone()));
        }
        let unknown = keys.iter().filter(|key| !self.settings.known.contains_key(*key)).join(", ");
        Ok(match unknown.is_empty() {
            true => SourceOutput::default(),
            false => SourceOutput::warning(format!(
                "the broker has no setting {unknown}; correct the key in the policy that reads it"
            )),
        })
    }
}
