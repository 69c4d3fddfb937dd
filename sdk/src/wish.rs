use std::fmt::Display;

use serde::Deserialize;

use crate::Labels;

/// What a policy may wish for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ActionKind {
    /// See [`Wish::throttle_producer`].
    ThrottleProducer,
    /// See [`Wish::throttle_consumer`].
    ThrottleConsumer,
    /// See [`Wish::meter_clients`].
    MeterClients,
    /// See [`Wish::limit_remote_fetch`].
    LimitRemoteFetch,
    /// See [`Wish::resize_pool`].
    ResizePool,
    /// See [`Wish::shed_leaders`].
    ShedLeaders,
    /// See [`Wish::run_hook`].
    RunHook,
    /// See [`Wish::demote_broker`].
    DemoteBroker,
    /// See [`Wish::extend_retention`].
    ExtendRetention,
    /// See [`Wish::clear_replication_throttle`].
    ClearReplicationThrottle,
    /// See [`Wish::abort_transaction`].
    AbortTransaction,
}

impl ActionKind {
    /// Returns the name that the operator writes in `allow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ThrottleProducer => "throttle-producer",
            Self::ThrottleConsumer => "throttle-consumer",
            Self::MeterClients => "meter-clients",
            Self::LimitRemoteFetch => "limit-remote-fetch",
            Self::ResizePool => "resize-pool",
            Self::ShedLeaders => "shed-leaders",
            Self::RunHook => "run-hook",
            Self::DemoteBroker => "demote-broker",
            Self::ExtendRetention => "extend-retention",
            Self::ClearReplicationThrottle => "clear-replication-throttle",
            Self::AbortTransaction => "abort-transaction",
        }
    }
}

/// A client, as Kafka's quotas know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client(pub(crate) Labels);

impl Client {
    /// Names a client by its client id.
    pub fn id(client_id: &str) -> Self {
        Self([("client_id", client_id)].into())
    }

    /// Names a client by its user.
    pub fn user(user: &str) -> Self {
        Self([("user", user)].into())
    }

    /// Names the client that a row of `kafka.client.byte_rate` is about.
    pub fn of(labels: &Labels) -> Self {
        Self(labels.only(["client_id", "user"]))
    }
}

/// One of the broker's tiered-storage thread pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// Uploads segments.
    Copier,
    /// Serves reads from the remote store.
    Reader,
}

/// A request for an action. The host decides whether to act, and undoes it when the wish ends.
///
/// ```
/// # use brokerguard_sdk::{Client, Size, Wish};
/// let wish = Wish::throttle_producer(Client::id("loader"), Size::mib(5))
///     .because("/data is full in 20m");
/// assert_eq!(wish.target.get("client_id"), Some("loader"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use = "pass it to Round::wish"]
#[non_exhaustive]
pub struct Wish {
    /// The policy must have declared it with [`Manifest::may`](crate::Manifest::may).
    pub kind: ActionKind,
    /// What it would change.
    pub target: Labels,
    /// The value to reach, where the kind has one.
    pub value: Option<f64>,
    /// The reason, which is shown to the operator.
    pub reason: String,
    /// What a hook gets on its standard input, or the successors of a demoted broker.
    pub data: Labels,
}

impl Wish {
    fn new(kind: ActionKind, target: impl Into<Labels>, value: Option<f64>) -> Self {
        Self { kind, target: target.into(), value, reason: String::new(), data: Labels::NONE }
    }

    /// Limits a producer to this rate, on every broker of the cluster.
    pub fn throttle_producer(client: Client, bytes_a_second: impl Into<f64>) -> Self {
        Self::new(ActionKind::ThrottleProducer, client.0, Some(bytes_a_second.into()))
    }

    /// Limits a consumer to this rate, on every broker of the cluster.
    pub fn throttle_consumer(client: Client, bytes_a_second: impl Into<f64>) -> Self {
        Self::new(ActionKind::ThrottleConsumer, client.0, Some(bytes_a_second.into()))
    }

    /// Makes the brokers measure their clients, so that `kafka.client.byte_rate` exists.
    pub fn meter_clients() -> Self {
        Self::new(ActionKind::MeterClients, [], None)
    }

    /// Limits this broker's reads from the remote store to this rate.
    pub fn limit_remote_fetch(bytes_a_second: impl Into<f64>) -> Self {
        Self::new(ActionKind::LimitRemoteFetch, [], Some(bytes_a_second.into()))
    }

    /// Gives one of this broker's pools this many threads.
    pub fn resize_pool(pool: Pool, threads: u32) -> Self {
        let pool = match pool {
            Pool::Copier => "copier",
            Pool::Reader => "reader",
        };
        Self::new(ActionKind::ResizePool, [("pool", pool)], Some(threads.into()))
    }

    /// Moves this many of this broker's busiest leaderships to other brokers.
    pub fn shed_leaders(count: u32) -> Self {
        Self::new(ActionKind::ShedLeaders, [], Some(count.into()))
    }

    /// Runs the command that the operator gave this name, and its undo once the wish ends.
    pub fn run_hook(name: &str) -> Self {
        Self::new(ActionKind::RunHook, [("hook", name)], None)
    }

    /// Keeps this percentage of this broker's leaderships on other brokers. Begin with 100. They
    /// return in four steps, at 90, 75, 50 and 0.
    ///
    /// `successors` are the brokers that are known to be well. Only they take leaderships, and only
    /// if they are at least half of the cluster.
    pub fn demote_broker(percent: u32, successors: impl IntoIterator<Item = i32>) -> Self {
        let ids = Vec::from_iter(successors.into_iter().map(|id| id.to_string()));
        Self::new(ActionKind::DemoteBroker, [], Some(percent.into()))
            .data("successors", ids.join(","))
    }

    /// Keeps the topic's retention from deleting anything, for as long as the disks have room. The
    /// agent gives notice before an undo that would delete what the group has not read.
    pub fn extend_retention(group: &str, topic: &str) -> Self {
        Self::new(ActionKind::ExtendRetention, [("group", group), ("topic", topic)], None)
    }

    /// Deletes the replication throttle that slows this broker. A person must approve it.
    pub fn clear_replication_throttle() -> Self {
        Self::new(ActionKind::ClearReplicationThrottle, [], None)
    }

    /// Aborts the transaction that hangs at this offset of a partition that this broker leads. A
    /// person must approve it.
    pub fn abort_transaction(topic: &str, partition: i32, start_offset: i64) -> Self {
        let target = Labels::from([("topic", topic)])
            .with("partition", partition)
            .with("start_offset", start_offset);
        Self::new(ActionKind::AbortTransaction, target, None)
    }

    /// Sets the reason.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// Adds to a hook's data.
    pub fn data(self, key: &str, value: impl Display) -> Self {
        Self { data: self.data.with(key, value), ..self }
    }
}

/// The state of a wish from an earlier round.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Action {
    /// The same as in the wish.
    pub kind: ActionKind,
    /// The same as in the wish.
    pub target: Labels,
    /// Whether it is in force.
    pub state: ActionState,
    /// The value in force, if the action is active. It may not have reached the wish's value yet.
    pub value: Option<f64>,
}

/// The state of an [`Action`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ActionState {
    /// It is shown to the operator, and nothing is done.
    Proposed,
    /// The host will not do it.
    Refused,
    /// It is in force.
    Active,
    /// It is being undone.
    Releasing,
}
