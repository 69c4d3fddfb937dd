//! Folders that go away, even if the test is killed.

use std::{
    env, fs,
    ops::Deref,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use crate::progress;

/// Its input closes when this process ends. The pause lets our children die first.
const JANITOR: &str = r#"read -r _; sleep 0.5; rm -rf "$0""#;

static ROOT: LazyLock<Root> = LazyLock::new(Root::new);

struct Root {
    path: PathBuf,
    janitor: Option<Child>,
}

impl Root {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("brokerguard-lab-").tempdir();
        let path = folder.expect("a temporary folder").keep();
        if env::var_os("BROKERGUARD_LAB_KEEP").is_some() {
            progress(format_args!("keeping {}", path.display()));
            return Self { path, janitor: None };
        }
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR]).arg(&path).process_group(0);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { path, janitor: Some(janitor.spawn().expect("sh")) }
    }
}

pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(name: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let path = ROOT.path.join(format!("{name}-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).expect("a scratch folder");
        Self(path)
    }

    /// Holds every scratch folder of this process.
    pub(crate) fn root() -> &'static Path {
        &ROOT.path
    }

    /// Creates or replaces a file in one step. Only its owner can read it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(self))?;
            let file = tempfile::NamedTempFile::new_in(&self.0)?;
            fs::write(&file, contents)?;
            file.persist(&path).map_err(std::io::Error::from)
        };
        write().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        path
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if ROOT.janitor.is_some() {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}
