//! Verifies a server by its authority or by its exact certificate.
//!
//! The stock verifier refuses much of what brokers really present: self-signed certificates
//! with the CA flag, X.509 v1, a host named only in the CN, and no name for 127.0.0.1.

use std::time::Duration;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::{chain, names, parse};
use crate::series::WallTime;

/// Which name the server's certificate must have.
#[derive(Clone, Debug)]
pub enum NameCheck {
    Any,
    Host,
    Exactly(ServerName<'static>),
}

#[derive(Debug)]
pub(super) struct Verifier {
    authorities: RootCertStore,
    pinned: Vec<CertificateDer<'static>>,
    name: NameCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(trusted: Vec<CertificateDer<'static>>, name: NameCheck) -> Self {
        let algorithms = super::provider().signature_verification_algorithms;
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(trusted.iter().cloned());
        Self { authorities, pinned: trusted, name, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == certificate) {
            check_dates(certificate, now)?;
        } else if let Some(leaf) = parse(certificate).filter(chain::is_refused_by_webpki) {
            chain::verify(&leaf, intermediates, &self.pinned, &self.algorithms, now)?;
            check_dates(certificate, now)?;
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.authorities,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        match &self.name {
            NameCheck::Any => {}
            NameCheck::Host => check_name(certificate, dialled)?,
            NameCheck::Exactly(name) => check_name(certificate, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls's own check cannot parse X.509 v1, so the key is taken from the certificate here.
        let parsed = parse(certificate).ok_or(CertificateError::BadEncoding)?;
        let key = &parsed.public_key().subject_public_key.data;
        let offered = self.algorithms.mapping.iter().filter(|(id, _)| *id == signature.scheme);
        let mut algorithms = offered.flat_map(|(_, algorithms)| algorithms.iter());
        if !algorithms.any(|it| it.verify_signature(key, message, signature.signature()).is_ok()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = super::public_key(certificate).ok_or(CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_name(certificate: &[u8], name: &ServerName<'_>) -> Result<(), CertificateError> {
    let parsed = parse(certificate).ok_or(CertificateError::BadEncoding)?;
    if names::is_valid_for(&parsed, name) { Ok(()) } else { Err(CertificateError::NotValidForName) }
}

pub(super) fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let dates = super::describe("", certificate).ok_or(CertificateError::BadEncoding)?;
    match WallTime::default() + Duration::from_secs(now.as_secs()) {
        now if now < dates.issued => Err(CertificateError::NotValidYet),
        now if now > dates.expires => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
