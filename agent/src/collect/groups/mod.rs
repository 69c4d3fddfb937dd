//! The lag of the groups that this broker coordinates, so that a fleet covers each group once.

mod series;
mod survey;
mod timeline;
mod tracker;

use std::time::Duration;

use survey::Surveyor;
use tokio::time::Instant;
use tracker::Tracker;

use super::{Found, Round};
use crate::kafka::{Client, Error};

/// The wait for leaders ends this early, since at the deadline the whole reading is given up.
const SPARE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Groups {
    surveyor: Surveyor,
    tracker: Tracker,
}

impl Groups {
    /// A leader that has not answered by `deadline` costs only the topics that it leads.
    pub(super) async fn read(
        &mut self,
        client: &Client,
        round: Round<'_>,
        deadline: Instant,
    ) -> Result<Found, Error> {
        let survey = self.surveyor.survey(client, round, deadline - SPARE).await?;
        let positions = self.tracker.advance(round.at, &survey);
        let readings = series::readings(round, &survey, &positions);
        let warning = survey.problem.map(|why| format!("cannot read some consumer lag: {why}"));
        Ok(Found { readings, warnings: warning.into_iter().collect() })
    }
}

#[cfg(test)]
mod tests;
