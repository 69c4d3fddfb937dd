//! How a JVM guards JMX, and the settings with which a client gets in.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use brokerguard::tls::{self, NameCheck, Store};
use brokerguard_jmx::{Credentials, Options};

use crate::{Identity, Pki, Scratch, free_port};

pub const JMX_USER: &str = "monitor";
pub const JMX_PASSWORD: &str = "lab-jmx-secret";
/// A busy machine can keep a healthy JVM waiting for seconds.
const TIMEOUT: Duration = Duration::from_secs(30);

static LOGIN: LazyLock<Scratch> = LazyLock::new(|| {
    let folder = Scratch::new("jmx");
    folder.write("jmxremote.password", format!("{JMX_USER} {JMX_PASSWORD}\n"));
    folder.write("jmxremote.access", format!("{JMX_USER} readonly\n"));
    folder.write("password", format!("{JMX_PASSWORD}\n"));
    folder
});

/// The default has every guard on.
#[derive(Clone, Debug)]
pub struct JmxSetup {
    pub tls: bool,
    pub registry_tls: bool,
    pub client_certificate: bool,
    pub password: bool,
    /// Otherwise the connector's port is random. The JVM needs `tls == registry_tls` for this.
    pub same_port: bool,
    pub advertised_host: &'static str,
    /// What the JVM presents.
    pub identity: Identity,
}

impl Default for JmxSetup {
    fn default() -> Self {
        Self {
            tls: true,
            registry_tls: true,
            client_certificate: true,
            password: true,
            same_port: true,
            advertised_host: "127.0.0.1",
            identity: Pki::broker().clone(),
        }
    }
}

impl JmxSetup {
    /// No TLS and no login, as Kafka's `JMX_PORT` alone gives.
    pub fn open() -> Self {
        Self {
            tls: false,
            registry_tls: false,
            client_certificate: false,
            password: false,
            ..Self::default()
        }
    }
}

/// Where a JVM serves JMX, across its restarts.
#[derive(Clone, Debug)]
pub struct JmxPort {
    pub address: SocketAddr,
    pub setup: JmxSetup,
}

impl JmxPort {
    pub fn new(setup: JmxSetup) -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, free_port()).into(), setup }
    }

    /// Holds [`JMX_PASSWORD`].
    pub fn password_file() -> PathBuf {
        LOGIN.join("password")
    }

    /// The agent's `[jmx]` section. More keys can follow it.
    pub fn toml(&self) -> String {
        let (setup, agent) = (&self.setup, Pki::agent());
        let file = |key: &str, path: &Path| format!("{key} = {path:?}\n");
        let mut toml =
            format!("[jmx]\naddress = \"{}\"\ntimeout = \"{TIMEOUT:?}\"\n", self.address);
        if setup.tls {
            toml += &file("ca_file", &Pki::shared().ca_pem);
        }
        if setup.client_certificate {
            toml += &(file("cert_file", &agent.cert_pem) + &file("key_file", &agent.key_pem));
        }
        if setup.password {
            toml += &format!("username = {JMX_USER:?}\n");
            toml += &file("password_file", &Self::password_file());
        }
        if !(setup.tls && (setup.client_certificate || setup.password)) {
            toml += "insecure = true\n";
        }
        toml
    }

    /// The same, for `brokerguard_jmx::Session::connect`.
    pub fn options(&self) -> Options {
        let store = |path| Store::read(path, None).expect("a PEM file");
        let tls = self.setup.tls.then(|| {
            let identity = self.setup.client_certificate.then(|| {
                tls::Identity::new(&store(&Pki::agent().cert_pem), &store(&Pki::agent().key_pem))
                    .expect("the agent's identity")
            });
            let trusted = store(&Pki::shared().ca_pem).certificates().expect("the authority");
            tls::client(trusted, NameCheck::Any, identity).expect("a TLS client").into()
        });
        let login = Credentials { username: JMX_USER.into(), password: JMX_PASSWORD.into() };
        let credentials = self.setup.password.then_some(login);
        Options { address: self.address, tls, credentials, timeout: TIMEOUT }
    }

    pub(crate) fn jvm_flags(&self) -> Vec<String> {
        let (setup, port) = (&self.setup, self.address.port());
        let settings = [
            format!("host={}", self.address.ip()),
            format!("port={port}"),
            format!("rmi.port={}", if setup.same_port { port } else { 0 }),
            format!("ssl={}", setup.tls),
            format!("registry.ssl={}", setup.registry_tls),
            format!("ssl.need.client.auth={}", setup.client_certificate),
            format!("authenticate={}", setup.password),
            format!("password.file={}", LOGIN.join("jmxremote.password").display()),
            format!("access.file={}", LOGIN.join("jmxremote.access").display()),
            "password.toHashes=false".into(),
        ];
        let flags = settings.iter().map(|each| format!("-Dcom.sun.management.jmxremote.{each}"));
        flags
            .chain([format!("-Djava.rmi.server.hostname={}", setup.advertised_host)])
            .chain(setup.identity.jvm_flags())
            .collect()
    }
}
