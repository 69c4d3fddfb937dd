//! From a Rust crate to a component, by way of cargo.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

pub const TARGET: &str = "wasm32-unknown-unknown";
/// Names a folder with a `cargo` and a `rustc` that have the target, if the usual ones lack it.
pub const TOOLCHAIN_VARIABLE: &str = "BROKERGUARD_WASM_TOOLCHAIN";

/// Passed on the command line, so that a crate needs no profile of its own.
const PROFILE: [&str; 6] = [
    "inherits='release'",
    "opt-level='s'",
    "lto=true",
    "codegen-units=1",
    "panic='abort'",
    "strip=true",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} has no Cargo.toml; name the folder of a policy's crate")]
    NoCrate(PathBuf),
    #[error("cannot run {0}: {1}; install Rust from https://rustup.rs")]
    NoTool(&'static str, io::Error),
    #[error("Rust has no {TARGET} target; install it with `rustup target add {TARGET}`")]
    NoTarget,
    #[error("{0} failed; its own message is above")]
    Failed(&'static str),
    #[error(
        "the crate made no .wasm file; put crate-type = [\"cdylib\"] under [lib] in Cargo.toml"
    )]
    NoModule,
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot make a component of it: {0}")]
    Encode(String),
}

/// Builds the crate in `folder`. Cargo's progress and errors go to standard error.
pub fn rust_component(folder: &Path) -> Result<Vec<u8>, Error> {
    let manifest = fs::canonicalize(folder.join("Cargo.toml"));
    let manifest = manifest.map_err(|_| Error::NoCrate(folder.into()))?;
    let folder = manifest.parent().unwrap_or(folder);
    let libraries = output("rustc", folder, |rustc| {
        rustc.args(["--print", "target-libdir", "--target", TARGET])
    })?;
    if !Path::new(libraries.trim_end()).is_dir() {
        return Err(Error::NoTarget);
    }
    let flags = remap_flags(folder)?.join("\x1f");
    let messages = output("cargo", folder, |cargo| {
        cargo
            .args(["build", "--lib", "--target", TARGET, "--profile", "plugin"])
            .args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")))
            .arg("--message-format=json-render-diagnostics")
            .env("CARGO_ENCODED_RUSTFLAGS", flags)
    })?;
    let module = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["manifest_path"].as_str() == manifest.to_str())
        .filter_map(|message| {
            serde_json::from_value::<Vec<PathBuf>>(message["filenames"].clone()).ok()
        })
        .flatten()
        .find(|path| path.extension().is_some_and(|extension| extension == "wasm"))
        .ok_or(Error::NoModule)?;
    component(&fs::read(&module).map_err(|error| Error::Unreadable(module, error))?)
}

/// Wraps a core module that was built against the WIT.
pub fn component(module: &[u8]) -> Result<Vec<u8>, Error> {
    wit_component::ComponentEncoder::default()
        .module(module)
        .and_then(|encoder| encoder.validate(true).encode())
        .map_err(|error| Error::Encode(format!("{error:#}")))
}

/// Panic messages hold the paths of sources, which would tell of the machine that built them.
fn remap_flags(folder: &Path) -> Result<Vec<String>, Error> {
    let sysroot = output("rustc", folder, |rustc| rustc.args(["--print", "sysroot"]))?;
    let home = env::home_dir().unwrap_or_default();
    let cargo_home = env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    let mut registries: Vec<_> = registries.map(|entry| (entry.path(), "crates")).collect();
    registries.sort();
    // Of two that match, the later wins.
    let folders = [(home, "home"), (cargo_home, "cargo"), (sysroot.trim_end().into(), "rust")];
    let named = folders.into_iter().chain(registries).filter(|(path, _)| path.parent().is_some());
    Ok(named.map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display())).collect())
}

fn output(
    tool: &'static str,
    folder: &Path,
    arguments: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<String, Error> {
    let toolchain =
        env::var_os(TOOLCHAIN_VARIABLE).filter(|bin| !bin.is_empty()).map(PathBuf::from);
    let mut command = Command::new(toolchain.clone().unwrap_or_default().join(tool));
    if let Some(bin) = toolchain {
        command.env("RUSTC", bin.join("rustc"));
    }
    let output =
        arguments(command.current_dir(folder).stdin(Stdio::null()).stderr(Stdio::inherit()))
            .output()
            .map_err(|error| Error::NoTool(tool, error))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(Error::Failed(tool)),
    }
}
