//! Lists, for the reasons of an answer.

use std::fmt::Display;

use super::Replica;

pub(super) const MAX_NAMED: usize = 5;

/// Returns text such as "2 partitions (orders-0, orders-1)", or `None` if there are none.
pub(super) fn describe_partitions(replicas: &[&Replica]) -> Option<String> {
    let names = list(replicas.iter().map(|replica| &replica.id));
    (!replicas.is_empty()).then(|| format!("{} ({names})", count(replicas.len())))
}

pub(super) fn count(partitions: usize) -> String {
    format!("{partitions} partition{}", if partitions == 1 { "" } else { "s" })
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
