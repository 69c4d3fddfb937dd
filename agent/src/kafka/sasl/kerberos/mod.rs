//! The SASL mechanism GSSAPI (RFC 4752), with a keytab.

mod error;
mod library;
mod names;
mod tickets;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

pub use error::KerberosError;
use kafka_protocol::messages::SaslAuthenticateResponse;
use library::Exchange;
use tickets::{Account, Ticket};

use crate::{
    kafka::{Error, Rejection, Result, connection::Connection, error::quote},
    locked,
};

/// Kafka protects a connection with TLS or not at all, and never with a security layer of SASL.
const NO_SECURITY_LAYER: u8 = 1;

#[derive(Clone)]
pub(in crate::kafka) struct Kerberos {
    pub principal: String,
    pub keytab: PathBuf,
    /// A change starts a new login.
    pub keytab_digest: String,
    /// The first part of a broker's principal.
    pub service: String,
    pub krb5_file: PathBuf,
}

impl Kerberos {
    /// Loads the library and reads `krb5.conf`. It asks no server.
    pub(in crate::kafka) fn check(&self) -> Result<(), KerberosError> {
        tickets::open_session(self).map(drop)
    }

    /// The user that a broker sees under its default `sasl.kerberos.principal.to.local.rules`.
    pub(super) fn user(&self) -> &str {
        self.principal.split(['/', '@']).next().unwrap_or_default()
    }

    fn is_same_account(&self, other: &Self) -> bool {
        (&self.principal, &self.keytab, &self.service, &self.krb5_file)
            == (&other.principal, &other.keytab, &other.service, &other.krb5_file)
    }
}

/// Keeps the tickets of one client's latest settings alive.
#[derive(Default)]
pub(in crate::kafka) struct TicketCache(Mutex<Option<Arc<Account>>>);

impl TicketCache {
    /// Why tickets that are still valid could not be renewed.
    pub(in crate::kafka) fn renewal_error(&self) -> Option<KerberosError> {
        locked(&locked(&self.0).as_ref()?.renewal_error).clone()
    }

    pub(super) fn clear(&self) {
        *locked(&self.0) = None;
    }
}

impl Connection {
    /// `host` is the name that clients know the broker by.
    pub(super) async fn present_ticket(
        &mut self,
        settings: &Kerberos,
        host: &str,
        cache: &TicketCache,
    ) -> Result<SaslAuthenticateResponse> {
        let account = Account::of(settings);
        *locked(&cache.0) = Some(account.clone());
        let ticket = account.ticket(settings, host).await;
        let ticket = ticket.map_err(|why| self.address.rejected(Rejection::NoTicket(why)))?;
        let service = quote(&ticket.service);
        match self.exchange_tokens(ticket).await {
            Err(Error::Rejected { broker, reason }) => {
                account.forget(host);
                let reason = match reason {
                    Rejection::Login(_) => Rejection::Ticket(service),
                    other => other,
                };
                Err(Error::Rejected { broker, reason })
            }
            other => other,
        }
    }

    async fn exchange_tokens(&mut self, ticket: Arc<Ticket>) -> Result<SaslAuthenticateResponse> {
        let address = self.address.clone();
        let failed = |cause: String| address.rejected(Rejection::Gssapi(quote(&cause)));
        let own = ticket.clone();
        let first = off_this_thread(move || {
            let library = library::load().map_err(|error| error.to_string())?;
            let mut exchange = Exchange::new(library, &own.cache, &own.service)?;
            exchange.step(&[]).map(|token| (exchange, token))
        });
        let (mut exchange, token) = first.await.map_err(failed)?;
        let proof = match self.authenticate(token).await {
            // Kafka hangs up without a word on an error that it takes to be temporary.
            Err(Error::Unreachable { cause, .. }) if cause == Self::CLOSED => {
                return Err(address.rejected(Rejection::ClosedOnTicket));
            }
            reply => reply?.auth_bytes,
        };
        let second = off_this_thread(move || exchange.step(&proof).map(|token| (exchange, token)));
        let (mut exchange, token) = second.await.map_err(failed)?;
        if !exchange.is_established {
            return Err(failed("it has not proven who it is".into()));
        }
        let offer = self.authenticate(token).await?.auth_bytes;
        let last = off_this_thread(move || match exchange.verify(&offer)?[..] {
            [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0 => {
                exchange.sign(&[NO_SECURITY_LAYER, 0, 0, 0])
            }
            _ => Err("it demands a SASL security layer".into()),
        });
        let token = last.await.map_err(failed)?;
        self.authenticate(token).await
    }
}

/// These calls read files, but ask no server. Each holds its connection's turn, so none piles up.
async fn off_this_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
