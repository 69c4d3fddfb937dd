//! Where an OAUTHBEARER token comes from.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use reqwest::Url;
use rustls::ClientConfig;
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{kafka::error::quote, series::Timestamp, tls::Secret};

/// Shorter than any caller waits, or a silent endpoint would read as a silent broker.
const DEADLINE: Duration = Duration::from_secs(3);
const MAX_REPLY: usize = 256 << 10;

/// For a token whose issuer does not say how long it lasts.
const ASSUMED_LIFETIME: u64 = 60;

pub(in crate::kafka) enum TokenSource {
    Given(Secret),
    Endpoint(Box<Endpoint>),
    /// The JAAS options of Kafka's unsigned development tokens, less their `unsecuredLogin` prefix.
    Unsecured(BTreeMap<String, String>),
}

/// Grants tokens for client credentials.
pub(in crate::kafka) struct Endpoint {
    pub(in crate::kafka) url: Url,
    pub(in crate::kafka) client_id: String,
    pub(in crate::kafka) secret: Secret,
    pub(in crate::kafka) scope: Option<String>,
    pub(in crate::kafka) tls: ClientConfig,
}

/// Keeps the last granted token, so that a connection to each broker is not a grant for each.
#[derive(Default)]
pub(in crate::kafka) struct Tokens(Mutex<Option<Granted>>);

struct Granted {
    token: Secret,
    to: (Url, String, Option<String>),
    renew: Instant,
}

impl Tokens {
    pub(super) async fn get(&self, source: &TokenSource) -> Result<Secret, String> {
        let endpoint = match source {
            TokenSource::Given(token) => return Ok(token.clone()),
            TokenSource::Unsecured(options) => return Ok(unsecured(options, SystemTime::now())),
            TokenSource::Endpoint(endpoint) => endpoint,
        };
        let to = (endpoint.url.clone(), endpoint.client_id.clone(), endpoint.scope.clone());
        let mut kept = self.0.lock().await;
        if let Some(kept) = kept.as_ref().filter(|it| it.to == to && Instant::now() < it.renew) {
            return Ok(kept.token.clone());
        }
        let (token, lifetime) = endpoint.grant().await.map_err(|cause| {
            let host = endpoint.url.host_str().unwrap_or_default();
            let fix = "check sasl.oauthbearer.token.endpoint.url and the client's credentials";
            format!("it needs a token, and {host} grants none ({}); {fix}", quote(&cause))
        })?;
        *kept = Some(Granted { token: token.clone(), to, renew: Instant::now() + lifetime / 2 });
        Ok(token)
    }

    pub(super) async fn forget(&self) {
        *self.0.lock().await = None;
    }
}

impl Endpoint {
    async fn grant(&self) -> Result<(Secret, Duration), String> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(DEADLINE)
            .build();
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = client.map_err(root_cause)?.post(self.url.clone());
        let request = request.basic_auth(&self.client_id, Some(self.secret.reveal())).form(&form);
        let mut response = request.send().await.map_err(root_cause)?;
        if !response.status().is_success() {
            return Err(format!("HTTP {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            body.extend(chunk);
            if body.len() > MAX_REPLY {
                return Err("its reply is larger than the limit of 256 KiB".into());
            }
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = reply["access_token"].as_str().ok_or("its reply has no access_token")?;
        let seconds = reply["expires_in"].as_u64().unwrap_or(ASSUMED_LIFETIME).min(86_400);
        Ok((Secret::new(token), Duration::from_secs(seconds)))
    }
}

fn root_cause(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn unsecured(options: &BTreeMap<String, String>, now: SystemTime) -> Secret {
    let issued = Timestamp::from(now).as_millis() / 1000;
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
    let [header, claims] =
        [json!({"alg": "none"}), claims.into()].map(|part| BASE64.encode(part.to_string()));
    Secret::new(format!("{header}.{claims}."))
}
