//! Each failure, from its real cause, at the right port.

use std::{net::Ipv4Addr, time::Duration};

use brokerguard::tls::{self, NameCheck};
use brokerguard_jmx::{Credentials, Failure, Options, Port, Session};
use brokerguard_lab::{
    Cluster, Collector, JMX_PASSWORD, JMX_USER, JmxPort, JmxSetup, KAFKA_4_1, Pki, Security,
    StandIn,
};
use rustls::{CertificateError, Error::InvalidCertificate};

use super::{GUARDED, options_with, pem, presenting};

macro_rules! assert_fails {
    ($options:expr, $port:expr, $failure:pat $(if $guard:expr)?) => {{
        let error = Session::connect(&$options).err().expect("a failure");
        assert!(matches!(&error.failure, $failure $(if $guard)?), "{error:?}");
        assert_eq!(error.port, $port, "{error}");
        assert!(!format!("{error} {error:?}").contains(JMX_PASSWORD));
    }};
}

fn login(username: &str, password: &str) -> Option<Credentials> {
    Some(Credentials { username: username.into(), password: password.into() })
}

/// Here TLS begins at the connector.
fn plain_registry() -> JmxSetup {
    JmxSetup { registry_tls: false, same_port: false, ..JmxSetup::default() }
}

#[test]
fn a_wrong_or_missing_login_is_refused() {
    for (credentials, reason) in [
        (login(JMX_USER, "guess"), "Invalid username or password"),
        (login("nobody", JMX_PASSWORD), "Invalid username or password"),
        (None, "Credentials required"),
    ] {
        let options = Options { credentials, ..GUARDED.jmx.options() };
        assert_fails!(options, Port::Connector, Failure::Login(said) if said.contains(reason));
    }
}

#[test]
fn a_mismatch_of_tls_is_named_at_the_first_port_that_has_tls() {
    let stranger = Pki::new("another-ca");
    let two_ports = StandIn::start(plain_registry());
    for (jvm, port) in [(&*GUARDED, Port::Registry), (&two_ports, Port::Connector)] {
        assert_fails!(Options { tls: None, ..jvm.jmx.options() }, port, Failure::WantsTls);
        assert_fails!(
            options_with(jvm, &pem(&stranger.ca_pem), None),
            port,
            Failure::Tls(InvalidCertificate(CertificateError::UnknownIssuer))
        );
        let untrusted = stranger.issue("agent");
        let expired = Pki::shared().issue_expired("agent");
        for identity in [None, Some(&untrusted), Some(&expired)] {
            assert_fails!(presenting(jvm, identity), port, Failure::ClientCertificate);
        }
    }
}

#[test]
fn an_expired_server_certificate_is_refused_even_if_it_is_pinned() {
    let identity = Pki::shared().issue_expired("broker");
    let jvm = StandIn::start(JmxSetup { identity: identity.clone(), ..JmxSetup::default() });
    for trusted in [&Pki::shared().ca_pem, &identity.cert_pem] {
        assert_fails!(
            options_with(&jvm, &pem(trusted), None),
            Port::Registry,
            Failure::Tls(InvalidCertificate(
                CertificateError::Expired | CertificateError::ExpiredContext { .. }
            ))
        );
    }
}

#[test]
fn the_servers_name_is_checked_only_as_asked() {
    let identity = Pki::shared().issue_for("broker", &["kafka-1.example"]);
    let jvm =
        StandIn::start(JmxSetup { identity, client_certificate: false, ..JmxSetup::default() });
    let checking = |name| {
        let config = tls::client(pem(&Pki::shared().ca_pem).certificates().unwrap(), name, None);
        Options { tls: Some(config.unwrap().into()), ..jvm.jmx.options() }
    };
    let exactly = |name: &'static str| NameCheck::Exactly(name.try_into().unwrap());
    for right in [NameCheck::Any, exactly("kafka-1.example")] {
        Session::connect(&checking(right)).unwrap();
    }
    for wrong in [NameCheck::Host, exactly("kafka-2.example")] {
        assert_fails!(
            checking(wrong),
            Port::Registry,
            Failure::Tls(InvalidCertificate(CertificateError::NotValidForName))
        );
    }
}

#[test]
fn a_host_may_be_named_in_the_cn_but_only_where_nothing_else_names_one() {
    let connects = |identity, name: &'static str| {
        let jvm =
            StandIn::start(JmxSetup { identity, client_certificate: false, ..JmxSetup::default() });
        let name = NameCheck::Exactly(name.try_into().unwrap());
        let config = tls::client(pem(&Pki::shared().ca_pem).certificates().unwrap(), name, None);
        Session::connect(&Options { tls: Some(config.unwrap().into()), ..jvm.jmx.options() })
            .is_ok()
    };
    let issue = |name, hosts| Pki::shared().issue_for(name, hosts);
    assert!(connects(issue("Kafka-1.example", &[]), "kafka-1.example"));
    assert!(connects(issue("*.example", &[]), "kafka-1.example"));
    assert!(!connects(issue("*.example", &[]), "kafka-1.eu.example"));
    assert!(!connects(issue("kafka-1.example", &["other.example"]), "kafka-1.example"));
}

#[test]
fn tls_against_a_plain_jvm_is_never_downgraded() {
    let jvm = StandIn::start(JmxSetup::open());
    assert_fails!(presenting(&jvm, Some(Pki::agent())), Port::Connector, Failure::NoTls);
}

#[test]
fn a_password_is_withheld_from_a_plain_jvm_that_asks_for_one() {
    let jvm = StandIn::start(JmxSetup { password: true, ..JmxSetup::open() });
    let options = jvm.jmx.options();
    assert!(options.credentials.is_some());
    assert_fails!(options, Port::Connector, Failure::Login(said) if said.contains("Credentials required"));
}

#[test]
fn a_closed_port_is_refused() {
    assert_fails!(JmxPort::new(JmxSetup::default()).options(), Port::Registry, Failure::Refused);
}

#[test]
fn an_address_that_is_not_loopback_is_never_dialled() {
    // Were it dialled, this address would lead to our own JVM, and the login would succeed.
    let address = (Ipv4Addr::UNSPECIFIED, GUARDED.jmx.address.port()).into();
    assert_fails!(
        Options { address, ..GUARDED.jmx.options() },
        Port::Registry,
        Failure::NotLoopback
    );
}

#[test]
fn a_frozen_jvm_times_out() {
    let jvm = StandIn::start(JmxSetup::default());
    jvm.process().freeze();
    let options = Options { timeout: Duration::from_millis(500), ..jvm.jmx.options() };
    assert_fails!(options, Port::Registry, Failure::TimedOut);
}

#[test]
fn the_ports_of_kafka_and_of_a_collector_are_not_jmx() {
    let collector = Collector::running(Security::Plain);
    let kafka = Cluster::shared(KAFKA_4_1).node(1).address();
    for address in [kafka, (Ipv4Addr::LOCALHOST, collector.grpc_port).into()] {
        for setup in [JmxSetup::open(), JmxSetup::default()] {
            assert_fails!(JmxPort { address, setup }.options(), Port::Registry, Failure::NotJmx);
        }
    }
}
