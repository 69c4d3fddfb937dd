//! The kinds of receiver. To add one, write a file like `webhook.rs` and register it here.
//!
//! A receiver that implements [`MessageFormat`] only says where it is and what a message looks
//! like. Grouping, retries, state across restarts, `alerts test`, `doctor` and the delivery counts
//! are shared.

// A receiver that is written but not registered must not compile.
#![deny(dead_code)]

pub(super) mod teams;
pub(super) mod webhook;

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;
use strum::Display;

use super::{alertmanager, endpoint::Location, messages::Message, pagerduty};
use crate::{config::Route, outbound::NamedFile, tls::Secret};

/// Its name in lower case is the label `notifier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReceiverKind {
    Webhook,
    Alertmanager,
    PagerDuty,
    Teams,
}

impl ReceiverKind {
    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Webhook => Protocol::Messages(&webhook::Webhook),
            Self::Alertmanager => Protocol::Alertmanager,
            Self::PagerDuty => Protocol::PagerDuty,
            Self::Teams => Protocol::Messages(&teams::Teams),
        }
    }
}

/// The servers that one route names.
pub(super) fn targets(keys: &RouteKeys) -> impl Iterator<Item = Target> {
    let kinds = [webhook::targets, alertmanager::targets, pagerduty::targets, teams::targets];
    kinds.map(|targets| targets(keys)).into_iter().flatten()
}

pub(super) enum Protocol {
    /// The receiver gets one JSON message for each group of changes.
    Messages(FormatRef),
    /// The agent keeps the receiver's own list of alerts and silences up to date.
    Alertmanager,
    /// The agent opens and resolves an incident for each outage.
    PagerDuty,
}

pub(super) type FormatRef = &'static dyn MessageFormat;

pub(super) trait MessageFormat: Sync {
    /// The most findings in one message. It is 1 for a service that tracks each finding itself.
    fn max_findings(&self) -> usize;

    /// The JSON to POST. Any 2xx answer means that it was delivered. It may be sent twice.
    /// `secret` is the text of [`Target::secret_file`], or empty if there is none.
    fn body(&self, message: &Message, secret: &Secret) -> Value;
}

/// One server. The agent reads its files again before each attempt.
pub(super) struct Target {
    pub kind: ReceiverKind,
    pub url: Location,
    pub headers_file: Option<NamedFile>,
    pub secret_file: Option<NamedFile>,
}

/// One `[[route]]`. Its methods attach a key's full name to a value, for errors.
pub(super) struct RouteKeys<'a> {
    pub route: &'a Route,
    pub index: usize,
}

impl RouteKeys<'_> {
    pub(super) fn url(&self, key: &str, url: &str) -> Location {
        Location::Given { key: format!("route[{}].{key}", self.index), url: url.into() }
    }

    pub(super) fn file(&self, key: &str, path: &Option<PathBuf>) -> Option<NamedFile> {
        Some(NamedFile { key: format!("route[{}].{key}", self.index), path: path.clone()? })
    }
}
