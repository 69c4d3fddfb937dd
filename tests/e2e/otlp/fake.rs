//! A server that gives scripted answers and then accepts everything, and shows what it was sent.

use std::{
    collections::VecDeque,
    error::Error,
    future::poll_fn,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use brokerguard::config::{Otlp, Protocol};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::rig::{self, RUNTIME};

const PAGE: &str = "<html>Bad Gateway</html>";

type Served = Result<(), Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// With this many points rejected.
    Accept(u8),
    /// With this HTTP status or gRPC code, and a message that echoes the credentials.
    Refuse(u16, Code),
    /// The same, asking for a pause.
    Throttle(u16, Code, Duration),
    /// With this HTTP status and a web page in either protocol, as a proxy does.
    Page(u16),
    Never,
}

#[derive(Clone)]
pub(super) struct Received {
    pub at: Instant,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub(super) struct Fake {
    pub config: Otlp,
    script: Arc<Mutex<Script>>,
    listening: JoinHandle<()>,
}

struct Script {
    answers: VecDeque<Answer>,
    received: Vec<Received>,
}

impl Fake {
    pub(super) fn start(protocol: Protocol, answers: &[Answer]) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let config = rig::config(format!("http://{}", listener.local_addr().unwrap()), protocol);
        let script = Script { answers: answers.to_vec().into(), received: Vec::new() };
        let script = Arc::new(Mutex::new(script));
        let shared = script.clone();
        let listening = RUNTIME.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                match protocol {
                    Protocol::Http => tokio::spawn(serve_http(socket, shared.clone())),
                    Protocol::Grpc => tokio::spawn(serve_grpc(socket, shared.clone())),
                };
            }
        });
        Self { config, script, listening }
    }

    pub(super) fn received(&self) -> Vec<Received> {
        self.script.lock().unwrap().received.clone()
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Script {
    /// The answer, and the message of a refusal.
    fn answer(&mut self, headers: HeaderMap, body: Vec<u8>) -> (Answer, String) {
        let message = format!("no\nluck with {:?}", headers.get("authorization"));
        self.received.push(Received { at: Instant::now(), headers, body });
        (self.answers.pop_front().unwrap_or(Answer::Accept(0)), message)
    }
}

/// An `ExportMetricsServiceResponse`.
fn partial_success(rejected: u8) -> Vec<u8> {
    if rejected == 0 {
        Vec::new()
    } else {
        [&[0x0a, 11, 0x08, rejected, 0x12, 7], &b"too old"[..]].concat()
    }
}

async fn serve_http(socket: TcpStream, script: Arc<Mutex<Script>>) -> Served {
    let mut socket = BufReader::new(socket);
    let mut lines = (&mut socket).lines();
    lines.next_line().await?;
    let mut headers = HeaderMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
        headers.append(name.parse::<HeaderName>()?, value.parse()?);
    }
    let mut body = vec![0; headers.get("content-length").ok_or("no body")?.to_str()?.parse()?];
    socket.read_exact(&mut body).await?;

    let (answer, message) = script.lock().unwrap().answer(headers, body);
    let (status, extra, body) = match answer {
        Answer::Accept(rejected) => (200, String::new(), partial_success(rejected)),
        Answer::Refuse(status, _) => (status, String::new(), message.into()),
        Answer::Throttle(status, _, pause) => {
            (status, format!("Retry-After: {}\r\n", pause.as_secs()), message.into())
        }
        Answer::Page(status) => (status, String::new(), PAGE.into()),
        Answer::Never => return Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?),
    };
    let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\n{extra}\r\n");
    Ok(socket.write_all(&[head.into_bytes(), body].concat()).await?)
}

async fn serve_grpc(socket: TcpStream, script: Arc<Mutex<Script>>) -> Served {
    let mut connection = h2::server::handshake(socket).await?;
    while let Some(Ok((request, respond))) = connection.accept().await {
        tokio::spawn(serve_call(request, respond, script.clone()));
    }
    Ok(())
}

async fn serve_call(
    request: http::Request<h2::RecvStream>,
    mut respond: h2::server::SendResponse<Bytes>,
    script: Arc<Mutex<Script>>,
) -> Served {
    let (head, mut stream) = request.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await {
        body.extend(chunk?);
    }

    // A message follows a flag and its length.
    let (answer, message) = script.lock().unwrap().answer(head.headers, body.split_off(5));
    let status = match answer {
        Answer::Accept(rejected) => {
            let reply = partial_success(rejected);
            let mut stream = respond.send_response(Response::new(()), false)?;
            stream
                .send_data([vec![0, 0, 0, 0, reply.len() as u8], reply].concat().into(), false)?;
            let ok = (HeaderName::from_static("grpc-status"), 0.into());
            return Ok(stream.send_trailers(HeaderMap::from_iter([ok]))?);
        }
        Answer::Refuse(_, code) => Status::new(code, message),
        Answer::Throttle(_, code, pause) => {
            Status::with_error_details(code, message, ErrorDetails::with_retry_info(Some(pause)))
        }
        Answer::Page(status) => {
            let response = Response::builder().status(status).body(())?;
            return Ok(respond.send_response(response, false)?.send_data(PAGE.into(), true)?);
        }
        Answer::Never => {
            return Ok(poll_fn(|context| respond.poll_reset(context)).await.map(drop)?);
        }
    };
    Ok(respond.send_response(status.into_http(), true).map(drop)?)
}
