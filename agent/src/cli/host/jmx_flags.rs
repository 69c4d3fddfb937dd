//! How a JVM was told to serve JMX.

use std::{collections::HashMap, io, path::Path};

const PREFIX: &str = "com.sun.management.jmxremote.";
const CONFIG_FILE: &str = "com.sun.management.config.file";

/// It may hold passwords, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct JmxFlags {
    values: HashMap<String, String>,
    /// Why the file with the rest of them could not be read.
    pub unread: Option<String>,
}

impl JmxFlags {
    /// As in the JVM, a system property overrides the same key in the management file.
    pub(crate) fn new(
        system: HashMap<String, String>,
        read: impl FnOnce(&Path) -> io::Result<HashMap<String, String>>,
    ) -> Self {
        let from_file = system.get(CONFIG_FILE).map(|path| {
            read(Path::new(path)).map_err(|error| format!("cannot read {path}: {error}"))
        });
        let (mut values, unread) = match from_file.transpose() {
            Ok(values) => (values.unwrap_or_default(), None),
            Err(why) => (HashMap::new(), Some(why)),
        };
        values.extend(system);
        Self { values, unread }
    }

    /// `key` comes without `com.sun.management.jmxremote.`.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.system(&format!("{PREFIX}{key}"))
    }

    pub(crate) fn system(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// As Java reads a boolean, with the JDK's default.
    pub(crate) fn is_on(&self, key: &str) -> bool {
        let default = matches!(key, "ssl" | "authenticate" | "local.only");
        self.get(key).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    /// None if there is no remote JMX, or its port is random.
    pub(crate) fn port(&self) -> Option<u16> {
        self.get("port")?.parse().ok().filter(|&port| port != 0)
    }

    pub(crate) fn wants_certificate(&self) -> bool {
        self.is_on("ssl") && self.is_on("ssl.need.client.auth")
    }

    /// TLS, with a password or a client certificate.
    pub(crate) fn is_guarded(&self) -> bool {
        self.is_on("ssl") && (self.is_on("authenticate") || self.wants_certificate())
    }
}
