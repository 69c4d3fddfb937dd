//! Stores as keytool and OpenSSL write them. Each is proven by a handshake with a JVM.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use brokerguard::tls::{self, Fault, Identity, Secret, Store};
use brokerguard_jmx::{Failure, Session};
use brokerguard_lab::{JmxPort, JmxSetup, Pki, STORE_PASSWORD, Scratch, StandIn, java, run};

use super::{GUARDED, ONLY_TLS_1_2, options_with, pem};

/// A folder that holds the shared authority and the agent's identity, in which tools run.
struct Bench(Scratch);

impl Bench {
    fn new() -> Self {
        let folder = Scratch::new("stores");
        let agent = Pki::agent();
        for (name, from) in [
            ("ca.pem", &Pki::shared().ca_pem),
            ("agent.pem", &agent.cert_pem),
            ("agent.key", &agent.key_pem),
            ("agent.p12", &agent.keystore_p12),
        ] {
            fs::copy(from, folder.join(name)).unwrap();
        }
        Self(folder)
    }

    fn openssl(&self, arguments: &str) {
        self.run(Command::new("openssl"), arguments);
    }

    fn keytool(&self, arguments: &str) {
        self.run(java::tool("keytool"), &format!("{arguments} -noprompt"));
    }

    /// `SECRET` stands for the usual password.
    fn run(&self, mut tool: Command, arguments: &str) {
        let arguments = arguments.replace("SECRET", STORE_PASSWORD);
        run(tool.current_dir(&*self.0).env("LC_ALL", "C.UTF-8").args(arguments.split_whitespace()));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn store(&self, name: &str) -> Store {
        open(&self.path(name), STORE_PASSWORD)
    }
}

fn open(path: &Path, password: &str) -> Store {
    Store::read(path, Some(Secret::new(password))).unwrap()
}

#[track_caller]
fn assert_gets_in(jvm: &StandIn, trusted: &Store, certificates: &Store, key: &Store) {
    let identity = Identity::new(certificates, key).unwrap();
    let session = Session::connect(&options_with(jvm, trusted, Some(identity))).unwrap();
    assert!(session.authentication().certificate);
}

#[track_caller]
fn assert_wrong_password<T>(result: Result<T, tls::Error>, file: &Path) {
    let error = result.err().expect("a failure");
    assert!(matches!(error.fault, Fault::WrongPassword), "{error}");
    assert_eq!(error.path, file);
    assert!(!format!("{error} {error:?}").contains("guess"));
}

#[test]
fn keys_from_openssl_get_in_and_refuse_a_wrong_password() {
    let bench = Bench::new();
    let authority = bench.store("ca.pem");
    let certificate = bench.store("agent.pem");
    bench.openssl("ec -in agent.key -out sec1.key");
    assert_gets_in(&GUARDED, &authority, &certificate, &bench.store("sec1.key"));

    let encrypt = "pkcs8 -topk8 -in agent.key";
    let export = "pkcs12 -export -in agent.pem -inkey agent.key -certfile ca.pem";
    for recipe in [
        encrypt.to_owned(),
        format!("{encrypt} -v2 aes-128-cbc -v2prf hmacWithSHA1"),
        format!("{encrypt} -v2 des3"),
        format!("{encrypt} -scrypt -scrypt_N 1024"),
        format!("{encrypt} -v1 PBE-SHA1-3DES"),
        export.to_owned(),
        format!("{export} -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1"),
        format!("{export} -keypbe PBE-SHA1-3DES -certpbe NONE -macalg sha512"),
    ] {
        println!("{recipe}");
        bench.openssl(&format!("{recipe} -passout pass:SECRET -out made"));
        assert_gets_in(&GUARDED, &authority, &certificate, &bench.store("made"));
        let made = bench.path("made");
        assert_wrong_password(Identity::new(&certificate, &open(&made, "guess")), &made);
    }

    bench.openssl(&format!("{export} -passout pass: -out open.p12"));
    let unprotected = pem(&bench.path("open.p12"));
    assert_gets_in(&GUARDED, &authority, &unprotected, &unprotected);
}

#[test]
fn authorities_are_read_in_every_form() {
    let bench = Bench::new();
    bench.openssl("x509 -in ca.pem -outform der -out ca.der");
    bench.openssl("pkcs12 -export -nokeys -in ca.pem -passout pass:SECRET -out openssl.p12");
    bench.keytool("-importcert -file ca.pem -keystore pkcs12-named.jks -storepass SECRET");
    bench.keytool("-importcert -file ca.pem -keystore real.jks -storetype JKS -storepass SECRET");
    bench.keytool("-importcert -file ca.pem -keystore ca.jceks -storetype JCEKS -storepass SECRET");
    bench.openssl("x509 -in ca.pem -addtrust serverAuth -trustout -out trusted.pem");
    let text = fs::read_to_string(bench.path("ca.pem")).unwrap();
    bench.0.write("one-line.pem", text.replace('\n', " "));
    bench.0.write("windows.pem", format!("\u{feff}a comment\n{text}").replace('\n', "\r\n"));

    let agent = bench.store("agent.p12");
    for file in [
        "ca.der",
        "openssl.p12",
        "pkcs12-named.jks",
        "real.jks",
        "one-line.pem",
        "windows.pem",
        "ca.jceks",
        "trusted.pem",
    ] {
        assert_gets_in(&GUARDED, &bench.store(file), &agent, &agent);
    }
    assert_gets_in(&GUARDED, &pem(&bench.path("real.jks")), &agent, &agent);
    for file in ["openssl.p12", "pkcs12-named.jks", "real.jks"].map(|name| bench.path(name)) {
        assert_wrong_password(open(&file, "guess").certificates(), &file);
    }
}

#[test]
fn a_store_may_have_any_password_and_a_jks_key_one_of_its_own() {
    let bench = Bench::new();
    let authority = bench.store("ca.pem");
    bench.keytool(
        "-importkeystore -srckeystore agent.p12 -srcstorepass SECRET -srcalias agent \
         -destkeystore agent.jks -deststoretype JKS -deststorepass pässwörd€ -destkeypass its-own",
    );
    bench.openssl(
        "pkcs12 -export -in agent.pem -inkey agent.key -passout pass:pässwörd€ -out utf8.p12",
    );
    let jks = bench.path("agent.jks");
    let keyed = |password| open(&jks, "pässwörd€").with_key_password(Some(Secret::new(password)));
    for store in [keyed("its-own"), open(&bench.path("utf8.p12"), "pässwörd€")] {
        assert_gets_in(&GUARDED, &authority, &store, &store);
    }
    for store in [keyed("guess"), open(&jks, "guess")] {
        assert_wrong_password(Identity::new(&store, &store), &jks);
    }
}

/// Both sides present the same self-signed certificate and trust only it, as many guides have it.
fn assert_trusts_itself(bench: &Bench, file: &str, jvm_flags: &[&str]) {
    let path = bench.path(file);
    let stores =
        ["keyStore", "trustStore"].map(|key| format!("-Djavax.net.ssl.{key}={}", path.display()));
    let flags = [&[&*stores[0], &*stores[1]], jvm_flags].concat();
    let jvm = StandIn::on(JmxPort::new(JmxSetup::default()), &flags);
    let store = bench.store(file);
    assert_gets_in(&jvm, &store, &store, &store);
}

#[test]
fn self_signed_stores_from_keytool_work_on_both_sides() {
    let bench = Bench::new();
    for (file, kind) in [
        ("rsa.jks", "-keyalg RSA -keysize 2048 -storetype JKS"),
        ("ec.jks", "-keyalg EC -storetype JKS"),
        ("ec.p12", "-keyalg EC -groupname secp384r1 -ext bc:c"),
        ("legacy.p12", "-keyalg RSA -keysize 2048 -J-Dkeystore.pkcs12.legacy"),
        ("ed25519.p12", "-keyalg Ed25519"),
    ] {
        println!("{file}");
        bench.keytool(&format!(
            "-genkeypair {kind} -dname CN=kafka -keystore {file} -storepass SECRET -keypass SECRET"
        ));
        assert_trusts_itself(&bench, file, &[]);
    }
}

/// Up to 3.1, `openssl x509 -req` writes X.509 v1, which webpki cannot parse.
#[test]
fn a_certificate_with_no_extensions_works_on_both_sides() {
    let bench = Bench::new();
    bench.openssl("req -new -key agent.key -subj /CN=kafka -out request");
    bench.openssl("x509 -req -in request -signkey agent.key -out bare.pem");
    bench
        .openssl("pkcs12 -export -in bare.pem -inkey agent.key -passout pass:SECRET -out bare.p12");
    assert_trusts_itself(&bench, "bare.p12", &[]);
    assert_trusts_itself(&bench, "bare.p12", &[ONLY_TLS_1_2]);
}

#[test]
fn a_certificate_with_no_extensions_needs_its_authoritys_signature() {
    let bench = Bench::new();
    for name in ["real", "impostor"] {
        bench.openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout {name}.key -out {name}.pem"
        ));
    }
    bench.openssl("req -newkey rsa:2048 -nodes -subj /CN=kafka -keyout bare.key -out request");
    bench.openssl("x509 -req -in request -CA real.pem -CAkey real.key -set_serial 1 -out bare.pem");
    bench.openssl("pkcs12 -export -in bare.pem -inkey bare.key -passout pass:SECRET -out bare.p12");
    let flag = format!("-Djavax.net.ssl.keyStore={}", bench.path("bare.p12").display());
    let agent = bench.store("agent.p12");
    let jvm = StandIn::on(JmxPort::new(JmxSetup::default()), &[&flag, ONLY_TLS_1_2]);

    assert_gets_in(&jvm, &bench.store("real.pem"), &agent, &agent);
    for other in ["impostor.pem", "ca.pem"] {
        let error = Session::connect(&options_with(&jvm, &bench.store(other), None)).err().unwrap();
        assert!(
            matches!(error.failure, Failure::Tls(rustls::Error::InvalidCertificate(_))),
            "{error}"
        );
    }
}

/// A JVM whose certificate comes through an intermediate from `root.pem`, with these options of
/// `openssl x509`.
fn behind_an_intermediate(bench: &Bench, signing: &str, jvm_flags: &[&str]) -> StandIn {
    let request = "req -newkey rsa:2048 -nodes";
    bench.openssl(&format!("{request} -x509 -subj /CN=root -keyout root.key -out root.pem"));
    bench.openssl(&format!(
        "{request} -x509 -subj /CN=mid -CA root.pem -CAkey root.key -keyout mid.key -out mid.pem"
    ));
    bench.openssl(&format!("{request} -subj /CN=kafka -keyout leaf.key -out request"));
    bench.openssl(&format!("x509 -req -in request -CA mid.pem -CAkey mid.key {signing} -out leaf"));
    bench.openssl(
        "pkcs12 -export -in leaf -inkey leaf.key -certfile mid.pem -passout pass:SECRET -out leaf.p12",
    );
    let store = format!("-Djavax.net.ssl.keyStore={}", bench.path("leaf.p12").display());
    StandIn::on(JmxPort::new(JmxSetup::default()), &[&[&*store], jvm_flags].concat())
}

fn explanation(bench: &Bench, jvm: &StandIn) -> String {
    let error = Session::connect(&options_with(jvm, &bench.store("root.pem"), None)).err().unwrap();
    let Failure::Tls(cause) = &error.failure else { panic!("{error}") };
    tls::explain_unsupported(cause).unwrap_or_else(|| panic!("{error}"))
}

#[test]
fn a_certificate_with_no_extensions_is_trusted_through_an_intermediate() {
    let bench = Bench::new();
    let jvm = behind_an_intermediate(&bench, "", &[]);
    let agent = bench.store("agent.p12");
    assert_gets_in(&jvm, &bench.store("root.pem"), &agent, &agent);
}

#[test]
fn a_server_with_only_cbc_and_dhe_is_told_which_cipher_suites_to_allow() {
    let bench = Bench::new();
    let suites = "-Dcom.sun.management.jmxremote.ssl.enabled.cipher.suites=\
                  TLS_DHE_RSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA384";
    let said = explanation(&bench, &behind_an_intermediate(&bench, "", &[ONLY_TLS_1_2, suites]));
    assert!(said.contains("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"), "{said}");
}

#[test]
fn a_certificate_signed_with_sha1_is_refused_for_that() {
    let bench = Bench::new();
    bench.0.write("extensions", "subjectAltName=DNS:kafka");
    let jvm = behind_an_intermediate(&bench, "-sha1 -extfile extensions", &[]);
    let said = explanation(&bench, &jvm);
    assert!(said.contains("SHA-1"), "{said}");
}

#[test]
fn a_file_of_the_wrong_kind_is_named_for_what_it_lacks() {
    let bench = Bench::new();
    bench.openssl("ec -in agent.key -aes128 -passout pass:SECRET -out traditional.key");
    bench.openssl("pkcs8 -topk8 -in agent.key -v1 PBE-SHA1-2DES -passout pass:SECRET -out old.key");
    bench.openssl("genrsa -out weak.key 1024");
    bench.openssl("genrsa -traditional -out another.key 2048");
    bench.keytool(
        "-importkeystore -srckeystore agent.p12 -srcstorepass SECRET \
         -destkeystore agent.jceks -deststoretype JCEKS -deststorepass SECRET",
    );
    bench.0.write("noise", [0x30, 0x82, 0xff, 0xff, 1, 2, 3]);
    bench.0.write("empty", "");
    let fault = |certificate, key| {
        Identity::new(&bench.store(certificate), &bench.store(key)).err().expect("a failure").fault
    };
    assert!(matches!(fault("agent.pem", "traditional.key"), Fault::TraditionalEncryption));
    assert!(matches!(fault("agent.pem", "old.key"), Fault::TraditionalEncryption));
    assert!(matches!(fault("agent.jceks", "agent.jceks"), Fault::OnlyForJava));
    assert!(matches!(fault("agent.pem", "weak.key"), Fault::UnsupportedKey));
    assert!(matches!(fault("agent.pem", "another.key"), Fault::KeyMismatch));
    assert!(matches!(fault("agent.pem", "agent.pem"), Fault::NoKey));
    assert!(matches!(fault("agent.key", "agent.key"), Fault::NoCertificate));
    assert!(matches!(fault("agent.pem", "noise"), Fault::Malformed));
    assert!(matches!(fault("empty", "agent.key"), Fault::Malformed));
}

#[test]
fn a_damaged_store_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    for path in [Pki::agent().keystore_jks(), Pki::agent().keystore_p12.clone()] {
        let whole = fs::read(&path).unwrap();
        for _ in 0..500 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] ^= random.u8(1..);
            bytes.truncate(random.usize(1..2 * whole.len()));
            // With no password a JKS file's checksum goes unchecked, so the damage reaches its parser.
            let cut_short = bytes.len() < whole.len();
            let store = Store::from_bytes(&path, bytes, None);
            let store = store.with_key_password(Some(Secret::new(STORE_PASSWORD)));
            assert!(Identity::new(&store, &store).is_err() || !cut_short);
        }
    }
}
