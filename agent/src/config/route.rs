//! Who is notified of what: `[[route]]`.

use std::path::PathBuf;

use serde::Deserialize;

use super::{
    export::check_key_pair,
    toml_file::{Invalid, require},
};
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
    pub pagerduty_key_file: Option<PathBuf>,
    pub pagerduty_url: Option<String>,
    pub teams_url_file: Option<PathBuf>,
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

    /// Warns if there are routes, but a critical or warning finding can miss them all.
    pub fn warning(&self) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let is_caught = |severity| {
            self.0.iter().any(|route| route.takes_any_subject() && route.admits(severity))
        };
        let missed = [Severity::Critical, Severity::Warning].into_iter().find(|&it| !is_caught(it));
        Some(format!(
            "a {} finding that matches no route is sent to nobody; add a [[route]] with no matcher",
            missed?
        ))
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
            let message =
                "an earlier route takes the rest; give that one continue = true, or this a matcher";
            require(!(route.takes_the_rest() && rest_is_taken), &section, message)?;
            rest_is_taken |= route.takes_the_rest();
        }
        Ok(())
    }
}

impl Route {
    /// The pattern has no `..`, so a new key does not compile until it is named here.
    fn has_receiver(&self) -> bool {
        #[rustfmt::skip]
        let Self {
            topic: _, group: _, policy: _, rule: _, severity: _, continues: _, team: _,
            ca_file: _, cert_file: _, key_file: _,
            webhook_url, webhook_url_file, webhook_headers_file: _,
            alertmanager_urls, alertmanager_headers_file: _,
            pagerduty_key_file, pagerduty_url: _, teams_url_file,
        } = self;
        let files = [webhook_url_file, pagerduty_key_file, teams_url_file];
        webhook_url.is_some()
            || files.iter().any(|file| file.is_some())
            || !alertmanager_urls.is_empty()
    }

    /// The files that only the agent should be able to read. This pattern has no `..` either.
    pub fn secret_files(&self) -> Vec<&Option<PathBuf>> {
        #[rustfmt::skip]
        let Self {
            topic: _, group: _, policy: _, rule: _, severity: _, continues: _, team: _,
            ca_file: _, cert_file: _, key_file,
            webhook_url: _, webhook_url_file, webhook_headers_file,
            alertmanager_urls: _, alertmanager_headers_file,
            pagerduty_key_file, pagerduty_url: _, teams_url_file,
        } = self;
        vec![
            key_file,
            webhook_url_file,
            webhook_headers_file,
            alertmanager_headers_file,
            pagerduty_key_file,
            teams_url_file,
        ]
    }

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
        // A storage fault on a team's topic is still the platform's to fix.
        let names_are_theirs =
            alert.owner == Owner::Application || self.policy.is_some() || self.rule.is_some();
        let label = |key| if names_are_theirs { alert.labels.get(key) } else { None };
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
        let admits_any = Severity::ALL.into_iter().any(|severity| self.admits(severity));
        must(admits_any, ".severity", "matches no severity; use critical, warning, info or \"*\"")?;
        must((1..=MAX_TEAM).contains(&self.team().len()), ".team", "must have 1 to 100 bytes")?;
        if self.pagerduty_url.is_some() {
            must(self.pagerduty_key_file.is_some(), ".pagerduty_url", "needs pagerduty_key_file")?;
        }
        let message = "has no receiver; add one, such as webhook_url or alertmanager_urls";
        must(self.has_receiver(), "", message)?;
        must(!(url && url_file), ".webhook_url_file", "set either this or webhook_url")?;
        must(alertmanagers <= MAX_ALERTMANAGERS, ".alertmanager_urls", "may list at most 10")?;
        if self.webhook_headers_file.is_some() {
            must(webhook, ".webhook_headers_file", "needs webhook_url or webhook_url_file")?;
        }
        if self.alertmanager_headers_file.is_some() {
            must(alertmanagers > 0, ".alertmanager_headers_file", "needs alertmanager_urls")?;
        }
        check_key_pair(section, self.cert_file.is_some(), self.key_file.is_some())
    }
}
