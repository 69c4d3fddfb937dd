//! Proposes the changes that cannot be undone, and makes one while a person approves it.
//!
//! An approval is never stored, and the change never becomes an action in the journal. So nothing
//! repeats it after a failure or a crash, and its claim is withdrawn like any that has no action.

use super::{Attempt, MAX_PLANNED, NotApplied, Result};
use crate::{
    model::Stage,
    remedy::{
        Cluster, HistoryEvent, KafkaTools, Target, TargetGoal,
        kinds::irreversible::{Change, ChangeError},
    },
    series::Timestamp,
};

/// To find a change asks many brokers, and its finding may stand for days. So a proposal is kept
/// for one lease, and an obstacle for this many rounds.
const OBSTACLE_ROUNDS: u32 = 6;

/// What `actions list` shows for a wish. An approval is for exactly this change.
pub(super) struct Shown {
    until: Timestamp,
    change: std::result::Result<Change, (Stage, String)>,
}

impl<C: Cluster> Attempt<'_, C> {
    /// The gate lets such a wish pass only with an approver.
    pub(super) async fn propose_or_make(&mut self, gate: Result, approver: Option<&str>) -> Result {
        if let (Ok(()), Some(by)) = (&gate, approver) {
            return self.make(by).await;
        }
        let (id, now) = (&self.wished.request.id, self.store.now());
        if self.admission.shown.get(id).is_none_or(|shown| shown.until <= now) {
            self.admission.planned += 1;
            if self.admission.planned > MAX_PLANNED {
                return gate.and(Err(NotApplied::TooManyPlans));
            }
            // The reason is kept with what is shown.
            let _ = self.find().await;
        }
        match (self.admission.shown.get(id).map(|it| &it.change), &self.store.config.kafka) {
            (Some(Ok(change)), Some(kafka)) => {
                self.proposal = Some(change.proposal(&KafkaTools(kafka)));
                gate
            }
            (Some(Err((stage, why))), _) => Err(NotApplied::Found(*stage, why.clone())),
            _ => gate,
        }
    }

    async fn find(&mut self) -> Result<Change> {
        let found = match self.context(&[]) {
            Ok(context) => Change::find(&context).await.map_err(NotApplied::from),
            Err(reason) => Err(reason),
        };
        self.show(found.as_ref().cloned().map_err(|why| (why.stage(), why.to_string())));
        found
    }

    fn show(&mut self, change: std::result::Result<Change, (Stage, String)>) {
        let config = &self.store.config;
        let lasts = if change.is_ok() { config.lease() } else { config.interval * OBSTACLE_ROUNDS };
        let shown = Shown { until: self.store.now() + lasts, change };
        self.admission.shown.insert(self.wished.request.id.clone(), shown);
    }

    async fn make(&mut self, by: &str) -> Result {
        let request = self.wished.request.clone();
        let shown = self.admission.shown.remove(&request.id).and_then(|shown| shown.change.ok());
        let change = self.find().await?;
        if shown.as_ref() != Some(&change) {
            return Err(ChangeError::Changed.into());
        }
        let (target, lease) = (change.target(), self.store.config.lease());
        // After this, the claim may have expired before a write lands.
        let deadline = self.store.now() + lease / 2;
        let goal = TargetGoal { target: target.clone(), value: 0, pace: None };
        self.append_claim(self.new_claim(&request, &[goal], lease)?).await?;
        let writer = self.store.table().claims_on(&target).next();
        if writer.is_none_or(|(writer, _)| writer.agent != self.store.agent()) {
            return Err(NotApplied::LostRace);
        }
        // The claim took a moment, in which a tool may have set a new throttle.
        if self.find().await? != change {
            return Err(ChangeError::Changed.into());
        }

        let kafka = self.store.config.kafka.as_ref().ok_or(NotApplied::NoKafka)?;
        let changes = change.proposal(&KafkaTools(kafka)).changes.join("; ");
        let began = HistoryEvent::new("began", &request).detail(changes);
        self.store.record(HistoryEvent { by: Some(by.into()), ..began });
        if let Some(fault) = self.store.journal.fault() {
            return Err(NotApplied::Journal(fault.clone()));
        }
        let result = change.make(&self.store.cluster, deadline).await;
        self.note_end(&target, by, &result);
        Ok(result?)
    }

    fn note_end(
        &mut self,
        target: &Target,
        by: &str,
        result: &std::result::Result<(), ChangeError>,
    ) {
        let request = &self.wished.request;
        let (event, why) = match result {
            Ok(()) => ("ran", format!("it is done, as {by} approved")),
            Err(error) => ("failed", error.to_string()),
        };
        self.store.record(HistoryEvent::new(event, request).detail(format!("{target}: {why}")));
        if result.as_ref().err().is_some_and(|error| !error.may_have_written()) {
            self.admission.shown.remove(&request.id);
            return;
        }
        let cooldown = self.store.cooldown(why.clone());
        self.store.pending_cooldowns.insert(request.id.clone(), cooldown);
        self.show(Err((Stage::Refused, why)));
    }
}
