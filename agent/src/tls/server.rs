//! The TLS of a port that the agent opens.

use std::sync::Arc;

use rustls::{
    RootCertStore, ServerConfig, pki_types::CertificateDer, server::WebPkiClientVerifier,
    sign::SingleCertAndKey,
};

use super::{Identity, provider};

/// With `client_authorities`, a client may show a certificate that one of them has signed.
/// A client that shows none still connects, so the caller decides what it may see.
pub fn server(
    Identity(key): Identity,
    client_authorities: Option<Vec<CertificateDer<'static>>>,
) -> Result<ServerConfig, rustls::Error> {
    let verifier = match client_authorities {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
                .allow_unauthenticated()
                .build()
                .map_err(|error| rustls::Error::General(error.to_string()))?
        }
    };
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key))))
}
