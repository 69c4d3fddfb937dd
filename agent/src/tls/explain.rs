//! Explains a handshake that fails because the agent lacks a TLS feature that Java has.

use rustls::{AlertDescription, CertificateError, Error, PeerIncompatible};

/// Returns the cause and the fix, to follow the server's name. Other failures give `None`.
pub fn explain_unsupported(error: &Error) -> Option<String> {
    let suites = super::provider().cipher_suites.clone();
    let suites = Vec::from_iter(suites.iter().filter_map(|each| each.suite().as_str()));
    match error {
        Error::AlertReceived(
            AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity,
        ) => Some(format!(
            "it ends the TLS handshake, so it wants a client certificate or has no cipher suite in \
             common with the agent; the agent has no CBC, DHE or static RSA suite, so allow one of {}",
            // Java names the suites of TLS 1.3 without the version.
suites.join(", ").replace("TLS13_", "TLS_")
        )),
        Error::AlertReceived(AlertDescription::ProtocolVersion)
        | Error::PeerIncompatible(PeerIncompatible::ServerDoesNotSupportTls12Or13) => {
            Some("it supports only TLS versions older than 1.2; allow TLSv1.2 or TLSv1.3".into())
        }
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => Some(
            "its certificate uses SHA-1, MD5, DSA or an RSA key under 2048 bits; issue it again with SHA-256 and a stronger key"
                .into(),
        ),
        _ => None,
    }
}
