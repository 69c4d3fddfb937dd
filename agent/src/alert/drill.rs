//! A marked finding, sent once along the routes.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::{
    Receivers,
    alertmanager::{self, Entry},
    endpoint::Endpoint,
    receivers::{Kind, Receiver, Routed},
    reporter::Reporter,
    webhook::{self, Batch},
};
use crate::{
    model::{Alert, AlertState, Node, Severity},
    series::Timestamp,
};

/// Longer than any usual `group_wait`.
const LIFETIME: Duration = Duration::from_secs(3 * 60);

#[derive(Debug, Serialize)]
pub struct Delivery {
    pub team: String,
    pub notifier: Kind,
    pub receiver: String,
    pub severity: Severity,
    /// Why it was not told.
    pub error: Option<String>,
}

/// Takes the routes that `like` would take or, without it, every route at its gravest severity.
/// Each team is told once at each receiver.
pub async fn run(
    receivers: &Receivers,
    like: Option<&Alert>,
    node: &Node,
    now: Timestamp,
) -> Vec<Delivery> {
    let routes = receivers.routes.all();
    let places =
        like.map_or_else(|| (0..routes.len()).collect(), |it| receivers.routes.taken_by(it));
    let (mut chosen, mut tasks) = (Vec::new(), Vec::new());
    for place in places {
        let route = &routes[place];
        let gravest = Severity::ALL.into_iter().rfind(|&severity| route.admits(severity));
        let severity = like.map(|it| it.severity).or(gravest).unwrap_or_default();
        let alert = Alert {
            policy: "drill".into(),
            rule: "drill".into(),
            severity,
            state: AlertState::Firing,
            labels: like.map(|it| it.labels.clone()).unwrap_or_default(),
            summary: "DRILL: this is a test of the alert routes, and nothing is wrong".into(),
            advice: "Do nothing. Someone ran `brokerguard alerts test`.".into(),
            since: now,
            rank: 1,
            ..Alert::default()
        };
        for id in &receivers.of_route[place] {
            if !chosen.contains(&(route.team(), id)) {
                chosen.push((route.team(), id));
                let (receiver, team) = (receivers.by_id[id].clone(), route.team().to_owned());
                tasks.push(tokio::spawn(send(receiver, team, alert.clone(), Reporter::of(node))));
            }
        }
    }
    let mut deliveries = Vec::new();
    for task in tasks {
        deliveries.extend(task.await);
    }
    deliveries
}

async fn send(receiver: Receiver, team: String, alert: Alert, reporter: Reporter) -> Delivery {
    let (endpoint, severity) = (Endpoint::new(receiver.address), alert.severity);
    let outcome = match receiver.kind {
        Kind::Webhook => {
            let batch = Batch { state: alert.state, alerts: vec![alert], others: 0 };
            let mut body = webhook::message(&batch, &team, &reporter);
            body["drill"] = json!(true);
            webhook::post(&endpoint, &body).await
        }
        Kind::Alertmanager => {
            let mut entry = Entry::new(&Routed { team: &team, alert: &alert }, &reporter);
            // Its own value keeps a second drill from passing for a repeat of the first.
            entry.labels.insert("drill".into(), alert.since.as_millis().to_string());
            alertmanager::post(&endpoint, [(&entry, LIFETIME)]).await
        }
    };
    let error = outcome.err().map(|failure| failure.why);
    Delivery { team, notifier: receiver.kind, receiver: endpoint.name(), severity, error }
}
