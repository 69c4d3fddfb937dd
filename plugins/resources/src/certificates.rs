//! The `listener-certificate` rule.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

use crate::{Resources, rule};

pub(crate) const REMAINING: &str = "kafka.listener.certificate.remaining";
pub(crate) const LIFETIME: &str = "kafka.listener.certificate.lifetime";

const ADVICE: &str = "Renew the certificate. To load it with no restart, set listener.name.NAME.ssl.keystore.location for this broker with kafka-configs, even if the path is the same.";
const ISSUER_ADVICE: &str = "List the chain with `keytool -list -v`. If clients need this issuer, renew it. If they do not, as with an old cross-signed root, remove it from the key store.";

pub(crate) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads_latest([REMAINING, LIFETIME]);
    rule(policy, "listener-certificate", judge).summary("A listener's certificate expires soon");
}

fn judge(policy: &Resources, round: &Round) -> Judged {
    let mut listeners = round.query(REMAINING).rows()?;
    listeners.sort_by(|a, b| a.value.total_cmp(&b.value));
    if round.gap(REMAINING).is_none() {
        // A listener that is gone shows no certificate, and that is no proof of a renewal.
        for alert in round.alerts() {
            if !listeners.iter().any(|row| row.labels == alert.labels) {
                round.withdraw(alert.labels);
            }
        }
    }

    let warning = policy.certificate_warning.as_secs_f64();
    let critical = policy.certificate_critical.as_secs_f64();
    for row in listeners.iter().filter(|row| row.value < warning) {
        let Some(lifetime) = round.query(LIFETIME).matching_all(&row.labels).answer().sum() else {
            round.undecided(&row.labels, "the lifetime of the certificate could not be read");
            continue;
        };
        // Programs begin to renew with a third of the lifetime left, and need some time for it.
        if row.value >= lifetime / 4.0 {
            continue;
        }
        // Clients may have another path to a root, so an issuer's expiry proves no outage.
        let is_critical = !is_issuer(row) && row.value < critical.min(lifetime / 6.0);
        let severity = if is_critical { Severity::Critical } else { Severity::Warning };
        let advice = if is_issuer(row) { ISSUER_ADVICE } else { ADVICE };
        round.report(
            Finding::new(summary(row)).labels(&row.labels).advice(advice).severity(severity),
        );
    }
    Ok(())
}

fn is_issuer(row: &Row) -> bool {
    row.label("certificate") == "issuer"
}

fn summary(row: &Row) -> String {
    let (subject, effect) = if is_issuer(row) {
        ("An issuer's certificate in the chain", "clients that need it cannot connect")
    } else {
        ("The certificate", "clients cannot connect")
    };
    let listener = row.label("listener");
    let time = human::duration(Duration::from_secs(row.value.abs() as u64));
    if row.value > 0.0 {
        format!("{subject} of listener {listener} expires in {time}")
    } else {
        format!("{subject} of listener {listener} expired {time} ago, so {effect}")
    }
}
