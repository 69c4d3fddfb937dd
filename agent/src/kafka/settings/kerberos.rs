//! The options of Java's `Krb5LoginModule`, and the service name.

use std::{collections::BTreeSet, path::PathBuf};

use itertools::Itertools;

use super::{
    LoginFiles, Properties,
    error::{PropertiesError, Result, ValueError},
    jaas::Jaas,
    keytab,
    login::Module,
    login_files::without_scheme,
};
use crate::{
    files,
    kafka::{error::quote, sasl::Kerberos},
};

const SERVICE: &str = "sasl.kerberos.service.name";
const PRINCIPALS_SHOWN: usize = 3;

pub(super) fn read(file: &Properties, module: &Module, files: &LoginFiles) -> Result<Kerberos> {
    let written = module.required("principal");
    let keytab = match keytab_path(file, &module.jaas) {
        Some(path) => path,
        None if module.is_missing() => return Err(module.error(ValueError::NoJaas)),
        None => return Err(module.error(ValueError::NoKeytab)),
    };
    let written = written?;
    let service = service(&file.resolved(&[SERVICE])?, &module.jaas)?;
    let bytes = files::read(&keytab, files::SMALL);
    let bytes = bytes.map_err(|cause| PropertiesError::Keytab { path: keytab.clone(), cause })?;
    let Some(held) = keytab::principals(&bytes) else {
        return Err(module.error(ValueError::NotAKeytab(keytab)));
    };
    let Some(principal) = spelling(written.trim(), &held) else {
        let shown = held.iter().take(PRINCIPALS_SHOWN).map(|each| quote(each)).join(", ");
        let held = if held.is_empty() { "none".into() } else { shown };
        let principal = quote(&written);
        return Err(module.error(ValueError::NotInKeytab { keytab, principal, held }));
    };
    let (keytab_digest, krb5_file) = (files::digest(&bytes), files.krb5_or_default());
    Ok(Kerberos { principal, keytab, keytab_digest, service, krb5_file })
}

pub(super) fn keytab_path(file: &Properties, jaas: &Jaas) -> Option<PathBuf> {
    Some(file.resolve(without_scheme(jaas.options.get("keyTab")?)))
}

fn service(properties: &Properties, jaas: &Jaas) -> Result<String> {
    match (properties.get(SERVICE), jaas.options.get("serviceName").map(String::as_str)) {
        (Some(one), Some(other)) if one != other => {
            Err(properties.error(SERVICE, ValueError::TwoServiceNames(quote(other))))
        }
        (Some(name), _) | (_, Some(name)) if name.contains(['/', '@', '"', '\'']) => {
            Err(properties.error(SERVICE, ValueError::NotAServiceName))
        }
        (Some(name), _) | (_, Some(name)) => Ok(name.into()),
        (None, None) => Err(properties.error(SERVICE, ValueError::NoServiceName)),
    }
}

/// Java finds a key whatever the case of its principal, but the library needs the keytab's spelling.
fn spelling(written: &str, held: &BTreeSet<String>) -> Option<String> {
    let fits = |each: &&String| {
        let name = each.rsplit_once('@').map_or(each.as_str(), |(name, _)| name);
        each.eq_ignore_ascii_case(written) || name.eq_ignore_ascii_case(written)
    };
    match Vec::from_iter(held.iter().filter(fits))[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(written.into()),
    }
}
