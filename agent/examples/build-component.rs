//! Builds the crate in one folder into one component file, for `scripts/build-plugins`.

use std::{env, fs, path::PathBuf};

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder, out] = &arguments[..] else { bail!("usage: build-component FOLDER FILE") };
    Ok(fs::write(out, brokerguard::policy::build::rust_component(folder)?)?)
}
