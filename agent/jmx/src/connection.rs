//! One RMI socket, plain or TLS. Every read and write on it ends by its deadline.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rustls::{
    ClientConfig, ClientConnection, SignatureScheme, StreamOwned,
    client::{ResolvesClientCert, Resumption},
    sign::CertifiedKey,
};

use crate::{
    Error, Failure, JavaException, Port,
    wire::{ObjectId, Reply, Stub, call, call::Call},
};

const GREETING: u8 = 0x4E;
const TLS_ALERT: u8 = 0x15;
/// It holds the replies to one batch of calls. rustls alone would read 4 KiB with each system call.
const READ_BYTES: usize = 64 << 10;
/// A socket refuses a timeout of zero.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// A socket's timeout can end a tick of the kernel's clock early.
const TIMER_SLACK: Duration = Duration::from_millis(20);

/// Everything needed to open a socket to one of the JVM's two ports.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub port: Port,
    pub address: SocketAddr,
    pub tls: Option<Arc<ClientConfig>>,
    pub timeout: Duration,
    pub deadline: Option<Instant>,
}

impl Endpoint {
    /// The time for one step: the timeout, or what is left until the deadline.
    pub(crate) fn time_left(&self) -> Duration {
        let Some(deadline) = self.deadline else { return self.timeout };
        let left = deadline.saturating_duration_since(Instant::now());
        left.clamp(MIN_TIMEOUT, self.timeout.max(MIN_TIMEOUT))
    }

    pub(crate) fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() + TIMER_SLACK >= deadline)
    }

    pub(crate) fn error(&self, failure: impl Into<Failure>) -> Error {
        Error { port: self.port, address: self.address, failure: failure.into() }
    }

    pub(crate) fn dial(&self) -> Result<Connection, Error> {
        let watch = self.tls.as_ref().map(|config| {
            let resolver = config.client_auth_cert_resolver.clone();
            Arc::new(CertificateRequest { resolver, seen: AtomicBool::new(false) })
        });
        let mut connection = self.open(watch.clone()).map_err(|failure| self.error(failure))?;
        let greeted = connection.greet();
        connection.asked_for_certificate =
            watch.is_some_and(|watch| watch.seen.load(Ordering::Relaxed));
        // Under TLS 1.3 the refusal comes after the handshake, and a reset may arrive first.
        let is_refused =
            matches!(greeted, Err(Failure::Closed | Failure::Tls(rustls::Error::AlertReceived(_))));
        if is_refused && connection.asked_for_certificate {
            return Err(self.error(Failure::ClientCertificate));
        }
        greeted.map(|()| connection).map_err(|failure| self.error(failure))
    }

    fn open(&self, watch: Option<Arc<CertificateRequest>>) -> Result<Connection, Failure> {
        if !self.address.ip().to_canonical().is_loopback() {
            return Err(Failure::NotLoopback);
        }
        let stream = TcpStream::connect_timeout(&self.address, self.time_left())?;
        stream.set_nodelay(true)?;
        let deadline = Instant::now() + self.time_left();
        let stream = BufReader::with_capacity(READ_BYTES, stream);
        let socket = Socket { stream, deadline, read_delay: None, is_drained: true };
        let transport = match self.tls.as_deref().zip(watch) {
            None => Transport::Plain(socket),
            Some((config, watch)) => {
                let mut config = config.clone();
                config.client_auth_cert_resolver = watch;
                // A resumed session would skip both sides' certificate checks.
                config.resumption = Resumption::disabled();
                let tls = ClientConnection::new(Arc::new(config), self.address.ip().into());
                Transport::Tls(Box::new(StreamOwned::new(tls.map_err(Failure::Tls)?, socket)))
            }
        };
        let stream = BufReader::new(transport);
        Ok(Connection { stream, asked_for_certificate: false })
    }
}

pub(crate) struct Connection {
    stream: BufReader<Transport>,
    pub asked_for_certificate: bool,
}

impl Connection {
    /// Sets the time limit for what is sent and received next.
    pub(crate) fn timeout(&mut self, time: Duration) -> &mut Self {
        self.stream.get_mut().socket().deadline = Instant::now() + time;
        self
    }

    /// With a delay, the connection sleeps whenever it has read all that has arrived.
    pub(crate) fn set_read_delay(&mut self, read_delay: Option<Duration>) {
        self.stream.get_mut().socket().read_delay = read_delay;
    }

    pub(crate) fn call(&mut self, target: &ObjectId, call: &Call) -> Result<Reply, Failure> {
        self.send_call(target, call)?;
        self.receive()?.map_err(Failure::Java)
    }

    pub(crate) fn fetch_stub(&mut self, target: &ObjectId, call: &Call) -> Result<Stub, Failure> {
        let reply = self.call(target, call)?;
        self.send(&reply.acknowledgement())?;
        Ok(reply.stub()?)
    }

    pub(crate) fn send_call(&mut self, target: &ObjectId, call: &Call) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        call.write(target, &mut bytes);
        self.send(&bytes)
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let writer: &mut dyn Write = match self.stream.get_mut() {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => stream,
        };
        Ok(writer.write_all(bytes).and_then(|()| writer.flush())?)
    }

    pub(crate) fn receive(&mut self) -> Result<Result<Reply, JavaException>, Failure> {
        Ok(Reply::read(&mut self.stream)?)
    }

    pub(crate) fn skip_byte(&mut self) -> Result<(), Failure> {
        Ok(self.stream.read_exact(&mut [0])?)
    }

    /// The bare socket, to see whether anything more ever arrives on it.
    pub(crate) fn into_socket(self) -> TcpStream {
        match self.stream.into_inner() {
            Transport::Plain(socket) => socket.stream.into_inner(),
            Transport::Tls(stream) => stream.sock.stream.into_inner(),
        }
    }

    pub(crate) fn peer_certificate(&self) -> Option<Vec<u8>> {
        match self.stream.get_ref() {
            Transport::Plain(_) => None,
            Transport::Tls(stream) => Some(stream.conn.peer_certificates()?.first()?.to_vec()),
        }
    }

    fn greet(&mut self) -> Result<(), Failure> {
        self.send(call::HELLO)?;
        let mut head = [0; 3];
        self.stream.read_exact(&mut head)?;
        match head {
            [GREETING, length @ ..] => {
                let mut our_endpoint = vec![0; usize::from(u16::from_be_bytes(length)) + 4];
                self.stream.read_exact(&mut our_endpoint)?;
                self.send(call::NO_ENDPOINT)
            }
            [TLS_ALERT, ..] => Err(Failure::WantsTls),
            _ => Err(Failure::NotJmx),
        }
    }
}

enum Transport {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

impl Transport {
    fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &mut stream.sock,
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

/// A plain socket timeout restarts with every byte, so a very slow peer could outlast it.
struct Socket {
    stream: BufReader<TcpStream>,
    deadline: Instant,
    read_delay: Option<Duration>,
    is_drained: bool,
}

impl Socket {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(io::ErrorKind::TimedOut.into()),
            left => Ok(Some(left)),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stream.buffer().is_empty() {
            if let Some(delay) = self.read_delay
                && self.is_drained
            {
                thread::sleep(delay);
            }
            self.stream.get_ref().set_read_timeout(self.time_left()?)?;
            let count = self.stream.fill_buf()?.len();
            self.is_drained = count < READ_BYTES;
            if count == 0 {
                return Ok(0);
            }
        }
        self.stream.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.get_ref().set_write_timeout(self.time_left()?)?;
        self.stream.get_mut().write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Notes whether the server asked for a client certificate, which rustls does not report.
#[derive(Debug)]
struct CertificateRequest {
    resolver: Arc<dyn ResolvesClientCert>,
    seen: AtomicBool,
}

impl ResolvesClientCert for CertificateRequest {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.seen.store(true, Ordering::Relaxed);
        self.resolver.resolve(issuers, schemes)
    }

    fn has_certs(&self) -> bool {
        self.resolver.has_certs()
    }
}
