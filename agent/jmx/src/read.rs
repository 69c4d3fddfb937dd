//! Pipelined attribute reads. JMX has no bulk read, so this is what keeps a round cheap.

use std::{
    io,
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    DecodeError, Error, Failure, JavaException, ObjectName, Session, Value,
    connection::Connection,
    wire::{Reply, call::Call},
};

/// A batch must fit the socket buffers, or both sides would block in `write`.
const BATCH_BYTES: usize = 32 << 10;
const BATCH_CALLS: usize = 128;
/// The limit for all the values of one `read`. Each reply has its own, but there may be thousands.
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// About what a JVM takes for one call. Sleeping that long for all the calls that are outstanding
/// costs both sides less than a wake-up for each reply.
const TIME_PER_CALL: Duration = Duration::from_micros(80);
/// For fewer outstanding calls than this, a sleep would save no wake-up.
const FEW_CALLS: u32 = 4;

/// A request for some attributes of one bean, encoded once and valid in any session.
#[derive(Clone)]
pub struct Read {
    call: Call,
    attributes: Vec<Arc<str>>,
}

impl Read {
    pub fn new(bean: &ObjectName, attributes: &[&str]) -> Self {
        let call = match attributes {
            [only] => Call::get_attribute(bean, only),
            _ => Call::get_attributes(bean, attributes),
        };
        Self { call, attributes: attributes.iter().map(|&name| name.into()).collect() }
    }

    pub fn attributes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.attributes.iter().map(|name| &**name)
    }

    fn outcome(&self, reply: &Reply) -> Outcome {
        match (reply.value(), &self.attributes[..]) {
            (Ok(value), [_]) => Outcome::Values(vec![Some(value)]),
            (Ok(Value::Composite(mut values)), names) => {
                Outcome::Values(names.iter().map(|name| values.remove(name)).collect())
            }
            (Ok(_), _) => Outcome::Undecodable("expected a list of attributes".into()),
            (Err(error), _) => Outcome::Undecodable(error.to_string()),
        }
    }
}

#[derive(Debug)]
pub enum Outcome {
    /// The values in the order asked. If several were asked for, the JVM leaves out one that it
    /// lacks or whose getter throws.
    Values(Vec<Option<Value>>),
    /// The bean is not registered.
    Gone,
    /// The getter threw, or the bean has no such attribute.
    Threw(JavaException),
    /// Such a reply usually costs a new socket, so do not ask again soon.
    Undecodable(String),
    /// The getter did not return in time, although the JVM answers.
    Stalled(Stall),
    /// The session's deadline came first, so either the getter or the whole JVM may be to blame.
    Late(Stall),
}

/// The socket of a getter that has not returned. Each one holds a thread in the JVM.
#[derive(Debug)]
pub struct Stall(TcpStream);

impl Stall {
    /// Whether the getter is still blocked, so that asking again would hold a second thread.
    pub fn persists(&self) -> bool {
        let peeked = self.0.set_nonblocking(true).and_then(|()| self.0.peek(&mut [0]));
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl Session {
    /// Reads in order, and returns the outcomes of a prefix of `reads`. It stops early at
    /// `deadline`, and after a stalled or undecodable read; call again for the rest.
    pub fn read(&mut self, reads: &[&Read], deadline: Instant) -> Result<Vec<Outcome>, Error> {
        let mut connection = self.take_connection()?;
        let mut outcomes = Vec::with_capacity(reads.len());
        match self.pipeline(&mut connection, reads, deadline, &mut outcomes) {
            Ok(()) => self.connection = Some(connection),
            Err(Failure::Decode(error)) => outcomes.push(Outcome::Undecodable(error.to_string())),
            Err(Failure::TimedOut) => outcomes.push(self.after_timeout(connection)?),
            Err(failure) => return Err(self.connector.error(failure)),
        }
        Ok(outcomes)
    }

    /// A frozen JVM does not take a new socket either, and then no bean is to blame.
    fn after_timeout(&mut self, timed_out: Connection) -> Result<Outcome, Error> {
        let stall = Stall(timed_out.into_socket());
        if self.is_out_of_time() {
            return Ok(Outcome::Late(stall));
        }
        match self.connector.dial() {
            Ok(connection) => {
                self.connection = Some(connection);
                Ok(Outcome::Stalled(stall))
            }
            Err(_) if self.is_out_of_time() => Ok(Outcome::Late(stall)),
            Err(error) => Err(error),
        }
    }

    fn pipeline(
        &self,
        connection: &mut Connection,
        reads: &[&Read],
        deadline: Instant,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), Failure> {
        let mut batch = Vec::new();
        let mut kept = 0;
        while outcomes.len() < reads.len() && Instant::now() < deadline && !self.is_out_of_time() {
            let waiting = &reads[outcomes.len()..];
            let mut count = 0;
            batch.clear();
            while count < waiting.len().min(BATCH_CALLS) && batch.len() < BATCH_BYTES {
                waiting[count].call.write(&self.object, &mut batch);
                count += 1;
            }
            connection.timeout(self.connector.time_left()).send(&batch)?;
            for (read, outstanding) in waiting.iter().zip((1..=count as u32).rev()) {
                let delay = (outstanding >= FEW_CALLS).then(|| TIME_PER_CALL * outstanding);
                connection.set_read_delay(delay);
                let outcome = match connection.timeout(self.connector.time_left()).receive()? {
                    Ok(reply) => read.outcome(&reply),
                    Err(thrown) => match thrown.class.as_str() {
                        "javax.management.InstanceNotFoundException" => Outcome::Gone,
                        "java.rmi.NoSuchObjectException" => return Err(Failure::Java(thrown)),
                        _ => Outcome::Threw(thrown),
                    },
                };
                if let Outcome::Values(values) = &outcome {
                    kept += values.iter().flatten().map(Value::size_in_bytes).sum::<usize>();
                }
                if kept > MAX_TOTAL_BYTES {
                    return Err(Failure::Decode(DecodeError::TotalTooLarge));
                }
                outcomes.push(outcome);
            }
        }
        Ok(())
    }
}
