//! One connection: dialling, TLS, version negotiation, and a request at a time.

use std::{
    collections::BTreeMap,
    io,
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{ApiVersionsRequest, MetadataRequest},
    protocol::VersionRange,
};
use rustls::{AlertDescription, CertificateError, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::Instant,
};
use tokio_rustls::TlsConnector;

use super::{
    Address, Error, Result, cluster,
    error::quote,
    requests::{Request, Since},
    sasl::{self, Tokens},
    settings::Security,
    wire,
};
use crate::{series::Timestamp, tls};

/// Brings in rotated files and renewed certificates, and ends before a broker's idle limit.
const MAX_AGE: Duration = Duration::from_secs(9 * 60);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    address: Address,
    versions: BTreeMap<i16, VersionRange>,
    last_id: i32,
    retires: Instant,
    pub(super) certificate_expires: Option<Timestamp>,
}

impl Connection {
    /// `name` is what the certificate must bear, if not the host that is dialled.
    pub(super) async fn open(
        address: &Address,
        name: Option<&ServerName<'static>>,
        security: &Security,
        tokens: &Tokens,
    ) -> Result<Self> {
        let started = Instant::now();
        let socket = TcpStream::connect((&*address.host, address.port)).await;
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|error| address.unreachable(error))?;
        let (stream, certificate_expires): (Box<dyn Stream>, _) = match &security.tls {
            None => (Box::new(socket), None),
            Some(config) => {
                let name = name.cloned().or_else(|| address.host.clone().try_into().ok());
                let name = name.ok_or_else(|| address.unreachable("not a valid host name"))?;
                let stream = TlsConnector::from(config.clone()).connect(name, socket).await;
                let stream = stream.map_err(|error| address.rejected(explain_tls(&error)))?;
                let chain = stream.get_ref().1.peer_certificates();
                let expires = chain.and_then(|chain| tls::expiry(chain.first()?));
                (Box::new(stream), expires)
            }
        };
        let mut connection = Self {
            stream,
            address: address.clone(),
            versions: BTreeMap::new(),
            last_id: 0,
            retires: started + MAX_AGE,
            certificate_expires,
        };
        connection.negotiate(security.tls.is_some()).await?;
        match &security.login {
            Some(login) => {
                if let Some(session) = sasl::log_in(&mut connection, login, tokens).await? {
                    connection.retires = started + session.mul_f32(0.75).min(MAX_AGE);
                }
            }
            None => connection.confirm_no_login_is_needed().await?,
        }
        Ok(connection)
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    /// The newest version that both sides know.
    fn version<R: Request>(&self, since: Since) -> Result<i16> {
        let ours = VersionRange { min: since.0, max: R::VERSIONS.max };
        let shared = self.versions.get(&(R::KEY as i16)).map(|theirs| theirs.intersect(&ours));
        let shared = shared.filter(|shared| !shared.is_empty());
        shared.map(|shared| shared.max).ok_or_else(|| since.unsupported::<R>())
    }

    pub(super) async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_since(request, R::SINCE).await
    }

    /// After an error, or if the future is dropped, the connection must be dropped too.
    pub(super) async fn call_since<R: Request>(
        &mut self,
        request: &R,
        since: Since,
    ) -> Result<R::Response> {
        let version = self.version::<R>(since)?;
        self.last_id = self.last_id.wrapping_add(1);
        let frame = wire::encode(request, version, self.last_id);
        let reply = self.exchange(&frame.ok_or_else(|| since.unsupported::<R>())?).await;
        let reply = reply.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Error::Malformed("is larger than the limit of 32 MiB"),
            io::ErrorKind::UnexpectedEof => self.address.unreachable("it closed the connection"),
            _ => self.address.unreachable(error),
        })?;
        wire::decode::<R>(reply, version, self.last_id)
    }

    /// Whether the connection is young enough, and the broker has not closed it while it was idle.
    pub(super) fn is_usable(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        let read = Pin::new(&mut self.stream).poll_read(&mut context, &mut ReadBuf::new(&mut [0]));
        read.is_pending() && Instant::now() < self.retires
    }

    async fn exchange(&mut self, frame: &[u8]) -> io::Result<Bytes> {
        self.stream.write_all(frame).await?;
        self.stream.flush().await?;
        let length = self.stream.read_u32().await?;
        if length as usize > wire::MAX_REPLY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Grows with what arrives, not with what is announced.
        let mut reply = Vec::new();
        if (&mut self.stream).take(length.into()).read_to_end(&mut reply).await? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(reply.into())
    }

    async fn negotiate(&mut self, tls: bool) -> Result<()> {
        const SINCE: Since = ApiVersionsRequest::SINCE;
        let too_old = || SINCE.unsupported::<ApiVersionsRequest>();
        let request = ApiVersionsRequest::default()
            .with_client_software_name(wire::CLIENT_ID)
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let frame = wire::encode(&request, SINCE.0, self.last_id).ok_or_else(too_old)?;
        let reply = self.exchange(&frame).await.map_err(|error| {
            self.address.rejected(match tls {
                // TLS 1.3 refuses a client's certificate only after the handshake.
                true => explain_tls(&error),
                false => "it does not answer in plaintext Kafka; if the listener uses TLS, set \
                          security.protocol to SSL or SASL_SSL in kafka.properties_file"
                    .into(),
            })
        })?;
        // This refusal comes in an older layout, which shares only its first fields with ours.
        if reply.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return Err(too_old());
        }
        let reply = wire::decode::<ApiVersionsRequest>(reply, SINCE.0, self.last_id)?;
        if reply.error_code != 0 {
            return Err(Error::Failed(reply.error_code));
        }
        let ranges = reply
            .api_keys
            .iter()
            .map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        self.versions = ranges.collect();
        if !self.versions.contains_key(&(MetadataRequest::KEY as i16)) {
            let cause = "this is a controller's listener; set kafka.bootstrap to a broker's";
            return Err(self.address.rejected(cause));
        }
        Ok(())
    }

    /// A SASL listener negotiates with anyone, and hangs up at the first real request.
    async fn confirm_no_login_is_needed(&mut self) -> Result<()> {
        match self.call(&cluster::metadata_request(Some(&[]))).await {
            Err(Error::Unreachable { .. }) => Err(self.address.rejected(
                "it hangs up on a client that has not logged in; set security.protocol to \
                 SASL_PLAINTEXT or SASL_SSL in kafka.properties_file",
            )),
            reply => reply.map(drop),
        }
    }
}

fn explain_tls(error: &io::Error) -> String {
    use {AlertDescription::*, CertificateError::*, rustls::Error::*};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "its certificate bears another name; set kafka.server_name to that name for this \
             host's broker, or leave ssl.endpoint.identification.algorithm empty"
        }
        Some(InvalidCertificate(Expired | ExpiredContext { .. })) => {
            "its certificate has expired; renew it"
        }
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            "its certificate is not trusted; add its authority to ssl.truststore.location"
        }
        Some(AlertReceived(
            BadCertificate | CertificateRequired | CertificateUnknown | CertificateExpired
            | UnknownCA,
        )) => {
            "it refuses the agent's certificate, or wants one; set ssl.keystore.location to one \
             that it trusts"
        }
        Some(other) => {
            return format!("TLS fails ({}); check the ssl settings", quote(&other.to_string()));
        }
        None => {
            "it hangs up during TLS; if the listener is plaintext, set security.protocol to \
             PLAINTEXT or SASL_PLAINTEXT, or else check ssl.keystore.location"
        }
    }
    .into()
}
