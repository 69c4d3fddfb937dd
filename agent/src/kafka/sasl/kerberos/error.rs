//! Why the agent has no Kerberos ticket. Each message gives the cause and then the fix.

use std::path::PathBuf;

use super::{Kerberos, library::Failure};
use crate::kafka::error::quote;

/// The library's error codes count from here.
const FIRST_CODE: i32 = -1_765_328_384;
const NAME_EXPIRED: i32 = 1;
const CLIENT_UNKNOWN: i32 = 6;
const SERVICE_UNKNOWN: i32 = 7;
const NEVER_VALID: i32 = 11;
const NO_COMMON_KEY_TYPE: i32 = 14;
const CLIENT_REVOKED: i32 = 18;
const KEY_EXPIRED: i32 = 23;
const PROOF_REFUSED: i32 = 24;
const REPLY_UNDECRYPTABLE: i32 = 31;
const SKEW: i32 = 37;
const WRONG_REALM: i32 = 68;
const REPLY_SKEW: i32 = 148;
const REALM_UNKNOWN: i32 = 154;
const KDC_UNREACHABLE: i32 = 156;
const KEY_NOT_IN_KEYTAB: i32 = 181;
const NO_PROOF: i32 = 210;
const KDC_UNRESOLVED: i32 = 220;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KerberosError {
    #[error(
        "the agent cannot load libgssapi_krb5.so.2; install libgssapi-krb5-2 on Debian, or krb5-libs on RHEL"
    )]
    NoLibrary,
    #[error(
        "the agent cannot use {} ({cause}); correct that file, or set kafka.krb5_file to the krb5.conf of Kafka's tools",
        file.display()
    )]
    Krb5File { file: PathBuf, cause: String },
    #[error(
        "the KDC is unreachable ({cause}); check that it runs, and its realm and address in {}",
        file.display()
    )]
    KdcUnreachable { file: PathBuf, cause: String },
    #[error(
        "the KDC does not know the principal {0}; correct it in the JAAS options, or create it"
    )]
    UnknownPrincipal(String),
    #[error("the KDC has locked the principal {principal} ({cause}); ask its admin to renew it")]
    Locked { principal: String, cause: String },
    #[error(
        "the keytab {} has a wrong or outdated key for {principal} ({cause}); export the keytab again",
        keytab.display()
    )]
    WrongKey { keytab: PathBuf, principal: String, cause: String },
    #[error(
        "the KDC does not know the service principal {0}; set sasl.kerberos.service.name and kafka.server_name to the two parts of the broker's principal"
    )]
    UnknownService(String),
    /// The minutes by which this host's clock is ahead, if they are known.
    #[error("the clock skew is too great: this host's clock {}; check NTP on both", skew(*.0))]
    ClockSkew(Option<i64>),
    #[error("Kerberos fails ({0}); see the KDC's log")]
    Other(String),
}

impl KerberosError {
    /// `asked` is the principal that the failed request was about.
    pub(super) fn explain(failure: Failure, settings: &Kerberos, asked: &str) -> Self {
        let (cause, principal) = (quote(&failure.text), quote(asked));
        match failure.code.wrapping_sub(FIRST_CODE) {
            CLIENT_UNKNOWN | WRONG_REALM => Self::UnknownPrincipal(quote(&settings.principal)),
            SERVICE_UNKNOWN => Self::UnknownService(principal),
            NAME_EXPIRED | CLIENT_REVOKED | KEY_EXPIRED => Self::Locked { principal, cause },
            PROOF_REFUSED | REPLY_UNDECRYPTABLE | NO_COMMON_KEY_TYPE | KEY_NOT_IN_KEYTAB
            | NO_PROOF
                if asked == settings.principal =>
            {
                Self::WrongKey { keytab: settings.keytab.clone(), principal, cause }
            }
            SKEW | REPLY_SKEW | NEVER_VALID => Self::ClockSkew(None),
            KDC_UNREACHABLE | KDC_UNRESOLVED | REALM_UNKNOWN => {
                Self::KdcUnreachable { file: settings.krb5_file.clone(), cause }
            }
            _ => Self::Other(cause),
        }
    }
}

fn skew(minutes: Option<i64>) -> String {
    match minutes {
        None => "differs from the KDC's".into(),
        Some(0) => "differs from the KDC's by less than a minute".into(),
        Some(ahead @ 1..) => format!("is {ahead} min ahead of the KDC's"),
        Some(ahead) => format!("is {} min behind the KDC's", -ahead),
    }
}
