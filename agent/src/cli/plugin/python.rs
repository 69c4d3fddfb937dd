//! Builds a Python project into a component, with componentize-py.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;

use crate::{cli::complain, config::toml_file, files, policy::limits};

pub(super) const PROJECT: &str = "pyproject.toml";
pub(super) const SDK: &str = "brokerguard_sdk";
const TOOL: &str = "componentize-py";
/// The SDK is written against the bindings that this version makes.
const TOOL_VERSION: &str = "0.25.";
const INSTALL: &str = "python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1";
/// This folder holds the entry module and the last component.
const WORK_DIR: &str = "target";
const ENTRY: &str = "brokerguard_entry";

#[derive(Deserialize)]
struct PyProject {
    project: ProjectTable,
}

#[derive(Deserialize)]
struct ProjectTable {
    name: String,
    version: String,
    #[serde(default)]
    description: String,
}

/// No two builds give the same bytes, and each takes long to compile, so the last one is kept.
pub(super) fn component(folder: &Path, rebuild: bool) -> anyhow::Result<Vec<u8>> {
    let folder = &fs::canonicalize(folder)?;
    let (PyProject { project }, _) = toml_file::load(&[folder.join(PROJECT)])?;
    let work = folder.join(WORK_DIR);
    let (built, stamp) = (work.join("policy.wasm"), work.join("sources.sha256"));
    let sources = files::digest(digests(folder).context("cannot read the sources")?.as_bytes());
    let is_current = built.exists() && files::read_text(&stamp).is_ok_and(|last| last == sources);
    if rebuild || !is_current {
        let mut command = Command::new(find_tool(folder)?);
        if folder.join(".venv").is_dir() {
            command.env("VIRTUAL_ENV", folder.join(".venv"));
        }
        let _ = fs::remove_file(&stamp);
        fs::create_dir_all(&work)
            .and_then(|()| fs::write(work.join(format!("{ENTRY}.py")), entry(&project)))
            .with_context(|| format!("cannot write to {}", work.display()))?;
        // The tool follows no link that leaves the project.
        let sdk = fs::canonicalize(folder.join(SDK)).ok();
        let shared_sdk = sdk.as_deref().and_then(Path::parent).filter(|above| above != folder);
        complain("building with componentize-py; this takes about a minute");
        let status = command
            .args(["--quiet", "--world", "policy", "--wit-path", &format!("{SDK}/policy.wit")])
            .args(["componentize", "--stub-wasi", "-p", ".", "-p", WORK_DIR])
            .args(shared_sdk.iter().flat_map(|above| ["-p".as_ref(), above.as_os_str()]))
            .args([ENTRY, "--output"])
            .arg(&built)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .status()?;
        ensure!(status.success(), "{TOOL} failed; its own message is above");
        fs::write(stamp, sources)?;
    }
    files::read(&built, limits::FILE_BYTES).with_context(|| built.display().to_string())
}

fn entry(ProjectTable { name, version, description }: &ProjectTable) -> String {
    // A JSON list of strings is Python too.
    let identity = serde_json::json!([name.replace('_', "-"), version, description]);
    let imports = format!("import policy\nfrom {SDK}.guest import world");
    format!("{imports}\n\nWitWorld = world(policy, *{identity})\n")
}

/// The project's own virtual environment comes before the `PATH`.
fn find_tool(folder: &Path) -> anyhow::Result<PathBuf> {
    let own = folder.join(".venv/bin").join(TOOL);
    let tool = if own.exists() { own } else { TOOL.into() };
    let fix = format!("in {}, run `{INSTALL}`", folder.display());
    let answer = Command::new(&tool).arg("--version").stdin(Stdio::null()).output();
    let answer = answer.map_err(|error| anyhow!("cannot run {TOOL}: {error}; {fix}"))?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let version = answer.split_whitespace().last().unwrap_or("unknown");
    if !version.starts_with(TOOL_VERSION) {
        bail!("{TOOL} has version {version}, not {TOOL_VERSION}x; {fix}");
    }
    Ok(tool)
}

/// Returns a line for each file that is likely to go into the component.
fn digests(folder: &Path) -> io::Result<String> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut lines = String::new();
    for entry in entries {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_left_out = name.starts_with('.')
            || name.starts_with("test_")
            || [WORK_DIR, "scenarios", "__pycache__"].contains(&&*name)
            || path.join("pyvenv.cfg").exists();
        if is_left_out {
            continue;
        } else if entry.file_type()?.is_dir() || name == SDK {
            lines += &format!("{name}/\n{}\n", digests(&path)?);
        } else if [".py", ".wit", ".json", PROJECT].iter().any(|end| name.ends_with(end)) {
            let digest = files::digest(&files::read(&path, limits::FILE_BYTES)?);
            lines += &format!("{name} {digest}\n");
        }
    }
    Ok(lines)
}
