//! The sources that ask the broker's Kafka listener. They run concurrently, with one deadline.

mod broker_settings;
mod details;
mod log_dirs;
mod overdue;
mod probes;
mod quorum;
mod replicas;
mod sizes;
mod topology;

use broker_settings::DeclaredSettings;
use details::Details;
use log_dirs::LogDirs;
use overdue::OverdueRequests;
use probes::Probes;
use sizes::ReplicaSizes;
use tokio::time::{Instant, timeout_at};
use topology::Topology;

use super::{
    KafkaRound, Round, SourceOutput,
    capacity::{ClusterShare, REPLICA_SIZE, Reassignments},
    changes::{Changes, Seen, Topics},
    groups::ConsumerGroups,
    jmx::RequestTotals,
    source_health::UnreadableCause,
};
use crate::{
    kafka::{Client, Dependency, Error, Result, ZooKeeperSession},
    model::SourceHealth,
    series::Gap,
};

const SERVING: &str = "kafka.broker.serving";
const PING_TIME: &str = "kafka.probe.metadata.duration";
const LATE: &str =
    "Kafka listener: no answer in time; check whether the broker is frozen or overloaded";
const TIMED_OUT: &str = "no answer in time; check the broker's load, or raise interval";
const DELAYED: &str = "the agent does not ask the broker about its log dirs while a disk does not answer; check the disks";

pub(super) struct Listener {
    pub topology: Topology,
    pub broker_settings: DeclaredSettings,
    pub client: Client,
    pub log_dirs: LogDirs,
    pub details: Details,
    pub probes: Probes,
    overdue: OverdueRequests,
    sizes: ReplicaSizes,
    shares: ClusterShare,
    reassignments: Reassignments,
    groups: ConsumerGroups,
    changes: Changes,
}

impl Listener {
    pub(super) fn new(client: Client) -> Self {
        Self {
            topology: Topology::default(),
            broker_settings: DeclaredSettings::default(),
            client,
            log_dirs: LogDirs::default(),
            details: Details::default(),
            probes: Probes::default(),
            overdue: OverdueRequests::default(),
            sizes: ReplicaSizes::default(),
            shares: ClusterShare::default(),
            reassignments: Reassignments::default(),
            groups: ConsumerGroups::default(),
            changes: Changes::default(),
        }
    }

    pub(super) fn review_overdue(&mut self, totals: impl FnMut(&str) -> Option<RequestTotals>) {
        for request in self.overdue.ended(self.client.overdue(), totals) {
            self.client.mark_ended(&request);
        }
    }

    pub(super) async fn read(&mut self, round: &Round<'_>) -> (SourceOutput, SourceHealth) {
        let (output, health) = self.ask(round).await;
        (output.merge(self.probes.read(round, &self.client)), health)
    }

    async fn ask(&mut self, round: &Round<'_>) -> (SourceOutput, SourceHealth) {
        let client = &self.client;
        let deadline = Instant::now() + round.deadlines.listener_allowance(Instant::now().into());
        if let Some(id) = round.node.node_id {
            client.set_local_id(id);
        }
        client.set_zookeeper_session(match round.readings.value("kafka.zookeeper.connected") {
            Some(1.0) => ZooKeeperSession::Connected,
            Some(_) => ZooKeeperSession::Lost,
            None => ZooKeeperSession::Unknown,
        });
        self.log_dirs.error = None;
        self.details.begin_round();
        let Ok(ping) = timeout_at(deadline, client.ping()).await else {
            return (unanswered(client, round), SourceHealth::Unreachable { reason: LATE.into() });
        };
        if let Err(error) = ping {
            return (unanswered(client, round), health_after(self.log_dirs.error.insert(error)));
        }
        let ping_time = client.ping_time().map(|time| round.single(PING_TIME, time.as_secs_f64()));
        let round = &KafkaRound { round, client, deadline };
        let Self { topology, log_dirs, details, sizes, shares, reassignments, groups, .. } = self;
        let placement = async {
            let with_replicas = round.wanted.contains(REPLICA_SIZE) || topology.is_due(round);
            let listed = if log_dirs.is_delayed {
                Err((Gap::Unreadable, SourceOutput::warning(DELAYED)))
            } else {
                with_deadline(deadline, "the log dirs", log_dirs.list(client, with_replicas)).await
            };
            topology.may_not_list = matches!(log_dirs.error, Some(Error::Denied(_)));
            let refresh = topology.refresh(round, listed.as_deref().ok());
            let topics = output_or_warning(deadline, "topic settings", refresh).await;
            let details = details.read(round, topology, log_dirs.is_unanswered());
            let dirs = match listed {
                Ok(dirs) => dirs,
                Err((_, warning)) => return warning.merge(topics).merge(details.await),
            };
            let mut output = log_dirs::space(round, &dirs).merge(topics);
            output.readings.extend(sizes.read(round, &dirs));
            output.readings.extend(details::local_sizes(round, &dirs));
            let remaining = reassignments.read(round, &dirs);
            let (remaining, details) =
                tokio::join!(output_or_warning(deadline, "reassignments", remaining), details);
            output.merge(remaining).merge(details)
        };
        let mut under_replicated = Topics::new();
        let replicas = replicas::read(round, &mut under_replicated);
        let (placement, settings, replicas, quorum, shares, groups) = tokio::join!(
            placement,
            output_or_warning(deadline, "the broker's settings", self.broker_settings.read(round)),
            output_or_warning(deadline, "replicas out of sync", replicas),
            output_or_warning(deadline, "the quorum", quorum::read(round)),
            output_or_warning(deadline, "this broker's share", shares.read(round)),
            output_or_warning(deadline, "consumer lag", groups.read(round)),
        );
        let mut output =
            placement.merge(settings).merge(replicas).merge(quorum).merge(shares).merge(groups);
        output.readings.push(round.single(SERVING, 1.0));
        output.readings.extend(ping_time);
        output.warnings.extend(client.login_warning());
        // It comes last, so that its request delays no other.
        let seen = Seen {
            replaced: self.topology.replaced.take(),
            topic_overrides: self.topology.overrides.take(),
            topics: &self.topology.topics,
            placed_at: self.topology.placed_at(),
            under_replicated,
            broker_settings: self.details.take_broker_settings(),
        };
        output.events.extend(self.changes.read(round, seen).await);
        (output, SourceHealth::Up)
    }
}

fn health_after(error: &Error) -> SourceHealth {
    let reason = format!("Kafka listener: {error}");
    match error {
        Error::Unreachable { .. } => SourceHealth::Unreachable { reason },
        Error::Config(_) => UnreadableCause::Credentials.with_reason(reason),
        _ => UnreadableCause::Refused.with_reason(reason),
    }
}

/// Returns what is known although the listener has not answered.
fn unanswered(client: &Client, round: &Round) -> SourceOutput {
    let mut output = SourceOutput::from_iter(replicas::without_the_listener(round));
    // A refused connection or login, or a short wait, says nothing of the request handlers.
    if client.overdue().iter().any(|request| request.dependency == Dependency::Memory) {
        output.readings.push(round.single(SERVING, 0.0));
    }
    output
}

async fn output_or_warning(
    deadline: Instant,
    what: &str,
    source: impl Future<Output = Result<SourceOutput>>,
) -> SourceOutput {
    with_deadline(deadline, what, source).await.unwrap_or_else(|(_, warning)| warning)
}

/// If the source fails or is late, this returns the gap that it leaves, and a warning.
async fn with_deadline<T>(
    deadline: Instant,
    what: &str,
    source: impl Future<Output = Result<T>>,
) -> Result<T, (Gap, SourceOutput)> {
    let (gap, reason) = match timeout_at(deadline, source).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => (gap_after(&error), error.to_string()),
        Err(_) => (Gap::Unreadable, TIMED_OUT.into()),
    };
    Err((gap, SourceOutput::warning(format!("cannot read {what}: {reason}"))))
}

fn gap_after(error: &Error) -> Gap {
    if matches!(error, Error::Denied(_)) { Gap::Forbidden } else { Gap::Unreadable }
}
