//! The sources that ask the broker's Kafka listener. They run side by side, each to one deadline.

mod log_dirs;
mod quorum;
mod replicas;
mod sizes;
mod topology;

use std::time::Duration;

use log_dirs::LogDirs;
use sizes::Sizes;
use tokio::time::{Instant, timeout_at};
use topology::Topology;

use super::{
    Found, Round,
    capacity::{Moves, REPLICA_SIZE, Shares},
    groups::Groups,
    sight::NO_CREDENTIALS,
};
use crate::{
    config,
    kafka::{Client, Error},
    model::{Certificate, Sight},
};

const PAUSED: &str = "the broker gave no answer about its log dirs, so they and the topic settings \
                      are left alone for a while; check its disks and its load";

pub(super) struct Listener {
    pub topology: Topology,
    pub client: Client,
    pub log_dirs: LogDirs,
    sizes: Sizes,
    shares: Shares,
    moves: Moves,
    groups: Groups,
}

impl Listener {
    pub(super) fn new(config: &config::Kafka) -> Self {
        Self {
            topology: Topology::default(),
            client: Client::new(config),
            log_dirs: LogDirs::default(),
            sizes: Sizes::default(),
            shares: Shares::default(),
            moves: Moves::default(),
            groups: Groups::default(),
        }
    }

    pub(super) async fn read(&mut self, round: Round<'_>, allowance: Duration) -> (Found, Sight) {
        let (client, deadline) = (&self.client, Instant::now() + allowance);
        if let Some(id) = round.node.node_id {
            client.set_local_id(id);
        }
        if let Err(sight) = greet(client, deadline).await {
            return (Found::default(), sight);
        }
        let Self { topology, log_dirs, sizes, shares, moves, groups, .. } = self;
        let placement = async {
            if log_dirs.pause.lasts(round.at) {
                return Found::warning(PAUSED);
            }
            let with_replicas = round.wanted.contains(REPLICA_SIZE) || topology.is_due(round);
            let listing = log_dirs.list(client, round.at, with_replicas);
            let dirs = match attempt(deadline, "the log dirs", listing).await {
                Ok(dirs) => dirs,
                Err(warning) => return warning,
            };
            log_dirs::space(round, &dirs)
                .and(sizes.read(round, &dirs).into_iter().collect())
                .and(
                    within(deadline, "topic settings", topology.refresh(client, round, &dirs))
                        .await,
                )
                .and(within(deadline, "reassignments", moves.read(client, round, &dirs)).await)
        };
        let found = tokio::join!(
            placement,
            within(deadline, "replicas out of sync", replicas::read(client, round)),
            within(deadline, "the quorum", quorum::read(client, round)),
            within(deadline, "this broker's share", shares.read(client, round)),
            within(deadline, "consumer lag", groups.read(client, round, deadline)),
        );
        (<[Found; 5]>::from(found).into_iter().fold(Found::default(), Found::and), Sight::Clear)
    }

    pub(super) fn certificates(&self) -> impl Iterator<Item = Certificate> {
        let known = self.client.certificates();
        let named = [
            ("the key store of kafka.properties_file", known.agent),
            ("the broker's listener certificate", known.broker),
        ];
        named.into_iter().filter_map(|(name, expires)| {
            Some(Certificate { name: name.into(), expires: expires? })
        })
    }
}

async fn greet(client: &Client, deadline: Instant) -> Result<(), Sight> {
    let Ok(answer) = timeout_at(deadline, client.ping()).await else {
        let reason = "Kafka listener: no answer in time; the broker is frozen or overloaded".into();
        return Err(Sight::Silent { reason });
    };
    answer.map_err(|error| {
        let reason = format!("Kafka listener: {error}");
        match error {
            Error::Unreachable { .. } => Sight::Silent { reason },
            Error::Config(_) => Sight::Blind { cause: NO_CREDENTIALS.into(), reason },
            _ => Sight::Blind { cause: "refused".into(), reason },
        }
    })
}

async fn within(
    deadline: Instant,
    what: &str,
    source: impl Future<Output = Result<Found, Error>>,
) -> Found {
    attempt(deadline, what, source).await.unwrap_or_else(|warning| warning)
}

async fn attempt<T>(
    deadline: Instant,
    what: &str,
    source: impl Future<Output = Result<T, Error>>,
) -> Result<T, Found> {
    match timeout_at(deadline, source).await {
        Ok(outcome) => {
            outcome.map_err(|error| Found::warning(format!("cannot read {what}: {error}")))
        }
        Err(_) => Err(Found::warning(format!(
            "cannot read {what}: no answer in time; the broker is overloaded, or the interval is too short"
        ))),
    }
}
