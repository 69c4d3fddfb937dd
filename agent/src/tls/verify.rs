//! Verifies a server by its authority or by its exact certificate.
//!
//! The stock verifier refuses much of what brokers really present: self-signed certificates
//! with the CA flag, X.509 v1, a host named only in the CN, and no name for 127.0.0.1.

use std::time::Duration;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{certificate::X509Certificate, x509::X509Version};

use super::parse;
use crate::series::Timestamp;

/// Which name the server's certificate must bear.
#[derive(Clone, Debug)]
pub enum NameCheck {
    Any,
    Dialled,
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
    pub(super) fn new(
        trusted: Vec<CertificateDer<'static>>,
        name: NameCheck,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(trusted.iter().cloned());
        Self { authorities, pinned: trusted, name, algorithms }
    }

    /// For X.509 v1, which `openssl x509 -req` wrote until 3.2. It has no extensions to honour.
    fn check_direct_issuer(&self, leaf: &X509Certificate) -> Result<(), CertificateError> {
        let (signed, signature) = (leaf.tbs_certificate.as_ref(), &leaf.signature_value.data);
        let trusted = self.pinned.iter().filter_map(|each| parse(each));
        let found = trusted.filter(|issuer| issuer.subject() == leaf.issuer()).any(|issuer| {
            let key = &issuer.public_key().subject_public_key.data;
            self.algorithms
                .all
                .iter()
                .any(|each| each.verify_signature(key, signed, signature).is_ok())
        });
        found.then_some(()).ok_or(CertificateError::UnknownIssuer)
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
        } else if let Some(old) = parse(certificate).filter(|own| own.version() == X509Version::V1)
        {
            self.check_direct_issuer(&old)?;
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
            NameCheck::Dialled => check_name(certificate, dialled)?,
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
        // That check cannot parse X.509 v1. The other one takes the bare key, and fewer schemes.
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            .or_else(|_| self.verify_tls13_signature(message, certificate, signature))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = super::public_key(certificate).ok_or(CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// As in Java, the CN counts only where the certificate has no alternative name at all.
fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    let bare = parse(certificate).filter(|own| matches!(own.subject_alternative_name(), Ok(None)));
    let (Some(bare), ServerName::DnsName(host)) = (bare, name) else {
        return verify_server_name(&certificate.try_into()?, name);
    };
    let own = bare.subject().iter_common_name().last().and_then(|each| each.as_str().ok());
    let fits =
        own.is_some_and(|own| match (own.strip_prefix("*."), host.as_ref().split_once('.')) {
            (Some(domain), Some((_, hosts))) => domain.eq_ignore_ascii_case(hosts),
            _ => own.eq_ignore_ascii_case(host.as_ref()),
        });
    if fits { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (from, until) = super::validity(certificate).ok_or(CertificateError::BadEncoding)?;
    match Timestamp::default() + Duration::from_secs(now.as_secs()) {
        now if now < from => Err(CertificateError::NotValidYet),
        now if now > until => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
