//! No request piles up in a broker.

use super::*;
use crate::runtime;

const LEADER_AND_ISR: (u8, u8) = (4, 7);
const OVERDUE: Duration = Duration::from_secs(10);
const IDLE_LIMIT: Duration = Duration::from_secs(600);

impl Client {
    fn age_requests_by(&self, time: Duration) {
        for pending in crate::locked(&self.0.local.broker.outstanding.requests).values_mut() {
            pending.since -= time;
        }
    }
}

/// Drops `call` once the broker has its request, as a round does at its deadline.
async fn abandon<T>(fake: &FakeBroker, call: impl Future<Output = T>) {
    let before = fake.asked.load(SeqCst);
    tokio::select! {
        _ = call => panic!("the call ended"),
        () = until(async || fake.asked.load(SeqCst) > before) => {}
    }
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.expect("the condition to hold");
}

fn blocker<T>(result: Result<T>) -> Option<Dependency> {
    match result {
        Err(Error::Blocked { dependency, .. }) => Some(dependency),
        _ => None,
    }
}

#[tokio::test]
async fn an_abandoned_request_stops_its_kind_for_every_client_until_it_is_answered() {
    let other_listener = fake(|_| Reply::Held).await;
    let fake = fake(|_| Reply::Held).await;
    abandon(&fake, fake.client.groups()).await;
    fake.client.age_requests_by(OVERDUE);
    let reloaded = fake.client.reconfigured(&settings(other_listener.port));
    for client in [fake.client.clone(), client(fake.port), reloaded, client(other_listener.port)] {
        for _ in 0..100 {
            assert_eq!(blocker(client.groups().await), Some(Dependency::Groups));
        }
        assert_eq!(client.ping().await, Ok(()));
    }
    assert_eq!((fake.asked.load(SeqCst), other_listener.asked.load(SeqCst)), (1, 0));

    fake.release.send_replace(Some(Release::Answer));
    until(async || fake.client.groups().await == Ok(vec![])).await;
}

#[tokio::test]
async fn a_request_outlives_its_client_and_its_runtime() {
    let fake = Arc::new(fake(|_| Reply::Held).await);
    let seen = fake.clone();
    let command = move || runtime::block_on(abandon(&seen, client(seen.port).groups()));
    tokio::task::spawn_blocking(command).await.unwrap().unwrap();
    fake.client.age_requests_by(OVERDUE);
    assert_eq!(blocker(fake.client.groups().await), Some(Dependency::Groups));
    assert_eq!(fake.asked.load(SeqCst), 1);
}

#[tokio::test]
async fn no_more_than_two_requests_wait_in_handlers() {
    let fake = fake(|_| Reply::Held).await;
    abandon(&fake, fake.client.log_dirs()).await;
    abandon(&fake, fake.client.groups()).await;
    fake.client.age_requests_by(OVERDUE);
    let orders = [PartitionId::new("orders", 0)];
    assert!(blocker(fake.client.offsets(Broker::Local, Offset::Latest, &orders).await).is_some());
    assert_eq!(fake.asked.load(SeqCst), 2);
    // Under KRaft, settings come from memory.
    abandon(&fake, fake.client.topic_settings(&["orders"], &[])).await;
}

#[tokio::test]
async fn a_broker_that_does_not_answer_from_memory_is_sent_nothing_more() {
    let fake = fake(|_| Reply::Held).await;
    abandon(&fake, fake.client.topic_settings(&["orders"], &[])).await;
    fake.client.age_requests_by(OVERDUE);
    assert!(matches!(fake.client.log_dirs().await, Err(Error::Unreachable { .. })));
    assert!(matches!(fake.client.ping().await, Err(Error::Unreachable { .. })));
    assert_eq!((fake.asked.load(SeqCst), fake.accepted.load(SeqCst)), (1, 1));
}

/// Returns once the client has noticed, and is checking whether the broker still listens.
async fn closed_as_idle() -> FakeBroker {
    let fake = fake(|nth| if nth == 0 { Reply::Held } else { listing(&[1]) }).await;
    abandon(&fake, fake.client.groups()).await;
    fake.client.age_requests_by(IDLE_LIMIT);
    fake.release.send_replace(Some(Release::HangUp));
    until(async || fake.accepted.load(SeqCst) > 1).await;
    assert_eq!(blocker(fake.client.groups().await), Some(Dependency::Groups));
    fake
}

#[tokio::test]
async fn a_request_whose_connection_is_closed_as_idle_counts_until_it_is_seen_to_end() {
    let fake = closed_as_idle().await;
    fake.client.mark_ended(&fake.client.overdue()[0]);
    until(async || fake.client.groups().await == Ok(vec![])).await;
}

#[tokio::test]
async fn a_broker_that_stops_listening_holds_no_request() {
    let fake = closed_as_idle().await;
    fake.server.abort();
    until(async || fake.client.overdue().is_empty()).await;
}

#[tokio::test]
async fn nothing_that_needs_zookeeper_is_sent_without_a_session() {
    let fake = fake_offering(&[LEADER_AND_ISR], |_| Reply::Held).await;
    let collector = client(fake.port);
    for session in [ZooKeeperSession::Unknown, ZooKeeperSession::Lost] {
        collector.set_zookeeper_session(session);
        let errors = [
            fake.client.topic_settings(&["orders"], &[]).await.err(),
            fake.client.quotas().await.err(),
            fake.client.set_quota(&Entity::default(), "producer_byte_rate", None).await.err(),
            fake.client.create_topic("leases", 1, &[]).await.err(),
            fake.client.reassignments().await.err(),
        ];
        assert!(
            errors.iter().all(|each| matches!(each, Some(Error::NoZooKeeper(_)))),
            "{errors:?}"
        );
    }
    assert_eq!(fake.asked.load(SeqCst), 0);

    // A broker's own settings do not need it.
    abandon(&fake, fake.client.broker_settings()).await;
    collector.set_zookeeper_session(ZooKeeperSession::Connected);
    abandon(&fake, fake.client.topic_settings(&["orders"], &[])).await;
}

#[tokio::test]
async fn a_request_that_zookeeper_blocks_is_not_taken_to_other_brokers() {
    let local = fake_offering(&[LEADER_AND_ISR], |_| Reply::Held).await;
    let peer = fake_offering(&[LEADER_AND_ISR], |_| Reply::Held).await;
    local.client.set_zookeeper_session(ZooKeeperSession::Connected);
    abandon(&local, local.client.topic_settings(&["orders"], &[])).await;
    local.client.age_requests_by(OVERDUE);

    let with_failover = Client::with_failover(&settings(local.port));
    with_failover
        .remember_peers(&[(2, Address { host: "127.0.0.1".into(), port: peer.port })].into());
    assert_eq!(
        blocker(with_failover.topic_settings(&["orders"], &[]).await),
        Some(Dependency::ZooKeeper)
    );
    local.client.set_zookeeper_session(ZooKeeperSession::Lost);
    assert!(matches!(
        with_failover.topic_settings(&["orders"], &[]).await,
        Err(Error::NoZooKeeper(_))
    ));
    assert_eq!(peer.asked.load(SeqCst), 0);
}
