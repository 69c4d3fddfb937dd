//! Getting in, and leaving nothing behind.

use std::time::Instant;

use brokerguard_jmx::{Authentication, Credentials, Failure, Options, Port, Read, Session};
use brokerguard_lab::{JMX_PASSWORD, JMX_USER, JmxPort, JmxSetup, PATIENCE, Pki, StandIn};

use super::{GUARDED, ONLY_TLS_1_2, connect, name, pem, presenting, value};

const RUNTIME: &str = "java.lang:type=Runtime";

#[track_caller]
fn assert_reaches(session: &mut Session, jvm: &StandIn) {
    assert_eq!(value(session, RUNTIME, "Pid").as_number(), Some(jvm.process().pid().into()));
}

#[test]
fn the_session_reports_what_each_security_setup_checked() {
    for mix in 0..8 {
        let [registry_tls, certificate, password] = [1, 2, 4].map(|bit| mix & bit != 0);
        let jvm = StandIn::start(JmxSetup {
            registry_tls,
            client_certificate: certificate,
            password,
            same_port: registry_tls && password,
            ..JmxSetup::default()
        });
        let login = Credentials { username: JMX_USER.into(), password: JMX_PASSWORD.into() };
        let everything =
            Options { credentials: Some(login), ..presenting(&jvm, Some(Pki::agent())) };
        for options in [jvm.jmx.options(), everything] {
            let mut session = Session::connect(&options).unwrap();
            let checked = Authentication { certificate, password };
            assert_eq!(session.authentication(), checked, "{:?}", jvm.jmx.setup);
            assert_reaches(&mut session, &jvm);
        }
    }
}

#[test]
fn an_open_jvm_checks_nothing_on_one_port_or_two() {
    for same_port in [true, false] {
        let jvm = StandIn::start(JmxSetup { same_port, ..JmxSetup::open() });
        let mut session = connect(&jvm);
        assert_eq!(session.authentication(), Authentication::default());
        assert_eq!(session.server_certificate(), None);
        assert_reaches(&mut session, &jvm);
    }
}

#[test]
fn the_session_shows_the_certificate_that_the_jvm_presented() {
    let presented = pem(&Pki::broker().cert_pem).certificates().unwrap();
    assert_eq!(connect(&GUARDED).server_certificate(), Some(&*presented[0]));
}

#[test]
fn a_jvm_held_to_tls_1_2_is_reached() {
    let jvm = StandIn::on(JmxPort::new(JmxSetup::default()), &[ONLY_TLS_1_2]);
    let mut session = connect(&jvm);
    assert_eq!(session.authentication(), Authentication { certificate: true, password: true });
    assert_reaches(&mut session, &jvm);

    let refused = Session::connect(&presenting(&jvm, None)).err().unwrap();
    assert!(matches!(refused.failure, Failure::ClientCertificate), "{refused}");
}

#[test]
fn the_advertised_host_is_ignored_and_a_random_port_is_found_again_after_a_restart() {
    let setup =
        JmxSetup { advertised_host: "broker.invalid", same_port: false, ..JmxSetup::default() };
    let jvm = StandIn::start(setup);
    let port = jvm.jmx.clone();
    let mut session = connect(&jvm);
    assert_reaches(&mut session, &jvm);

    drop(jvm);
    let lost = session.query(&name(RUNTIME)).unwrap_err();
    assert!(matches!((lost.port, &lost.failure), (Port::Connector, Failure::Closed)), "{lost}");
    assert_ne!(lost.address, port.address);

    let jvm = StandIn::on(port, &[]);
    assert_reaches(&mut connect(&jvm), &jvm);
}

#[test]
fn a_session_from_before_a_restart_fails_and_blames_no_bean() {
    let jvm = StandIn::start(JmxSetup::default());
    let port = jvm.jmx.clone();
    let mut session = connect(&jvm);
    drop(jvm);
    let _restarted = StandIn::on(port, &[]);

    let pid = Read::new(&name(RUNTIME), &["Pid"]);
    let mut failure = || session.read(&[&pid], Instant::now() + PATIENCE).unwrap_err().failure;
    assert!(matches!(failure(), Failure::Closed));
    let on_a_new_socket = failure();
    assert!(
        matches!(&on_a_new_socket, Failure::Java(thrown) if thrown.class.ends_with("NoSuchObjectException")),
        "{on_a_new_socket}"
    );
}

#[test]
fn two_hundred_reconnects_leave_no_pile_of_threads() {
    let jvm = StandIn::start(JmxSetup::default());
    let before = jvm.threads();
    for _ in 0..200 {
        assert_reaches(&mut connect(&jvm), &jvm);
    }
    // No waiting here, since the JVM itself clears abandoned sessions after two minutes.
    let after = jvm.threads();
    assert!(after < before + 40, "from {before} threads to {after}");
}
