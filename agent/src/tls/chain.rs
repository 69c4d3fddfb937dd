//! Checks the chain of a server certificate that Java accepts and webpki refuses: one of X.509 v1,
//! which `openssl x509 -req` wrote until 3.2, or one with the CA flag, which `openssl req -CA` sets.

use rustls::{
    CertificateError,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, UnixTime},
};
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, x509::X509Version};

use super::{parse, verify::check_dates};

/// Bounds the signatures that a server can have us check.
const MAX_INTERMEDIATES: usize = 10;

pub(super) fn is_refused_by_webpki(leaf: &X509Certificate) -> bool {
    leaf.version() == X509Version::V1 || leaf.is_ca()
}

/// The caller checks the leaf's dates and name.
pub(super) fn verify(
    leaf: &X509Certificate,
    intermediates: &[CertificateDer],
    trusted: &[CertificateDer],
    algorithms: &WebPkiSupportedAlgorithms,
    now: UnixTime,
) -> Result<(), CertificateError> {
    check_extensions(leaf)?;
    let trusted = Vec::from_iter(trusted.iter().filter_map(|each| parse(each)));
    let sent = intermediates.iter().take(MAX_INTERMEDIATES);
    let sent = Vec::from_iter(sent.filter_map(|der| Some((der, parse(der)?))));

    let mut unused = Vec::from_iter(&sent);
    let mut refusal = CertificateError::UnknownIssuer;
    // These are the certificates that the leaf leads to through `depth` intermediates.
    let mut reached = vec![leaf];
    let mut depth = 0;
    while !reached.is_empty() {
        let signed_one = |issuer: &X509Certificate| {
            reached.iter().any(|subject| is_signed_by(subject, issuer, algorithms))
        };
        // Name constraints are not checked here, so an authority that has any cannot delegate.
        let is_constrained = |root: &X509Certificate| !matches!(root.name_constraints(), Ok(None));
        if trusted.iter().any(|root| signed_one(root) && (depth == 0 || !is_constrained(root))) {
            return Ok(());
        }
        let (issuers, others): (Vec<_>, Vec<_>) =
            unused.into_iter().partition(|(_, issuer)| signed_one(issuer));
        unused = others;
        reached.clear();
        for (der, issuer) in issuers {
            match check_dates(der, now).and_then(|()| check_authority(issuer, depth)) {
                Ok(()) => reached.push(issuer),
                Err(reason) => refusal = reason,
            }
        }
        depth += 1;
    }
    Err(refusal)
}

fn is_signed_by(
    subject: &X509Certificate,
    issuer: &X509Certificate,
    algorithms: &WebPkiSupportedAlgorithms,
) -> bool {
    let key = &issuer.public_key().subject_public_key.data;
    let signed = subject.tbs_certificate.as_ref();
    let signature = &subject.signature_value.data;
    issuer.subject() == subject.issuer()
        && algorithms.all.iter().any(|each| each.verify_signature(key, signed, signature).is_ok())
}

/// `below` is the number of intermediates between it and the leaf.
fn check_authority(issuer: &X509Certificate, below: u32) -> Result<(), CertificateError> {
    let constraints = issuer.basic_constraints().ok().flatten().map(|found| found.value);
    let is_authority = constraints
        .is_some_and(|it| it.ca && it.path_len_constraint.is_none_or(|most| below <= most));
    let may_sign =
        issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()));
    if !is_authority || !may_sign {
        return Err(CertificateError::UnknownIssuer);
    }
    check_extensions(issuer)
}

fn check_extensions(certificate: &X509Certificate) -> Result<(), CertificateError> {
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::ExtendedKeyUsage(usage) if !usage.server_auth && !usage.any => {
                return Err(CertificateError::InvalidPurpose);
            }
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_) => {}
            ParsedExtension::NameConstraints(_) => {
                return Err(CertificateError::UnhandledCriticalExtension);
            }
            _ if extension.critical => return Err(CertificateError::UnhandledCriticalExtension),
            _ => {}
        }
    }
    Ok(())
}
