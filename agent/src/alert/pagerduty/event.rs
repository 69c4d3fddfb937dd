//! One event, in PagerDuty's terms. Every text has a limit, so none is near its 512 KB.

use serde_json::{Value, json};

use crate::{
    alert::{
        messages::shortened,
        reporter::{Reporter, Runbook},
    },
    model::{Alert, NodeFinding},
    tls::Secret,
};

/// PagerDuty takes 1,024 characters, and does not say how it counts them.
const SUMMARY_BYTES: usize = 1_024;
const NAME_LIMIT: usize = 255;
const TEXT_LIMIT: usize = 2_000;

/// The more urgent come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::alert) enum Action {
    Trigger,
    Resolve,
    /// A trigger for an incident that should be open already.
    Repeat,
}

#[derive(Clone, Debug)]
pub(in crate::alert) struct Event {
    pub action: Action,
    /// The `dedup_key`.
    pub key: String,
    /// The few that say most, the best first.
    pub findings: Vec<Alert>,
    /// How many findings the incident stands for.
    pub count: usize,
}

impl Event {
    pub(in crate::alert) fn body(&self, key: &Secret, team: &str, reporter: &Reporter) -> Value {
        let mut body = json!({ "routing_key": key.reveal(), "dedup_key": self.key, "event_action": "resolve" });
        let Some(main) = self.findings.first().filter(|_| self.action != Action::Resolve) else {
            return body;
        };
        let cluster = reporter.site.cluster_name.as_ref().unwrap_or(&reporter.cluster);
        let blamed = NodeFinding { node: reporter.node, alert: main }.blamed_broker();
        let component = blamed.or(reporter.node).map_or("kafka".into(), |id| format!("node {id}"));
        let mut details = json!({
            "findings": Value::from_iter(self.findings.iter().map(line)),
            "count": self.count,
            "advice": shortened(&main.advice, TEXT_LIMIT),
            "cause": main.cause.as_deref().map(name),
            "team": name(team),
            "reported_by": name(&reporter.to_string()),
        });
        match reporter.runbook(main) {
            Some(Runbook::Link(url)) if url.as_str().len() <= TEXT_LIMIT => {
                body["links"] = json!([{ "href": url.as_str(), "text": "Runbook" }]);
            }
            Some(Runbook::Text(words)) => details["runbook"] = json!(shortened(&words, TEXT_LIMIT)),
            _ => {}
        }
        body["event_action"] = json!("trigger");
        body["client"] = json!("brokerguard");
        body["payload"] = json!({
            "summary": self.summary(main, cluster),
            "source": name(&reporter.host),
            "severity": main.severity,
            "timestamp": main.since,
            "component": component,
            "group": name(cluster),
            "class": name(&main.rule),
            "custom_details": details,
        });
        body
    }

    /// A text message or a call has room only for its start.
    fn summary(&self, main: &Alert, cluster: &str) -> String {
        let more = match self.count {
            0 | 1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let cluster = shortened(cluster, 60);
        let text = format!("{}{more} in {cluster}: {}", main.rule, main.summary);
        let mut text = shortened(&text, SUMMARY_BYTES);
        if text.len() > SUMMARY_BYTES {
            let room = SUMMARY_BYTES - '…'.len_utf8();
            let end = (0..=room).rfind(|&end| text.is_char_boundary(end)).unwrap_or_default();
            text.replace_range(end.., "…");
        }
        text
    }
}

fn name(text: &str) -> String {
    shortened(text, NAME_LIMIT)
}

fn line(Alert { policy, rule, labels, summary, .. }: &Alert) -> String {
    shortened(&format!("{policy}/{rule}{labels}: {summary}"), TEXT_LIMIT)
}
