//! Opens a session as `[jmx]` says, or says which setting stands in the way.

use std::{path::PathBuf, sync::Arc};

use brokerguard_jmx::{Credentials, Error, Failure, Options, Port, Session};
use rustls::{AlertDescription, CertificateError};

use crate::{
    config::{Jmx, toml_file::Invalid},
    model::{Certificate, Sight, text::printable},
    series::Timestamp,
    tls::{self, Identity, NameCheck, Secret, Store},
};

/// The files of `[jmx]`, as they were when it was loaded.
pub struct Access {
    options: Options,
    own_certificate: Option<Certificate>,
}

impl Access {
    pub fn load(config: &Jmx) -> Result<Self, Invalid> {
        let credentials =
            config.username.clone().zip(secret(&config.password_file, "password_file")?);
        let credentials = credentials.map(|(username, password)| Credentials {
            username,
            password: password.reveal().into(),
        });
        let identity = identity(config)?;
        let own_certificate = identity
            .as_ref()
            .and_then(Identity::expires)
            .map(|expires| Certificate { name: certificate_key(config).into(), expires });
        let name = config.server_name.clone().map_or(NameCheck::Any, NameCheck::Exactly);
        let tls = match trust_store(config)? {
            None => None,
            Some(store) => {
                let key = trust_key(config);
                let trusted = store
                    .certificates()
                    .map_err(|error| store_fault(key, "jmx.truststore_password_file", &error))?;
                let client = tls::client(trusted, name, identity);
                Some(Arc::new(client.map_err(|error| Invalid::new(key, error))?))
            }
        };
        let options =
            Options { address: config.address, tls, credentials, timeout: config.timeout };
        Ok(Self { options, own_certificate })
    }

    /// Returns the session and the certificates that it rests on.
    pub(super) fn open(
        self,
        config: &Jmx,
        now: Timestamp,
    ) -> Result<(Session, Vec<Certificate>), Sight> {
        let own_has_expired = self.own_certificate.as_ref().is_some_and(|own| own.expires <= now);
        let session = Session::connect(&self.options)
            .map_err(|error| explain(&error, config, own_has_expired))?;
        let checked = session.authentication();
        if !(checked.certificate || checked.password || config.insecure) {
            return Err(Sight::Blind {
                cause: "no-authentication".into(),
                reason: format!(
                    "JMX at {} lets anyone in; start the broker with com.sun.management.jmxremote.authenticate=true or ssl.need.client.auth=true, or allow it with jmx.insecure = true",
                    config.address
                ),
            });
        }
        let brokers = session
            .server_certificate()
            .and_then(tls::expiry)
            .map(|expires| Certificate { name: "the broker's JMX certificate".into(), expires });
        Ok((session, self.own_certificate.into_iter().chain(brokers).collect()))
    }
}

fn secret(path: &Option<PathBuf>, key: &str) -> Result<Option<Secret>, Invalid> {
    let read = path.as_deref().map(Secret::read).transpose();
    read.map_err(|error| Invalid::new(format!("jmx.{key}"), error))
}

fn trust_store(config: &Jmx) -> Result<Option<Store>, Invalid> {
    let password = secret(&config.truststore_password_file, "truststore_password_file")?;
    let path = config.ca_file.as_ref().or(config.truststore_file.as_ref());
    let store = path.map(|path| Store::read(path, password)).transpose();
    store.map_err(|error| Invalid::new(trust_key(config), error))
}

fn identity(config: &Jmx) -> Result<Option<Identity>, Invalid> {
    let Some(chain) = config.cert_file.as_ref().or(config.keystore_file.as_ref()) else {
        return Ok(None);
    };
    let password = secret(&config.keystore_password_file, "keystore_password_file")?;
    let key_password = secret(&config.key_password_file, "key_password_file")?;
    let open =
        |path| Ok(Store::read(path, password.clone())?.with_key_password(key_password.clone()));
    let key = config.key_file.as_ref().unwrap_or(chain);
    let identity = open(chain).and_then(|chain| Identity::new(&chain, &open(key)?));
    identity.map(Some).map_err(|error| match &config.key_file {
        Some(key) if *key == error.path => {
            store_fault("jmx.key_file", "jmx.key_password_file", &error)
        }
        _ => store_fault(certificate_key(config), "jmx.keystore_password_file", &error),
    })
}

fn store_fault(key: &str, password_key: &str, error: &tls::Error) -> Invalid {
    match error.fault {
        tls::Fault::WrongPassword => Invalid::new(key, format!("{error}; check {password_key}")),
        _ => Invalid::new(key, error),
    }
}

fn trust_key(config: &Jmx) -> &'static str {
    if config.truststore_file.is_some() { "jmx.truststore_file" } else { "jmx.ca_file" }
}

fn certificate_key(config: &Jmx) -> &'static str {
    if config.keystore_file.is_some() { "jmx.keystore_file" } else { "jmx.cert_file" }
}

/// One line that names the port, the cause and the setting to change.
pub(super) fn explain(error: &Error, config: &Jmx, own_has_expired: bool) -> Sight {
    let (trust, own) = (trust_key(config), certificate_key(config));
    let line = |text: &str| {
        printable(&format!("JMX {} port {}: {text}", error.port, error.address)).into_owned()
    };
    let blind = |cause: &str, text: &str| Sight::Blind { cause: cause.into(), reason: line(text) };
    let failure = &error.failure;
    match failure {
        Failure::Refused if error.port == Port::Connector => blind(
            "connector",
            "connection refused, although the registry answers; bind it to loopback with the broker's com.sun.management.jmxremote.host, or check jmxremote.rmi.port",
        ),
        Failure::Refused => Sight::Silent {
            reason: line("connection refused; start the broker, or set jmx.address to its JMX port"),
        },
        Failure::TimedOut => Sight::Silent {
            reason: line("no answer in time; the JVM is frozen or starved, or jmx.timeout is too short"),
        },
        Failure::Closed | Failure::Io(_) => Sight::Silent {
            reason: line(&format!("{failure}; unless the broker is stopping, check jmx.address")),
        },
        Failure::NotLoopback | Failure::NotJmx => {
            blind("protocol", &format!("{failure}; set jmx.address to the broker's JMX port"))
        }
        Failure::WantsTls => blind("tls", "it requires TLS; set jmx.ca_file or jmx.truststore_file"),
        Failure::NoTls => blind(
            "tls",
            &format!("it is plaintext, not TLS; start the broker with com.sun.management.jmxremote.ssl=true, or remove {trust} and set jmx.insecure = true"),
        ),
        Failure::Tls(rustls::Error::InvalidCertificate(fault)) => {
            blind("certificate", &explain_certificate(fault, trust))
        }
        Failure::ClientCertificate
        | Failure::Tls(rustls::Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateUnknown
            | AlertDescription::CertificateRequired
            | AlertDescription::CertificateExpired,
        )) => blind("client-certificate", &match (config.has_certificate(), own_has_expired) {
            (false, _) => "it requires a client certificate; set jmx.cert_file and jmx.key_file, or jmx.keystore_file".into(),
            (true, true) => format!("the agent's certificate has expired; renew {own}"),
            (true, false) => format!("it does not trust the agent's certificate; change {own}, or add its authority to the broker's trust store"),
        }),
        Failure::Tls(_) => blind("tls", &format!("{failure}; check jmx.address and the broker's jmxremote.ssl settings")),
        Failure::Login(_) => blind("login", match (&config.username, config.uses_tls()) {
            (None, _) => "it requires a login; set jmx.username and jmx.password_file",
            (Some(_), false) => "it requires a login, and a password is never sent in clear; switch on the broker's jmxremote.ssl and set jmx.ca_file",
            (Some(_), true) => "login refused; check jmx.username and jmx.password_file against the broker's JMX password and access files",
        }),
        Failure::Java(_) | Failure::Decode(_) => {
            blind("protocol", &format!("{failure}; check that jmx.address is the broker's JMX port"))
        }
    }
}

fn explain_certificate(fault: &CertificateError, trust: &str) -> String {
    use CertificateError::*;
    match fault {
        Expired | ExpiredContext { .. } => {
            "the broker's certificate has expired; renew the key store in its javax.net.ssl.keyStore and restart it".into()
        }
        NotValidYet | NotValidYetContext { .. } => {
            "the broker's certificate is not valid yet; check this host's clock".into()
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "the broker's certificate has another name; correct or remove jmx.server_name".into()
        }
        UnknownIssuer | BadSignature => {
            format!("the broker's certificate is not trusted; put its authority in {trust}")
        }
        other => format!("the broker's certificate is refused ({other}); check it against {trust}"),
    }
}
