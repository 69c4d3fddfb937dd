//! Tells one team, at one URL, what has changed.

mod ledger;
mod message;

use std::sync::Mutex;

use http::Method;
#[cfg(test)]
pub(super) use ledger::MAX_ENDED;
pub(super) use ledger::{Batch, Ledger, Record};
pub(super) use message::message;
use serde_json::Value;

use super::{
    Round,
    endpoint::{Endpoint, Failure},
    file::Keeper,
    locked,
    receivers::{Id, Routed},
    reporter::Reporter,
    tally::Tally,
};

pub(super) struct Webhook {
    id: Id,
    team: String,
    state: Mutex<(Ledger, Reporter)>,
    keeper: Keeper,
}

impl Webhook {
    pub(super) fn new(id: &Id, team: &str, keeper: &Keeper) -> Self {
        let record = keeper.read(|saved| saved.webhooks.get(id).cloned()).unwrap_or_default();
        let state = Mutex::new((Ledger::resume(record), Reporter::default()));
        Self { id: id.clone(), team: team.into(), state, keeper: keeper.clone() }
    }

    /// Returns whether there is something to send.
    pub(super) fn observe(&self, firing: &[Routed], round: &Round, tally: &Tally) -> bool {
        let (ledger, reporter) = &mut *locked(&self.state);
        *reporter = Reporter::of(round.node);
        tally.dropped(ledger.observe(firing.iter().map(|routed| routed.alert), round));
        self.keeper.keep_record(&self.id, &ledger.record);
        ledger.is_due()
    }

    pub(super) fn owed(&self) -> usize {
        locked(&self.state).0.owed()
    }

    pub(super) async fn flush(&self, endpoint: &Endpoint, tally: &Tally) -> Result<(), Failure> {
        while let Some((batch, body)) = self.next() {
            let outcome = post(endpoint, &body).await;
            tally.attempted(&outcome);
            match outcome {
                Err(failure) if !failure.is_final => return Err(failure),
                Err(_) => tally.dropped(batch.alerts.len()),
                Ok(()) => {}
            }
            let (ledger, _) = &mut *locked(&self.state);
            ledger.settle(&batch);
            self.keeper.keep_record(&self.id, &ledger.record);
        }
        Ok(())
    }

    fn next(&self) -> Option<(Batch, Value)> {
        let (ledger, reporter) = &*locked(&self.state);
        let batch = ledger.due()?;
        let body = message(&batch, &self.team, reporter);
        Some((batch, body))
    }
}

pub(super) async fn post(endpoint: &Endpoint, body: &Value) -> Result<(), Failure> {
    endpoint.request(Method::POST, |_| {}, Some(body)).await.map(drop)
}
