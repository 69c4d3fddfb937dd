//! The agent's `[jmx]` and, where the broker's JMX is off or open, the files that secure it.

use std::{
    net::IpAddr,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Args;

use super::{
    pki,
    plan::{Content, Entry, Owner, Places, Section},
};
use crate::{
    cli::host::JmxFlags,
    series::Timestamp,
    tls::{Identity, Secret, Store},
};

const DEFAULT_PORT: u16 = 9999;
const DEFAULT_USER: &str = "monitor";

#[derive(Args, Default)]
#[group(id = "jmx")]
pub(super) struct Options {
    /// Use the broker's JMX as it is, even if it is open; this needs no restart
    #[arg(long, conflicts_with_all = ["new_jmx", "properties", "broker_keystore"])]
    pub keep_jmx: bool,
    /// Make new JMX settings, even if the broker's are secure
    #[arg(long)]
    pub new_jmx: bool,
    /// The port for new settings [default: the broker's own, or 9999]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub jmx_port: Option<u16>,
    /// The agent's login [default for new settings: monitor]
    #[arg(long, value_name = "NAME")]
    pub username: Option<String>,
    /// Holds its password [default for new settings: a random one]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// An existing authority, of the broker's certificate and the agent's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// An existing certificate for the agent
    #[arg(long, value_name = "FILE", requires_all = ["key_file", "ca_file"])]
    pub cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
    /// An existing PKCS#12 or JKS key store for the broker to present
    #[arg(long, value_name = "FILE", requires_all = ["broker_keystore_password_file", "ca_file"])]
    pub broker_keystore: Option<PathBuf>,
    /// Holds its password
    #[arg(long, value_name = "FILE", requires = "broker_keystore")]
    pub broker_keystore_password_file: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Design {
    pub section: Section,
    pub files: Vec<Entry>,
    /// The existing files that each must be able to read.
    pub borrowed: Vec<(Owner, PathBuf)>,
    /// The broker's new `KAFKA_JMX_OPTS`, and the port that it opens.
    pub change: Option<(String, u16)>,
}

pub(super) fn design(
    flags: &JmxFlags,
    options: &Options,
    places: &Places,
    now: Timestamp,
) -> anyhow::Result<Design> {
    if let (Some(why), false) = (&flags.unread, options.new_jmx) {
        bail!("the broker's JMX settings are unknown: {why}; run this as root, or use --new-jmx");
    }
    let is_secure = flags.port().is_some() && flags.is_guarded();
    let mut design = Design::default();
    match options.keep_jmx || (is_secure && !options.new_jmx) {
        true => design.keep(flags, options)?,
        false => design.renew(flags, options, places, now)?,
    }
    Ok(design)
}

impl Design {
    fn keep(&mut self, flags: &JmxFlags, options: &Options) -> anyhow::Result<()> {
        let port = flags.port().context("the broker has no JMX port to keep; drop --keep-jmx")?;
        let bound = flags.get("host").filter(|&host| host != "localhost").unwrap_or("0.0.0.0");
        let ip = bound.parse().ok().filter(|ip: &IpAddr| ip.is_loopback() || ip.is_unspecified());
        let ip = ip.with_context(|| {
            format!("the broker's JMX listens only on {bound}, and the agent dials only loopback; use --new-jmx")
        })?;
        let ip = if ip.is_unspecified() { [127, 0, 0, 1].into() } else { ip };
        let (tls, login) = (flags.is_on("ssl"), flags.is_on("authenticate"));
        ensure!(
            tls || !login,
            "the broker's JMX wants a password without TLS, and the agent never sends one in clear; drop --keep-jmx"
        );
        let needed = [
            (tls && options.ca_file.is_none(), "--ca-file"),
            (flags.wants_certificate() && options.cert_file.is_none(), "--cert-file, --key-file"),
            (login && options.username.is_none(), "--username"),
            (login && options.password_file.is_none(), "--password-file"),
        ];
        let needed: Vec<_> = needed.iter().filter(|it| it.0).map(|it| it.1).collect();
        ensure!(
            needed.is_empty(),
            "the broker's JMX is guarded already; let the agent in with {}, or replace the settings with --new-jmx",
            needed.join(", ")
        );
        self.section.set("address", std::net::SocketAddr::new(ip, port).to_string());
        if let (Some(user), Some(file), true) = (&options.username, &options.password_file, login) {
            Secret::read(file)?;
            self.section.set("username", &**user);
            self.borrow("password_file", file)?;
        }
        if tls {
            self.borrow_certificates(options)?;
        }
        if !flags.is_guarded() {
            self.section.set("insecure", true);
        }
        Ok(())
    }

    fn renew(
        &mut self,
        flags: &JmxFlags,
        options: &Options,
        places: &Places,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let port = options.jmx_port.or(flags.port()).unwrap_or(DEFAULT_PORT);
        self.section.set("address", format!("127.0.0.1:{port}"));
        self.add_login(options, places)?;
        let wants_certificate = self.add_tls(options, places, now)?;

        let folder = &places.broker;
        let file = |name: &str| folder.join(name).display().to_string();
        // Kafka's start script splits the variable at spaces, and systemd has escapes of its own.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@".contains(c);
        ensure!(
            file("").chars().all(is_plain),
            "{} cannot go into KAFKA_JMX_OPTS; give --broker-dir a path of letters, digits and /._-",
            folder.display()
        );
        let settings = [
            "host=127.0.0.1".into(),
            format!("port={port}"),
            format!("rmi.port={port}"),
            "ssl=true".into(),
            "registry.ssl=true".into(),
            format!("ssl.need.client.auth={wants_certificate}"),
            format!("ssl.config.file={}", file("ssl.properties")),
            "authenticate=true".into(),
            format!("password.file={}", file("jmxremote.password")),
            "password.toHashes=false".into(),
            format!("access.file={}", file("jmxremote.access")),
        ];
        let text = settings.map(|each| format!("com.sun.management.jmxremote.{each}\n")).concat();
        self.add(Owner::Broker, folder.join("management.properties"), Content::Public(text));
        let flags = format!(
            "-Dcom.sun.management.config.file={} -Djava.rmi.server.hostname=127.0.0.1",
            file("management.properties")
        );
        self.change = Some((flags, port));
        Ok(())
    }

    fn add_login(&mut self, options: &Options, places: &Places) -> anyhow::Result<()> {
        let user = options.username.as_deref().unwrap_or(DEFAULT_USER);
        let given = options.password_file.as_deref();
        let password = given.map_or_else(pki::password, |file| Ok(Secret::read(file)?))?;
        let is_word = |text: &str, barred: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !barred.contains(c))
        };
        ensure!(
            is_word(user, "\\#!:="),
            "Java cannot take {user:?} as a JMX user; change --username"
        );
        ensure!(
            is_word(password.reveal(), "\\#") && !password.reveal().starts_with([':', '=']),
            "a JMX password must be one word of ASCII, with no \\ or # and no : or = in front; change the one in --password-file"
        );
        self.section.set("username", user);
        match given {
            Some(file) => self.borrow("password_file", file)?,
            None => {
                let text = format!("{}\n", password.reveal());
                self.give("password_file", places.agent.join("jmx.password"), secret(text));
            }
        }
        let (login, role) =
            (format!("{user} {}\n", password.reveal()), format!("{user} readonly\n"));
        self.add(Owner::Broker, places.broker.join("jmxremote.password"), secret(login));
        self.add(Owner::Broker, places.broker.join("jmxremote.access"), Content::Public(role));
        Ok(())
    }

    /// Returns whether the agent has a certificate.
    fn add_tls(
        &mut self,
        options: &Options,
        places: &Places,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let password = pki::password()?;
        let existing =
            options.broker_keystore.as_ref().zip(options.broker_keystore_password_file.as_ref());
        let (keystore, key_password, trusted) = match (&options.ca_file, existing) {
            (None, _) => {
                let issued = pki::issue(&password, now)?;
                let agent = |name| places.agent.join(name);
                self.give("ca_file", agent("ca.pem"), Content::Public(issued.authority_pem));
                self.give("cert_file", agent("agent.pem"), Content::Public(issued.agent_pem));
                self.give("key_file", agent("agent.key"), secret(issued.agent_key_pem));
                let keystore = places.broker.join("keystore.p12");
                self.add(Owner::Broker, keystore.clone(), secret(issued.broker_keystore));
                (keystore, password.clone(), vec![issued.authority])
            }
            (Some(authority), Some((keystore, password_file))) => {
                let (keystore, own) = (path::absolute(keystore)?, Secret::read(password_file)?);
                let store = Store::read(&keystore, Some(own.clone()))?;
                ensure!(
                    store.is_for_java(),
                    "{}: Java needs a PKCS#12 or JKS store here",
                    keystore.display()
                );
                Identity::new(&store, &store)?;
                self.borrow_certificates(options)?;
                self.borrowed.push((Owner::Broker, keystore.clone()));
                (keystore, own, Store::read(authority, None)?.certificates()?)
            }
            (Some(_), None) => bail!(
                "the broker needs a certificate from the authority of --ca-file; give --broker-keystore, or drop --ca-file to have all of them made"
            ),
        };
        let truststore = places.broker.join("truststore.p12");
        let text = [
            property("keyStore", &keystore.to_string_lossy()),
            property("keyStorePassword", key_password.reveal()),
            property("trustStore", &truststore.to_string_lossy()),
            property("trustStorePassword", password.reveal()),
        ];
        self.add(Owner::Broker, truststore, secret(pki::truststore(&trusted, &password)?));
        self.add(Owner::Broker, places.broker.join("ssl.properties"), secret(text.concat()));
        Ok(options.ca_file.is_none() || options.cert_file.is_some())
    }

    /// They stay where they are, so that whatever renews them goes on working.
    fn borrow_certificates(&mut self, options: &Options) -> anyhow::Result<()> {
        if let Some(authority) = &options.ca_file {
            Store::read(authority, None)?.certificates()?;
            self.borrow("ca_file", authority)?;
        }
        if let (Some(certificate), Some(key)) = (&options.cert_file, &options.key_file) {
            Identity::new(&Store::read(certificate, None)?, &Store::read(key, None)?)?;
            self.borrow("cert_file", certificate)?;
            self.borrow("key_file", key)?;
        }
        Ok(())
    }

    fn borrow(&mut self, key: &str, file: &Path) -> anyhow::Result<()> {
        let file = path::absolute(file)?;
        self.section.set_path(key, &file);
        self.borrowed.push((Owner::Agent, file));
        Ok(())
    }

    fn give(&mut self, key: &str, path: PathBuf, content: Content) {
        self.section.set_path(key, &path);
        self.add(Owner::Agent, path, content);
    }

    fn add(&mut self, owner: Owner, path: PathBuf, content: Content) {
        self.files.push(Entry { path, owner, mode: 0o400, content });
    }
}

fn secret(bytes: impl Into<Vec<u8>>) -> Content {
    Content::Secret(bytes.into())
}

/// A line of a properties file, which Java reads as Latin-1 with escapes.
fn property(key: &str, value: &str) -> String {
    let escaped = value.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    });
    format!("javax.net.ssl.{key}={}\n", escaped.collect::<String>())
}
