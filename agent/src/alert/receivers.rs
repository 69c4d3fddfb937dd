//! The routes, with the servers that they name. Routes that name the same one share it.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::endpoint::{Address, Location};
use crate::{
    config::{
        Route, Routes,
        toml_file::{Invalid, require},
    },
    files,
    model::Alert,
    outbound::{FileSet, NamedFile},
};

/// It stays the same across reloads and restarts, and is no secret.
pub(super) type Id = String;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Webhook,
    Alertmanager,
}

#[derive(Clone, Default)]
pub struct Receivers {
    pub(super) routes: Routes,
    pub(super) by_id: BTreeMap<Id, Receiver>,
    /// By the place of the route.
    pub(super) of_route: Vec<Vec<Id>>,
}

#[derive(Clone)]
pub(super) struct Receiver {
    pub kind: Kind,
    /// That of the first route to name it. A webhook has no other.
    pub team: String,
    pub address: Address,
}

/// An alert on its way to one team.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Routed<'a> {
    pub team: &'a str,
    pub alert: &'a Alert,
}

impl Receivers {
    /// Checks the URLs and the files, and uses no network.
    pub fn open(routes: &Routes) -> Result<Self, Invalid> {
        let mut receivers = Self { routes: routes.clone(), ..Self::default() };
        for (place, route) in routes.all().iter().enumerate() {
            let ids = receivers.add(&format!("route[{place}]"), route)?;
            receivers.of_route.push(ids);
        }
        Ok(receivers)
    }

    /// What each receiver should know to be firing.
    pub(super) fn deal<'a>(&'a self, alerts: &'a [Alert]) -> BTreeMap<&'a Id, Vec<Routed<'a>>> {
        let mut dealt = BTreeMap::<_, Vec<_>>::new();
        for alert in alerts.iter().filter(|alert| alert.is_told()) {
            for place in self.routes.taken_by(alert) {
                let team = self.routes.all()[place].team();
                for id in &self.of_route[place] {
                    dealt.entry(id).or_default().push(Routed { team, alert });
                }
            }
        }
        dealt
    }

    fn add(&mut self, section: &str, route: &Route) -> Result<Vec<Id>, Invalid> {
        let named = |key: &str, path: &Option<PathBuf>| {
            path.clone().map(|path| NamedFile { key: format!("{section}.{key}"), path })
        };
        let given = |key: &str, url: &String| Location::Given {
            key: format!("{section}.{key}"),
            url: url.clone(),
        };
        let webhook = route.webhook_url.as_ref().map(|url| given("webhook_url", url));
        let webhook =
            webhook.or(named("webhook_url_file", &route.webhook_url_file).map(Location::File));
        let webhook = webhook.map(|location| {
            (Kind::Webhook, location, named("webhook_headers_file", &route.webhook_headers_file))
        });
        let alertmanagers = route.alertmanager_urls.iter().map(|url| {
            let headers = named("alertmanager_headers_file", &route.alertmanager_headers_file);
            (Kind::Alertmanager, given("alertmanager_urls", url), headers)
        });
        let tls = FileSet {
            headers: None,
            ca: named("ca_file", &route.ca_file),
            cert: named("cert_file", &route.cert_file),
            key: named("key_file", &route.key_file),
        };

        let (mut ids, mut uses_tls) = (Vec::new(), false);
        for (kind, location, headers) in webhook.into_iter().chain(alertmanagers) {
            // A header can choose the tenant, or the team, behind one URL.
            let headers_path = headers.as_ref().map(|file| file.path.to_string_lossy());
            let team = if kind == Kind::Webhook { route.team() } else { "" };
            let identity =
                [team, &location.identity(), &headers_path.unwrap_or_default()].join("\n");
            let id = files::digest(identity.as_bytes());
            let address = Address::open(location, FileSet { headers, ..tls.clone() })?;
            uses_tls |= address.is_tls();
            let team = route.team().into();
            self.by_id.entry(id.clone()).or_insert(Receiver { kind, team, address });
            ids.push(id);
        }
        if let Some(file) = tls.ca.or(tls.cert) {
            require(uses_tls, &file.key, "needs a URL that starts with https://")?;
        }
        Ok(ids)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
