//! What a `client.properties` asks of a listener, and which other files it names.

use std::path::{Path, PathBuf};

use reqwest::Url;

use super::{LoginFiles, Properties, kerberos, login::Module};
use crate::kafka::Result;

const SECRET_KEYS: [&str; 5] = [
    "sasl.jaas.config",
    "sasl.oauthbearer.client.credentials.client.secret",
    "ssl.key.password",
    "ssl.keystore.key",
    "ssl.keystore.password",
];

#[derive(Default)]
pub struct ClientFile {
    pub protocol: String,
    pub mechanism: Option<String>,
    pub has_certificate: bool,
    pub stores: Vec<PathBuf>,
    /// Those of the given files that it uses.
    pub login_files: LoginFiles,
    /// The files that hold its passwords or its token. It may be one of them itself.
    pub secrets: Vec<PathBuf>,
}

impl ClientFile {
    /// It fails only if the protocol is unknown. The Kafka client checks the other keys.
    pub fn read(path: &Path, files: &LoginFiles) -> Result<Self> {
        let properties = Properties::read(path)?;
        let known = |key| properties.resolved(&[key]).ok()?.get(key).map(String::from);
        let protocol = properties.protocol()?;
        let uses_tls = protocol.ends_with("SSL");
        let uses_sasl = protocol.starts_with("SASL");
        let mut file = Self { protocol, ..Self::default() };
        if uses_tls {
            let key_store = known("ssl.keystore.location");
            file.has_certificate = key_store.is_some() || known("ssl.keystore.key").is_some();
            let stores = key_store.into_iter().chain(known("ssl.truststore.location"));
            file.stores.extend(stores.map(|store| properties.resolve(&store)));
        }
        if uses_sasl {
            file.mechanism = known("sasl.mechanism").map(|name| name.to_uppercase());
            let url = known("sasl.oauthbearer.token.endpoint.url");
            let url = url.and_then(|url| Url::parse(&url).ok()).filter(|it| it.scheme() == "file");
            file.secrets = Vec::from_iter(url.and_then(|url| url.to_file_path().ok()));
            if known("sasl.jaas.config").is_none() {
                file.login_files.jaas.clone_from(&files.jaas);
            }
            file.add_login(&properties, files);
        }
        for (key, value) in &properties.values {
            if !(uses_tls && key.starts_with("ssl.") || uses_sasl && key.starts_with("sasl.")) {
                continue;
            }
            if !SECRET_KEYS.contains(&key.as_str()) {
                file.stores.extend(properties.referenced_files(value));
            } else if value.contains("${") {
                file.secrets.extend(properties.referenced_files(value));
            } else if key != "sasl.jaas.config" || (value.contains('=') && !file.uses_kerberos()) {
                file.secrets.push(path.into());
            }
        }
        Ok(file)
    }

    pub fn uses_kerberos(&self) -> bool {
        self.mechanism.as_deref() == Some("GSSAPI")
    }

    fn add_login(&mut self, properties: &Properties, files: &LoginFiles) {
        let module = Module::read(properties, files).ok();
        if self.mechanism.is_none() && module.as_ref().is_some_and(Module::is_kerberos) {
            self.mechanism = Some("GSSAPI".into());
        }
        if !self.uses_kerberos() {
            return self.secrets.extend(self.login_files.jaas.clone());
        }
        // With a keytab, the login module holds no secret.
        self.stores.extend(self.login_files.jaas.clone());
        self.secrets.extend(module.and_then(|it| kerberos::keytab_path(properties, &it.jaas)));
        self.stores.extend(Some(files.krb5_or_default()).filter(|file| file.exists()));
        self.login_files.krb5.clone_from(&files.krb5);
    }
}
