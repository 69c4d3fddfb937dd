//! One server that is told: where it is, the credentials for it, and one request to it.
//!
//! A URL may be a secret, and an answer may echo one. So no message has a path or an answer in it.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::{Client, Url};
use serde_json::Value;

use super::locked;
use crate::{
    config::toml_file::{Invalid, require},
    files,
    model::{Certificate, text::printable},
    outbound::{self, FileSet, Files, NamedFile},
    series::Timestamp,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A `Date` is in whole seconds and may be a timeout old, so it proves no smaller error of a clock.
const CLOCKS_AGREE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) enum Location {
    Given { key: String, url: String },
    File(NamedFile),
}

/// It is known to be usable: its files could be read when it was made.
#[derive(Clone)]
pub(super) struct Address {
    location: Location,
    files: FileSet,
    link: Arc<Link>,
}

/// What was last made of the files.
struct Link {
    url: Url,
    files: Files,
    client: Client,
    headers: HeaderMap,
    certificates: Vec<Certificate>,
}

#[derive(Debug)]
pub(super) struct Failure {
    /// The cause and the fix.
    pub why: String,
    /// The same request would be refused again.
    pub is_final: bool,
    pub asked_pause: Option<Duration>,
}

pub(super) struct Endpoint {
    address: Mutex<Address>,
    /// Why the files are not usable now.
    stale: Mutex<Option<Invalid>>,
    /// The `Date` of its last answer, and when that came.
    date: Mutex<Option<(SystemTime, Instant)>>,
}

impl Location {
    /// Tells it from any other, and may be a secret.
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
        let url = Url::parse(text.trim()).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && url.port() != Some(0)
                && !text.trim().contains(char::is_whitespace)
        });
        let url = url.ok_or_else(|| {
            Invalid::new(key, "not a URL; write one such as \"https://alerts.example:9093\"")
        })?;
        require(
            url.username().is_empty() && url.password().is_none(),
            key,
            "must not hold a user or a password; put an Authorization header in a headers file",
        )?;
        Ok(url)
    }
}

impl Address {
    pub(super) fn open(location: Location, files: FileSet) -> Result<Self, Invalid> {
        let link = Link::new(location.read()?, Files::read(&files)?)?;
        Ok(Self { location, files, link })
    }

    /// Safe to show.
    pub(super) fn name(&self) -> String {
        match &self.location {
            Location::Given { .. } => self.link.url.origin().ascii_serialization(),
            Location::File(file) => printable(&file.path.to_string_lossy()).into(),
        }
    }

    pub(super) fn is_tls(&self) -> bool {
        self.link.url.scheme() == "https"
    }

    fn reread(&self) -> Result<Arc<Link>, Invalid> {
        let (url, files) = (self.location.read()?, Files::read(&self.files)?);
        match url == self.link.url && files == self.link.files {
            true => Ok(self.link.clone()),
            false => Link::new(url, files),
        }
    }
}

impl Link {
    fn new(url: Url, files: Files) -> Result<Arc<Self>, Invalid> {
        let outbound::Credentials { headers, tls, certificates } =
            files.parse("route", &url, &HeaderMap::new())?;
        let client = outbound::client(&url, tls)
            .map_err(|error| Invalid::new("route", outbound::root_cause(&error)))?;
        Ok(Arc::new(Self { url, files, client, headers, certificates }))
    }
}

impl Failure {
    pub(super) fn passing(why: String) -> Self {
        Self { why, is_final: false, asked_pause: None }
    }

    fn unanswered(error: reqwest::Error) -> Self {
        let (timed_out, error) = (error.is_timeout(), error.without_url());
        let root = outbound::root_cause(&error);
        let fix = match root.downcast_ref() {
            Some(rustls::Error::InvalidCertificate(_)) => {
                "its certificate must be current, name its host, and be trusted by ca_file"
            }
            Some(rustls::Error::InvalidMessage(_)) => "it does not speak TLS; use http://",
            Some(rustls::Error::AlertReceived(_)) => {
                "give cert_file and key_file a certificate that it trusts"
            }
            _ => "check that it runs, its URL, and whether it needs https:// or cert_file",
        };
        Self::passing(match timed_out {
            true => format!("gave no answer in {}s; check it and the network", TIMEOUT.as_secs()),
            false => format!("cannot be reached ({}); {fix}", printable(&root.to_string())),
        })
    }

    fn refused(status: StatusCode, asked_pause: Option<Duration>) -> Self {
        let fix = match status.as_u16() {
            300..=399 => "redirects are not followed, so give the final URL",
            401 | 403 | 407 => "check the credentials in its URL or headers file",
            404 | 405 | 410 => "check its URL",
            _ => "see its log",
        };
        // Anything else may be mended at the receiver or in a file, and the news is still owed.
        let is_final = matches!(status.as_u16(), 400 | 413 | 422);
        Self { why: format!("answers {status}; {fix}"), is_final, asked_pause }
    }
}

impl Endpoint {
    pub(super) fn new(address: Address) -> Self {
        Self { address: address.into(), stale: Mutex::default(), date: Mutex::default() }
    }

    pub(super) fn move_to(&self, address: Address) {
        *locked(&self.address) = address;
    }

    pub(super) fn name(&self) -> String {
        locked(&self.address).name()
    }

    pub(super) fn certificates(&self) -> Vec<Certificate> {
        locked(&self.address).link.certificates.clone()
    }

    /// The time at the server: this host's, unless the server's answers show that to be off.
    pub(super) fn now(&self) -> Timestamp {
        let own = Timestamp::from(SystemTime::now());
        let told = locked(&self.date).map(|(date, came)| Timestamp::from(date) + came.elapsed());
        told.filter(|&told| told.since(own).max(own.since(told)) > CLOCKS_AGREE).unwrap_or(own)
    }

    pub(super) fn problem(&self) -> Option<String> {
        let stale = locked(&self.stale);
        stale.as_ref().map(|invalid| format!("{invalid}; its last good contents stay in use"))
    }

    /// Takes up files that have changed. While they are unusable, the last good ones serve.
    pub(super) async fn reload_credentials(&self) {
        let address = locked(&self.address).clone();
        let before = address.link.clone();
        let reread = tokio::task::spawn_blocking(move || address.reread());
        let Ok(Ok(link)) = tokio::time::timeout(TIMEOUT, reread).await else { return };
        let mut address = locked(&self.address);
        if Arc::ptr_eq(&before, &address.link) {
            *locked(&self.stale) = link.map(|link| address.link = link).err();
        }
    }

    /// Whether the server answers at all. The URL's path is left out, since a request to that
    /// may set something off.
    pub(super) async fn knock(&self) -> Result<(), Failure> {
        let link = locked(&self.address).link.clone();
        let request = link.client.head(link.url.origin().ascii_serialization()).timeout(TIMEOUT);
        request.send().await.map(drop).map_err(Failure::unanswered)
    }

    /// `locate` turns the configured URL into that of the request.
    pub(super) async fn request(
        &self,
        method: Method,
        locate: impl FnOnce(&mut Url),
        body: Option<&Value>,
    ) -> Result<Bytes, Failure> {
        let link = locked(&self.address).link.clone();
        let mut url = link.url.clone();
        locate(&mut url);
        let mut request =
            link.client.request(method, url).headers(link.headers.clone()).timeout(TIMEOUT);
        if let Some(body) = body {
            request =
                request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let response = request.send().await.map_err(Failure::unanswered)?;
        *locked(&self.date) = outbound::date(&response).map(|date| (date, Instant::now()));
        match response.status() {
            status if status.is_success() => Ok(outbound::read(response).await),
            status => Err(Failure::refused(status, outbound::asked_pause(&response))),
        }
    }
}
