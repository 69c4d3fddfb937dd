//! Reads a server's certificates without finishing the handshake.
//!
//! Kafka counts and logs a failed authentication when a handshake ends with an alert, or without a
//! client certificate that it demands. A client that only closes the connection causes neither.
//! So nothing is sent after the certificates have arrived, and nothing about them is verified.

use std::{
    io::{self, ErrorKind, Read},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::model::Certificate;

#[derive(Debug, thiserror::Error)]
pub enum PeekError {
    #[error("it does not answer ({0}); check whether the broker is starting or overloaded")]
    NoAnswer(#[from] io::Error),
    #[error("the TLS handshake fails ({0}); let it use TLS 1.2 with ECDHE and GCM, or TLS 1.3")]
    Handshake(#[from] rustls::Error),
}

/// The certificates of a server whose expiry matters.
#[derive(Clone, Debug)]
pub struct SentChain {
    pub leaf: Certificate,
    /// This is the issuer that expires first, if it does so before the leaf.
    pub issuer: Option<Certificate>,
}

/// It blocks for up to `timeout`.
pub fn peek(name: &str, address: SocketAddr, timeout: Duration) -> Result<SentChain, PeekError> {
    let deadline = Instant::now() + timeout;
    let recorder = Arc::new(Recorder { name: name.into(), chain: OnceLock::new() });
    let config = ClientConfig::builder_with_provider(super::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(recorder.clone())
        .with_no_client_auth();
    let mut tls = ClientConnection::new(Arc::new(config), address.ip().into())?;
    let mut socket = TcpStream::connect_timeout(&address, timeout)?;
    loop {
        limit_waits(&socket, deadline)?;
        while tls.wants_write() {
            tls.write_tls(&mut socket)?;
        }
        if tls.read_tls(&mut socket)? == 0 {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        let processed = tls.process_new_packets().map(drop);
        if let Some(chain) = recorder.chain.get() {
            // A socket that is closed with unread data would reset the connection.
            let _ = drain(&mut socket, deadline);
            return Ok(chain.clone());
        }
        processed?;
    }
}

fn drain(socket: &mut TcpStream, deadline: Instant) -> io::Result<()> {
    socket.shutdown(Shutdown::Write)?;
    loop {
        limit_waits(socket, deadline)?;
        if socket.read(&mut [0; 4096])? == 0 {
            return Ok(());
        }
    }
}

fn limit_waits(socket: &TcpStream, deadline: Instant) -> io::Result<()> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() {
        return Err(ErrorKind::TimedOut.into());
    }
    socket.set_read_timeout(Some(left))?;
    socket.set_write_timeout(Some(left))
}

/// It refuses every server, so no connection can be made with it.
#[derive(Debug)]
struct Recorder {
    name: String,
    chain: OnceLock<SentChain>,
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let describe = |der: &CertificateDer<'_>| super::describe(&self.name, der);
        let leaf = describe(leaf).ok_or(CertificateError::BadEncoding)?;
        let earliest = intermediates.iter().filter_map(describe).min_by_key(|it| it.expires);
        let issuer = earliest.filter(|issuer| issuer.expires < leaf.expires);
        let _ = self.chain.set(SentChain { leaf, issuer });
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls13_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        super::provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, thread};

    use rcgen::{CertificateParams, KeyPair, date_time_ymd};
    use rustls::{
        ServerConfig, ServerConnection,
        pki_types::PrivateKeyDer,
        version::{TLS12, TLS13},
    };

    use super::*;

    /// These are the starts of 2020 and of 2090, in milliseconds.
    const EXPIRED: u64 = 1_577_836_800_000;
    const VALID: u64 = 3_786_912_000_000;

    fn expiring(year: i32, key: &KeyPair) -> CertificateDer<'static> {
        let mut params = CertificateParams::default();
        params.not_after = date_time_ymd(year, 1, 1);
        params.self_signed(key).unwrap().der().clone()
    }

    #[test]
    fn the_leaf_and_an_earlier_issuer_are_read_and_the_server_gets_no_alert() {
        for (version, years, expected) in [
            (&TLS12, [2020, 2090, 2090], (EXPIRED, None)),
            (&TLS13, [2090, 2080, 2020], (VALID, Some(EXPIRED))),
        ] {
            let key = KeyPair::generate().unwrap();
            let chain = years.map(|year| expiring(year, &key)).to_vec();
            let config = ServerConfig::builder_with_provider(crate::tls::provider())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))
                .unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let server = thread::spawn(move || {
                let mut tls = ServerConnection::new(Arc::new(config)).unwrap();
                tls.complete_io(&mut listener.accept().unwrap().0).unwrap_err().kind()
            });
            let sent = peek("SSL", address, Duration::from_secs(60)).unwrap();
            let expiry = |certificate: Certificate| certificate.expires.as_millis();
            assert_eq!((expiry(sent.leaf), sent.issuer.map(expiry)), expected);
            assert_eq!(server.join().unwrap(), ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn a_silent_server_is_given_up() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let peeked = peek("SSL", silent.local_addr().unwrap(), Duration::from_millis(50));
        assert!(matches!(peeked, Err(PeekError::NoAnswer(_))), "{peeked:?}");
    }
}
