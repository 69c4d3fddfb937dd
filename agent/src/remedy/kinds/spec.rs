//! What every kind of action provides, and what it is given.

use std::{error::Error, time::Duration};

use crate::{
    config::Remedy,
    kafka::{self, Acl, Setting},
    model::{ActionKind, Wish},
    remedy::{
        Cluster, DesiredState, LeaseTable, Observed, Phase, Target, TargetGoal, WishedAction,
    },
    series::{Answer, Labels, Query, Reduction, Store, WallTime},
};

/// The history that a kind's queries may use.
pub(crate) const RATE_WINDOW: Duration = Duration::from_secs(60);

/// A variant of the kind's own error enum, or of [`CommonReason`].
pub(crate) type Reason = Box<dyn Error + Send + Sync>;
/// The answer to a query. It is empty if the series is absent or unreadable.
pub(crate) type Rows = Vec<(Labels, f64)>;

pub(crate) struct KindSpec {
    /// Brings the wished value within the operator's bounds, or refuses the wish.
    pub bound: fn(&Wish, &Remedy) -> Result<Option<u64>, Reason>,
    /// The value is in bytes a second.
    pub value_is_rate: bool,
    /// A policy that is allowed one of these is allowed this kind too.
    pub also_allowed_by: &'static [ActionKind],
    /// What must be read while it is wished for. [`PlanContext::rows`] has the answers.
    pub queries: fn() -> Vec<Query>,
    /// What it needs besides the ACLs on the lease topic.
    pub acls: fn() -> Vec<Acl>,
}

pub(crate) struct PlanContext<'a, C> {
    pub cluster: &'a C,
    pub config: &'a Remedy,
    pub desired: &'a DesiredState,
    pub(in crate::remedy) wished: &'a WishedAction,
    pub broker: i32,
    pub table: &'a LeaseTable,
    /// This is the lease topic's time.
    pub now: WallTime,
    /// What this agent already claims for the wish.
    pub claimed: &'a [TargetGoal],
}

pub(crate) struct Plan {
    pub goals: Vec<TargetGoal>,
    /// How many of the goals, from the first, may be claimed now.
    pub ready: usize,
    /// The rate that a limit is meant to lower. If it does not fall, the action ends.
    pub measured: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    /// The action would be useless or unsafe, so one that is in force ends.
    #[error("{0}")]
    Refused(Reason),
    /// Too little is known, so an action in force stays as it is.
    #[error("{0}")]
    Undecided(Reason),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommonReason {
    #[error("{0} needs a rate")]
    NoRate(ActionKind),
    #[error("{0} needs a value of 1 or more")]
    NoCount(ActionKind),
    #[error("the broker is away")]
    BrokerAway,
    #[error("this Kafka has no {0}")]
    NoSuchKey(&'static str),
}

pub fn acls(kind: ActionKind) -> Vec<Acl> {
    (super::spec(kind).acls)()
}

pub fn value_is_rate(kind: ActionKind) -> bool {
    super::spec(kind).value_is_rate
}

pub(crate) fn measure(kind: ActionKind, store: &Store) -> Vec<Rows> {
    let rows = |query: &Query| match store.answer(query).0 {
        Answer::Values { rows, .. } => rows.into_iter().map(|it| (it.labels, it.value)).collect(),
        Answer::Absent | Answer::Unreadable => Vec::new(),
    };
    (super::spec(kind).queries)().iter().map(rows).collect()
}

pub(super) fn rate_query(name: &str) -> Query {
    Query { name: name.into(), reduction: Reduction::Rate, window: RATE_WINDOW, ..Query::default() }
}

pub(super) fn wished_rate(wish: &Wish) -> Result<u64, CommonReason> {
    wish.value.map(|it| it as u64).ok_or(CommonReason::NoRate(wish.kind))
}

pub(super) fn wished_count(wish: &Wish) -> Result<u64, CommonReason> {
    let count = wish.value.map(|it| it as u64).filter(|&count| count >= 1);
    count.ok_or(CommonReason::NoCount(wish.kind))
}

impl<C: Cluster> PlanContext<'_, C> {
    /// The value that the kind's `bound` returned.
    pub(super) fn value(&self) -> Result<u64, PlanError> {
        let missing = || PlanError::refused(CommonReason::NoCount(self.wished.kind));
        self.wished.request.value.ok_or_else(missing)
    }

    /// The answer to the kind's query at this index.
    pub(super) fn rows(&self, query: usize) -> &[(Labels, f64)] {
        let answers = self.desired.measurements.get(&self.wished.kind);
        answers.and_then(|answers| answers.get(query)).map_or(&[], Vec::as_slice)
    }

    /// Whether an agent's value was read back from the target at least this long ago.
    pub(super) fn has_held_for(&self, target: &Target, time: Duration) -> bool {
        let lease = self.table.lease(target);
        lease.is_some_and(|it| it.phase == Phase::Holding && self.now.since(it.at) >= time)
    }

    /// Each level at which this broker has the key set, the strongest first.
    pub(super) async fn broker_levels(&self, key: &'static str) -> Result<Vec<Setting>, PlanError> {
        let levels = self.cluster.setting(self.broker, key).await?;
        let levels = levels.ok_or_else(|| PlanError::undecided(CommonReason::BrokerAway))?;
        if levels.is_empty() {
            return Err(PlanError::refused(CommonReason::NoSuchKey(key)));
        }
        Ok(levels)
    }

    /// What is in effect without any action.
    pub(super) fn usual_value(&self, target: &Target, observed: &Observed) -> Option<u64> {
        let lease = self.table.lease(target).filter(|lease| !lease.is_watched());
        lease.map_or(&observed.value, |lease| &lease.original).number().or(observed.inherited)
    }
}

impl Plan {
    pub(super) fn all(goals: Vec<TargetGoal>) -> Self {
        Self { ready: goals.len(), goals, measured: None }
    }
}

impl PlanError {
    pub(crate) fn refused(reason: impl Error + Send + Sync + 'static) -> Self {
        Self::Refused(reason.into())
    }

    pub(crate) fn undecided(reason: impl Error + Send + Sync + 'static) -> Self {
        Self::Undecided(reason.into())
    }
}

impl From<kafka::Error> for PlanError {
    fn from(error: kafka::Error) -> Self {
        Self::undecided(error)
    }
}
