//! MIT's KDC on loopback. Its `krb5.conf` turns every DNS lookup off.

use std::{env, fs, path::PathBuf, process::Command};

use brokerguard_lab::{Process, Scratch, free_port, run, wait_for};

pub(super) const REALM: &str = "LAB.TEST";

pub(super) struct Kdc {
    pub process: Process,
    pub krb5_file: PathBuf,
    pub folder: Scratch,
}

impl Kdc {
    pub(super) fn start() -> Self {
        let (folder, port) = (Scratch::new("kdc"), free_port());
        let krb5_file = folder.write("krb5.conf", krb5_conf(port));
        let home = folder.display();
        let settings = format!(
            "[kdcdefaults]\nkdc_listen = \"\"\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [realms]\n{REALM} = {{\ndatabase_name = {home}/principals\n\
             key_stash_file = {home}/stash\n}}\n[logging]\nkdc = STDERR\n"
        );
        folder.write("kdc.conf", settings);
        run(tool(&folder, "kdb5_util").args(["create", "-s", "-P", "master"]));
        let mut command = tool(&folder, "krb5kdc");
        command.arg("-n");
        let process = Process::spawn(command, &folder.join("kdc.log"));
        process.wait_for_log("commencing operation");
        Self { process, krb5_file, folder }
    }

    /// `options` are those of kadmin's `addprinc`.
    pub(super) fn add(&self, principal: &str, options: &str) {
        self.administer(&format!("addprinc -randkey {options} {principal}"));
    }

    /// Gives the principal a new key, and replaces the keytab in one step.
    pub(super) fn export(&self, principal: &str, file_name: &str) -> PathBuf {
        let (draft, keytab) = (self.folder.join("draft.keytab"), self.folder.join(file_name));
        self.administer(&format!("ktadd -k {} {principal}", draft.display()));
        fs::rename(draft, &keytab).unwrap();
        keytab
    }

    pub(super) fn administer(&self, command: &str) {
        run(tool(&self.folder, "kadmin.local").args(command.split_whitespace()));
    }

    pub(super) fn wait_for_another_login(&self, principal: &str) {
        let words = format!("{principal}@{REALM} for krbtgt/");
        let logins = || {
            let is_login = |line: &&str| line.contains("ISSUE") && line.contains(&words);
            self.process.log().lines().filter(is_login).count()
        };
        let before = logins();
        wait_for("another login at the KDC", || logins() > before);
    }
}

pub(super) fn krb5_conf(port: u16) -> String {
    format!(
        "[libdefaults]\n  default_realm = {REALM}\n  udp_preference_limit = 1\n  rdns = false\n  \
         dns_lookup_kdc = false\n  dns_lookup_realm = false\n  dns_uri_lookup = false\n  \
         dns_canonicalize_hostname = false\n\
         [realms]\n  {REALM} = {{\n    kdc = 127.0.0.1:{port}\n  }}\n"
    )
}

fn tool(folder: &Scratch, name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()));
    command.env("KRB5_CONFIG", folder.join("krb5.conf"));
    command.env("KRB5_KDC_PROFILE", folder.join("kdc.conf"));
    command
}
