use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::signature::Ed25519KeyPair;
use clap::Args;
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::json;

use crate::{
    cli::Output,
    files,
    policy::{limits, signature},
};

#[derive(Args)]
pub(in crate::cli) struct Keygen {
    /// Where to write the private key
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(in crate::cli) struct Sign {
    /// The .wasm file, which is changed in place
    file: PathBuf,
    /// A private Ed25519 key, from `plugin keygen` or `openssl genpkey -algorithm ed25519`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(super) fn keygen(Keygen { file, output }: &Keygen) -> anyhow::Result<()> {
    let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
    let shown = file.display();
    ensure!(!file.exists(), "{shown} exists, and may be a key in use; choose another name");
    let created = File::options().write(true).create_new(true).mode(0o600).open(file);
    created
        .and_then(|mut it| it.write_all(pem.as_bytes()))
        .with_context(|| format!("cannot write {shown}"))?;
    let key = signature::public_key(&private_key(file)?).to_string();
    let lines = vec![
        format!(
            "The private key is in {shown}. Keep it off the brokers, and add this to their config:"
        ),
        format!("plugin_keys = [\"{key}\"]"),
    ];
    Ok(output.print(&json!({"file": file.to_string_lossy(), "public_key": key}), |_| lines)?)
}

pub(super) fn sign(Sign { file, key, output }: &Sign) -> anyhow::Result<()> {
    let (pair, shown) = (private_key(key)?, file.to_string_lossy());
    let signed = signature::sign(&read_plugin(file)?, &pair).with_context(|| shown.to_string())?;
    let mode = fs::metadata(file)?.permissions().mode();
    files::replace(&fs::canonicalize(file)?, &signed, mode)
        .with_context(|| format!("cannot write {shown}"))?;
    let (digest, key) = (files::digest(&signed), signature::public_key(&pair).to_string());
    let json = json!({"file": shown, "digest": digest, "public_key": key});
    Ok(output.print(&json, |_| vec![format!("signed {shown} ({digest}) with {key}")])?)
}

pub(super) fn read_plugin(file: &Path) -> anyhow::Result<Vec<u8>> {
    let wasm = files::read(file, limits::FILE_BYTES)
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(
        wasmparser::Parser::is_component(&wasm),
        "{} is not a plugin; build one with `brokerguard plugin build`",
        file.display()
    );
    Ok(wasm)
}

/// The error quotes nothing of the file.
fn private_key(file: &Path) -> anyhow::Result<Ed25519KeyPair> {
    let text = files::read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    let der = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).ok();
    der.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()).ok_or_else(|| {
        anyhow!(
            "{} is not a private Ed25519 key in PEM without a password; make one with `brokerguard plugin keygen`",
            file.display()
        )
    })
}
