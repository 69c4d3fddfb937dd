use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;

use super::{inspect, load, python};
use crate::{
    cli::{Output, complain},
    config::Config,
    files,
    policy::{CompiledPolicy, Manifest, Source, build::rust_component},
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
    let (compiled, manifest) = check(&wasm)?;
    for warning in inspect::warnings(&compiled, &manifest, &Config::default())? {
        complain(&format!("warning: {warning}"));
    }

    let (name, digest) = (&manifest.name, &compiled.digest);
    let out = &options.out.clone().unwrap_or(options.dir.join(format!("{name}.wasm")));
    files::replace(out, &wasm, 0o644).with_context(|| format!("cannot write {}", out.display()))?;
    let file = out.to_string_lossy();
    let json = json!({"name": name, "file": file, "bytes": wasm.len(), "digest": digest});
    let size = ByteSize(wasm.len() as u64);
    Ok(options.output.print(&json, |_| vec![format!("built {file} ({size}, {digest})")])?)
}

/// Unless `rebuild` is set, a Python policy whose own files are unchanged is not built again.
pub(super) fn component(folder: &Path, rebuild: bool) -> anyhow::Result<Vec<u8>> {
    if folder.join("Cargo.toml").exists() {
        Ok(rust_component(folder)?)
    } else if folder.join(python::PROJECT).exists() {
        python::component(folder, rebuild)
    } else {
        bail!(
            "{} has no Cargo.toml or {}; name a policy's folder, or start one with `brokerguard plugin new NAME`",
            folder.display(),
            python::PROJECT
        )
    }
}

/// Loads the component as the agent would.
pub(super) fn check(wasm: &[u8]) -> anyhow::Result<(CompiledPolicy, Manifest)> {
    const REFUSED: &str = "the agent would refuse the plugin that was built";
    let file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    fs::write(&file, wasm).context("cannot write a temporary file")?;
    let compiled = load::loader().compile(Source::File(file.path().into())).context(REFUSED)?;
    let manifest = compiled.describe(&Default::default(), &[]).context(REFUSED)?;
    Ok((compiled, manifest))
}
