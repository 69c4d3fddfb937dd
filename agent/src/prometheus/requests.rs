//! Answers one request on one connection.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use super::{Access, State};
use crate::locked;

/// The TLS handshake has this long, and then the request has.
const REQUEST_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// After three intervals and this much more, the last round is not served.
const TOO_OLD: Duration = Duration::from_secs(15);
/// After three intervals and this much more, the rounds are stuck. A broker that answers nothing
/// holds a round up for far less, even with the longest `jmx.timeout`.
const STUCK: Duration = Duration::from_secs(180);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Answer = Response<Full<Bytes>>;

pub(super) struct Client {
    pub access: Arc<Access>,
    pub state: Arc<Mutex<State>>,
    /// It showed a certificate, which the handshake has verified.
    pub has_certificate: bool,
}

/// What a client does wrong is not logged, since anyone who reaches the port could fill the log.
pub(super) async fn serve(stream: TcpStream, access: Arc<Access>, state: Arc<Mutex<State>>) {
    let Some(tls) = access.tls.clone() else {
        return Client { access, state, has_certificate: false }.converse(stream).await;
    };
    if let Ok(Ok(stream)) = timeout(REQUEST_WITHIN, tls.accept(stream)).await {
        let has_certificate = stream.get_ref().1.peer_certificates().is_some();
        Client { access, state, has_certificate }.converse(stream).await;
    }
}

impl Client {
    /// A connection is not kept for a second request, so none outlives a change of the login.
    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = service_fn(|request: Request<_>| {
            let request = request.map(drop);
            async move { Ok::<_, Infallible>(self.answer(request).await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_WITHIN)
            .serve_connection(TokioIo::new(stream), service);
        let _ = timeout(ANSWER_WITHIN, connection).await;
    }

    pub(super) async fn answer(&self, request: Request<()>) -> Answer {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut answer = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            answer.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return answer;
        }
        match request.uri().path() {
            // A container that is not ready takes its whole pod, with the broker, out of service.
            "/readyz" => plain(StatusCode::OK, "ok\n"),
            "/livez" if self.is_round_overdue(STUCK) => unavailable("the rounds are stuck\n"),
            "/livez" => plain(StatusCode::OK, "ok\n"),
            // jmx_exporter 0.x answers on every path, so some scrape jobs have no other than `/`.
            "/metrics" | "/" if self.access.config.metrics => self.metrics(request.headers()).await,
            _ => plain(StatusCode::NOT_FOUND, "not found\n"),
        }
    }

    fn is_round_overdue(&self, margin: Duration) -> bool {
        let state = locked(&self.state);
        state.last_round.elapsed() > state.interval * 3 + margin
    }

    async fn metrics(&self, headers: &HeaderMap) -> Answer {
        let config = &self.access.config;
        if config.client_ca_file.is_some() && !self.has_certificate {
            return plain(StatusCode::FORBIDDEN, "this needs a client certificate\n");
        }
        if !self.access.accepts_login(headers.get(header::AUTHORIZATION)) {
            let mut answer = plain(StatusCode::UNAUTHORIZED, "the login is missing or wrong\n");
            let challenge = HeaderValue::from_static("Basic realm=\"brokerguard\"");
            answer.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
            return answer;
        }
        let Some(page) = locked(&self.state).page.clone() else {
            return unavailable("the first round has not ended yet\n");
        };
        if self.is_round_overdue(TOO_OLD) {
            return unavailable("the last round is too old; see `brokerguard status`\n");
        }
        if config.fails_without_broker() && !page.is_broker_read {
            return unavailable("the broker cannot be read; see `brokerguard status`\n");
        }
        let is_gzip = accepts_gzip(headers);
        let Some(body) = page.body(is_gzip).await else {
            return unavailable("the agent is stopping\n");
        };
        let mut answer = Response::new(Full::new(body));
        let headers = answer.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
        headers.insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        if is_gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        answer
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|it| it.parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

fn unavailable(text: &'static str) -> Answer {
    plain(StatusCode::SERVICE_UNAVAILABLE, text)
}

fn plain(status: StatusCode, text: &'static str) -> Answer {
    let mut answer = Response::new(Full::from(text));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    answer
}
