//! The calls of Alertmanager's API, version 2. Its times are those of its own clock, by which
//! an alert from a host that is far behind would have ended before it came.

use std::time::Duration;

use http::Method;
use reqwest::Url;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::board::{ABSENCE, Entry};
use crate::alert::endpoint::{Endpoint, Failure};

const ALERTS_PER_REQUEST: usize = 200;
/// So that a silence starts at once under a clock that is ahead of Alertmanager's.
const SKEW: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct HeldSilence {
    id: String,
    #[serde(rename = "createdBy")]
    author: String,
    status: Value,
}

/// Each alert ends after `lifetime`, unless it is posted again.
pub(in crate::alert) async fn post<'a>(
    endpoint: &Endpoint,
    alerts: impl IntoIterator<Item = (&'a Entry, Duration)>,
) -> Result<(), Failure> {
    // An earlier start would skip `group_wait`. Alertmanager keeps the first that it was given.
    let now = endpoint.now();
    let encode = |(Entry { labels, annotations, .. }, lifetime): (&Entry, Duration)| json!({ "labels": labels, "annotations": annotations, "startsAt": now, "endsAt": now + lifetime });
    let alerts: Vec<_> = alerts.into_iter().map(encode).collect();
    let mut outcome = Ok(());
    for chunk in alerts.chunks(ALERTS_PER_REQUEST) {
        match endpoint.request(Method::POST, path(&["alerts"]), Some(&chunk.into())).await {
            Err(failure) if failure.is_final => outcome = Err(failure),
            other => drop(other?),
        }
    }
    outcome
}

/// Succeeds if an Alertmanager answers, and changes nothing in it.
pub(in crate::alert) async fn greet(endpoint: &Endpoint) -> Result<(), Failure> {
    get::<Vec<Value>>(endpoint, "receivers", &[]).await.map(drop)
}

/// Every agent's reports and pages that have not ended, muted or not.
pub(super) async fn absences(endpoint: &Endpoint, cluster: &str) -> Result<Vec<Entry>, Failure> {
    get(endpoint, "alerts", &[format!("cluster={}", json!(cluster)), format!("{ABSENCE}=~\".+\"")])
        .await
}

/// Leaves one silence for the broker that lasts for `left`, or none if that is zero.
pub(super) async fn silence(
    endpoint: &Endpoint,
    cluster: &str,
    broker: i32,
    left: Duration,
) -> Result<(), Failure> {
    let author = format!("brokerguard on node {broker}");
    let earlier: Vec<HeldSilence> =
        get(endpoint, "silences", &[format!("cluster={}", json!(cluster))]).await?;
    if !left.is_zero() {
        let now = endpoint.now();
        let silence = json!({
            "matchers": [
                { "name": "cluster", "value": cluster, "isRegex": false },
                { "name": ABSENCE, "value": ".+", "isRegex": true },
                // An agent with JMX alone cannot name the broker.
                { "name": "broker", "value": format!("{broker}|"), "isRegex": true },
            ],
            "startsAt": now - SKEW,
            "endsAt": now + left,
            "createdBy": author,
            "comment": format!("Maintenance of broker {broker}"),
        });
        endpoint.request(Method::POST, path(&["silences"]), Some(&silence)).await?;
    }
    let replaced =
        earlier.iter().filter(|it| it.author == author && it.status["state"] != "expired");
    for HeldSilence { id, .. } in replaced {
        endpoint.request(Method::DELETE, path(&["silence", id]), None).await?;
    }
    Ok(())
}

async fn get<T: DeserializeOwned>(
    endpoint: &Endpoint,
    what: &str,
    filters: &[String],
) -> Result<T, Failure> {
    let locate = |url: &mut Url| {
        path(&[what])(url);
        url.query_pairs_mut().extend_pairs(filters.iter().map(|filter| ("filter", filter)));
    };
    serde_json::from_slice(&endpoint.request(Method::GET, locate, None).await?).map_err(|_| {
        Failure::passing(format!("does not list its {what} as Alertmanager does; check its URL"))
    })
}

/// People give the address of the alerts as often as the base.
fn path(segments: &[&str]) -> impl FnOnce(&mut Url) {
    move |url| {
        let base = url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts");
        url.set_path(&format!("{base}/api/v2"));
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
    }
}
