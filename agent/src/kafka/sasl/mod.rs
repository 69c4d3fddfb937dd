//! Logging in.

mod bearer;
mod scram;

use std::{collections::BTreeMap, time::Duration};

pub(super) use bearer::{Endpoint, TokenSource, Tokens};
use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest},
};
pub(super) use scram::Hash;

use super::{Result, connection::Connection, error::quote, wire::text};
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
}

impl Login {
    /// A token does not say, in a way that the agent can rely on, whose it is.
    pub(super) fn user(&self) -> Option<String> {
        match self {
            Self::Plain { user, .. } | Self::Scram { user, delegated: false, .. } => {
                Some(user.clone())
            }
            Self::Scram { .. } | Self::Bearer { .. } => None,
        }
    }
}

/// Returns how long the session lasts, if the broker limits it.
pub(super) async fn log_in(
    connection: &mut Connection,
    login: &Login,
    tokens: &Tokens,
) -> Result<Option<Duration>> {
    let address = connection.address().clone();
    let last = match login {
        Login::Plain { user, password } => {
            handshake(connection, "PLAIN").await?;
            authenticate(connection, format!("\0{user}\0{}", password.reveal())).await?
        }
        Login::Scram { hash, user, password, delegated } => {
            handshake(connection, hash.mechanism()).await?;
            let failed = |cause| address.rejected(format!("{cause}; check that it is your broker"));
            let first = scram::First::new(*hash, user, *delegated, scram::nonce());
            let challenge = authenticate(connection, first.message()).await?.auth_bytes;
            let proof = first.prove(password, &challenge).map_err(failed)?;
            let last = authenticate(connection, proof.message.clone()).await?;
            proof.verify(&last.auth_bytes).map_err(failed)?;
            last
        }
        Login::Bearer { source, extensions } => {
            handshake(connection, "OAUTHBEARER").await?;
            let token = tokens.get(source).await.map_err(|cause| address.rejected(cause))?;
            let accepted = present(connection, &token, extensions).await;
            if accepted.is_err() {
                tokens.forget().await;
            }
            accepted?
        }
    };
    let millis = u64::try_from(last.session_lifetime_ms).ok().filter(|&millis| millis > 0);
    Ok(millis.map(Duration::from_millis))
}

async fn handshake(connection: &mut Connection, mechanism: &str) -> Result<()> {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    let reply = connection.call(&request).await?;
    let cause = match ResponseError::try_from_code(reply.error_code) {
        None => return Ok(()),
        Some(ResponseError::UnsupportedSaslMechanism) => {
            let offered = Vec::from_iter(reply.mechanisms.iter().map(|each| each.as_str()));
            let offered = quote(&offered.join(" or "));
            format!("it does not offer {mechanism}; set sasl.mechanism to {offered}")
        }
        Some(_) => "the listener takes no login; set security.protocol to PLAINTEXT or SSL".into(),
    };
    Err(connection.address().rejected(cause))
}

async fn authenticate(
    connection: &mut Connection,
    message: String,
) -> Result<SaslAuthenticateResponse> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    let reply = connection.call(&request).await?;
    if reply.error_code != 0 {
        let said = quote(reply.error_message.as_deref().unwrap_or("no reason given"));
        let cause = format!("it refuses the login ({said}); check sasl.jaas.config");
        return Err(connection.address().rejected(cause));
    }
    Ok(reply)
}

async fn present(
    connection: &mut Connection,
    token: &Secret,
    extensions: &BTreeMap<String, String>,
) -> Result<SaslAuthenticateResponse> {
    let extensions: String = extensions.iter().map(|(k, v)| format!("{k}={v}\x01")).collect();
    let message = format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.reveal());
    let reply = authenticate(connection, message).await?;
    // A refusal comes as a challenge (RFC 7628).
    if !reply.auth_bytes.is_empty() {
        let said = quote(&String::from_utf8_lossy(&reply.auth_bytes));
        let cause = format!("it refuses the token ({said}); check its expiry, scope and audience");
        return Err(connection.address().rejected(cause));
    }
    Ok(reply)
}
