//! Where an OAUTHBEARER token comes from.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use reqwest::Url;
use rustls::ClientConfig;
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    kafka::{Rejection, error::quote},
    series::WallTime,
    tls::Secret,
};

/// It is shorter than any caller waits, or a silent endpoint would look like a silent broker.
const DEADLINE: Duration = Duration::from_secs(3);
const MAX_REPLY: usize = 256 << 10;

/// The seconds that a token is taken to last if its issuer does not say.
const ASSUMED_LIFETIME: u64 = 60;

pub(in crate::kafka) enum TokenSource {
    Given(Secret),
    Endpoint(Box<TokenEndpoint>),
    /// The JAAS options of Kafka's unsigned development tokens, less their `unsecuredLogin` prefix.
    Unsecured(BTreeMap<String, String>),
}

/// Grants tokens for client credentials.
pub(in crate::kafka) struct TokenEndpoint {
    pub url: Url,
    pub client_id: String,
    pub secret: Secret,
    pub scope: Option<String>,
    pub tls: ClientConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("{0}")]
    Transport(String),
    #[error("HTTP {0}")]
    Status(reqwest::StatusCode),
    #[error("its reply is larger than the limit of 256 KiB")]
    TooLarge,
    #[error("its reply has no access_token")]
    Missing,
}

/// Caches the last token, so that the connections to all brokers share it.
#[derive(Default)]
pub(in crate::kafka) struct TokenCache(Mutex<Option<CachedToken>>);

struct CachedToken {
    token: Secret,
    to: (Url, String, Option<String>),
    renew: Instant,
}

impl TokenCache {
    pub(super) async fn get(&self, source: &TokenSource) -> Result<Secret, Rejection> {
        let endpoint = match source {
            TokenSource::Given(token) => return Ok(token.clone()),
            TokenSource::Unsecured(options) => return Ok(unsecured(options, WallTime::now())),
            TokenSource::Endpoint(endpoint) => endpoint,
        };
        let to = (endpoint.url.clone(), endpoint.client_id.clone(), endpoint.scope.clone());
        let mut cached = self.0.lock().await;
        let fresh = cached.as_ref().filter(|it| it.to == to && Instant::now() < it.renew);
        if let Some(cached) = fresh {
            return Ok(cached.token.clone());
        }
        let host = endpoint.url.host_str().unwrap_or_default().into();
        let granted = endpoint.request_token().await;
        let (token, lifetime) = granted.map_err(|cause| Rejection::NoToken { host, cause })?;
        let renew = Instant::now() + lifetime / 2;
        *cached = Some(CachedToken { token: token.clone(), to, renew });
        Ok(token)
    }

    pub(super) async fn forget(&self) {
        *self.0.lock().await = None;
    }
}

impl TokenEndpoint {
    async fn request_token(&self) -> Result<(Secret, Duration), TokenError> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(DEADLINE)
            .build();
        let mut form = vec![("grant_type", "client_credentials")];
        if let Some(scope) = &self.scope {
            form.push(("scope", scope));
        }
        let request = client.map_err(root_cause)?.post(self.url.clone());
        let request = request.header(reqwest::header::ACCEPT, "application/json");
        let request = request.basic_auth(&self.client_id, Some(self.secret.reveal())).form(&form);
        let mut response = request.send().await.map_err(root_cause)?;
        if !response.status().is_success() {
            return Err(TokenError::Status(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            body.extend(chunk);
            if body.len() > MAX_REPLY {
                return Err(TokenError::TooLarge);
            }
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Kafka's client takes the first of these that is not blank.
        let tokens = ["access_token", "id_token"].into_iter().filter_map(|key| reply[key].as_str());
        let token = tokens.map(str::trim).find(|token| !token.is_empty());
        let token = token.ok_or(TokenError::Missing)?;
        let seconds = reply["expires_in"].as_u64().unwrap_or(ASSUMED_LIFETIME).min(86_400);
        Ok((Secret::new(token), Duration::from_secs(seconds)))
    }
}

fn root_cause(error: reqwest::Error) -> TokenError {
    let error: &dyn std::error::Error = &error.without_url();
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    TokenError::Transport(quote(&root.to_string()))
}

fn unsecured(options: &BTreeMap<String, String>, now: WallTime) -> Secret {
    let issued = now.as_millis() / 1000;
    let lifetime = options.get("LifetimeSeconds").and_then(|text| text.parse().ok());
    let mut claims = Map::new();
    for (option, text) in options {
        let (name, value) = match option.split_once('_') {
            Some(("StringClaim", name)) => (name, json!(text)),
            Some(("NumberClaim", name)) => (name, json!(text.parse::<f64>().ok())),
            // The first character is the separator.
            Some(("ListClaim", name)) => {
                let items = text.chars().next().map(|mark| text.split(mark).skip(1));
                (name, items.into_iter().flatten().collect())
            }
            _ => continue,
        };
        claims.insert(name.into(), value);
    }
    claims.insert("iat".into(), issued.into());
    claims.insert("exp".into(), issued.saturating_add(lifetime.unwrap_or(3600)).into());
    let encode = |part: Value| BASE64.encode(part.to_string());
    Secret::new(format!("{}.{}.", encode(json!({"alg": "none"})), encode(claims.into())))
}
