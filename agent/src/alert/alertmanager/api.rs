//! The calls of Alertmanager's API, version 2. Its times are those of its own clock, by which
//! an alert from a host that is far behind would have ended before it came.

use std::time::{Duration, Instant};

use http::Method;
use reqwest::Url;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::api_alert::{ABSENCE, ApiAlert};
use crate::{
    alert::endpoint::{DeliveryError, DeliveryResult, Endpoint, FailureKind},
    series::{Timestamp, WallTime},
};

const ALERTS_PER_REQUEST: usize = 200;
/// More than [`Endpoint::now`] can be ahead of Alertmanager's clock. A time that must have passed
/// there is set back by this.
const SKEW: Duration = Duration::from_secs(60);
/// If an answer moves [`Endpoint::now`] by more than this, the request had the wrong time.
const WRONG_TIME: Duration = Duration::from_secs(20);
/// With the broker's id after it, this is the author of the silence of a maintenance.
const AUTHOR: &str = "brokerguard on node ";

#[derive(Clone, Copy)]
pub(in crate::alert) enum Ends {
    /// The alert ends after this time, unless it is posted again.
    After(Duration),
    Now,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::alert) struct Silence {
    pub cluster: String,
    pub broker: i32,
    pub until: Timestamp,
}

#[derive(Deserialize)]
struct ApiSilence {
    id: String,
    #[serde(rename = "createdBy")]
    author: String,
    status: Value,
}

#[derive(Clone, Copy)]
pub(in crate::alert) struct Api<'a>(pub &'a Endpoint);

impl Api<'_> {
    /// Posts in the order given. A part that is refused does not hold up the rest.
    pub(in crate::alert) async fn post(self, alerts: &[ApiAlert], ends: Ends) -> DeliveryResult {
        let mut outcome = Ok(());
        let mut waiting: Vec<_> = alerts.chunks(ALERTS_PER_REQUEST).rev().collect();
        while let Some(part) = waiting.pop() {
            let Err(failure) = self.post_on_time(part, ends).await else { continue };
            match failure.kind() {
                FailureKind::Unavailable => return Err(failure),
                FailureKind::TooLarge if part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    waiting.extend([second, first]);
                }
                // Alertmanager has taken the valid ones of a request that it answers with 400.
                FailureKind::TooLarge | FailureKind::Content => outcome = Err(failure),
            }
        }
        outcome
    }

    /// Only an answer shows Alertmanager's clock, so the first request may have to be sent again.
    async fn post_on_time(self, alerts: &[ApiAlert], ends: Ends) -> DeliveryResult {
        let assumed = self.0.now();
        let started = Instant::now();
        self.post_at(alerts, ends, assumed).await?;
        let expected = assumed + started.elapsed();
        let now = self.0.now();
        if now.since(expected).max(expected.since(now)) > WRONG_TIME {
            self.post_at(alerts, ends, now).await?;
        }
        Ok(())
    }

    async fn post_at(self, alerts: &[ApiAlert], ends: Ends, now: WallTime) -> DeliveryResult {
        let (start, end) = match ends {
            // An earlier start would skip `group_wait`. Alertmanager keeps the first that it was given.
            Ends::After(lifetime) => (now, now + lifetime),
            // Alertmanager ignores an end that is still to come, if it holds a later one.
            Ends::Now => (now - SKEW, now - SKEW),
        };
        let body: Value = alerts.iter().map(|alert| encode(alert, start, end)).collect();
        self.0.request(Method::POST, path(&["alerts"]), Some(&body)).await.map(drop)
    }

    /// Succeeds if an Alertmanager answers, and changes nothing in it.
    pub(in crate::alert) async fn check(self) -> DeliveryResult {
        self.list::<Value>("receivers", &[]).await.map(drop)
    }

    /// Every agent's reports and pages that have not ended, muted or not.
    pub(super) async fn absences(self, cluster: &str) -> DeliveryResult<Vec<ApiAlert>> {
        self.list("alerts", &[in_cluster(cluster), format!("{ABSENCE}=~\".+\"")]).await
    }

    /// Leaves one silence for the broker that lasts for `left`, or none if that is zero.
    pub(super) async fn silence(self, wanted: &Silence, left: Duration) -> DeliveryResult {
        let Silence { cluster, broker, .. } = wanted;
        let author = format!("{AUTHOR}{broker}");
        let earlier = self.silences(cluster).await?;
        if !left.is_zero() {
            let now = self.0.now();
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
            self.0.request(Method::POST, path(&["silences"]), Some(&silence)).await?;
        }
        for ApiSilence { id, .. } in earlier.iter().filter(|it| it.author == author) {
            self.0.request(Method::DELETE, path(&["silence", id]), None).await?;
        }
        Ok(())
    }

    /// The ids of the brokers that are under maintenance.
    pub(super) async fn silenced_brokers(self, cluster: &str) -> DeliveryResult<Vec<String>> {
        let silences = self.silences(cluster).await?;
        Ok(silences.iter().filter_map(|it| Some(it.author.strip_prefix(AUTHOR)?.into())).collect())
    }

    /// The silences that have not expired.
    async fn silences(self, cluster: &str) -> DeliveryResult<Vec<ApiSilence>> {
        let mut all: Vec<ApiSilence> = self.list("silences", &[in_cluster(cluster)]).await?;
        all.retain(|silence| silence.status["state"] != "expired");
        Ok(all)
    }

    async fn list<T>(self, what: &'static str, filters: &[String]) -> DeliveryResult<Vec<T>>
    where
        T: DeserializeOwned,
    {
        let locate = |url: &mut Url| {
            path(&[what])(url);
            url.query_pairs_mut().extend_pairs(filters.iter().map(|filter| ("filter", filter)));
        };
        let answer = self.0.request(Method::GET, locate, None).await?;
        serde_json::from_slice(&answer).map_err(|_| DeliveryError::NotAlertmanager(what))
    }
}

fn encode(alert: &ApiAlert, start: WallTime, end: WallTime) -> Value {
    let ApiAlert { labels, annotations, .. } = alert;
    json!({ "labels": labels, "annotations": annotations, "startsAt": start, "endsAt": end })
}

fn in_cluster(cluster: &str) -> String {
    format!("cluster={}", json!(cluster))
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
