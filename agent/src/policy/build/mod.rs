//! Builds a Rust crate into a component, with cargo.

mod javascript;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::limits;
use crate::files;

const TARGET: &str = "wasm32-unknown-unknown";
/// Names a folder with a `cargo` and a `rustc` that have the target, if the usual ones lack it.
const TOOLCHAIN_VARIABLE: &str = "BROKERGUARD_WASM_TOOLCHAIN";

/// These are passed on the command line, so that a crate needs no profile of its own.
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
    #[error("cannot run {0}: {1}; install Rust from https://rustup.rs")]
    NoTool(PathBuf, io::Error),
    #[error("Rust has no {TARGET} target; install it with `rustup target add {TARGET}`")]
    NoTarget,
    #[error("{0} failed; its own message is above")]
    Failed(PathBuf),
    #[error("the crate made no .wasm file; set lib.crate-type = [\"cdylib\"] in Cargo.toml")]
    NoModule,
    #[error("cannot understand what `cargo metadata` printed: {0}")]
    Metadata(serde_json::Error),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot turn the module into a component: {0}")]
    Encode(String),
}

/// Builds the crate in `folder`. Cargo's progress and errors go to standard error.
pub fn rust_component(folder: &Path) -> Result<Vec<u8>, Error> {
    let manifest = folder.join("Cargo.toml");
    let manifest = fs::canonicalize(&manifest).map_err(|it| Error::Unreadable(manifest, it))?;
    let folder = manifest.parent().unwrap_or(folder);
    let arguments = ["--print", "target-libdir", "--target", TARGET];
    let libraries = output(command("rustc", folder).args(arguments))?;
    if !Path::new(libraries.trim_end()).is_dir() {
        return Err(Error::NoTarget);
    }
    let flags = remap_flags(folder)?.join("\x1f");
    let target_dir = target_dir(folder, &manifest)?;
    let mut cargo = command("cargo", folder);
    cargo
        .args(["build", "--lib", "--target", TARGET, "--profile", "plugin"])
        .args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")))
        .arg("--message-format=json-render-diagnostics")
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir);
    let path = output(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["manifest_path"].as_str() == manifest.to_str())
        .flat_map(|message| Vec::<PathBuf>::deserialize(&message["filenames"]).unwrap_or_default())
        .find(|path| path.extension().is_some_and(|extension| extension == "wasm"))
        .ok_or(Error::NoModule)?;
    let module =
        files::read(&path, limits::FILE_BYTES).map_err(|it| Error::Unreadable(path, it))?;
    encode(&module).map_err(|error| Error::Encode(format!("{error:#}")))
}

fn encode(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    let (module, stand_ins) = javascript::remove(module)?;
    let mut encoder = wit_component::ComponentEncoder::default().module(&module)?;
    for (name, stand_in) in stand_ins {
        encoder = encoder.adapter(&name, &stand_in)?;
    }
    encoder.validate(true).encode()
}

/// What `cargo metadata` says of a workspace.
#[derive(Deserialize)]
struct Workspace {
    workspace_root: PathBuf,
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    crate_types: Vec<String>,
}

/// Cargo names a module after its library alone, and confuses different copies of the SDK. So a
/// crate whose target folder other crates may write to gets a folder of its own inside it.
fn target_dir(folder: &Path, manifest: &Path) -> Result<PathBuf, Error> {
    let arguments = ["metadata", "--no-deps", "--format-version", "1"];
    let json = output(command("cargo", folder).args(arguments))?;
    let workspace: Workspace = serde_json::from_str(&json).map_err(Error::Metadata)?;
    let targets = workspace.packages.iter().flat_map(|package| &package.targets);
    let modules = targets.filter(|target| target.crate_types.iter().any(|kind| kind == "cdylib"));
    let names_differ = modules.map(|module| &module.name).all_unique();
    if names_differ && workspace.target_directory.starts_with(&workspace.workspace_root) {
        return Ok(workspace.target_directory.clone());
    }
    let digest = files::digest(manifest.as_os_str().as_encoded_bytes());
    let hex = digest.trim_start_matches("sha256:");
    Ok(workspace.target_directory.join("brokerguard").join(&hex[..16]))
}

/// Panic messages hold the paths of sources, which would reveal details of the machine that built them.
fn remap_flags(folder: &Path) -> Result<Vec<String>, Error> {
    let sysroot = output(command("rustc", folder).args(["--print", "sysroot"]))?;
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

fn command(tool: &str, folder: &Path) -> Command {
    let toolchain = PathBuf::from(env::var_os(TOOLCHAIN_VARIABLE).unwrap_or_default());
    let mut command = Command::new(toolchain.join(tool));
    if !toolchain.as_os_str().is_empty() {
        command.env("RUSTC", toolchain.join("rustc"));
    }
    command.current_dir(folder).stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}

fn output(command: &mut Command) -> Result<String, Error> {
    let tool = PathBuf::from(Path::new(command.get_program()).file_name().unwrap_or_default());
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(_) => Err(Error::Failed(tool)),
        Err(error) => Err(Error::NoTool(tool, error)),
    }
}
