//! What a request can wait for inside a broker. `docs/kafka-access.md` has the table for operators.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// The answer comes from memory, so it waits only for a free request handler.
    Memory,
    /// A KRaft broker forwards the request, and its handler is free meanwhile.
    Controller,
    /// The broker asks other brokers, and its handler is free meanwhile.
    OtherBrokers,
    ZooKeeper,
    /// A call into the file system of each log dir.
    LogDirs,
    /// The lock of each partition that is named, which a write to a hung disk can hold.
    Offsets,
    /// The lock of a group, which a commit to a hung disk can hold.
    Groups,
    /// The lock of a transaction coordinator, which a write to a hung disk can hold.
    Transactions,
    /// The disk and the followers of the lease topic.
    Records,
    /// A probe's question about its topic, which is answered from memory.
    ProbeMetadata,
    /// The list of all topics, for the probe topic's upkeep. It is answered from memory.
    ProbeTopics,
    /// The disk of the probe topic.
    ProbeRecords,
}

impl Dependency {
    /// Whether a request that waits for this occupies one of the broker's request handlers.
    pub(super) fn can_hold_a_handler(self) -> bool {
        use Dependency::*;
        !matches!(self, Memory | Controller | OtherBrokers | ProbeMetadata | ProbeTopics)
    }

    /// A probe has a handler of its own, so that it never takes the turn of a round.
    pub(super) fn shares_the_limit_on_handlers(self) -> bool {
        self.can_hold_a_handler() && self != Self::ProbeRecords
    }

    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Memory => "check its load",
            Self::ProbeMetadata | Self::ProbeTopics => "check its load, and the network to it",
            Self::Controller => "check that it can reach the controllers",
            Self::OtherBrokers => "check the other brokers",
            Self::ZooKeeper => "check that it can reach ZooKeeper",
            Self::LogDirs
            | Self::Offsets
            | Self::Groups
            | Self::Transactions
            | Self::Records
            | Self::ProbeRecords => "check its disks and its load",
        }
    }
}
