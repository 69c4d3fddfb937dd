//! Follows which beans exist, by notification, so that they are listed only once.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    DecodeError, Error, ObjectName, Session,
    connection::Connection,
    wire::{Reply, call::Call},
};

/// The JVM buffers 1,000 notifications unless it is told otherwise.
const FETCH_AT_MOST: i32 = 10_000;
const MAX_BEANS: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Registered(ObjectName),
    Unregistered(ObjectName),
}

/// The beans that match a set of patterns. It belongs to the session that opened it.
pub struct Directory {
    patterns: Vec<ObjectName>,
    beans: BTreeSet<ObjectName>,
    next_notification: i64,
    long_poll: LongPoll,
}

/// The socket of [`Directory::keep_busy`].
enum LongPoll {
    Idle,
    /// A reply is outstanding.
    Waiting(Connection),
    /// It is not tried again, since each handshake costs more than it could save.
    Failed,
}

impl Directory {
    /// Subscribes before it lists, so that no registration falls between the two.
    pub fn open(session: &mut Session, patterns: Vec<ObjectName>) -> Result<Self, Error> {
        session.call(&Call::subscribe_to_registrations(), Reply::value)?;
        let position = session
            .call(&Call::fetch_notifications(-1, 0, Duration::ZERO), Reply::notifications)?;
        let beans = list(session, &patterns)?;
        Ok(Self { patterns, beans, next_notification: position.next, long_poll: LongPoll::Idle })
    }

    pub fn beans(&self) -> &BTreeSet<ObjectName> {
        &self.beans
    }

    /// Follows other patterns from now on. Only the new ones are listed.
    pub fn follow(
        &mut self,
        session: &mut Session,
        patterns: Vec<ObjectName>,
    ) -> Result<(), Error> {
        let new = patterns.iter().filter(|pattern| !self.patterns.contains(pattern));
        let listed = list(session, &Vec::from_iter(new.cloned()))?;
        let kept = patterns.iter().flat_map(|pattern| pattern.select(&self.beans)).cloned();
        self.beans = kept.chain(listed).collect();
        self.patterns = patterns;
        Ok(())
    }

    /// Keeps a call waiting in the JVM for `time`, on its own socket. Whenever a session's last
    /// call ends, the JVM wakes its timeout thread, which nearly doubles the cost of a read.
    pub fn keep_busy(&mut self, session: &Session, time: Duration) {
        let endpoint = &session.connector;
        let connection = match std::mem::replace(&mut self.long_poll, LongPoll::Failed) {
            LongPoll::Idle => endpoint.dial().ok(),
            LongPoll::Waiting(mut connection) => {
                connection.timeout(endpoint.time_left()).receive().ok().map(|_| connection)
            }
            LongPoll::Failed => None,
        };
        let wait = Call::fetch_notifications(self.next_notification, 0, time);
        if let Some(mut connection) = connection
            && connection.timeout(endpoint.time_left()).send_call(&session.object, &wait).is_ok()
        {
            self.long_poll = LongPoll::Waiting(connection);
        }
    }

    /// What changed since the last call, in order. A bean that was replaced shows as two changes,
    /// unless the JVM's buffer overflowed; the beans are then listed again and compared.
    pub fn refresh(&mut self, session: &mut Session) -> Result<Vec<Change>, Error> {
        let fetch =
            Call::fetch_notifications(self.next_notification, FETCH_AT_MOST, Duration::ZERO);
        let batch = session.call(&fetch, Reply::notifications)?;
        let mut changes = batch.changes;
        if batch.earliest > self.next_notification {
            let listed = list(session, &self.patterns)?;
            changes = self.beans.difference(&listed).cloned().map(Change::Unregistered).collect();
            changes.extend(listed.difference(&self.beans).cloned().map(Change::Registered));
        }
        self.next_notification = batch.next;
        changes.retain(|change| match change {
            Change::Registered(bean) => {
                self.patterns.iter().any(|pattern| pattern.matches(bean))
                    && self.beans.insert(bean.clone())
            }
            Change::Unregistered(bean) => self.beans.remove(bean),
        });
        within_limit(self.beans.len()).map_err(|error| session.connector.error(error))?;
        Ok(changes)
    }
}

fn list(session: &mut Session, patterns: &[ObjectName]) -> Result<BTreeSet<ObjectName>, Error> {
    let mut beans = BTreeSet::new();
    for pattern in patterns {
        beans.extend(session.query(pattern)?);
        within_limit(beans.len()).map_err(|error| session.connector.error(error))?;
    }
    Ok(beans)
}

fn within_limit(beans: usize) -> Result<(), DecodeError> {
    if beans > MAX_BEANS { Err(DecodeError::TooManyBeans) } else { Ok(()) }
}
