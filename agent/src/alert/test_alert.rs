//! `alerts test`: one marked finding, sent once along the routes. Its mark is the word "drill".

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::{
    LONGEST_WAIT_UNIT, Receivers,
    alertmanager::{Api, ApiAlert, Ends},
    endpoint::Endpoint,
    messages::{Batch, Message},
    pagerduty,
    receivers::{Protocol, ReceiverKind},
    reporter::Reporter,
    routing::{Receiver, Routed},
};
use crate::{
    model::{Alert, AlertState, Node, Severity},
    series::Timestamp,
};

/// Longer than any usual `group_wait`.
const LIFETIME: Duration = Duration::from_secs(3 * 60);

/// An incident that is resolved at once may notify nobody.
const ROUNDS_OPEN: u32 = 2;

#[derive(Debug, Serialize)]
pub struct Delivery {
    pub team: String,
    pub notifier: ReceiverKind,
    pub receiver: String,
    pub severity: Severity,
    /// Why it was not delivered.
    pub error: Option<String>,
}

/// Takes the routes that `like` would take or, without it, every route at its highest severity.
/// Each team is notified once at each receiver. It returns once any incident is resolved again.
pub async fn run(
    receivers: &Receivers,
    like: Option<&Alert>,
    node: &Node,
    now: Timestamp,
    interval: Duration,
) -> Vec<Delivery> {
    let routes = receivers.routes.all();
    let places =
        like.map_or_else(|| (0..routes.len()).collect(), |it| receivers.routes.taken_by(it));
    let open_for = interval.min(LONGEST_WAIT_UNIT) * ROUNDS_OPEN;
    let mut chosen = Vec::new();
    let reporter = Reporter::of(node, &receivers.site);
    let mut sends = Vec::new();
    for place in places {
        let route = &routes[place];
        let highest = Severity::ALL.into_iter().rfind(|&severity| route.admits(severity));
        let severity = like.map(|it| it.severity).or(highest).unwrap_or_default();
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
                sends.push(send(
                    &receivers.by_id[id],
                    route.team(),
                    alert.clone(),
                    &reporter,
                    open_for,
                ));
            }
        }
    }
    join_all(sends).await
}

async fn send(
    receiver: &Receiver,
    team: &str,
    alert: Alert,
    reporter: &Reporter,
    open_for: Duration,
) -> Delivery {
    let endpoint = Endpoint::new(receiver.address.clone());
    let severity = alert.severity;
    let outcome = match receiver.kind.protocol() {
        Protocol::Messages(format) => {
            let batch = Batch { state: alert.state, alerts: vec![alert], ..Batch::default() };
            let message = Message { batch: &batch, team, reporter, is_test: true };
            message.post(&endpoint, format).await
        }
        Protocol::PagerDuty => pagerduty::drill(&endpoint, &alert, team, reporter, open_for).await,
        Protocol::Alertmanager => {
            let mut entry = ApiAlert::new(&Routed { team, alert: &alert }, reporter);
            // The value is new each time, or Alertmanager would take a second test for a repeat.
            entry.labels.insert("drill".into(), alert.since.as_millis().to_string());
            Api(&endpoint).post(&[entry], Ends::After(LIFETIME)).await
        }
    };
    let error = outcome.err().map(|error| error.to_string());
    let notifier = receiver.kind;
    Delivery { team: team.into(), notifier, receiver: endpoint.name(), severity, error }
}
