//! Takes and frees this node's right, and makes the topic agree with the node's maintenance.
//!
//! Any call may be given up at any step, as in a crash. That can leave a right which nobody uses
//! until it runs out, but it never frees one that is in use.

use std::time::Duration;

use super::{
    Error, Rights, StopLog, StopTopic,
    table::{MAX_TEXT_CHARACTERS, Right, StopOp},
};
use crate::{
    model::{Health, Maintenance, StopLease, text::shortened},
    restart::Answer,
    series::{Timestamp, WallTime},
};

/// Each lost race is another's win, so this many agents can ask at the same moment.
const ATTEMPTS: u32 = 16;
/// A topic that is new, or has just lost its leader, shows in the metadata a moment later.
const UNKNOWN_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);
const MAX_ABANDONED: usize = 16;
/// This keeps a record short. The next round ends any others.
const MAX_ENDED_AT_ONCE: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Application {
    pub node: i32,
    /// The start of the maintenance that it is for.
    pub id: WallTime,
    pub length: Duration,
    pub who: String,
    pub reason: Option<String>,
    pub rack: Option<String>,
    pub force: bool,
}

#[derive(Debug)]
pub enum Outcome {
    Granted(Grant),
    /// The check said no, or could not tell.
    Refused(Answer),
}

#[derive(Debug)]
pub struct Grant {
    pub forced: bool,
    /// It is `None` if the right was forced, or if the node held one already.
    pub check: Option<Answer>,
}

#[derive(Debug, Default)]
pub struct Keeper {
    log: StopLog,
    /// Applications that were not granted, though a record of theirs may yet land.
    abandoned: Vec<WallTime>,
    /// It says who asked, if the right must be recorded again.
    latest: Option<Application>,
}

impl Keeper {
    /// As last read.
    pub fn rights(&self, now: WallTime) -> Rights {
        self.log.table.rights(now)
    }

    /// Those that are held or in their grace.
    pub fn leases(&self, now: WallTime) -> Vec<StopLease> {
        let Rights { held, over } = self.rights(now);
        held.into_iter().chain(over).filter(|lease| now < lease.silenced_until).collect()
    }

    /// Reads the topic, and returns whether there is one.
    pub async fn read(&mut self, topic: &impl StopTopic) -> Result<bool, Error> {
        self.log.read(topic).await
    }

    /// `check` must gather its facts after it is called. A forced maintenance goes on after an
    /// error, and [`Self::follow`] then records it.
    pub async fn take<F: Future<Output = Answer>>(
        &mut self,
        topic: &impl StopTopic,
        application: &Application,
        check: impl Fn(Rights) -> F,
    ) -> Result<Outcome, Error> {
        if application.force {
            self.latest = Some(application.clone());
        } else {
            self.abandoned.truncate(MAX_ABANDONED - 1);
            self.abandoned.insert(0, application.id);
        }
        let (mut attempt, mut unknown) = (0, 0);
        loop {
            attempt += 1;
            let outcome = self.try_to_take(topic, application, attempt, &check).await;
            let is_settled = match &outcome {
                Ok(Outcome::Granted(_)) => {
                    self.abandoned.retain(|id| *id != application.id);
                    self.latest = Some(application.clone());
                    true
                }
                Ok(Outcome::Refused(answer)) => {
                    unknown += 1;
                    answer.verdict != Health::Unknown || unknown >= UNKNOWN_TRIES
                }
                Err(error) => error.is_final(),
            };
            if is_settled || attempt >= ATTEMPTS {
                return outcome;
            }
            if outcome.err() != Some(Error::NotTaken) {
                topic.sleep(PAUSE).await;
            }
        }
    }

    async fn try_to_take<F: Future<Output = Answer>>(
        &mut self,
        topic: &impl StopTopic,
        application: &Application,
        attempt: u32,
        check: &impl Fn(Rights) -> F,
    ) -> Result<Outcome, Error> {
        let &Application { node, id, force, .. } = application;
        topic.prepare().await?;
        if force {
            self.record(topic, node, application.take(None, true)).await?;
            return Ok(Outcome::Granted(Grant { forced: true, check: None }));
        }
        self.record(topic, node, StopOp::Ask { id, attempt }).await?;
        let table = &self.log.table;
        if !table.is_complete(table.now) {
            return Err(Error::NewerFormat);
        }
        let rights = table.rights(table.now);
        // Every later right was checked with this node gone, so a holder needs no new check.
        let grant = match rights.held.iter().find(|lease| lease.node_id == node) {
            Some(own) => Grant { forced: own.forced, check: None },
            None => {
                let answer = check(rights).await;
                if answer.verdict != Health::Ok {
                    return Ok(Outcome::Refused(answer));
                }
                Grant { forced: false, check: Some(answer) }
            }
        };
        self.record(topic, node, application.take(Some(attempt), grant.forced)).await?;
        Ok(Outcome::Granted(grant))
    }

    /// Ends every right of the node, even one that this agent does not know of. Returns whether
    /// the node held one.
    pub async fn free(
        &mut self,
        topic: &impl StopTopic,
        node: i32,
        grace: Duration,
    ) -> Result<bool, Error> {
        self.log.read(topic).await?;
        let table = &self.log.table;
        let was_held = table.of_node(node).any(|right| right.lease.is_held(table.now));
        self.end(topic, node, grace, |_| true).await?;
        Ok(was_held)
    }

    /// Records a maintenance that the topic lacks, and ends the rights that are known to be out of
    /// use. Call it after [`Self::read`], with the node's latest maintenance.
    pub async fn follow(
        &mut self,
        topic: &impl StopTopic,
        node: i32,
        own: Option<Maintenance>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let own = own.map(|own| (own.started.unwrap_or(own.until).to_wall(), own));
        if let Some((id, own)) = own
            && own.ended.is_none()
            && now < own.until
            && self.log.table.of_node(node).all(|right| right.id != id)
        {
            let unknown = || Application { who: "an unknown user".into(), ..Default::default() };
            let known = self.latest.clone().filter(|it| it.id == id).unwrap_or_else(unknown);
            let application = Application { id, length: own.until.since(now), ..known };
            self.record(topic, node, application.take(None, true)).await?;
        }

        // A right from after the maintenance may be another agent's, or from a lost state_dir.
        let is_unused = |right: WallTime| match own {
            Some((id, Maintenance { ended: None, .. })) => right < id,
            Some((id, Maintenance { ended: Some(at), .. })) => right <= id.max(at.to_wall()),
            None => false,
        };
        let table = &self.log.table;
        let held = table.of_node(node).filter(|right| right.lease.is_held(table.now));
        let unused =
            held.map(|it| it.id).filter(|id| is_unused(*id) || self.abandoned.contains(id));
        let unused = Vec::from_iter(unused);
        let ended = own.filter(|(_, own)| own.ended.is_some());
        let grace = ended.map(|(_, own)| own.silenced_until.since(now)).unwrap_or_default();
        self.end(topic, node, grace, |right| unused.contains(&right.id)).await
    }

    async fn end(
        &mut self,
        topic: &impl StopTopic,
        node: i32,
        grace: Duration,
        is_meant: impl Fn(&Right) -> bool,
    ) -> Result<(), Error> {
        let table = &self.log.table;
        let open = table.of_node(node).filter(|it| table.now < it.lease.silenced_until);
        let ids = open.filter(|right| is_meant(right)).map(|right| right.id);
        let ids = Vec::from_iter(ids.take(MAX_ENDED_AT_ONCE));
        if ids.is_empty() {
            return Ok(());
        }
        self.record(topic, node, StopOp::End { ids, grace }).await
    }

    async fn record(&mut self, topic: &impl StopTopic, node: i32, op: StopOp) -> Result<(), Error> {
        if self.log.append(topic, node, op).await? { Ok(()) } else { Err(Error::NotTaken) }
    }
}

impl Application {
    fn take(&self, attempt: Option<u32>, forced: bool) -> StopOp {
        let short = |text: &str| shortened(text, MAX_TEXT_CHARACTERS);
        StopOp::Take {
            id: self.id,
            attempt,
            length: self.length,
            forced,
            who: short(&self.who),
            reason: self.reason.as_deref().map(short),
            rack: self.rack.as_deref().map(short),
        }
    }
}
