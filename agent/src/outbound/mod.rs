//! What every sender to an outside server has in common: credentials, the HTTP client and pauses.

mod credentials;

use std::{
    error::Error,
    io,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
pub use credentials::{Credentials, FileSet, Files, NamedFile, add_header};
use http::header;
use reqwest::{Client, Response, Url, redirect};
use rustls::ClientConfig;

/// The most that is read of an answer.
pub const ANSWER_LIMIT: usize = 4 << 20;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A mistaken `Retry-After` must not silence the agent for a day.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(10 * 60);

/// The pauses between attempts that fail.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Backoff {
    /// The jitter keeps a fleet from returning all at once.
    pub fn pause(&mut self) -> Duration {
        let jittered = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
        jittered
    }
}

pub fn client(url: &Url, tls: ClientConfig) -> reqwest::Result<Client> {
    // A redirect would take the headers, and their secrets, to another server.
    let builder =
        Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none());
    let host = host(url);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_local { builder.no_proxy() } else { builder }.build()
}

/// An IPv6 address comes without its brackets.
pub fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// The status has settled the request's fate, so an answer that breaks off is no failure.
pub async fn read(mut response: Response) -> Bytes {
    let mut answer = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await
        && answer.len() + chunk.len() <= ANSWER_LIMIT
    {
        answer.extend_from_slice(&chunk);
    }
    answer.into()
}

/// Waits as long as a server asked, within reason.
pub async fn heed(asked: Option<Duration>) {
    tokio::time::sleep(asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE)).await;
}

pub fn asked_pause(response: &Response) -> Option<Duration> {
    retry_after(response.headers().get(header::RETRY_AFTER)?.to_str().ok()?, SystemTime::now())
}

pub fn date(response: &Response) -> Option<SystemTime> {
    httpdate::parse_http_date(response.headers().get(header::DATE)?.to_str().ok()?).ok()
}

fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An `io::Error` leaves the error that it wraps out of its chain.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|inner| inner as _).or_else(|| error.source()).map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |text| retry_after(text, SystemTime::UNIX_EPOCH + Duration::from_secs(30));
        assert_eq!(asked("7"), Some(Duration::from_secs(7)));
        assert_eq!(asked("Thu, 01 Jan 1970 00:02:00 GMT"), Some(Duration::from_secs(90)));
        assert_eq!(asked("Thu, 01 Jan 1970 00:00:10 GMT"), None);
        assert_eq!(asked("soon"), None);
    }
}
