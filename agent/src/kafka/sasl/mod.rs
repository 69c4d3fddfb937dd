//! SASL logins.

mod bearer;
mod kerberos;
mod scram;

use std::{collections::BTreeMap, time::Duration};

use bearer::TokenCache;
pub use bearer::TokenError;
pub(super) use bearer::{TokenEndpoint, TokenSource};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest},
};
pub(super) use kerberos::Kerberos;
pub use kerberos::KerberosError;
use kerberos::TicketCache;
pub(super) use scram::Hash;

use super::{Rejection, Result, connection::Connection, error::quote, wire::text};
use crate::tls::Secret;

pub(super) enum Login {
    Plain {
        user: String,
        password: Secret,
    },
    Scram {
        hash: Hash,
        user: String,
        password: Secret,
        /// The user and password are a delegation token's.
        delegated: bool,
    },
    Bearer {
        source: TokenSource,
        extensions: BTreeMap<String, String>,
    },
    Kerberos(Kerberos),
}

/// What the connections to all brokers share.
#[derive(Default)]
pub(super) struct LoginCache {
    tokens: TokenCache,
    pub(super) tickets: TicketCache,
}

impl Login {
    /// Returns `None` for a token, since the agent cannot reliably learn its user.
    pub(super) fn user(&self) -> Option<String> {
        match self {
            Self::Plain { user, .. } => Some(user.clone()),
            Self::Scram { user, delegated: false, .. } => Some(user.clone()),
            Self::Kerberos(settings) => Some(settings.user().into()),
            Self::Scram { .. } | Self::Bearer { .. } => None,
        }
    }
}

impl Connection {
    /// Returns how long the session lasts, if the broker limits it. `host` is the name that
    /// clients know the broker by.
    pub(super) async fn log_in(
        &mut self,
        login: &Login,
        host: &str,
        LoginCache { tokens, tickets }: &LoginCache,
    ) -> Result<Option<Duration>> {
        if !matches!(login, Login::Kerberos(_)) {
            tickets.clear();
        }
        let address = self.address.clone();
        let failed = |reason| address.rejected(reason);
        let last = match login {
            Login::Plain { user, password } => {
                self.handshake("PLAIN").await?;
                self.authenticate(format!("\0{user}\0{}", password.reveal())).await?
            }
            Login::Scram { hash, user, password, delegated } => {
                self.handshake(hash.into()).await?;
                let first = scram::ClientFirst::new(*hash, user, *delegated, scram::nonce());
                let challenge = self.authenticate(first.message()).await?.auth_bytes;
                let proof = first.prove(password, &challenge).map_err(failed)?;
                let last = self.authenticate(proof.message.clone()).await?;
                proof.verify(&last.auth_bytes).map_err(failed)?;
                last
            }
            Login::Bearer { source, extensions } => {
                self.handshake("OAUTHBEARER").await?;
                let token = tokens.get(source).await.map_err(failed)?;
                let accepted = self.send_token(&token, extensions).await;
                if accepted.is_err() {
                    tokens.forget().await;
                }
                accepted?
            }
            Login::Kerberos(settings) => {
                self.handshake("GSSAPI").await?;
                self.present_ticket(settings, host, tickets).await?
            }
        };
        let millis = u64::try_from(last.session_lifetime_ms).ok().filter(|&millis| millis > 0);
        Ok(millis.map(Duration::from_millis))
    }

    async fn handshake(&mut self, mechanism: &'static str) -> Result<()> {
        let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
        let reply = self.call(&request).await?;
        let cause = match ResponseError::try_from_code(reply.error_code) {
            None => return Ok(()),
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered = Vec::from_iter(reply.mechanisms.iter().map(|each| each.as_str()));
                Rejection::Mechanism { mechanism, offered: quote(&offered.join(" or ")) }
            }
            Some(_) => Rejection::LoginNotOffered,
        };
        Err(self.address.rejected(cause))
    }

    async fn authenticate(
        &mut self,
        message: impl Into<Bytes>,
    ) -> Result<SaslAuthenticateResponse> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let reply = self.call(&request).await?;
        if reply.error_code != 0 {
            let answer = quote(reply.error_message.as_deref().unwrap_or("no reason given"));
            return Err(self.address.rejected(Rejection::Login(answer)));
        }
        Ok(reply)
    }

    async fn send_token(
        &mut self,
        token: &Secret,
        extensions: &BTreeMap<String, String>,
    ) -> Result<SaslAuthenticateResponse> {
        let extensions: String = extensions.iter().map(|(k, v)| format!("{k}={v}\x01")).collect();
        let message = format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.reveal());
        let reply = self.authenticate(message).await?;
        // A refusal comes as a challenge (RFC 7628).
        if !reply.auth_bytes.is_empty() {
            let answer = quote(&String::from_utf8_lossy(&reply.auth_bytes));
            return Err(self.address.rejected(Rejection::Token(answer)));
        }
        Ok(reply)
    }
}
