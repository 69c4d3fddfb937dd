//! The JMX client and the key store reader, against real JVMs and real stores.

mod failures;
mod key_stores;
mod reads;
mod second_opinion;
mod sessions;

use std::{path::Path, sync::LazyLock, time::Instant};

use brokerguard::tls::{self, NameCheck, Store};
use brokerguard_jmx::{ObjectName, Options, Outcome, Read, Session, Value};
use brokerguard_lab::{Identity, JmxSetup, PATIENCE, Pki, StandIn};

const ONLY_TLS_1_2: &str = "-Dcom.sun.management.jmxremote.ssl.enabled.protocols=TLSv1.2";

/// With every guard on, for tests that only add beans of their own.
static GUARDED: LazyLock<StandIn> = LazyLock::new(|| StandIn::start(JmxSetup::default()));

fn connect(jvm: &StandIn) -> Session {
    Session::connect(&jvm.jmx.options()).unwrap()
}

fn name(text: &str) -> ObjectName {
    text.parse().unwrap()
}

fn read(session: &mut Session, bean: &str, attributes: &[&str]) -> Outcome {
    let read = Read::new(&name(bean), attributes);
    session.read(&[&read], Instant::now() + PATIENCE).unwrap().remove(0)
}

#[track_caller]
fn value(session: &mut Session, bean: &str, attribute: &str) -> Value {
    match read(session, bean, &[attribute]) {
        Outcome::Values(mut values) => values.remove(0).unwrap(),
        other => panic!("{bean} {attribute}: {other:?}"),
    }
}

fn pem(path: &Path) -> Store {
    Store::read(path, None).unwrap()
}

/// The options for `jvm`, but with this trust and this identity.
fn options_with(jvm: &StandIn, trusted: &Store, identity: Option<tls::Identity>) -> Options {
    let config = tls::client(trusted.certificates().unwrap(), NameCheck::Any, identity).unwrap();
    Options { tls: Some(config.into()), ..jvm.jmx.options() }
}

fn presenting(jvm: &StandIn, identity: Option<&Identity>) -> Options {
    let load =
        |own: &Identity| tls::Identity::new(&pem(&own.cert_pem), &pem(&own.key_pem)).unwrap();
    options_with(jvm, &pem(&Pki::shared().ca_pem), identity.map(load))
}
