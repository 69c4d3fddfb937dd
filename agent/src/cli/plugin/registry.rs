//! Plugins in an OCI registry, in the layout that the CNCF gives to WebAssembly artifacts.

use std::{
    fs,
    io::Cursor,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use oci_client::{
    Client, Reference,
    client::{self, Certificate, CertificateEncoding, ClientConfig, ClientProtocol, ImageLayer},
    errors::OciDistributionError,
    manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest},
    secrets::RegistryAuth,
};
use serde_json::json;

use super::sign::read_plugin;
use crate::{
    cli::{Output, complain},
    config::Config,
    files, outbound,
    policy::{limits, signature},
    runtime,
    tls::Secret,
};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(in crate::cli) struct Push {
    /// The .wasm file
    file: PathBuf,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(in crate::cli) struct Pull {
    #[command(flatten)]
    place: Place,
    /// The file to write, or its folder [default: ./NAME.wasm]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
struct Place {
    /// Such as registry.example/team/hot-topics:1.2.0
    reference: String,
    /// The user to log in as
    #[arg(long, requires = "password_file")]
    user: Option<String>,
    /// A file with that user's password or token
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Use no TLS; this is the default for a loopback address without --ca-file
    #[arg(long, conflicts_with = "ca_file")]
    plain_http: bool,
}

struct Registry {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

pub(super) fn push(Push { file, place, output }: &Push) -> anyhow::Result<()> {
    let wasm = read_plugin(file)?;
    if signature::signers(&wasm).with_context(|| file.display().to_string())?.is_empty() {
        complain("warning: the plugin is not signed, so an agent with plugin_keys will refuse it");
    }
    let digest = files::digest(&wasm);
    let Registry { client, reference, auth } = place.open()?;
    let config = json!({"architecture": "wasm", "os": "wasip2", "layerDigests": [digest]});
    let config = client::Config::new(config.to_string(), CONFIG_TYPE.into(), None);
    let layers = [ImageLayer::new(wasm, LAYER_TYPE.into(), None)];
    let media_type = Some(OCI_IMAGE_MEDIA_TYPE.into());
    let manifest =
        OciImageManifest { media_type, ..OciImageManifest::build(&layers, &config, None) };
    runtime::block_on(client.push(&reference, &layers, config, &auth, Some(manifest)))?
        .map_err(explain)
        .with_context(|| format!("cannot push to {reference}"))?;
    let json = json!({"reference": reference.whole(), "digest": digest});
    Ok(output.print(&json, |_| vec![format!("pushed {reference} ({digest})")])?)
}

/// Nothing is written unless the file is whole, and the config's keys accept it.
pub(super) fn pull(Pull { place, out, output }: &Pull, config: &Config) -> anyhow::Result<()> {
    let registry = place.open()?;
    let reference = &registry.reference;
    let wasm = runtime::block_on(registry.download())?
        .with_context(|| format!("cannot pull {reference}"))?;
    let signers = signature::signers(&wasm)
        .and_then(|signers| signature::check_trust(&signers, &config.plugin_keys).map(|()| signers))
        .with_context(|| format!("{reference} is refused"))?;

    let name = format!("{}.wasm", reference.repository().rsplit('/').next().unwrap_or_default());
    let out = match out {
        Some(folder) if folder.is_dir() || folder.to_string_lossy().ends_with('/') => {
            folder.join(name)
        }
        Some(file) => file.clone(),
        None => name.into(),
    };
    let (file, digest) = (out.to_string_lossy(), files::digest(&wasm));
    // The rename would put a file in the place of a device such as /dev/null.
    ensure!(
        !out.exists() || out.is_file(),
        "{file} is not a regular file; name the .wasm file to write"
    );
    fs::create_dir_all(out.parent().unwrap_or(Path::new("")))
        .and_then(|()| files::replace(&out, &wasm, 0o644))
        .with_context(|| format!("cannot write {file}"))?;

    let signers = Vec::from_iter(signers.iter().map(ToString::to_string));
    let mut lines = vec![format!("pulled {reference} to {file} ({digest})")];
    lines.extend(signers.iter().map(|key| format!("signed by {key}")));
    lines.extend(signers.is_empty().then(|| "it is not signed".into()));
    let json = json!({"reference": reference.whole(), "file": file, "digest": digest, "signed_by": signers});
    Ok(output.print(&json, |_| lines)?)
}

impl Place {
    fn open(&self) -> anyhow::Result<Registry> {
        const FORM: &str =
            "write the reference as HOST/NAME:TAG in lower case, with no login in it";
        let text = self.reference.trim_start_matches("oci://");
        let reference: Reference = text.parse().map_err(|_| anyhow!(FORM))?;
        // The library would take a reference without a host for one of Docker Hub.
        ensure!(text.starts_with(&format!("{}/", reference.registry())), FORM);
        let url = outbound::web_url(&format!("https://{}", reference.registry())).context(FORM)?;
        let host = outbound::host(&url);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_plain = self.plain_http || (is_local && self.ca_file.is_none());

        let read = |file: &PathBuf| {
            files::read_text(file).with_context(|| format!("cannot read {}", file.display()))
        };
        let roots = self.ca_file.as_ref().map(read).transpose()?;
        let roots =
            roots.map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() });
        let auth = match self.user.as_ref().zip(self.password_file.as_ref()) {
            Some(_) if is_plain && !is_local => {
                bail!("a password must not be sent without TLS; leave out --plain-http")
            }
            Some((user, file)) => {
                RegistryAuth::Basic(user.clone(), Secret::read(file)?.reveal().into())
            }
            None => RegistryAuth::Anonymous,
        };
        // It fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = Client::try_from(ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: Vec::from_iter(roots),
            use_monolithic_push: true,
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT * 10),
            ..ClientConfig::default()
        });
        Ok(Registry { client: client.map_err(explain)?, reference, auth })
    }
}

impl Registry {
    async fn download(&self) -> anyhow::Result<Vec<u8>> {
        let Self { client, reference, auth } = self;
        let (manifest, _) = client.pull_image_manifest(reference, auth).await.map_err(explain)?;
        let is_wasm = |media_type: &str| media_type == LAYER_TYPE || media_type.ends_with("+wasm");
        let layer = match &manifest.layers[..] {
            [only] if is_wasm(&only.media_type) => only,
            _ => bail!("it is not a plugin; upload one with `brokerguard plugin push`"),
        };
        let size = u64::try_from(layer.size).ok().filter(|size| *size <= limits::FILE_BYTES);
        let size = size.with_context(|| {
            format!("it is larger than the limit of {} MiB", limits::FILE_BYTES >> 20)
        })?;
        // A registry that sends more than it has announced fails to write here. The library checks the digest.
        let mut wasm = vec![0; size as usize];
        client
            .pull_blob(reference, &*layer.digest, Cursor::new(&mut wasm[..]))
            .await
            .map_err(explain)?;
        ensure!(
            files::digest(&wasm) == layer.digest,
            "it has another size or digest than its manifest says; push it again"
        );
        Ok(wasm)
    }
}

fn explain(error: OciDistributionError) -> anyhow::Error {
    use OciDistributionError::*;
    let fix = match &error {
        UnauthorizedError { .. }
        | AuthenticationFailure(_)
        | ServerError { code: 401 | 403, .. } => {
            "give --user and --password-file of a user who may do this"
        }
        RequestError(_) => "check the host and the port, and --ca-file or --plain-http",
        DigestError(_) | IoError(_) => "the registry's copy is damaged, so push it again",
        _ => "check the name and the tag",
    };
    anyhow!("{}; {fix}", outbound::root_cause(&error))
}
