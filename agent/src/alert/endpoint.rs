//! One receiver: where it is, the credentials for it, and one request to it.
//!
//! A URL may be a secret, and an answer may echo one. So no message has a path or an answer in it.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::Url;
use serde_json::Value;

use super::locked;
use crate::{
    config::toml_file::{Invalid, require},
    files,
    model::{Certificate, text::printable},
    outbound::{self, Client, FileSet, NamedFile, Server},
    series::WallTime,
    tls::Secret,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A `Date` is in whole seconds and may be a timeout old, so it proves no smaller error of a clock.
const CLOCKS_AGREE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) enum Location {
    Given { key: String, url: String },
    File(NamedFile),
}

#[derive(Clone)]
pub(super) struct Address {
    location: Location,
    files: FileSet,
    /// It is safe to show.
    name: String,
    /// The key of the setting that has no meaning without TLS, if the URL alone must provide it.
    tls_required_by: Option<String>,
    /// With an error the receiver is off, until its files can be used.
    client: LoadResult,
}

type ReceiverClient = Arc<Client<reqwest::Client>>;
type LoadResult = Result<ReceiverClient, Invalid>;
pub(super) type DeliveryResult<T = ()> = Result<T, DeliveryError>;

/// Each message completes a sentence that starts with the receiver's name.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum DeliveryError {
    #[error("is off: {0}")]
    Off(Invalid),
    #[error("gave no answer in {}s; check it and the network", .0.as_secs())]
    Timeout(Duration),
    #[error("cannot be reached ({cause}); {fix}")]
    Unreachable { cause: String, fix: String },
    #[error("answers {status}; {}", fix_for(*status))]
    Refused { status: StatusCode, retry_after: Option<Duration> },
    #[error("does not list its {0} as Alertmanager does; check its URL")]
    NotAlertmanager(&'static str),
    #[error("has been failing since before the agent restarted")]
    FailedBeforeRestart,
    #[error("took the drill but not its end, so resolve the incident by hand: it {0}")]
    DrillLeftOpen(Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// Any other request would have failed too.
    Unavailable,
    /// The server wants a smaller request.
    TooLarge,
    /// The server objects to something in the request.
    Content,
}

pub(super) struct Endpoint {
    address: Mutex<Address>,
    /// Why the files are not usable now.
    stale: Mutex<Option<Invalid>>,
    /// The `Date` of its last answer, and when that came.
    date: Mutex<Option<(SystemTime, Instant)>>,
}

impl Location {
    /// It is unique to this location, and may be a secret.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Given { url, .. } => url.clone(),
            Self::File(file) => file.path.display().to_string(),
        }
    }

    fn read(&self) -> Result<Url, Invalid> {
        let (key, text) = match self {
            Self::Given { key, url } => (key, url.clone()),
            Self::File(file) => {
                (&file.key, files::read_text(&file.path).map_err(|error| file.invalid(error))?)
            }
        };
        let text = text.trim();
        let url = outbound::web_url(text)
            .filter(|url| url.port() != Some(0) && !text.contains(char::is_whitespace));
        let not_a_url = "not a URL; write one such as \"https://alerts.example:9093\"";
        let url = url.ok_or_else(|| Invalid::new(key, not_a_url))?;
        require(
            url.username().is_empty() && url.password().is_none(),
            key,
            "must not hold a user or a password; put an Authorization header in a headers file",
        )?;
        Ok(url)
    }
}

impl Address {
    pub(super) fn open(location: Location, files: FileSet) -> Self {
        let url = location.read();
        let name = match (&location, &files.secret, &url) {
            // Receivers with a secret file usually share their URL.
            (Location::File(file), ..) | (_, Some(file), _) => {
                printable(&file.path.to_string_lossy()).into()
            }
            (Location::Given { .. }, None, Ok(url)) => url.origin().ascii_serialization(),
            (Location::Given { key, .. }, None, Err(_)) => key.clone(),
        };
        let client = url.and_then(|url| load_client(&url, &files, None));
        Self { location, files, name, tls_required_by: None, client }
    }

    /// Why the receiver is off.
    pub(super) fn error(&self) -> Option<&Invalid> {
        self.client.as_ref().err()
    }

    /// Whether it is known to use no TLS.
    pub(super) fn is_plain(&self) -> bool {
        self.client.as_ref().is_ok_and(|client| client.url.scheme() != "https")
    }

    /// Switches the receiver off for as long as its URL has no TLS.
    pub(super) fn require_tls(&mut self, key: &str) {
        self.tls_required_by = Some(key.into());
        self.client = self.reread();
    }

    fn reread(&self) -> LoadResult {
        let url = self.location.read()?;
        if let Some(key) = &self.tls_required_by {
            require(url.scheme() == "https", key, "needs a URL that starts with https://")?;
        }
        load_client(&url, &self.files, self.client.as_ref().ok())
    }
}

fn load_client(url: &Url, files: &FileSet, previous: Option<&ReceiverClient>) -> LoadResult {
    let server = Server { key: "route", url, headers: &HeaderMap::new(), files };
    Client::load(&server, previous, |_, tls| Ok(outbound::http_client(url, tls)?))
}

impl DeliveryError {
    pub(super) fn kind(&self) -> FailureKind {
        let Self::Refused { status, .. } = self else { return FailureKind::Unavailable };
        match status.as_u16() {
            413 => FailureKind::TooLarge,
            400 | 422 => FailureKind::Content,
            _ => FailureKind::Unavailable,
        }
    }

    pub(super) fn is_rate_limit(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::TOO_MANY_REQUESTS, .. })
    }

    fn unanswered(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Timeout(TIMEOUT);
        }
        let error = error.without_url();
        let root = outbound::root_cause(&error);
        let usual_fix = "check that it runs, its URL, and whether it needs https:// or cert_file";
        let fix = outbound::tls_fix(root, "", "its URL").unwrap_or_else(|| usual_fix.into());
        Self::Unreachable { cause: printable(&root.to_string()).into(), fix }
    }
}

fn fix_for(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "redirects are not followed, so give the final URL",
        401 | 403 | 407 => "check the credentials in its URL or headers file",
        404 | 405 | 410 => "check its URL",
        429 => "it limits how much may be sent, so route fewer findings to it",
        413 => "raise its limit on the size of a request",
        400 => "check its key, if it takes one, and see its log",
        _ => "see its log",
    }
}

impl Endpoint {
    pub(super) fn new(address: Address) -> Self {
        Self { address: address.into(), stale: Mutex::default(), date: Mutex::default() }
    }

    /// If the new files cannot be used, the last good ones stay in use.
    pub(super) fn move_to(&self, mut new: Address) {
        let mut address = locked(&self.address);
        if new.client.is_err() && address.client.is_ok() {
            new.client = address.client.clone();
        }
        *address = new;
    }

    pub(super) fn name(&self) -> String {
        locked(&self.address).name.clone()
    }

    pub(super) fn certificates(&self) -> Vec<Certificate> {
        self.client().map(|client| client.certificates.clone()).unwrap_or_default()
    }

    /// The time at the server: this host's, unless the server's answers show that to be off.
    pub(super) fn now(&self) -> WallTime {
        let own = WallTime::now();
        let Some((date, came)) = *locked(&self.date) else { return own };
        let server = WallTime::from(date) + came.elapsed();
        if server.since(own).max(own.since(server)) > CLOCKS_AGREE { server } else { own }
    }

    pub(super) fn problem(&self) -> Option<String> {
        locked(&self.stale).as_ref().map(outbound::stale_warning)
    }

    /// While the files are unusable, the last good ones stay in use.
    pub(super) async fn reload_credentials(&self) {
        let address = locked(&self.address).clone();
        let before = address.client.as_ref().ok().cloned();
        let reread = tokio::task::spawn_blocking(move || address.reread());
        let Ok(Ok(client)) = tokio::time::timeout(TIMEOUT, reread).await else { return };
        let mut address = locked(&self.address);
        if before.as_ref().map(Arc::as_ptr) != address.client.as_ref().ok().map(Arc::as_ptr) {
            // A reload has put a newer address in its place.
            return;
        }
        let mut stale = locked(&self.stale);
        match client {
            Err(invalid) if address.client.is_ok() => *stale = Some(invalid),
            client => {
                address.client = client;
                *stale = None;
            }
        }
    }

    fn client(&self) -> DeliveryResult<ReceiverClient> {
        locked(&self.address).client.clone().map_err(DeliveryError::Off)
    }

    pub(super) fn secret(&self) -> DeliveryResult<Secret> {
        Ok(self.client()?.secret.clone())
    }

    /// It is equal on all agents that send to the same place, and too short to guess a secret from.
    /// Headers count by their file's name, since each host may have a token of its own.
    pub(super) fn fingerprint(&self) -> String {
        let address = locked(&self.address);
        let Ok(client) = &address.client else { return String::new() };
        let headers = address.files.headers.as_ref().and_then(|file| file.path.file_name());
        let headers = headers.unwrap_or_default().to_string_lossy();
        let place = [client.url.as_str(), client.secret.reveal(), &headers].join("\n");
        let mut digest = files::digest(place.as_bytes());
        digest.split_off(digest.len() - 8)
    }

    /// Whether the server answers at all. The URL's path is left out, since a request to that
    /// may trigger something.
    pub(super) async fn check_connection(&self) -> DeliveryResult {
        let client = self.client()?;
        let request = client.transport.head(client.url.origin().ascii_serialization());
        request.timeout(TIMEOUT).send().await.map_err(DeliveryError::unanswered)?;
        Ok(())
    }

    /// `locate` turns the configured URL into that of the request.
    pub(super) async fn request(
        &self,
        method: Method,
        locate: impl FnOnce(&mut Url),
        body: Option<&Value>,
    ) -> DeliveryResult<Bytes> {
        let client = self.client()?;
        let mut url = client.url.clone();
        locate(&mut url);
        let mut request = client.transport.request(method, url).headers(client.headers.clone());
        if let Some(body) = body {
            request =
                request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let response = request.timeout(TIMEOUT).send().await.map_err(DeliveryError::unanswered)?;
        *locked(&self.date) = outbound::date(&response).map(|date| (date, Instant::now()));
        let status = response.status();
        if status.is_success() {
            return Ok(outbound::read(response).await);
        }
        Err(DeliveryError::Refused { status, retry_after: outbound::retry_after(&response) })
    }
}
