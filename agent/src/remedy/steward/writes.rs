//! One write: log it, journal it, read again, write, read back.

use std::time::Duration;

use super::Steward;
use crate::{
    kafka::{Error, Result},
    remedy::{
        Event, Journal,
        cluster::Cluster,
        lease::{Deed, Lease, Open, step::READ_BACK},
        levers,
        target::{Seen, Target},
    },
    series::Timestamp,
};

const METADATA_LAG: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(250);

impl<C: Cluster> Steward<C> {
    /// Returns whether the target is still this agent's to go on with.
    pub(super) async fn log_and_write(
        &mut self,
        target: &Target,
        seen: &Seen,
        open: Option<Open>,
        next: Lease,
    ) -> Result<bool> {
        // After this, the others may have taken the lease over, and stopped watching for the write.
        let deadline = self.cluster.now() + next.watch / 2;
        let update = |open: Option<&Open>, lease| Deed::Update {
            target: target.clone(),
            revision: open.map(|open| open.revision),
            lease: Some(lease),
            bar: None,
        };
        // No journal, no action. An undo goes on without it.
        let may_write = |journal: &Journal| next.applied().is_none() || journal.fault().is_none();
        if !may_write(&self.journal) || !self.append(update(open.as_ref(), next.clone())).await? {
            return Ok(false);
        }
        self.mirror();
        let is_latest = |it: &Lease| {
            (&it.earlier, &it.ours, it.phase) == (&next.earlier, &next.ours, next.phase)
        };
        if !may_write(&self.journal) || !self.journal.memory().lease(target).is_some_and(is_latest)
        {
            return Ok(false);
        }
        let written = self.write(target, seen, &next, deadline).await;
        if self.cluster.now() > deadline {
            self.doubted.insert(target.clone());
        } else if written.as_ref().is_err_and(Error::is_final) && next.applied().is_some() {
            // It never landed, so a person who now sets that value by hand is not taken for us.
            let before = open.map_or(next.disowned(), |open| open.lease);
            self.append(update(self.log.ledger.lease(target), before)).await?;
        }
        written.map(|()| true)
    }

    /// Writes what `lease` intends, unless the target has changed since it was `seen`.
    pub(super) async fn write(
        &mut self,
        target: &Target,
        seen: &Seen,
        lease: &Lease,
        deadline: Timestamp,
    ) -> Result<()> {
        // A broker shows the result of a move only a moment after the controller stops listing it.
        if let Some((_, listed_at)) = self.pass.moving.as_ref().filter(|_| target.is_order()) {
            self.cluster.sleep((*listed_at + METADATA_LAG).since(self.cluster.now())).await;
        }
        let again = levers::read(&self.cluster, target).await?;
        if again.wait.is_some() || again.value != seen.value || self.cluster.now() > deadline {
            return Ok(());
        }
        let value = lease.intended();
        levers::write(&self.cluster, target, value).await?;
        let event =
            Event::new(if lease.applied().is_some() { "set" } else { "undid" }, &lease.want);
        self.record(
            event
                .on(target, &seen.value, value)
                .detail(format!("the old value came from {}", seen.source)),
        );

        let deadline = self.cluster.now() + READ_BACK;
        loop {
            let unread = |error| Error::Unapplied(format!("it cannot be read back: {error}"));
            let after = levers::read(&self.cluster, target).await.map_err(unread)?;
            let is_known = after.value == *value || after.value == seen.value;
            if target.is_order() && (after.wait.is_some() || !is_known) {
                self.collide(target, lease, &after);
                return Ok(());
            }
            if after.value == *value || !is_known {
                return Ok(());
            }
            if self.cluster.now() >= deadline {
                return Err(Error::Unapplied(format!("{target} still reads {}", after.value)));
            }
            self.cluster.sleep(POLL).await;
        }
    }

    /// Only the controller lists the moves, and it may be slow or away, so a pass asks it once.
    pub(super) async fn read(&mut self, target: &Target) -> Result<Seen> {
        let seen = levers::read_value(&self.cluster, target).await?;
        if !target.is_order() {
            return Ok(seen);
        }
        let (moving, _) = match &self.pass.moving {
            Some(listed) => listed,
            None => self.pass.moving.insert((self.cluster.moving().await, self.cluster.now())),
        };
        Ok(levers::amid(moving.as_ref().map_err(Error::clone)?, target, seen))
    }

    fn collide(&mut self, target: &Target, lease: &Lease, after: &Seen) {
        let found = after.wait.map_or(format!("they are {}", after.value), String::from);
        let what =
            format!("{target} were set to {}, and just afterwards {found}", lease.intended());
        self.record(Event::new("collided", &lease.want).detail(&what));
        self.collisions.insert(target.clone(), (self.cluster.now(), what));
    }
}
