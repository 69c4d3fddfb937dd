//! Starting and ending a maintenance, and what came of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, spawn_blocking};

use super::Notifier;
use crate::{model::Maintenance, series::Timestamp};

/// A mistyped unit must not mute a broker for a month.
pub const LONGEST: Duration = Duration::from_secs(24 * 3600);
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Start { length: Duration },
    End { grace: Duration },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// None if there was none to end.
    pub maintenance: Option<Maintenance>,
    /// The Alertmanagers whose silence is as it should be.
    pub silenced: Vec<String>,
    pub errors: Vec<String>,
}

impl Order {
    fn apply(
        self,
        last: Option<Maintenance>,
        broker: Option<i32>,
        now: Timestamp,
    ) -> Option<Maintenance> {
        match self {
            Self::Start { length } => {
                let until = now + length.min(LONGEST);
                Some(Maintenance { broker, until, ended: None, silenced_until: until })
            }
            Self::End { grace } => {
                last.filter(|it| now < it.silenced_until).map(|it| Maintenance {
                    ended: it.ended.or(Some(now)),
                    silenced_until: now + grace.min(LONGEST),
                    ..it
                })
            }
        }
    }
}

impl Notifier {
    /// It takes effect at once. The result waits for the disk and for each Alertmanager.
    pub fn maintain(&self, order: Order, now: Timestamp) -> impl Future<Output = Report> + use<> {
        let mut report = Report::default();
        self.keeper.update(|saved| {
            report.maintenance = order.apply(saved.maintenance, self.node.node_id, now);
            saved.maintenance = report.maintenance.or(saved.maintenance);
            report.maintenance.is_some()
        });
        let mut outlets: Vec<_> = self.outlets().cloned().collect();
        outlets.retain(|outlet| outlet.alertmanager().is_some() && report.maintenance.is_some());
        if !self.want_silence(now) && !std::mem::take(&mut outlets).is_empty() {
            let why = "the agent has yet to see its broker, and so cannot name it in a silence; \
                       mend what `brokerguard status` shows, and start the maintenance again";
            report.errors.push(why.into());
        }
        let keeper = self.keeper.clone();
        async move {
            let saved = spawn_blocking(move || keeper.wait(PATIENCE));
            let attempts = outlets.into_iter().map(|outlet| async move {
                let placing = outlet.alertmanager()?.place_silence(&outlet.endpoint);
                let why = match tokio::time::timeout(PATIENCE, placing).await {
                    Ok(outcome) => outcome.err().map(|failure| failure.why),
                    Err(_) => Some("gave no answer in time; check it and the network".into()),
                };
                Some((outlet.endpoint.name(), why))
            });
            for (name, why) in JoinSet::from_iter(attempts).join_all().await.into_iter().flatten() {
                match why {
                    None => report.silenced.push(name),
                    Some(why) => report.errors.push(format!("the alertmanager at {name} {why}")),
                }
            }
            report.errors.extend(saved.await.ok().and_then(Result::err));
            report
        }
    }
}
