//! Faults that a real broker cannot be made to show.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::timeout,
};

mod outstanding;

use super::*;
use crate::config;

/// No brokers, no cluster id, controller 0 and no topics.
const NO_METADATA: &[u8] = &[0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0];

/// What follows the correlation id, or a wrong length and nothing more.
enum Reply {
    Body(Vec<u8>),
    Length(u32),
    Silence,
    /// The server hangs up, or answers with no groups, when the test says which.
    Held,
}

struct FakeBroker {
    client: Client,
    port: u16,
    accepted: Arc<AtomicUsize>,
    /// The requests other than ApiVersions and Metadata.
    asked: Arc<AtomicUsize>,
    release: watch::Sender<Option<Release>>,
    server: AbortHandle,
}

#[derive(Clone, Copy)]
enum Release {
    Answer,
    HangUp,
}

/// Offers Metadata 12, ListGroups 4, ListOffsets 8, DescribeConfigs 4 and DescribeLogDirs 4.
/// `answer` is given the number of each request other than Metadata.
async fn fake(answer: fn(usize) -> Reply) -> FakeBroker {
    fake_offering(&[], answer).await
}

async fn fake_offering(more: &'static [(u8, u8)], answer: fn(usize) -> Reply) -> FakeBroker {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let accepted = Arc::new(AtomicUsize::new(0));
    let asked = Arc::new(AtomicUsize::new(0));
    let (release, released) = watch::channel(None);
    let connections = accepted.clone();
    let requests = asked.clone();
    let server = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            connections.fetch_add(1, SeqCst);
            let requests = requests.clone();
            let answer = move || answer(requests.fetch_add(1, SeqCst));
            tokio::spawn(serve(socket, more, released.clone(), answer));
        }
    });
    FakeBroker {
        client: client(port),
        port,
        accepted,
        asked,
        release,
        server: server.abort_handle(),
    }
}

async fn serve(
    mut socket: TcpStream,
    more: &[(u8, u8)],
    mut released: watch::Receiver<Option<Release>>,
    answer: impl Fn() -> Reply,
) -> std::io::Result<()> {
    loop {
        let mut request = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut request).await?;
        let mut reply = match ApiKey::try_from(i16::from(request[1])).unwrap() {
            ApiKey::ApiVersions => {
                let offered = [&[(3, 12), (16, 4), (2, 8), (32, 4), (35, 4)], more].concat();
                let mut body = vec![0, 0, offered.len() as u8 + 1];
                for (key, newest) in offered {
                    body.extend([0, key, 0, 0, 0, newest, 0]);
                }
                Reply::Body([&body[..], &[0; 5]].concat())
            }
            ApiKey::Metadata => Reply::Body([&[0], NO_METADATA].concat()),
            _ => answer(),
        };
        if matches!(reply, Reply::Held) {
            let release = released.wait_for(Option::is_some).await.ok().and_then(|each| *each);
            match release {
                Some(Release::Answer) => reply = listing(&[1]),
                _ => return Ok(()),
            }
        }
        let mut frame = Vec::new();
        match reply {
            Reply::Body(body) => {
                frame.put_u32(4 + body.len() as u32);
                frame.extend(request[4..8].iter().chain(&body));
            }
            Reply::Length(length) => frame.put_u32(length),
            Reply::Silence | Reply::Held => {}
        }
        socket.write_all(&frame).await?;
    }
}

fn client(port: u16) -> Client {
    Client::new(&settings(port))
}

fn settings(port: u16) -> config::Kafka {
    config::Kafka { bootstrap: ("127.0.0.1".into(), port), ..Default::default() }
}

/// A ListGroups reply whose list is `groups`.
fn listing(groups: &[u8]) -> Reply {
    Reply::Body([&[0; 7], groups, &[0]].concat())
}

#[tokio::test]
async fn a_list_of_four_billion_groups_or_an_oversized_reply_is_refused() {
    let fake = fake(|nth| match nth {
        0 => listing(&[0xff, 0xff, 0xff, 0xff, 0x0f]),
        1 => Reply::Length(wire::MAX_REPLY as u32 + 1),
        _ => listing(&[1]),
    })
    .await;
    assert_eq!(fake.client.groups().await, Err(Error::BadReply(ReplyError::Undecodable)));
    assert_eq!(fake.client.groups().await, Err(Error::BadReply(ReplyError::TooLarge)));
    assert_eq!(fake.client.groups().await, Ok(vec![]));
}

#[tokio::test]
async fn a_million_producers_are_counted_by_the_length_of_a_reply_that_is_never_read() {
    let fake = fake_offering(&[(61, 0)], |_| Reply::Length(37_000_030)).await;
    let counted = fake.client.producers(&"audit".into(), &[0]).await;
    assert_eq!(counted, Ok(Producers::Counted(1_000_000)));
}

#[tokio::test]
async fn other_calls_share_a_few_connections_while_one_is_stuck() {
    let fake = fake(|_| Reply::Silence).await;
    let client = fake.client.clone();
    let stuck = tokio::spawn(async move { client.groups().await });
    let mut pings = JoinSet::new();
    for client in std::iter::repeat_n(fake.client, 100) {
        pings.spawn(async move { client.ping().await });
    }
    assert!(pings.join_all().await.iter().all(Result::is_ok));
    assert!(!stuck.is_finished());
    assert!(fake.accepted.load(SeqCst) <= 4);
}

#[tokio::test]
async fn a_request_that_the_broker_lacks_names_the_release_it_needs() {
    let FakeBroker { client, .. } = fake(|_| Reply::Silence).await;
    let orders = [PartitionId::new("orders", 0)];
    let error = client.offsets(Broker::Local, Offset::LatestTiered, &orders).await.unwrap_err();
    assert_eq!(error, Error::Unsupported { request: "ListOffsets".into(), needs: "3.9" });
}

#[tokio::test]
async fn a_peer_that_closes_each_connection_is_retried_with_backoff() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let accepted = Arc::new(AtomicUsize::new(0));
    let count = accepted.clone();
    tokio::spawn(async move {
        while listener.accept().await.is_ok() {
            count.fetch_add(1, SeqCst);
        }
    });
    let client = client(port);
    for _ in 0..200 {
        assert!(matches!(
            client.ping().await,
            Err(Error::Rejected { reason: Rejection::NotPlaintext, .. })
        ));
    }
    assert!(accepted.load(SeqCst) < 10);
}

#[tokio::test]
async fn a_closed_port_is_unreachable() {
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    assert!(matches!(client(port).ping().await, Err(Error::Unreachable { .. })));
}

#[test]
fn no_reply_makes_the_decoder_panic_or_reserve_without_bound() {
    for (key, decodes) in requests::DECODERS {
        let mut random = fastrand::Rng::with_seed(*key as u64);
        let mut decoded = 0;
        for _ in 0..5000 {
            // Small numbers lead deep into a reply, and runs of 0xff make huge lengths there.
            let mut frame = vec![0; 4];
            for _ in 0..random.usize(..60) {
                let run = random.usize(1..6);
                match random.u8(..10) {
                    0 => frame.extend(std::iter::repeat_n(0xff, run)),
                    1 => frame.push(random.u8(..)),
                    2..6 => frame.push(random.u8(1..3)),
                    _ => frame.extend(std::iter::repeat_n(0, run)),
                }
            }
            decoded += usize::from(decodes(frame.into(), 0));
        }
        assert!((1..5000).contains(&decoded), "{key:?}: {decoded} decoded");
    }
}
