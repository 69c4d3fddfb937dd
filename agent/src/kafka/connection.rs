//! One connection to a broker: TCP, TLS, version negotiation, and one request at a time.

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
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    Address, Error, Rejection, Result, cluster,
    outstanding::DEADLINE,
    requests::{MinVersion, Request},
    sasl::LoginCache,
    settings::Security,
    wire,
};
use crate::{model::Certificate, tls};

/// A new connection uses rotated files. This limit is also below a broker's idle limit.
const MAX_AGE: Duration = Duration::from_secs(9 * 60);

/// A request waits for as long as its connection lives, so a host that has vanished must be noticed.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));

/// The key of LeaderAndIsr, which only a broker under ZooKeeper offers.
const LEADER_AND_ISR: i16 = 4;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    pub(super) address: Address,
    versions: BTreeMap<i16, VersionRange>,
    last_id: i32,
    expires: Instant,
    pub(super) certificate: Option<Certificate>,
}

impl Connection {
    pub(super) const CLOSED: &str = "it closed the connection";

    /// `name` is the name in the broker's certificate and in its Kerberos principal, if that is not
    /// the host of `address`.
    pub(super) async fn open(
        address: &Address,
        name: Option<&ServerName<'static>>,
        security: &Security,
        logins: &LoginCache,
    ) -> Result<Self> {
        let started = Instant::now();
        let socket = dial(address).await.map_err(|error| address.unreachable(error))?;
        let (stream, certificate): (Box<dyn Stream>, _) = match &security.tls {
            None => (Box::new(socket), None),
            Some(config) => {
                let name = name.cloned().or_else(|| address.host.clone().try_into().ok());
                let name = name.ok_or_else(|| address.unreachable("its host name is not valid"))?;
                let stream = TlsConnector::from(config.clone()).connect(name, socket).await;
                let stream = stream.map_err(|why| address.rejected(Rejection::from_tls(&why)))?;
                let leaf = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
                let certificate =
                    leaf.and_then(|leaf| tls::describe(tls::LISTENER_CERTIFICATE, leaf));
                (Box::new(stream), certificate)
            }
        };
        let mut connection = Self {
            stream,
            address: address.clone(),
            versions: BTreeMap::new(),
            last_id: 0,
            expires: started + MAX_AGE,
            certificate,
        };
        connection.negotiate(security.tls.is_some()).await?;
        let Some(login) = &security.login else {
            connection.confirm_no_login_is_needed().await?;
            return Ok(connection);
        };
        let host = name.map_or(address.host.as_str().into(), |name| name.to_str());
        if let Some(session) = connection.log_in(login, &host, logins).await? {
            connection.expires = started + session.mul_f32(0.75).min(MAX_AGE);
        }
        Ok(connection)
    }

    pub(super) fn uses_zookeeper(&self) -> bool {
        self.versions.contains_key(&LEADER_AND_ISR)
    }

    pub(super) async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_since(request, R::MIN_VERSION).await
    }

    /// After an error, or if the future is dropped, the connection must be dropped too.
    pub(super) async fn call_since<R: Request>(
        &mut self,
        request: &R,
        since: MinVersion,
    ) -> Result<R::Response> {
        let ours = VersionRange { min: since.0, max: R::VERSIONS.max };
        let shared = self.versions.get(&(R::KEY as i16)).map(|theirs| theirs.intersect(&ours));
        let shared = shared.filter(|shared| !shared.is_empty());
        let version = shared.ok_or_else(|| since.unsupported::<R>())?.max;
        self.last_id = self.last_id.wrapping_add(1);
        let frame = wire::encode(request, version, self.last_id);
        let frame = frame.ok_or_else(|| since.unsupported::<R>())?;
        let length = self.send(&frame).await.map_err(|error| self.lost(error))?;
        wire::check_length::<R>(length as usize)?;
        let reply = self.receive(length).await.map_err(|error| self.lost(error))?;
        wire::decode::<R>(reply, version, self.last_id)
    }

    fn lost(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.address.unreachable(Self::CLOSED),
            _ => self.address.unreachable(error),
        }
    }

    /// Whether the connection is young enough, and the broker has not closed it while it was idle.
    pub(super) fn is_usable(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        let read = Pin::new(&mut self.stream).poll_read(&mut context, &mut ReadBuf::new(&mut [0]));
        read.is_pending() && Instant::now() < self.expires
    }

    async fn exchange(&mut self, frame: &[u8]) -> io::Result<Bytes> {
        let length = self.send(frame).await?;
        if length as usize > wire::MAX_REPLY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.receive(length).await
    }

    /// Returns the length of the reply.
    async fn send(&mut self, frame: &[u8]) -> io::Result<u32> {
        self.stream.write_all(frame).await?;
        self.stream.flush().await?;
        self.stream.read_u32().await
    }

    async fn receive(&mut self, length: u32) -> io::Result<Bytes> {
        // The buffer grows with the bytes that arrive, since the announced length may be false.
        let mut reply = Vec::new();
        if (&mut self.stream).take(length.into()).read_to_end(&mut reply).await? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(reply.into())
    }

    async fn negotiate(&mut self, tls: bool) -> Result<()> {
        const MIN_VERSION: MinVersion = ApiVersionsRequest::MIN_VERSION;
        let too_old = || MIN_VERSION.unsupported::<ApiVersionsRequest>();
        let request = ApiVersionsRequest::default()
            .with_client_software_name(wire::CLIENT_ID)
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let frame = wire::encode(&request, MIN_VERSION.0, self.last_id).ok_or_else(too_old)?;
        let reply = self.exchange(&frame).await.map_err(|error| {
            // TLS 1.3 refuses a client's certificate only after the handshake.
            let reason = if tls { Rejection::from_tls(&error) } else { Rejection::NotPlaintext };
            self.address.rejected(reason)
        })?;
        // This refusal comes in an older layout, which shares only its first fields with ours.
        if reply.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return Err(too_old());
        }
        let reply = wire::decode::<ApiVersionsRequest>(reply, MIN_VERSION.0, self.last_id)?;
        if reply.error_code != 0 {
            return Err(Error::Failed(reply.error_code));
        }
        for api in reply.api_keys {
            let range = VersionRange { min: api.min_version, max: api.max_version };
            self.versions.insert(api.api_key, range);
        }
        if !self.versions.contains_key(&(MetadataRequest::KEY as i16)) {
            return Err(self.address.rejected(Rejection::ControllerListener));
        }
        Ok(())
    }

    /// A SASL listener negotiates with anyone, and closes the connection at the first real request.
    async fn confirm_no_login_is_needed(&mut self) -> Result<()> {
        match self.call(&cluster::metadata_request(Some(&[]))).await {
            Err(Error::Unreachable { .. }) => Err(self.address.rejected(Rejection::LoginRequired)),
            reply => reply.map(drop),
        }
    }
}

async fn dial(address: &Address) -> io::Result<TcpStream> {
    let socket = timeout(DEADLINE, TcpStream::connect((&*address.host, address.port))).await;
    let socket = socket.map_err(|_| io::ErrorKind::TimedOut)??;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}
