//! What a new kind of receiver gets from the shared code.

use std::{fs, path::Path, time::SystemTime};

use serde_json::{Value, json};

use super::{critical, in_routed_round, lagging, server::serve};
use crate::{
    alert::{
        endpoint::{Address, DeliveryError, Endpoint, Location},
        messages::{Message, MessageSender},
        receivers::MessageFormat,
        stats::DeliveryStats,
        store::AlertStore,
    },
    model::{Alert, AlertState},
    outbound::{FileSet, NamedFile},
    tls::Secret,
};

/// It takes one finding at a time, with a key in the body.
struct Pager;

impl MessageFormat for Pager {
    fn max_findings(&self) -> usize {
        1
    }

    fn body(&self, message: &Message, secret: &Secret) -> Value {
        json!([secret.reveal(), message.batch.alerts[0].labels.get("topic")])
    }
}

fn endpoint(url: String, secret: &Path) -> Endpoint {
    let secret = Some(NamedFile { key: "pager_key_file".into(), path: secret.into() });
    let files = FileSet { secret, ..FileSet::default() };
    Endpoint::new(Address::open(Location::Given { key: "url".into(), url }, files))
}

async fn deliver(endpoint: &Endpoint, alerts: &[Alert]) -> Result<(), DeliveryError> {
    let folder = tempfile::tempdir().unwrap();
    let store = AlertStore::open(folder.path()).unwrap();
    let sender = MessageSender::new(&"id".into(), "t", &Pager, &store);
    let stats = DeliveryStats::default();
    for round in [0, 20] {
        in_routed_round(round, alerts, (AlertState::Resolved, &[]), |round| {
            sender.observe(round, &stats)
        });
    }
    sender.flush(endpoint, &stats).await
}

fn secret_file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn a_receiver_of_single_findings_gets_the_most_severe_first() {
    let (url, bodies) = serve(|_| (200, SystemTime::now()));
    let secret = secret_file("k\n");
    deliver(&endpoint(url, secret.path()), &[lagging("a"), critical("b")]).await.unwrap();
    assert_eq!(Vec::from_iter(bodies.try_iter()), [json!(["k", "b"]), json!(["k", "a"])]);
}

#[tokio::test]
async fn the_last_good_secret_is_used_while_its_file_is_empty() {
    let (url, bodies) = serve(|_| (200, SystemTime::now()));
    let secret = secret_file("first");
    let endpoint = endpoint(url, secret.path());
    for text in ["second", ""] {
        fs::write(&secret, text).unwrap();
        endpoint.reload_credentials().await;
        deliver(&endpoint, &[critical("a")]).await.unwrap();
        assert_eq!(bodies.try_recv().unwrap()[0], "second");
    }
    assert!(endpoint.problem().is_some());
}

#[tokio::test]
async fn a_receiver_with_an_empty_secret_is_off() {
    let (url, _bodies) = serve(|_| (200, SystemTime::now()));
    let secret = secret_file("");
    let outcome = deliver(&endpoint(url, secret.path()), &[critical("a")]).await;
    assert!(matches!(outcome, Err(DeliveryError::Off(_))), "{outcome:?}");
}
