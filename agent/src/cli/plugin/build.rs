use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;

use super::{inspect, python, subject};
use crate::{
    cli::{Output, complain},
    config::Config,
    files,
    policy::{Candidate, Manifest, Source, build::rust_component},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// The policy's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The file to write [default: DIR/NAME.wasm]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    // The rename would put a file in the place of a device such as /dev/null.
    if let Some(out) = options.out.as_ref().filter(|out| out.exists() && !out.is_file()) {
        bail!("{} is not a regular file; name the .wasm file to write", out.display());
    }
    let wasm = component(&options.dir, true)?;
    let (candidate, manifest) = check(&wasm)?;
    let warnings = inspect::warnings(&candidate, &manifest, &Config::default())?;
    warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));

    let (name, digest) = (&manifest.name, candidate.digest());
    let usual = options.dir.join(format!("{name}.wasm"));
    let out = options.out.as_ref().unwrap_or(&usual);
    files::replace(out, &wasm, 0o644).with_context(|| format!("cannot write {}", out.display()))?;
    let file = out.to_string_lossy();
    let report = json!({"name": name, "file": file, "bytes": wasm.len(), "digest": digest});
    let size = ByteSize(wasm.len() as u64);
    Ok(options.output.print(&report, |_| vec![format!("built {file} ({size}, {digest})")])?)
}

/// Unless `afresh`, a Python policy whose own files are unchanged is not built again.
pub(super) fn component(folder: &Path, afresh: bool) -> anyhow::Result<Vec<u8>> {
    if folder.join("Cargo.toml").exists() {
        Ok(rust_component(folder)?)
    } else if folder.join(python::PROJECT).exists() {
        python::component(folder, afresh)
    } else {
        bail!(
            "{} has no Cargo.toml or {}; name a policy's folder, or start one with `brokerguard plugin new NAME`",
            folder.display(),
            python::PROJECT
        )
    }
}

/// Loads it as the agent would.
pub(super) fn check(wasm: &[u8]) -> anyhow::Result<(Candidate, Manifest)> {
    let file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    fs::write(&file, wasm).context("cannot write a temporary file")?;
    let loaded = subject::loader().candidate(Source::File(file.path().into())).and_then(|it| {
        let manifest = it.describe(&Default::default())?;
        Ok((it, manifest))
    });
    loaded.context("the agent would refuse what was built")
}
