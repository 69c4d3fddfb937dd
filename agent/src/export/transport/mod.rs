//! Makes one attempt at one request, and says what became of it.

mod grpc;
mod http;

use std::{error::Error, io, time::Duration};

use ::http::HeaderMap;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use prost::Message;
use rustls::{AlertDescription, ClientConfig};

use super::{
    destination::Target,
    ledger::Loss,
    request::{Body, Signal},
};
use crate::{
    config::{Protocol, toml_file::Invalid},
    model::text::printable,
    outbound::{self, ANSWER_LIMIT, root_cause},
};

/// The most that is shown of an answer.
const QUOTE_LIMIT: usize = 200;

/// Each `why` is one line, with the cause and the fix.
#[derive(Debug)]
pub(super) enum Outcome {
    Accepted,
    Partial { rejected: usize, why: String },
    Retry { after: Option<Duration>, why: String },
    Dropped { loss: Loss, why: String },
}

/// A failure, in the terms that both protocols share.
enum Failure {
    Unanswered(Box<dyn Error + Send + Sync>),
    Answered { refusal: Refusal, status: String, message: String },
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unanswered(error.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Refusal {
    /// The only kind that OTLP allows to be retried.
    NotNow(Option<Duration>),
    TooLarge,
    Unauthorized,
    NoSuchService,
    Other,
}

pub(super) struct Transport {
    target: Target,
    headers: HeaderMap,
    client: Client,
}

enum Client {
    Http(reqwest::Client),
    Grpc(tonic::transport::Channel),
}

impl Transport {
    /// Needs a runtime's context.
    pub(super) fn new(
        target: &Target,
        headers: HeaderMap,
        tls: ClientConfig,
    ) -> Result<Self, Invalid> {
        let client = match target.protocol {
            Protocol::Http => {
                outbound::client(&target.url, tls).map(Client::Http).map_err(Into::into)
            }
            Protocol::Grpc => grpc::channel(target, &headers, tls).map(Client::Grpc),
        };
        let client = client.map_err(|error| Invalid::new(&target.key, error.root_cause()))?;
        Ok(Self { target: target.clone(), headers, client })
    }

    pub(super) async fn send(&self, body: &Body) -> Outcome {
        let (target, headers) = (&self.target, self.headers.clone());
        let attempt = async {
            match &self.client {
                Client::Http(client) => http::send(client, target, headers, body).await,
                Client::Grpc(channel) => grpc::send(channel, target, headers, body).await,
            }
        };
        match tokio::time::timeout(target.timeout, attempt).await {
            Ok(Ok(answer)) => self.accepted(answer),
            Ok(Err(Failure::Answered { refusal, status, message })) => {
                self.refused(refusal, &format!("answers {status}{}", self.quote(&message)))
            }
            Ok(Err(Failure::Unanswered(error))) => self.unanswered(&*error),
            Err(_) => {
                let cause =
                    format!("gave no answer in {}", humantime::format_duration(target.timeout));
                let why = self.explain(&cause, "check it and the network, or raise otlp.timeout");
                Outcome::Retry { after: None, why }
            }
        }
    }

    fn accepted(&self, answer: Bytes) -> Outcome {
        // The answer for logs has the same fields.
        let answer = ExportMetricsServiceResponse::decode(answer).unwrap_or_default();
        let partial = answer.partial_success.unwrap_or_default();
        let rejected = usize::try_from(partial.rejected_data_points).unwrap_or(0);
        let cause = match rejected {
            0 if partial.error_message.is_empty() => return Outcome::Accepted,
            0 => "warns",
            _ => "rejected part of a request",
        };
        let cause = format!("{cause}{}", self.quote(&partial.error_message));
        Outcome::Partial { rejected, why: self.explain(&cause, "see its log") }
    }

    fn refused(&self, refusal: Refusal, cause: &str) -> Outcome {
        let check_address = format!("check {} and otlp.protocol", self.target.key);
        let (loss, fix) = match refusal {
            Refusal::NotNow(after) => {
                let why = self.explain(cause, "data waits in the queue; see the collector's log");
                return Outcome::Retry { after, why };
            }
            Refusal::TooLarge => (Loss::TooLarge, "let it and any proxy take requests of 1 MiB"),
            Refusal::Unauthorized => (Loss::Refused, "check the credentials in otlp.headers_file"),
            Refusal::NoSuchService if self.target.signal == Signal::Events => {
                (Loss::Refused, "give it a logs pipeline, or set otlp.events = false")
            }
            Refusal::NoSuchService => (Loss::Refused, check_address.as_str()),
            Refusal::Other => {
                (Loss::Refused, "see its log, and check https:// and otlp.temporality")
            }
        };
        Outcome::Dropped { loss, why: self.explain(&format!("{cause}, so data is lost"), fix) }
    }

    fn unanswered(&self, error: &(dyn Error + 'static)) -> Outcome {
        let root = root_cause(error);
        let refused = root.downcast_ref::<io::Error>().map(io::Error::kind)
            == Some(io::ErrorKind::ConnectionRefused);
        let key = &self.target.key;
        let fix = match root.downcast_ref() {
            Some(rustls::Error::InvalidCertificate(_)) => {
                format!(
                    "its certificate must be current, name the host of {key}, and be trusted by otlp.ca_file"
                )
            }
            Some(rustls::Error::InvalidMessage(_)) => {
                format!("it does not speak TLS; start {key} with http://")
            }
            Some(rustls::Error::AlertReceived(alert))
                if *alert != AlertDescription::NoApplicationProtocol =>
            {
                "give otlp.cert_file and otlp.key_file a certificate that it trusts".into()
            }
            _ if refused => format!("start it, or correct {key}"),
            _ => format!(
                "check {key}, otlp.protocol (as a rule, port 4317 is grpc and 4318 http/protobuf), \
                 and whether it needs https:// or otlp.cert_file"
            ),
        };
        let cause = format!("cannot be reached{}", self.quote(&root.to_string()));
        Outcome::Retry { after: None, why: self.explain(&cause, &fix) }
    }

    /// Leaves out the path and the query, where some vendors put a token.
    fn explain(&self, cause: &str, fix: &str) -> String {
        format!(
            "the collector at {} {cause}; {fix}",
            self.target.url.origin().ascii_serialization()
        )
    }

    /// Text from outside, short and on one line, without any secret that it echoes.
    fn quote(&self, text: &str) -> String {
        let secrets = self.headers.values().filter(|value| value.is_sensitive());
        let secrets = secrets.filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        // A value such as a tenant's number is no secret, and would blot out other text.
        let secrets = secrets.filter(|secret| secret.len() > 3);
        let text = secrets.fold(text.trim().to_owned(), |text, secret| text.replace(secret, "*"));
        let text: String = text.chars().take(QUOTE_LIMIT).collect();
        if text.is_empty() { text } else { format!(" ({})", printable(&text)) }
    }
}
