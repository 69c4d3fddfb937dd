//! Judges a count against its limit, for descriptors and for memory maps.

use brokerguard_sdk::prelude::*;

use crate::{
    Resources,
    copying::is_copying_replicas,
    firing_alert,
    growth::{self, Forecast, Growth, History},
    severity,
};

/// A count that is near its limit, or will soon be.
pub(crate) struct Usage {
    pub used: f64,
    pub severity: Severity,
    limit: f64,
    forecast: Option<Forecast>,
    /// The level is not high, and no finding fires yet.
    is_new_forecast: bool,
}

impl Usage {
    /// Returns `None` if all is well, or if the node has no such limit.
    pub(crate) fn judge(
        policy: &Resources,
        round: &Round,
        count: &str,
        limit: &str,
    ) -> Result<Option<Self>, Unknown> {
        let count = round.query(count).points().rows()?.pop();
        let limit = round.query(limit).value()?.filter(|&limit| limit > 0.0);
        let (Some(count), Some(limit)) = (count, limit) else {
            if firing_alert(round).is_some() {
                round.withdraw([]);
            }
            return Ok(None);
        };
        let firing = firing_alert(round).map(|alert| alert.severity);
        let by_level =
            severity(count.value / limit, policy.use_warning, policy.use_critical, firing);
        // A high level needs no history, so it is reported even if the uptime is unknown.
        let age = growth::time_since_warm_up(round);
        let history = History::new(round, count.points, age.clone().unwrap_or_default());
        let forecast = history.forecast(limit, firing.is_some());
        let by_forecast = forecast.filter(|it| it.is_near).map(|_| Severity::Warning);
        if let Some(severity) = by_level.or(by_forecast) {
            let is_new_forecast = by_level.is_none() && firing.is_none();
            return Ok(Some(Self {
                used: count.value,
                severity,
                limit,
                forecast,
                is_new_forecast,
            }));
        }
        age?;
        if firing.is_some() {
            history.require_whole_window()?;
        }
        Ok(None)
    }

    /// Ask this only about growth that segments explain.
    pub(crate) fn is_excused_by_copying(&self, round: &Round) -> bool {
        self.is_new_forecast && is_copying_replicas(round)
    }

    pub(crate) fn growth(&self) -> Option<Growth> {
        self.forecast.map(|forecast| forecast.growth)
    }

    /// `things` is a plural, such as "file descriptors".
    pub(crate) fn summary(&self, things: &str) -> String {
        let (used, limit) = (human::number(self.used), human::number(self.limit));
        let share = human::percent(self.used / self.limit);
        match self.forecast {
            Some(forecast) => format!(
                "The broker runs out of {things} in {}. It uses {used} of {limit} ({share}), and gains {}",
                forecast.time_left(),
                growth::per_time(forecast.growth.rate),
            ),
            None => format!("The broker uses {used} of its {limit} {things} ({share})"),
        }
    }
}
