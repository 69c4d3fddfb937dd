use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};
use rustls::{
    client::danger::ServerCertVerifier,
    pki_types::{ServerName, UnixTime},
};

use super::*;

type TestCertificate = CertifiedIssuer<'static, KeyPair>;
type Change = fn(&mut CertificateParams);

/// It has the CA flag, unless `change` takes that away.
fn issue(name: &str, issuer: Option<&TestCertificate>, change: Change) -> TestCertificate {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    match issuer {
        Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

fn is_accepted(root: &TestCertificate, leaf: &TestCertificate, sent: &[&TestCertificate]) -> bool {
    let verifier = verify::Verifier::new(vec![root.der().clone()], NameCheck::Host);
    let sent = Vec::from_iter(sent.iter().map(|each| each.der().clone()));
    let name = ServerName::try_from("kafka").unwrap();
    verifier.verify_server_cert(leaf.der(), &sent, &name, &[], UnixTime::now()).is_ok()
}

#[test]
fn a_leaf_with_the_ca_flag_is_trusted_through_its_intermediates_in_any_order() {
    let root = issue("root", None, |_| {});
    let upper = issue("upper", Some(&root), |_| {});
    let lower = issue("lower", Some(&upper), |_| {});
    let leaf = issue("kafka", Some(&lower), |_| {});
    assert!(is_accepted(&root, &leaf, &[&lower, &upper]));
    assert!(is_accepted(&root, &leaf, &[&root, &upper, &lower]));
    assert!(!is_accepted(&root, &leaf, &[&lower]));
    assert!(!is_accepted(&issue("root", None, |_| {}), &leaf, &[&lower, &upper, &root]));
}

#[test]
fn an_intermediate_must_be_entitled_to_sign_for_a_server() {
    let constrained: Change = |it| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
        it.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    };
    let changes: [(&str, Change); 7] = [
        ("no constraints", |it| it.is_ca = IsCa::NoCa),
        ("not an authority", |it| it.is_ca = IsCa::ExplicitNoCa),
        ("too deep", |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))),
        ("expired", |it| it.not_after = date_time_ymd(2020, 1, 1)),
        ("may not sign", |it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        ("for mail", |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::EmailProtection]),
        ("for other names", constrained),
    ];
    let root = issue("root", None, |_| {});
    for (what, change) in changes {
        let upper = issue("upper", Some(&root), change);
        let lower = issue("lower", Some(&upper), |_| {});
        let leaf = issue("kafka", Some(&lower), |_| {});
        assert!(!is_accepted(&root, &leaf, &[&lower, &upper]), "{what}");
    }

    let root = issue("root", None, constrained);
    let only = issue("only", Some(&root), |_| {});
    assert!(!is_accepted(&root, &issue("kafka", Some(&only), |_| {}), &[&only]));
}

#[test]
fn names_match_as_they_do_in_java() {
    for (alternatives, host, fits) in [
        (&[][..], "common.example", true),
        (&["10.0.0.1"], "common.example", true),
        (&["10.0.0.1"], "10.0.0.1", true),
        (&["10.0.0.1"], "10.0.0.2", false),
        (&["other.example"], "common.example", false),
        (&["kafka-*.example"], "KAFKA-1.example", true),
        (&["*.local"], "kafka.local.", true),
        (&["*.example"], "a.b.example", false),
        (&["*.example"], "example", false),
        (&["a.*.example"], "a.b.example", false),
        (&["*"], "kafka", false),
    ] {
        let alternatives = Vec::from_iter(alternatives.iter().map(ToString::to_string));
        let mut params = CertificateParams::new(alternatives.clone()).unwrap();
        params.distinguished_name.push(DnType::CommonName, "common.example");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let name = ServerName::try_from(host).unwrap();
        let found = names::is_valid_for(&parse(certificate.der()).unwrap(), &name);
        assert_eq!(found, fits, "{host} in {alternatives:?}");
    }
}

#[test]
fn a_mail_address_in_a_subject_is_spelled_as_in_kafkas_principal() {
    let certificate = issue("a,b", None, |it| {
        let mail = DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]);
        it.distinguished_name.push(mail, rcgen::DnValue::Ia5String("a@b".try_into().unwrap()));
    });
    let subject = names::subject(&parse(certificate.der()).unwrap()).unwrap();
    assert_eq!(subject, r"1.2.840.113549.1.9.1=#1603614062,CN=a\,b");
}
