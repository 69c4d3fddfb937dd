//! Clients that misbehave. Each acts `rate` times a second, and stops by itself after `most`.

use std::net::SocketAddr;

use super::{Background, Driver};
use crate::conversation::Request;

#[derive(Clone, Copy, Debug)]
pub enum Misuse<'a> {
    /// Each record has a new producer id. The listener's broker must lead all the partitions.
    NewProducers { topic: &'a str, partitions: usize },
    /// Opens connections, and never closes them.
    LeakConnections,
    /// Opens connections in bursts of 15 or more, and closes them before the next burst.
    Reconnect,
    /// Logs in with SASL/PLAIN, as an unknown user.
    WrongLogins,
}

impl Driver {
    pub fn misuse(&self, listener: SocketAddr, how: Misuse, rate: u32, most: u32) -> Background {
        let request = match how {
            Misuse::NewProducers { topic, partitions } => {
                Request::new("new-producers").with("topic", topic).with("partitions", partitions)
            }
            Misuse::LeakConnections => Request::new("leak-connections"),
            Misuse::Reconnect => Request::new("reconnect"),
            Misuse::WrongLogins => Request::new("wrong-logins"),
        };
        let request = request.with("port", listener.port()).with("rate", rate).with("most", most);
        self.client(request).running()
    }

    /// Begins a transaction on partition 0 that no coordinator knows, so that it never ends. The
    /// broker needs `transaction.partition.verification.enable=false`.
    pub fn hang_transaction(&self, leader: SocketAddr, topic: &str) {
        let request = Request::new("hang-transaction").with("port", leader.port());
        self.jvm.ask(request.with("topic", topic));
    }
}
