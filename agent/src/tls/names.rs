//! The names in a certificate, as Java matches and spells them.

use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, x509::AttributeTypeAndValue,
};

use super::encrypted_key::der;

/// RFC 2253 has keywords for these alone.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The CN counts only for a host name, and only where no alternative name is a host name.
pub(super) fn is_valid_for(certificate: &X509Certificate, name: &ServerName) -> bool {
    let Ok(extension) = certificate.subject_alternative_name() else { return false };
    let mut alternatives = extension.iter().flat_map(|found| &found.value.general_names);
    match name {
        ServerName::IpAddress(address) => {
            let octets = match IpAddr::from(*address) {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            alternatives.any(|each| *each == GeneralName::IPAddress(&octets))
        }
        ServerName::DnsName(host) => {
            let mut patterns = Vec::from_iter(alternatives.filter_map(|each| match each {
                GeneralName::DNSName(pattern) => Some(*pattern),
                _ => None,
            }));
            if patterns.is_empty() {
                let common = certificate.subject().iter_common_name().last();
                patterns = Vec::from_iter(common.and_then(|name| name.as_str().ok()));
            }
            patterns.iter().any(|pattern| matches(pattern, host.as_ref()))
        }
        _ => false,
    }
}

/// A star stands for all or part of the first label.
fn matches(pattern: &str, host: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let Some((before, after)) = pattern.split_once('*') else { return pattern == host };
    let starred = host.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    !before.contains('.') && after.contains('.') && starred.is_some_and(|it| !it.contains('.'))
}

/// As in RFC 2253: the last part first, with no spaces between parts. Kafka makes a principal of it.
pub(super) fn subject(certificate: &X509Certificate) -> Option<String> {
    let mut parts = Vec::new();
    for part in certificate.subject().iter() {
        parts.push(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let oid = attribute.attr_type().to_id_string();
    let Some((_, keyword)) = KEYWORDS.iter().find(|(known, _)| *known == oid) else {
        let value = attribute.attr_value();
        let encoded = der(u8::try_from(value.tag().0).ok()?, value.data);
        return Some(format!("{oid}=#{}", hex::encode(encoded)));
    };
    let mut text = format!("{keyword}=");
    for letter in attribute.as_str().ok()?.chars() {
        if r#",=+<>#;"\"#.contains(letter) {
            text.push('\\');
        }
        text.push(letter);
    }
    Some(text)
}
