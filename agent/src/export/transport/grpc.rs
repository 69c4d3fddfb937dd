//! OTLP over gRPC.

use std::{error::Error, io, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, StatusCode, uri::PathAndQuery};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataMap,
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;
use tower::ServiceExt;

use super::{ANSWER_LIMIT, Answer, Failure, Refusal, Transport};
use crate::{
    config::Compression,
    export::{
        destination::Target,
        request::{Body, Signal},
    },
    outbound,
};

pub(super) fn channel(
    target: &Target,
    headers: &HeaderMap,
    mut tls: ClientConfig,
) -> Result<Channel, Box<dyn Error>> {
    tls.alpn_protocols = vec![b"h2".to_vec()];
    // TLS is added in `connect`, so that both protocols trust the same certificates.
    let endpoint = Endpoint::from_shared(format!("http://{}", target.url.authority()))?
        .origin(target.url.as_str().parse()?)
        .user_agent(headers[http::header::USER_AGENT].clone())?
        // Only a ping finds out that the peer of an open connection has vanished.
        .http2_keep_alive_interval(target.timeout)
        .keep_alive_timeout(target.timeout);
    let (target, tls) = (Arc::new(target.clone()), TlsConnector::from(Arc::new(tls)));
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let (target, tls) = (target.clone(), tls.clone());
        async move { timeout(target.timeout, connect(&target, tls)).await?.map(TokioIo::new) }
    })))
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn connect(target: &Target, tls: TlsConnector) -> io::Result<Box<dyn Stream>> {
    let host = outbound::host(&target.url);
    let port = target.url.port_or_known_default().unwrap_or_default();
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    if target.url.scheme() != "https" {
        return Ok(Box::new(socket));
    }
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, socket).await?))
}

pub(super) async fn send(transport: &Transport, channel: &Channel, body: &Body) -> Answer {
    let Transport { target, headers, .. } = transport;
    // tonic would take a proxy's error page for a broken message, and not go by its HTTP status.
    let channel = channel.clone().map_response(|response| match response.status() {
        StatusCode::OK => response,
        _ => response.map(|_| tonic::body::Body::empty()),
    });
    let mut client = Grpc::new(channel).max_decoding_message_size(ANSWER_LIMIT);
    if target.compression == Compression::Gzip {
        let gzip = CompressionEncoding::Gzip;
        client = client.send_compressed(gzip).accept_compressed(gzip);
    }
    let method = PathAndQuery::from_static(match target.signal {
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        Signal::Events => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    });
    let mut request = Request::new(body.plain()?);
    *request.metadata_mut() = MetadataMap::from_headers(headers.clone());

    client.ready().await.map_err(|error| Failure::Unanswered(error.into()))?;
    match client.unary(request, method, PassThroughCodec).await {
        Ok(response) => Ok(response.into_inner()),
        // A status with a source was made up on this side, for a connection that failed.
        Err(status) if status.source().is_some() => Err(Failure::Unanswered(status.into())),
        Err(status) => Err(Failure::Answered {
            refusal: refusal(&status),
            status: format!("{:?}", status.code()),
            message: status.message().into(),
        }),
    }
}

fn refusal(status: &Status) -> Refusal {
    let retry_info = status.get_details_retry_info();
    let retryable = Refusal::Retryable(retry_info.as_ref().and_then(|info| info.retry_delay));
    match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => retryable,
        Code::ResourceExhausted if retry_info.is_some() => retryable,
        Code::ResourceExhausted if status.message().contains("larger than") => Refusal::TooLarge,
        Code::Unauthenticated | Code::PermissionDenied => Refusal::Unauthorized,
        Code::Unimplemented | Code::NotFound => Refusal::NoSuchService,
        _ => Refusal::Other,
    }
}

/// The codec for messages that are encoded already.
struct PassThroughCodec;

impl Codec for PassThroughCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassThroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for PassThroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn only_the_codes_of_the_specification_are_retried() {
        let retried = (1..=16).filter(|&code| {
            refusal(&Status::new(Code::from(code), "")) == Refusal::Retryable(None)
        });
        assert_eq!(retried.collect::<Vec<i32>>(), [1, 4, 10, 11, 14, 15]);
    }

    #[test]
    fn an_exhausted_server_is_retried_when_it_says_when() {
        let delay = Some(Duration::from_secs(7));
        let details = ErrorDetails::with_retry_info(delay);
        let status = Status::with_error_details(Code::ResourceExhausted, "", details);
        assert_eq!(refusal(&status), Refusal::Retryable(delay));
    }
}
