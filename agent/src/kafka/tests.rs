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
    task::JoinSet,
    time::timeout,
};

use super::*;
use crate::config;

/// No brokers, no cluster id, controller 0 and no topics.
const NO_METADATA: &[u8] = &[0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0];

/// What follows the correlation id, or a wrong length and nothing more.
enum Reply {
    Body(Vec<u8>),
    Length(u32),
    Silence,
}

struct Fake {
    client: Client,
    accepted: Arc<AtomicUsize>,
}

/// Offers Metadata 12, ListGroups 4 and ListOffsets 8. `list_groups` answers the nth such request.
async fn fake(list_groups: fn(usize) -> Reply) -> Fake {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(listener.local_addr().unwrap().port());
    let (accepted, asked) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let count = accepted.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let asked = asked.clone();
            tokio::spawn(serve(socket, move || list_groups(asked.fetch_add(1, SeqCst))));
        }
    });
    Fake { client, accepted }
}

async fn serve(mut socket: TcpStream, list_groups: impl Fn() -> Reply) -> std::io::Result<()> {
    loop {
        let mut request = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut request).await?;
        let reply = match ApiKey::try_from(i16::from(request[1])).unwrap() {
            ApiKey::ApiVersions => {
                let mut body = vec![0, 0, 4];
                for (key, newest) in [(3, 12), (16, 4), (2, 8)] {
                    body.extend([0, key, 0, 0, 0, newest, 0]);
                }
                Reply::Body([&body[..], &[0; 5]].concat())
            }
            ApiKey::Metadata => Reply::Body([&[0], NO_METADATA].concat()),
            _ => list_groups(),
        };
        let mut frame = Vec::new();
        match reply {
            Reply::Body(body) => {
                frame.put_u32(4 + body.len() as u32);
                frame.extend(request[4..8].iter().chain(&body));
            }
            Reply::Length(length) => frame.put_u32(length),
            Reply::Silence => {}
        }
        socket.write_all(&frame).await?;
    }
}

fn client(port: u16) -> Client {
    let bootstrap = ("127.0.0.1".into(), port);
    Client::new(&config::Kafka { bootstrap, properties_file: None, server_name: None })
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
    assert_eq!(fake.client.groups().await, Err(Error::Malformed("cannot be decoded")));
    assert!(fake.client.groups().await.unwrap_err().to_string().contains("limit of 32 MiB"));
    assert_eq!(fake.client.groups().await, Ok(vec![]));
}

#[tokio::test]
async fn a_cancelled_call_leaves_nothing_for_the_next_to_trip_over() {
    let fake = fake(|nth| if nth < 10 { Reply::Length(100) } else { listing(&[1]) }).await;
    while timeout(Duration::from_millis(20), fake.client.groups()).await != Ok(Ok(vec![])) {}
    assert!(fake.accepted.load(SeqCst) > 10);
}

#[tokio::test]
async fn a_stuck_call_delays_no_other_and_connections_are_reused_and_bounded() {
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
async fn an_old_broker_is_told_the_version_that_it_needs() {
    let Fake { client, .. } = fake(|_| Reply::Silence).await;
    let orders = [PartitionId::new("orders", 0)];
    let error = client.offsets(Broker::Local, Offset::LatestTiered, &orders).await.unwrap_err();
    assert_eq!(error, Error::Unsupported { request: "ListOffsets".into(), needs: "3.9" });
}

#[tokio::test]
async fn a_closed_port_is_unreachable_and_a_peer_that_hangs_up_is_not_hammered() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let accepted = Arc::new(AtomicUsize::new(0));
    let count = accepted.clone();
    let server = tokio::spawn(async move {
        while listener.accept().await.is_ok() {
            count.fetch_add(1, SeqCst);
        }
    });
    let patient = client(port);
    for _ in 0..200 {
        assert!(matches!(patient.ping().await, Err(Error::Rejected { .. })));
    }
    assert!(accepted.load(SeqCst) < 10);

    server.abort();
    server.await.unwrap_err();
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
