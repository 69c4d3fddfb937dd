//! Two leases on the order of one partition, of which at least one is a demotion's.
//!
//! A plan never makes such a pair knowingly. But after the lease topic is lost, an agent may take the
//! order that another has written for the original one. The later lease then goes back to that
//! order, and the earlier one goes on from there to the true original.

use std::{
    borrow::Cow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    kafka::PartitionId,
    remedy::{Lease, LeaseTable, Observed, Target, Value},
};

/// A partition, its original order, and one that an agent may have written.
type Change = (PartitionId, Vec<i32>, Vec<i32>);

fn changes(target: &Target, lease: &Lease) -> Vec<Change> {
    match (target, &lease.original) {
        (Target::Demotion(batch), _) => batch
            .each()
            .map(|(id, each)| (id, each.2.clone(), each.demoted(batch.broker)))
            .collect(),
        (Target::Order(order), Value::Order(original)) => {
            let written = lease.written_values.iter().filter_map(|value| match value {
                Value::Order(written) => Some((order.id(), original.clone(), written.clone())),
                _ => None,
            });
            written.collect()
        }
        _ => Vec::new(),
    }
}

pub(super) struct Overlaps<'a> {
    /// Those on an order or a batch.
    leases: Vec<(&'a Target, &'a Lease)>,
    /// The journal has no claims. An agent that goes by it only undoes.
    claims: Option<&'a LeaseTable>,
}

impl<'a> Overlaps<'a> {
    pub(super) fn in_table(table: &'a LeaseTable) -> Self {
        Self::new(table.leases.iter().map(|entry| (&entry.target, &entry.lease)), Some(table))
    }

    pub(super) fn in_journal(leases: &'a [(Target, Lease)]) -> Self {
        Self::new(leases.iter().map(|(target, lease)| (target, lease)), None)
    }

    fn new(
        leases: impl Iterator<Item = (&'a Target, &'a Lease)>,
        claims: Option<&'a LeaseTable>,
    ) -> Self {
        Self { leases: leases.filter(|(target, _)| target.has_orders()).collect(), claims }
    }

    /// The earlier lease stays open until the later one has closed.
    pub(super) fn is_overlaid(&self, target: &Target) -> bool {
        let own = BTreeSet::from_iter(target.partitions());
        self.changes_of_others(target, Ordering::Greater).any(|(id, ..)| own.contains(&id))
    }

    /// The earlier leases of which this one has taken a change back.
    pub(super) fn reversed_by(&self, target: &Target) -> Vec<&'a Target> {
        let reverse = self.reverse_changes(target);
        let earlier = self.others(target, Ordering::Less);
        let reversed = earlier
            .filter(|(other, lease)| changes(other, lease).iter().any(|it| reverse.contains(it)));
        reversed.map(|(other, _)| other).collect()
    }

    /// The target to read and write. A batch leaves its reversals alone.
    pub(super) fn without_reversals<'t>(&self, target: &'t Target) -> Cow<'t, Target> {
        let Some(batch) = target.as_demotion() else { return Cow::Borrowed(target) };
        let reversals = self.reversals(target);
        if reversals.is_empty() {
            return Cow::Borrowed(target);
        }
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for (id, each) in batch.each().filter(|(id, _)| !reversals.contains(id)) {
            moves.entry(id.topic).or_default().push(each.clone());
        }
        let mut batch = batch.clone();
        batch.moves = moves.into();
        Cow::Owned(Target::Demotion(batch))
    }

    /// The order of one partition waits for a later batch, and counts as undone if it is a reversal.
    pub(super) fn correct(&self, target: &Target, observed: &mut Observed) {
        let (Some(order), Some(lease), Value::Order(shown)) =
            (target.as_order(), self.lease(target), &observed.value)
        else {
            return;
        };
        if observed.value == lease.original {
            return;
        }
        let id = order.id();
        if lease.is_agent_value(&observed.value) {
            let mut earlier = self.changes_of_others(target, Ordering::Less);
            let is_true_original = earlier.any(|(other, from, _)| other == id && from == *shown);
            if is_true_original && !self.reversals(target).is_empty() {
                observed.value = lease.original.clone();
            }
        } else {
            let mut later = self.changes_of_others(target, Ordering::Greater);
            observed.must_wait |= later.any(|(other, _, to)| other == id && to == *shown);
        }
    }

    fn lease(&self, target: &Target) -> Option<&'a Lease> {
        self.leases.iter().find(|(each, _)| *each == target).map(|(_, lease)| *lease)
    }

    /// The leases that began before the target's own (`Less`), or after it (`Greater`).
    fn others(
        &self,
        target: &Target,
        began: Ordering,
    ) -> impl Iterator<Item = (&'a Target, &'a Lease)> {
        let own = self.lease(target);
        self.leases.iter().copied().filter(move |(other, lease)| {
            let has_batch = target.as_demotion().is_some() || other.as_demotion().is_some();
            has_batch && own.is_some_and(|own| lease.original_at.cmp(&own.original_at) == began)
        })
    }

    fn changes_of_others(&self, target: &Target, began: Ordering) -> impl Iterator<Item = Change> {
        self.others(target, began).flat_map(|(other, lease)| changes(other, lease))
    }

    /// What an undo of the target's lease changes.
    fn reverse_changes(&self, target: &Target) -> BTreeSet<Change> {
        let own = self.lease(target).into_iter().flat_map(|lease| changes(target, lease));
        own.map(|(id, from, to)| (id, to, from)).collect()
    }

    /// The partitions that this lease has moved back to an earlier lease's original order. If it undid
    /// that, the two would undo each other without end.
    fn reversals(&self, target: &Target) -> BTreeSet<PartitionId> {
        if self.claims.is_some_and(|table| table.is_claimed(target)) {
            return BTreeSet::new();
        }
        let reverse = self.reverse_changes(target);
        let earlier = self.changes_of_others(target, Ordering::Less);
        earlier.filter(|change| reverse.contains(change)).map(|(id, ..)| id).collect()
    }
}
