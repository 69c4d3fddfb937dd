//! A generic webhook. Its JSON is a valid Slack message too.

use serde_json::{Value, json};

use super::{MessageFormat, ReceiverKind, RouteKeys, Target};
use crate::{
    alert::{endpoint::Location, messages::Message},
    tls::Secret,
};

pub(in crate::alert) struct Webhook;

pub(super) fn targets(keys: &RouteKeys) -> Vec<Target> {
    let route = keys.route;
    let url = match (&route.webhook_url, keys.file("webhook_url_file", &route.webhook_url_file)) {
        (Some(url), _) => keys.url("webhook_url", url),
        (None, Some(file)) => Location::File(file),
        (None, None) => return Vec::new(),
    };
    let headers_file = keys.file("webhook_headers_file", &route.webhook_headers_file);
    vec![Target { kind: ReceiverKind::Webhook, url, headers_file, secret_file: None }]
}

impl MessageFormat for Webhook {
    fn max_findings(&self) -> usize {
        usize::MAX
    }

    fn body(&self, message: &Message, _secret: &Secret) -> Value {
        let Message { batch, team, reporter, is_test } = message;
        let mut body = json!({
            "status": batch.state,
            "team": team,
            "text": message.text(),
            "count": batch.alerts.len(),
            "findings": message.findings(),
            "cluster": reporter.cluster,
            "cluster_name": reporter.site.cluster_name,
            "node": reporter.node,
            "host": reporter.host,
            "mrkdwn": false,
            "parse": "none",
            "unfurl_links": false,
        });
        if *is_test {
            body["drill"] = json!(true);
        }
        body
    }
}
