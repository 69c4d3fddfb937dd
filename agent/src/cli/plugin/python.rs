//! From a Python project to a component, by way of componentize-py.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use crate::{cli::complain, config::toml_file, files, policy::limits};

pub(super) const PROJECT: &str = "pyproject.toml";
pub(super) const SDK: &str = "brokerguard_sdk";
const TOOL: &str = "componentize-py";
/// The SDK is written against the bindings that this series makes.
const SERIES: &str = "0.25.";
const INSTALL: &str = "python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1";
/// Holds the entry module and the last component.
const WORK: &str = "target";
const ENTRY: &str = "brokerguard_entry";

#[derive(Deserialize)]
struct PyProject {
    project: Identity,
}

#[derive(Deserialize)]
struct Identity {
    name: String,
    version: String,
    #[serde(default)]
    description: String,
}

/// No two builds give the same bytes, and each takes long to compile, so the last one is kept.
pub(super) fn component(folder: &Path, afresh: bool) -> anyhow::Result<Vec<u8>> {
    let folder = &fs::canonicalize(folder)?;
    let (PyProject { project }, _) = toml_file::load(&[folder.join(PROJECT)])?;
    let work = folder.join(WORK);
    let (built, stamp) = (work.join("policy.wasm"), work.join("sources.sha256"));
    let sources = files::digest(digests(folder).context("cannot read the sources")?.as_bytes());
    if afresh || !built.exists() || fs::read_to_string(&stamp).ok().as_ref() != Some(&sources) {
        let tool = find_tool(folder)?;
        let _ = fs::remove_file(&stamp);
        fs::create_dir_all(&work)
            .and_then(|()| fs::write(work.join(format!("{ENTRY}.py")), entry(&project)))
            .with_context(|| format!("cannot write to {}", work.display()))?;
        complain("building with componentize-py; with compiling, this takes about a minute");
        let status = Command::new(tool)
            .args(["--quiet", "--world", "policy", "--wit-path", &format!("{SDK}/policy.wit")])
            .args(["componentize", "--stub-wasi", "-p", ".", "-p", WORK, ENTRY, "--output"])
            .arg(&built)
            .envs(Some(("VIRTUAL_ENV", folder.join(".venv"))).filter(|(_, venv)| venv.is_dir()))
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .status()?;
        ensure!(status.success(), "{TOOL} failed; its own message is above");
        fs::write(stamp, sources)?;
    }
    files::read(&built, limits::FILE_BYTES).with_context(|| built.display().to_string())
}

fn entry(Identity { name, version, description }: &Identity) -> String {
    // A JSON list of strings is Python too.
    let identity = serde_json::json!([name.replace('_', "-"), version, description]);
    format!(
        "import policy\nfrom {SDK}.guest import world\n\nWitWorld = world(policy, *{identity})\n"
    )
}

/// The project's own virtual environment comes before the `PATH`.
fn find_tool(folder: &Path) -> anyhow::Result<PathBuf> {
    let own = folder.join(".venv/bin").join(TOOL);
    let tool = if own.exists() { own } else { TOOL.into() };
    let fix = format!("in {}, run `{INSTALL}`", folder.display());
    let answer = match Command::new(&tool).arg("--version").stdin(Stdio::null()).output() {
        Ok(answer) => String::from_utf8_lossy(&answer.stdout).into_owned(),
        Err(error) => bail!("cannot run {TOOL}: {error}; {fix}"),
    };
    let version = answer.split_whitespace().last().unwrap_or("unknown");
    ensure!(version.starts_with(SERIES), "{TOOL} has version {version}, not {SERIES}x; {fix}");
    Ok(tool)
}

/// A line for each file that is likely to go into the component.
fn digests(folder: &Path) -> io::Result<String> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut lines = String::new();
    for entry in entries {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_left_out = name.starts_with('.')
            || name.starts_with("test_")
            || [WORK, "scenarios", "__pycache__"].contains(&&*name)
            || path.join("pyvenv.cfg").exists();
        if is_left_out {
            continue;
        } else if entry.file_type()?.is_dir() {
            lines += &format!("{name}/\n{}\n", digests(&path)?);
        } else if [".py", ".wit", ".json", PROJECT].iter().any(|end| name.ends_with(end)) {
            lines +=
                &format!("{name} {}\n", files::digest(&files::read(&path, limits::FILE_BYTES)?));
        }
    }
    Ok(lines)
}
