//! OTLP over HTTP.

use std::time::Duration;

use http::{StatusCode, header};
use prost::Message;
use reqwest::Client;

use super::{Answer, Failure, Refusal, Transport};
use crate::{config::Compression, export::request::Body, outbound};

pub(super) async fn send(transport: &Transport, client: &Client, body: &Body) -> Answer {
    let Transport { target, headers, .. } = transport;
    let request = client.post(target.url.clone()).headers(headers.clone());
    let request = request.header(header::CONTENT_TYPE, "application/x-protobuf");
    let request = match target.compression {
        Compression::None => request.body(body.plain()?),
        Compression::Gzip => request.header(header::CONTENT_ENCODING, "gzip").body(body.gzip()?),
    };
    let response = request.send().await;
    let response = response.map_err(|error| Failure::Unanswered(error.without_url().into()))?;

    let status = response.status();
    let asked = outbound::retry_after(&response);
    let answer = outbound::read(response).await;
    if status.is_success() {
        return Ok(answer);
    }
    let message = match tonic_types::Status::decode(answer.clone()) {
        Ok(decoded) => decoded.message,
        Err(_) => String::from_utf8_lossy(&answer).into(),
    };
    Err(Failure::Answered { refusal: refusal(status, asked), status: status.to_string(), message })
}

fn refusal(status: StatusCode, asked: Option<Duration>) -> Refusal {
    match status.as_u16() {
        429 | 502 | 503 | 504 => Refusal::Retryable(asked),
        413 => Refusal::TooLarge,
        401 | 403 | 407 => Refusal::Unauthorized,
        300..=308 | 404 | 405 | 415 => Refusal::NoSuchService,
        _ => Refusal::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_four_statuses_are_retried() {
        let retried = (300..600)
            .filter(|&code| refusal(code.try_into().unwrap(), None) == Refusal::Retryable(None));
        assert_eq!(retried.collect::<Vec<u16>>(), [429, 502, 503, 504]);
    }
}
