//! Who hears of what: `[[route]]`.

use std::path::PathBuf;

use serde::Deserialize;

use super::toml_file::{Invalid, require};
use crate::model::{Alert, Glob, Owner, Severity};

const MAX_ROUTES: usize = 1_000;
const MAX_ALERTMANAGERS: usize = 10;
const MAX_TEAM: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Routes(Vec<Route>);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    topic: Option<Glob>,
    group: Option<Glob>,
    policy: Option<Glob>,
    rule: Option<Glob>,
    severity: Option<Glob>,
    #[serde(rename = "continue")]
    continues: bool,
    team: Option<String>,
    pub webhook_url: Option<String>,
    pub webhook_url_file: Option<PathBuf>,
    pub webhook_headers_file: Option<PathBuf>,
    pub alertmanager_urls: Vec<String>,
    pub alertmanager_headers_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Routes {
    pub fn all(&self) -> &[Route] {
        &self.0
    }

    /// The places of the routes that `alert` takes. The route for the rest comes last wherever it
    /// is written, since the routes of `conf.d` follow those of the main file.
    pub fn taken_by(&self, alert: &Alert) -> Vec<usize> {
        let (rest, others) =
            (0..self.0.len()).partition::<Vec<_>, _>(|&place| self.0[place].takes_the_rest());
        let mut taken = Vec::new();
        for place in others.into_iter().chain(rest).filter(|&place| self.0[place].matches(alert)) {
            taken.push(place);
            if !self.0[place].continues {
                break;
            }
        }
        taken
    }

    /// Says so if there are routes, and yet a finding that pages or makes a ticket can miss all.
    pub fn warning(&self) -> Option<String> {
        let is_caught = |severity| {
            self.0.iter().any(|route| route.takes_any_subject() && route.admits(severity))
        };
        let missed = [Severity::Critical, Severity::Warning].into_iter().find(|&it| !is_caught(it));
        missed.filter(|_| !self.0.is_empty()).map(|severity| {
            format!(
                "a {severity} finding that matches no route is told to nobody; \
                 add a [[route]] with no matcher"
            )
        })
    }

    /// Matchers that name a policy or a rule which is not among `known`.
    pub fn unmatched(&self, known: &[(&str, &str)]) -> Vec<Invalid> {
        let is_idle = |route: &Route| {
            let fits = |glob: &Option<Glob>, name| glob.as_ref().is_none_or(|it| it.matches(name));
            !known
                .iter()
                .any(|(policy, rule)| fits(&route.policy, policy) && fits(&route.rule, rule))
        };
        let idle = self.0.iter().enumerate().filter(|(_, route)| is_idle(route));
        let message = "no rule in force has this policy and rule name, so it matches nothing";
        idle.map(|(place, _)| Invalid::new(format!("route[{place}]"), message)).collect()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        require(self.0.len() <= MAX_ROUTES, "route", "there may be at most 1,000 routes")?;
        let mut rest_is_taken = false;
        for (place, route) in self.0.iter().enumerate() {
            let section = format!("route[{place}]");
            route.check(&section)?;
            require(
                !(route.takes_the_rest() && std::mem::replace(&mut rest_is_taken, true)),
                &section,
                "an earlier route takes the rest; give that one continue = true, or this a matcher",
            )?;
        }
        Ok(())
    }
}

impl Route {
    pub fn team(&self) -> &str {
        self.team.as_deref().unwrap_or("platform")
    }

    /// Info is for dashboards, unless a route asks for it by severity or by rule.
    pub fn admits(&self, severity: Severity) -> bool {
        match &self.severity {
            Some(glob) => glob.matches(&severity.to_string()),
            None => severity > Severity::Info || self.rule.is_some(),
        }
    }

    fn matches(&self, alert: &Alert) -> bool {
        let fits = |glob: &Option<Glob>, name: Option<&str>| {
            glob.as_ref().is_none_or(|glob| name.is_some_and(|name| glob.matches(name)))
        };
        // A storage fault on a team's topic is still the platform's to mend.
        let names_are_theirs =
            alert.owner == Owner::Application || self.policy.is_some() || self.rule.is_some();
        let label = |key| alert.labels.get(key).filter(|_| names_are_theirs);
        fits(&self.topic, label("topic"))
            && fits(&self.group, label("group"))
            && fits(&self.policy, Some(&alert.policy))
            && fits(&self.rule, Some(&alert.rule))
            && self.admits(alert.severity)
    }

    fn takes_any_subject(&self) -> bool {
        [&self.topic, &self.group, &self.policy, &self.rule].iter().all(|glob| glob.is_none())
    }

    fn takes_the_rest(&self) -> bool {
        self.takes_any_subject() && self.severity.is_none() && !self.continues
    }

    fn check(&self, section: &str) -> Result<(), Invalid> {
        let must = |holds, key: &str, message| require(holds, &format!("{section}{key}"), message);
        let (url, url_file) = (self.webhook_url.is_some(), self.webhook_url_file.is_some());
        let (webhook, alertmanagers) = (url || url_file, self.alertmanager_urls.len());
        must(
            Severity::ALL.into_iter().any(|severity| self.admits(severity)),
            ".severity",
            "matches no severity; use critical, warning, info or \"*\"",
        )?;
        must((1..=MAX_TEAM).contains(&self.team().len()), ".team", "must have 1 to 100 bytes")?;
        must(
            webhook || alertmanagers > 0,
            "",
            "tells nobody; add webhook_url, webhook_url_file or alertmanager_urls",
        )?;
        must(!(url && url_file), ".webhook_url_file", "set either this or webhook_url")?;
        must(alertmanagers <= MAX_ALERTMANAGERS, ".alertmanager_urls", "may list at most 10")?;
        must(
            webhook || self.webhook_headers_file.is_none(),
            ".webhook_headers_file",
            "needs webhook_url or webhook_url_file",
        )?;
        must(
            alertmanagers > 0 || self.alertmanager_headers_file.is_none(),
            ".alertmanager_headers_file",
            "needs alertmanager_urls",
        )?;
        must(
            self.cert_file.is_none() || self.key_file.is_some(),
            ".cert_file",
            "needs key_file too",
        )?;
        must(
            self.key_file.is_none() || self.cert_file.is_some(),
            ".key_file",
            "needs cert_file too",
        )
    }
}
