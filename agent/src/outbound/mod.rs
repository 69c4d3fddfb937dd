//! What every sender to an outside server has in common: credentials, the HTTP client and pauses.

mod client;
mod credentials;

use std::{
    error::Error,
    io,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
pub use client::{Client, Server, stale_warning};
pub use credentials::{FileSet, NamedFile, add_header};
use http::header;
use reqwest::{Response, Url, redirect};
use rustls::{AlertDescription, ClientConfig};

use crate::{backoff::Backoff, model::Certificate, series::WallTime};

/// The most that is read of an answer.
pub const ANSWER_LIMIT: usize = 4 << 20;

/// The pauses between attempts that fail.
pub const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
/// A mistaken `Retry-After` must not silence the agent for a day.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

/// What `doctor` shows about one server.
pub enum Probe {
    Passed { message: String, certificates: Vec<Certificate> },
    Failed { message: String },
}

pub fn http_client(url: &Url, tls: ClientConfig) -> reqwest::Result<reqwest::Client> {
    // A redirect would take the headers, and their secrets, to another server.
    let builder = reqwest::Client::builder().redirect(redirect::Policy::none());
    let builder = builder.tls_backend_preconfigured(tls);
    let host = host(url);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_local { builder.no_proxy().build() } else { builder.build() }
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// An IPv6 address comes without its brackets.
pub fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// The status has already decided the result, so a body that is cut off is not a failure.
pub async fn read(mut response: Response) -> Bytes {
    let mut answer = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await
        && answer.len() + chunk.len() <= ANSWER_LIMIT
    {
        answer.extend_from_slice(&chunk);
    }
    answer.into()
}

/// Waits as long as a server asked, up to a limit.
pub async fn honour_retry_after(asked: Option<Duration>) {
    tokio::time::sleep(asked.unwrap_or_default().min(LONGEST_RETRY_AFTER)).await;
}

pub fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    parse_retry_after(text, WallTime::now().into())
}

pub fn date(response: &Response) -> Option<SystemTime> {
    httpdate::parse_http_date(response.headers().get(header::DATE)?.to_str().ok()?).ok()
}

fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An `io::Error` leaves the error that it wraps out of its chain.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|inner| inner as _).or_else(|| error.source()).map_or(error, root_cause)
}

/// The fix, if TLS is the `cause` of a failure. `prefix` goes before the keys of the files.
pub fn tls_fix(cause: &(dyn Error + 'static), prefix: &str, url_key: &str) -> Option<String> {
    Some(match cause.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => format!(
            "its certificate must be current, be trusted by {prefix}ca_file, and have the host of \
             {url_key} as a subjectAltName"
        ),
        rustls::Error::InvalidMessage(_) => {
            format!("it does not speak TLS; start {url_key} with http://")
        }
        rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol) => return None,
        rustls::Error::AlertReceived(_) => {
            format!("give {prefix}cert_file and {prefix}key_file a certificate that it trusts")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked =
            |text| parse_retry_after(text, SystemTime::UNIX_EPOCH + Duration::from_secs(30));
        assert_eq!(asked("7"), Some(Duration::from_secs(7)));
        assert_eq!(asked("Thu, 01 Jan 1970 00:02:00 GMT"), Some(Duration::from_secs(90)));
        assert_eq!(asked("Thu, 01 Jan 1970 00:00:10 GMT"), None);
        assert_eq!(asked("soon"), None);
    }
}
