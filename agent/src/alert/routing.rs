//! The routes, with the servers that they name. Routes that name the same one share it.

use std::collections::BTreeMap;

use super::{
    AlertRound,
    endpoint::Address,
    receivers::{self, Protocol, ReceiverKind, RouteKeys, Target},
    reporter::{Reporter, SiteConfig},
};
use crate::{
    config::{Config, Routes, toml_file::Invalid},
    files,
    model::Alert,
    outbound::FileSet,
};

/// It stays the same across reloads and restarts, and is no secret.
pub(super) type ReceiverId = String;
/// The firing alerts that the routes give to each receiver.
type RoutedAlerts<'a> = BTreeMap<&'a ReceiverId, Vec<Routed<'a>>>;

#[derive(Clone, Default)]
pub struct Receivers {
    pub(super) routes: Routes,
    pub(super) site: SiteConfig,
    pub(super) by_id: BTreeMap<ReceiverId, Receiver>,
    /// The receivers of each route, in the order of the routes.
    pub(super) of_route: Vec<Vec<ReceiverId>>,
}

#[derive(Clone)]
pub(super) struct Receiver {
    pub kind: ReceiverKind,
    /// The team of the first route that names it. Only an Alertmanager serves several teams.
    pub team: String,
    pub address: Address,
}

/// An alert on its way to one team.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Routed<'a> {
    pub team: &'a str,
    pub alert: &'a Alert,
}

/// One round, as one receiver gets it.
pub(super) struct RoutedRound<'a> {
    pub firing: &'a [Routed<'a>],
    pub round: &'a AlertRound<'a>,
    pub reporter: &'a Reporter,
}

impl Receivers {
    /// Checks the URLs and the files, and uses no network.
    ///
    /// A receiver that cannot be opened is off, and the errors say why. It is still given its
    /// findings, and delivers them once its files can be used.
    pub fn open(config: &Config) -> (Self, Vec<Invalid>) {
        let routes = config.routes.clone();
        let site = SiteConfig {
            cluster_name: config.cluster_name.clone(),
            manual_url: config.manual_url.clone(),
        };
        let mut receivers = Self { routes, site, ..Self::default() };
        let mut errors = Vec::new();
        for (place, route) in config.routes.all().iter().enumerate() {
            let mut ids = Vec::new();
            for (id, receiver) in receivers_of(&RouteKeys { route, index: place }) {
                if let Some(error) = receiver.address.error() {
                    errors.push(error.clone());
                }
                receivers.by_id.entry(id.clone()).or_insert(receiver);
                ids.push(id);
            }
            receivers.of_route.push(ids);
        }
        // The Alertmanagers of a route share their files.
        errors.dedup();
        (receivers, errors)
    }

    /// The Alertmanagers that share a route with this one, itself included.
    pub(super) fn replicas_of(&self, id: &ReceiverId) -> Vec<&ReceiverId> {
        let is_alertmanager = |id: &ReceiverId| self.by_id[id].kind == ReceiverKind::Alertmanager;
        let routes = self.of_route.iter().filter(|ids| is_alertmanager(id) && ids.contains(id));
        routes.flatten().filter(|other| is_alertmanager(other)).collect()
    }

    pub(super) fn route_alerts<'a>(&'a self, alerts: &'a [Alert]) -> RoutedAlerts<'a> {
        let mut routed = RoutedAlerts::new();
        for alert in alerts.iter().filter(|alert| alert.should_notify()) {
            for place in self.routes.taken_by(alert) {
                let team = self.routes.all()[place].team();
                for id in &self.of_route[place] {
                    routed.entry(id).or_default().push(Routed { team, alert });
                }
            }
        }
        routed
    }
}

fn receivers_of(keys: &RouteKeys) -> Vec<(ReceiverId, Receiver)> {
    let route = keys.route;
    let tls = FileSet {
        ca: keys.file("ca_file", &route.ca_file),
        cert: keys.file("cert_file", &route.cert_file),
        key: keys.file("key_file", &route.key_file),
        ..FileSet::default()
    };
    let mut receivers = Vec::new();
    for target in receivers::targets(keys) {
        let id = receiver_id(&target, route.team());
        let Target { kind, url, headers_file, secret_file } = target;
        let files = FileSet { headers: headers_file, secret: secret_file, ..tls.clone() };
        let address = Address::open(url, files);
        receivers.push((id, Receiver { kind, team: route.team().into(), address }));
    }
    if let Some(file) = tls.ca.or(tls.cert)
        && receivers.iter().all(|(_, receiver)| receiver.address.is_plain())
    {
        for (_, receiver) in &mut receivers {
            receiver.address.require_tls(&file.key);
        }
    }
    receivers
}

/// It is stored in `alerts.json`. If it changed, the receiver would be notified of everything again.
fn receiver_id(target: &Target, team: &str) -> ReceiverId {
    let team = match target.kind.protocol() {
        Protocol::Messages(_) | Protocol::PagerDuty => team,
        Protocol::Alertmanager => "",
    };
    // A header or a secret can choose the tenant, or the team, behind one URL.
    let files = target.headers_file.iter().chain(&target.secret_file);
    let mut paths: Vec<_> = files.map(|file| file.path.to_string_lossy()).collect();
    // The same file may have been given as `webhook_url_file`, which has another format.
    if target.kind == ReceiverKind::Teams {
        paths.push("teams".into());
    }
    files::digest([team, &target.url.identity(), &paths.join("\n")].join("\n").as_bytes())
}
