//! The two files that Kafka's tools are given by a flag of the JVM, not by their properties.

use std::{env, path::PathBuf};

use crate::config;

const JAAS_FLAG: &str = "java.security.auth.login.config";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoginFiles {
    pub krb5: Option<PathBuf>,
    pub jaas: Option<PathBuf>,
}

impl LoginFiles {
    pub const KRB5_FLAG: &str = "java.security.krb5.conf";

    pub fn of(config: &config::Kafka) -> Self {
        let usual = Self::from_environment();
        Self {
            krb5: config.krb5_file.clone().or(usual.krb5),
            jaas: config.jaas_file.clone().or(usual.jaas),
        }
    }

    /// What Kafka's tools would use if this process started them.
    pub fn from_environment() -> Self {
        Self::from_variables(|name| env::var(name).ok())
    }

    pub(super) fn krb5_or_default(&self) -> PathBuf {
        self.krb5.clone().unwrap_or("/etc/krb5.conf".into())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        // The last flag of a kind counts.
        let texts = ["JAVA_TOOL_OPTIONS", "KAFKA_OPTS"].into_iter().filter_map(&variable);
        let flags = Vec::from_iter(texts.flat_map(|text| shlex::split(&text)).flatten());
        let flag = |name: &str| {
            let start = format!("-D{name}=");
            let value = flags.iter().rev().find_map(|flag| flag.strip_prefix(&start))?;
            // A second `=` tells Java to read no other JAAS file.
            Some(without_scheme(value.trim_start_matches('=')).to_owned())
        };
        let path = |text: Option<String>| std::path::absolute(text?).ok();
        Self {
            krb5: path(flag(Self::KRB5_FLAG).or_else(|| variable("KRB5_CONFIG"))),
            jaas: path(flag(JAAS_FLAG)),
        }
    }
}

/// People also write a path as a URL, or with the prefix that Kerberos gives it.
pub(super) fn without_scheme(path: &str) -> &str {
    let mut schemes = ["file://", "file:", "FILE:"].into_iter();
    schemes.find_map(|scheme| path.strip_prefix(scheme)).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_for_kafkas_tools_wins_over_the_variable_of_kerberos() {
        let files = |options: &'static str| {
            LoginFiles::from_variables(|name| match name {
                "KAFKA_OPTS" => Some(options.into()),
                "KRB5_CONFIG" => Some("/mit.conf".into()),
                _ => None,
            })
        };
        assert_eq!(files("-Xmx1g"), LoginFiles { krb5: Some("/mit.conf".into()), jaas: None });
        let flags = "-Djava.security.krb5.conf=/old -Djava.security.krb5.conf='/a b' \
                     -Djava.security.auth.login.config==file:/jaas";
        assert_eq!(
            files(flags),
            LoginFiles { krb5: Some("/a b".into()), jaas: Some("/jaas".into()) }
        );
    }
}
