//! The transactions that the coordinators have open.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeAclsRequest, DescribeTransactionsRequest, ListTransactionsRequest, ProducerId,
        describe_acls_response::DescribeAclsResource,
        describe_transactions_response::TransactionState,
    },
};

use super::{
    Acl, Broker, Client, Error, PartitionId, Result, TRANSACTION_STATE, acls::PROBE, wire::text,
};
use crate::series::WallTime;

/// In these states, a partition may not have the transaction's end marker yet.
const OPEN_STATES: [&str; 4] = ["Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"];

/// The most transactions of one coordinator that one call describes.
const MAX_DESCRIBED: usize = 2000;

// Kafka's codes for the parts of an ACL.
const ANY: i8 = 1;
const TRANSACTIONAL_ID: i8 = 5;
const LITERAL: i8 = 3;
const DENY: i8 = 2;
const ALL: i8 = 2;
const DESCRIBE: i8 = 8;

/// Whether the lists of transactions that the agent gets have every transactional id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionAccess {
    Whole,
    /// No ACL allows the agent to describe `*`.
    LacksAcl,
    /// A Deny rule may hide an id, or the rules cannot be listed.
    Unproven,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub id: Arc<str>,
    pub producer_id: i64,
    /// This is on the coordinator's clock.
    pub began: WallTime,
    /// These have no end marker yet.
    pub partitions: Vec<PartitionId>,
}

/// The open transactions of one or more coordinators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transactions {
    pub open: Vec<Transaction>,
    /// If this is false, there may be more.
    pub is_complete: bool,
}

impl Client {
    /// The brokers that coordinate transactions. `None` among them stands for a partition of the
    /// state topic that has no leader, whose transactions no broker lists.
    pub async fn transaction_coordinators(&self) -> Result<BTreeSet<Option<i32>>> {
        Ok(self.partitions(&[TRANSACTION_STATE]).await?.values().map(|each| each.leader).collect())
    }

    /// The open transactions of these producers, or of all if there are none. Kafka silently leaves
    /// out those that the agent may not see.
    pub async fn transactions(&self, coordinator: i32, producers: &[i64]) -> Result<Transactions> {
        let broker = Broker::Id(coordinator);
        let request = ListTransactionsRequest::default()
            .with_state_filters(OPEN_STATES.map(text).into())
            .with_producer_id_filters(producers.iter().copied().map(ProducerId).collect());
        self.locate(broker).await?;
        let reply = self.call(broker, &request).await?;
        if reply.error_code != 0 {
            return Err(Error::Failed(reply.error_code));
        }
        let listed = reply.transaction_states.len();
        if listed == 0 {
            return Ok(Transactions { open: Vec::new(), is_complete: true });
        }
        let ids = reply.transaction_states.into_iter().map(|each| each.transactional_id);
        let request = DescribeTransactionsRequest::default()
            .with_transactional_ids(ids.take(MAX_DESCRIBED).collect());
        let mut described = self.call(broker, &request).await?.transaction_states;
        described.retain(|each| each.error_code == 0);
        let is_complete = described.len() == listed;
        Ok(Transactions { open: described.iter().filter_map(open).collect(), is_complete })
    }

    pub async fn transaction_access(&self) -> Result<TransactionAccess> {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![text(PROBE)]);
        let reply = self.call(Broker::Local, &request).await?;
        let answer = reply.transaction_states.first().ok_or(Error::OMITTED)?;
        if answer.error_code == ResponseError::TransactionalIdAuthorizationFailed.code() {
            return Ok(TransactionAccess::LacksAcl);
        }
        let acls = self.transaction_acls().await;
        Ok(acls.map_or(TransactionAccess::Unproven, |acls| access_under(&acls)))
    }

    /// The ACLs of all users on all transactional ids.
    async fn transaction_acls(&self) -> Result<Vec<DescribeAclsResource>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(TRANSACTIONAL_ID)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let reply = self.call(Broker::Local, &request).await?;
        if reply.error_code == ResponseError::SecurityDisabled.code() {
            return Ok(Vec::new());
        }
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        Ok(reply.resources)
    }
}

/// Judges the access of an agent that may describe [`PROBE`]. It cannot tell which rules apply to
/// itself, since a broker may map its name to another.
///
/// With `allow.everyone.if.no.acl.found`, the probe passes just because no ACL covers its name,
/// while an id that has an ACL is hidden. An ACL on `*` covers the probe too, so then the agent has
/// passed by a right of its own.
fn access_under(acls: &[DescribeAclsResource]) -> TransactionAccess {
    let is_wildcard =
        |it: &DescribeAclsResource| it.pattern_type == LITERAL && it.resource_name.as_str() == "*";
    if !acls.is_empty() && !acls.iter().any(is_wildcard) {
        return TransactionAccess::LacksAcl;
    }
    let mut rules = acls.iter().flat_map(|resource| &resource.acls);
    if rules.any(|rule| rule.permission_type == DENY && matches!(rule.operation, ALL | DESCRIBE)) {
        return TransactionAccess::Unproven;
    }
    TransactionAccess::Whole
}

/// Returns `None` for a transaction that has ended since it was listed.
fn open(state: &TransactionState) -> Option<Transaction> {
    if !OPEN_STATES.contains(&state.transaction_state.as_str()) {
        return None;
    }
    let partitions = state.topics.iter().flat_map(|topic| {
        let name: Arc<str> = topic.topic.as_str().into();
        topic.partitions.iter().map(move |&index| PartitionId::new(name.clone(), index))
    });
    let began = state.transaction_start_time_ms.try_into();
    Some(Transaction {
        id: state.transactional_id.as_str().into(),
        producer_id: state.producer_id.0,
        began: began.map_or_else(|_| WallTime::now(), WallTime::from_millis),
        partitions: partitions.collect(),
    })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::describe_acls_response::AclDescription;

    use super::{TransactionAccess::*, *};

    const PREFIXED: i8 = 4;
    const ALLOW: i8 = 3;

    fn acl(name: &str, pattern: i8, permission: i8) -> DescribeAclsResource {
        let rule = AclDescription::default().with_operation(ALL).with_permission_type(permission);
        let resource = DescribeAclsResource::default().with_resource_name(text(name));
        resource.with_pattern_type(pattern).with_acls(vec![rule])
    }

    #[test]
    fn an_id_with_an_acl_of_its_own_is_seen_only_through_the_wildcard() {
        let (own, wildcard) = (acl("payments", LITERAL, ALLOW), acl("*", LITERAL, ALLOW));
        assert_eq!(access_under(&[]), Whole);
        assert_eq!(access_under(&[acl("payments", LITERAL, ALLOW)]), LacksAcl);
        assert_eq!(access_under(&[acl("*", PREFIXED, ALLOW)]), LacksAcl);
        assert_eq!(access_under(&[own, wildcard.clone()]), Whole);
        assert_eq!(access_under(&[wildcard, acl("pay", PREFIXED, DENY)]), Unproven);
    }
}
