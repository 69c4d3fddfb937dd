//! Where a path in the config leads.

use std::{
    env,
    path::{self, Path, PathBuf},
};

const CREDENTIALS: &str = "CREDENTIALS_DIRECTORY";
/// systemd sets the variable only for the service. Other commands look where it keeps them for it.
const SERVICE_CREDENTIALS: &str = "/run/credentials/brokerguard.service";

/// A relative path starts at the folder of the file that holds it, or among systemd's credentials.
pub(super) fn resolve(written: &str, holder: &Path) -> PathBuf {
    let path = match credential(written) {
        Some(name) => {
            let folder = env::var_os(CREDENTIALS).filter(|folder| !folder.is_empty());
            PathBuf::from(folder.unwrap_or(SERVICE_CREDENTIALS.into())).join(name)
        }
        None => holder.parent().unwrap_or(Path::new("")).join(written),
    };
    path::absolute(&path).unwrap_or(path)
}

fn credential(written: &str) -> Option<&str> {
    let (first, name) = written.split_once('/')?;
    let is_variable =
        [format!("${CREDENTIALS}"), format!("${{{CREDENTIALS}}}")].contains(&first.into());
    is_variable.then(|| name.trim_start_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_variable_at_the_start_names_a_credential() {
        for written in
            ["$CREDENTIALS_DIRECTORY/a", "${CREDENTIALS_DIRECTORY}/a", "$CREDENTIALS_DIRECTORY//a"]
        {
            assert_eq!(credential(written), Some("a"));
        }
        for written in ["$CREDENTIALS_DIRECTORY2/a", "b/$CREDENTIALS_DIRECTORY/a", "$HOME/a"] {
            assert_eq!(resolve(written, "/etc/x.toml".as_ref()), Path::new("/etc").join(written));
        }
    }
}
