//! A real OCI registry, with TLS and a login.

use std::{path::PathBuf, process::Command};

use serde_json::json;

use crate::{Pki, Process, Scratch, free_port};

pub struct Registry {
    port: u16,
    _process: Process,
    folder: Scratch,
}

impl Registry {
    pub const PASSWORD: &str = "registry-secret";

    pub fn running() -> Self {
        let (folder, port) = (Scratch::new("registry"), free_port());
        let identity = Pki::broker();
        let password = folder.write("password", format!("{}\n", Self::PASSWORD));
        let mut htpasswd = Command::new("htpasswd");
        htpasswd.args(["-Bin", "team"]).stdin(std::fs::File::open(password).expect("the password"));
        let users = folder.write("users", htpasswd.output().expect("htpasswd").stdout);
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.join("data")}},
            "auth": {"htpasswd": {"realm": "lab", "path": users}},
            "http": {
                "addr": format!("127.0.0.1:{port}"),
                "tls": {"certificate": identity.cert_pem, "key": identity.key_pem},
            },
        });
        let mut command = Command::new("docker-registry");
        // JSON is YAML too.
        command.arg("serve").arg(folder.write("config.yml", config.to_string()));
        let process = Process::spawn(command, &folder.join("registry.log"));
        process.wait_for_log("listening on");
        Self { port, _process: process, folder }
    }

    pub fn reference(&self, name_and_tag: &str) -> String {
        format!("127.0.0.1:{}/{name_and_tag}", self.port)
    }

    /// What `plugin push` and `plugin pull` need besides the reference.
    pub fn options(&self) -> Vec<String> {
        let [ca, password] = [&Pki::shared().ca_pem, &self.folder.join("password")]
            .map(|it| it.display().to_string());
        ["--ca-file", &ca, "--user", "team", "--password-file", &password].map(String::from).into()
    }

    /// The file in which it keeps the content with this digest.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.folder.join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }
}
