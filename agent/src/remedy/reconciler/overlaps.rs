//! Two leases on the order of one partition, of which at least one is a demotion's.
//!
//! A plan never makes such a pair knowingly. But after the lease topic is lost, an agent may take the
//! order that another has written for the original one. The later lease then goes back to that
//! order, and the earlier one goes on from there to the true original.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    kafka::PartitionId,
    remedy::{Lease, LeaseTable, Observed, Target, Value},
};

/// For each partition: its original order, and one that an agent may have written.
type Changes = Vec<(PartitionId, Vec<i32>, Vec<i32>)>;

fn changes(target: &Target, lease: &Lease) -> Changes {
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
        _ => Changes::new(),
    }
}

/// What the leases have changed that began before the target's own, or after it.
fn changes_of_others(table: &LeaseTable, target: &Target, are_later: bool) -> Changes {
    let has_orders = target.as_order().is_some() || target.as_demotion().is_some();
    let Some(own) = table.lease(target).filter(|_| has_orders) else { return Changes::new() };
    let others = table.leases.iter().filter(|other| {
        let (theirs, ours) = (other.lease.original_at, own.original_at);
        let has_batch = target.as_demotion().is_some() || other.target.as_demotion().is_some();
        has_batch && if are_later { theirs > ours } else { theirs < ours }
    });
    others.flat_map(|other| changes(&other.target, &other.lease)).collect()
}

/// The earlier lease stays open until the later one has closed.
pub(super) fn is_overlaid(table: &LeaseTable, target: &Target) -> bool {
    let own = BTreeSet::from_iter(target.partitions());
    changes_of_others(table, target, true).iter().any(|(id, ..)| own.contains(id))
}

/// The partitions that this lease has moved back to an earlier lease's original order. If it undid
/// that, the two would undo each other without end.
fn reversals(table: &LeaseTable, target: &Target) -> BTreeSet<PartitionId> {
    let Some(own) = table.lease(target).filter(|_| !table.is_claimed(target)) else {
        return BTreeSet::new();
    };
    let earlier = BTreeSet::from_iter(changes_of_others(table, target, false));
    let own = changes(target, own).into_iter().map(|(id, from, to)| (id, to, from));
    own.filter(|reverse| earlier.contains(reverse)).map(|(id, ..)| id).collect()
}

/// The target to read and write. A batch leaves its reversals alone.
pub(super) fn without_reversals<'a>(table: &LeaseTable, target: &'a Target) -> Cow<'a, Target> {
    let Some(batch) = target.as_demotion() else { return Cow::Borrowed(target) };
    let reversals = reversals(table, target);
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
pub(super) fn correct(table: &LeaseTable, target: &Target, observed: &mut Observed) {
    let (Some(order), Some(lease), Value::Order(shown)) =
        (target.as_order(), table.lease(target), &observed.value)
    else {
        return;
    };
    if observed.value == lease.original {
        return;
    }
    let (id, later) = (order.id(), changes_of_others(table, target, true));
    if lease.is_agent_value(&observed.value) {
        let earlier = changes_of_others(table, target, false);
        let is_true_original = earlier.iter().any(|(other, from, _)| *other == id && from == shown);
        if is_true_original && !reversals(table, target).is_empty() {
            observed.value = lease.original.clone();
        }
    } else {
        observed.must_wait |= later.iter().any(|(other, _, to)| *other == id && to == shown);
    }
}
