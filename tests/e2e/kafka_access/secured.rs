//! TLS, logins and ACLs.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::*};
use brokerguard::{
    config,
    kafka::{Acl, Client, Error, Rejection, TokenError, TransactionAccess},
    tls,
};
use brokerguard_lab::{Cluster, KAFKA_4_1, Pki, STORE_PASSWORD, Scratch, wait_for, wait_until};
use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{block_on, plaintext};
use crate::consumer_lag;

const PASSWORD: &str = "agent-secret";
const SECURITY: &str = "org.apache.kafka.common.security";
const SESSION: Duration = Duration::from_secs(3);

/// One broker serves all of these, since a JVM is what takes the time.
#[test]
fn secured_listeners_admit_only_the_right_client() {
    let secured = Secured::start();
    each_kind_of_key_store_works(&secured);
    each_mechanism_logs_in(&secured);
    a_token_is_granted_once_and_shared(&secured);
    a_certificate_for_another_name_needs_that_name(&secured);
    each_mismatch_has_its_own_reason(&secured);
    a_rotated_password_applies_and_an_ended_session_is_renewed(&secured);
    each_missing_acl_is_named_until_it_is_granted(&secured);
    a_frozen_or_dead_broker_is_unreachable(&secured);
}

struct Secured {
    cluster: Cluster,
    files: Scratch,
}

impl Secured {
    fn start() -> Self {
        let jaas = |listener: &str, mechanism: &str| {
            format!("listener.name.{listener}.{mechanism}.sasl.jaas.config")
        };
        let plain =
            format!("{SECURITY}.plain.PlainLoginModule required user_agent=\"{PASSWORD}\";");
        let scram = format!("{SECURITY}.scram.ScramLoginModule required;");
        let bearer = format!(
            "{SECURITY}.oauthbearer.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=\"broker\";"
        );
        let named = Pki::shared().issue_for("named", &["kafka-1.internal"]);
        let cluster = Cluster::builder(KAFKA_4_1)
            .listener("MUTUAL", "SSL")
            .listener("NAMED", "SSL")
            .listener("LOGIN", "SASL_PLAINTEXT")
            .listener("BOTH", "SASL_SSL")
            .set("listener.name.mutual.ssl.client.auth", "required")
            .set("listener.name.named.ssl.keystore.location", named.keystore_p12.display())
            .set("listener.name.named.ssl.enabled.protocols", "TLSv1.2")
            .set("listener.name.login.sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,OAUTHBEARER")
            .set("listener.name.both.sasl.enabled.mechanisms", "SCRAM-SHA-512")
            .set("listener.name.login.plain.connections.max.reauth.ms", SESSION.as_millis())
            .set(&jaas("login", "plain"), plain)
            .set(&jaas("login", "scram-sha-256"), &scram)
            .set(&jaas("login", "oauthbearer"), bearer)
            .set(&jaas("both", "scram-sha-512"), &scram)
            .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:ANONYMOUS")
            .start();
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            cluster.driver().add_scram_user(mechanism, "agent", PASSWORD);
        }
        Self { cluster, files: Scratch::new("kafka-access") }
    }

    fn config(&self, listener: &str, properties: &str) -> config::Kafka {
        let file = self.files.write(&format!("{}.properties", fastrand::u64(..)), properties);
        let address = self.cluster.node(1).listener(listener);
        config::Kafka { properties_file: Some(file), ..plaintext(address) }
    }

    fn admits(&self, listener: &str, properties: &str) -> Client {
        admitted(&self.config(listener, properties))
    }

    fn refuses(&self, listener: &str, properties: &str, expected: Expected) {
        refused(&self.config(listener, properties), expected);
    }
}

type Expected = fn(&Rejection) -> bool;

macro_rules! reason {
    ($reason:pat) => {
        (|reason| matches!(reason, $reason)) as Expected
    };
}

fn admitted(config: &config::Kafka) -> Client {
    let client = Client::new(config);
    client.check().unwrap();
    wait_for("the broker to let the client in", || block_on(client.ping()));
    client
}

fn refused(config: &config::Kafka, expected: Expected) {
    let client = Client::new(config);
    let explained = |ping: &Result<(), Error>| {
        ping.is_ok() || matches!(ping, Err(Error::Rejected { reason, .. }) if expected(reason))
    };
    let line = wait_until("the expected refusal", || block_on(client.ping()), explained)
        .unwrap_err()
        .to_string();
    assert!(!line.contains("-secret") && !line.contains('\n'), "{line}");
}

fn store(kind: &str, path: &Path) -> String {
    format!("ssl.{kind}.location={}\nssl.{kind}.password={STORE_PASSWORD}\n", path.display())
}

fn trusting(protocol: &str, authority: &Pki) -> String {
    format!("security.protocol={protocol}\n{}", store("truststore", &authority.truststore_p12))
}

fn login(mechanism: &str, options: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\n\
         sasl.jaas.config=some.LoginModule required {options};\n"
    )
}

fn password(mechanism: &str, password: &str) -> String {
    login(mechanism, &format!("username=\"agent\" password=\"{password}\""))
}

fn token_at(url: &str, options: &str) -> String {
    format!("{}sasl.oauthbearer.token.endpoint.url={url}\n", login("OAUTHBEARER", options))
}

fn unsigned_token(expires: u64) -> String {
    let claims = format!(r#"{{"sub":"agent","exp":{expires}}}"#);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{header}.{claims}.")
}

fn each_kind_of_key_store_works(secured: &Secured) {
    let authority = Pki::shared();
    let agent = Pki::agent();
    let read = |path| fs::read_to_string(path).unwrap();
    let inline = |path| read(path).trim().replace('\n', " \\\n    ");
    let pem = secured.files.write("agent.pem", read(&agent.key_pem) + &read(&agent.cert_pem));
    for stores in [
        store("truststore", &authority.truststore_p12) + &store("keystore", &agent.keystore_p12),
        store("truststore", &authority.truststore_jks())
            + &store("keystore", &agent.keystore_jks()),
        format!(
            "ssl.truststore.location={}\nssl.keystore.type=PEM\nssl.keystore.location={}",
            authority.ca_pem.display(),
            pem.file_name().unwrap().display(),
        ),
        format!(
            "ssl.truststore.certificates={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
            inline(&authority.ca_pem),
            inline(&agent.key_pem),
            inline(&agent.cert_pem),
        ),
    ] {
        let seen =
            secured.admits("MUTUAL", &format!("security.protocol=SSL\n{stores}")).certificates();
        let expiry = |path| {
            tls::describe("", &CertificateDer::from_pem_file(path).unwrap()).unwrap().expires
        };
        let seen: Vec<_> = seen.iter().map(|each| each.expires).collect();
        assert_eq!(seen, [expiry(&agent.cert_pem), expiry(&Pki::broker().cert_pem)]);
    }
}

fn each_mechanism_logs_in(secured: &Secured) {
    secured.admits("LOGIN", &password("PLAIN", PASSWORD));
    secured.admits("LOGIN", &password("SCRAM-SHA-256", PASSWORD));
    secured.admits(
        "BOTH",
        &(password("SCRAM-SHA-512", PASSWORD) + &trusting("SASL_SSL", Pki::shared())),
    );
    let unsecured = "unsecuredLoginStringClaim_sub=agent unsecuredLoginListClaim_scope=\"|a|b\" \
                     unsecuredLoginExtension_trace=\"7\"";
    secured.admits("LOGIN", &login("OAUTHBEARER", unsecured));

    let file = secured.files.write("token", unsigned_token(4_000_000_000) + "\n");
    let from_file = token_at(&format!("file://{}", file.display()), "");
    secured.admits("LOGIN", &from_file);
    secured.files.write("token", unsigned_token(1_000_000_000));
    secured.refuses("LOGIN", &from_file, reason!(Rejection::Token(_)));
}

fn a_token_is_granted_once_and_shared(secured: &Secured) {
    let (url, grants) = token_endpoint();
    let trust = format!("ssl.truststore.location=\"{}\"", Pki::shared().ca_pem.display());
    let asking = |secret: &str, trust: &str| {
        token_at(
            &url,
            &format!("clientId=agent clientSecret={secret} scope=\"kafka read\" {trust}"),
        )
    };
    secured.refuses("LOGIN", &asking("wrong-secret", &trust), |reason| matches!(reason, Rejection::NoToken { cause: TokenError::Status(code), .. } if *code == 401));
    secured.refuses("LOGIN", &asking(PASSWORD, ""), |reason| matches!(reason, Rejection::NoToken { cause: TokenError::Transport(why), .. } if why.contains("certificate")));

    let client = Client::new(&secured.config("LOGIN", &asking(PASSWORD, &trust)));
    let three =
        || block_on(async { tokio::try_join!(client.ping(), client.ping(), client.ping()) });
    wait_for("three connections at once", three);
    assert_eq!(grants.load(SeqCst), 1);

    let padded = asking(PASSWORD, &trust).replace(&url, &format!("{url}/padded"));
    secured.refuses(
        "LOGIN",
        &padded,
        reason!(Rejection::NoToken { cause: TokenError::TooLarge, .. }),
    );
}

/// Grants unsigned tokens over TLS, and counts them. Under `/padded` its reply is too large.
fn token_endpoint() -> (String, Arc<AtomicUsize>) {
    let identity = Pki::broker();
    let chain = vec![CertificateDer::from_pem_file(&identity.cert_pem).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&identity.key_pem).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let config = Arc::new(config.unwrap());
    let grants = Arc::new(AtomicUsize::new(0));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/token", listener.local_addr().unwrap());
    let count = grants.clone();
    let serve = move |socket| -> std::io::Result<()> {
        const FORM: &str = "grant_type=client_credentials&scope=kafka+read";
        let tls = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = BufReader::new(rustls::StreamOwned::new(tls, socket));
        let mut head = String::new();
        let mut form = [0; FORM.len()];
        while stream.read_line(&mut head)? > 2 {}
        stream.read_exact(&mut form)?;
        let credentials = BASE64_STANDARD.encode(format!("agent:{PASSWORD}"));
        let granted = head.contains(&format!("Basic {credentials}")) && form == FORM.as_bytes();
        count.fetch_add(granted.into(), SeqCst);
        let token = unsigned_token(4_000_000_000);
        let padding = " ".repeat(if head.contains("/padded ") { 256 << 10 } else { 0 });
        let body = format!(r#"{{"access_token":"{token}","expires_in":3600}}{padding}"#);
        let status = if granted { 200 } else { 401 };
        let length = body.len();
        write!(stream.get_mut(), "HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n{body}")?;
        stream.get_mut().flush()
    };
    thread::spawn(move || {
        for socket in listener.incoming() {
            let _ = socket.and_then(&serve);
        }
    });
    (url, grants)
}

fn a_certificate_for_another_name_needs_that_name(secured: &Secured) {
    let trust = trusting("SSL", Pki::shared());
    let named = |name: &'static str| config::Kafka {
        server_name: Some(name.try_into().unwrap()),
        ..secured.config("NAMED", &trust)
    };
    secured.refuses("NAMED", &trust, reason!(Rejection::WrongName));
    refused(&named("kafka-2.internal"), reason!(Rejection::WrongName));
    admitted(&named("kafka-1.internal"));
    secured.admits("NAMED", &format!("{trust}ssl.endpoint.identification.algorithm="));
}

fn each_mismatch_has_its_own_reason(secured: &Secured) {
    let stranger = Pki::new("stranger");
    let trust = trusting("SSL", Pki::shared());
    let unknown = trust.clone() + &store("keystore", &stranger.issue("agent").keystore_p12);
    for (listener, properties, expected) in [
        ("LOGIN", password("PLAIN", "wrong-secret"), reason!(Rejection::Login(_))),
        ("LOGIN", password("SCRAM-SHA-256", "wrong-secret"), reason!(Rejection::Login(_))),
        ("LOGIN", password("SCRAM-SHA-512", PASSWORD), reason!(Rejection::Mechanism { .. })),
        ("LOGIN", String::new(), reason!(Rejection::LoginRequired)),
        ("BOTH", trust.clone(), reason!(Rejection::LoginRequired)),
        ("PLAINTEXT", password("PLAIN", PASSWORD), reason!(Rejection::LoginNotOffered)),
        ("PLAINTEXT", trust.clone(), reason!(Rejection::ClosedDuringTls)),
        ("MUTUAL", String::new(), reason!(Rejection::NotPlaintext)),
        ("MUTUAL", trusting("SSL", &stranger), reason!(Rejection::Untrusted)),
        (
            "MUTUAL",
            trust.clone(),
            reason!(Rejection::ClientCertificate | Rejection::ClosedDuringTls),
        ),
        ("MUTUAL", unknown, reason!(Rejection::ClientCertificate | Rejection::ClosedDuringTls)),
        ("CONTROLLER", String::new(), reason!(Rejection::ControllerListener)),
    ] {
        secured.refuses(listener, &properties, expected);
    }
}

fn a_rotated_password_applies_and_an_ended_session_is_renewed(secured: &Secured) {
    let config = secured.config("LOGIN", &password("PLAIN", "old-secret"));
    let client = Client::new(&config);
    block_on(client.ping()).unwrap_err();
    fs::write(config.properties_file.unwrap(), password("PLAIN", PASSWORD)).unwrap();
    wait_for("the new password to apply", || block_on(client.ping()));

    // The broker hangs up on a request whose session has ended.
    let started = Instant::now();
    wait_for("two sessions to pass", || {
        block_on(client.ping()).unwrap();
        started.elapsed() > SESSION * 2
    });
}

fn each_missing_acl_is_named_until_it_is_granted(secured: &Secured) {
    let driver = secured.cluster.driver();
    driver.create_topic("orders");
    driver.commit("billing", "orders", 0, 0);
    let client = secured.admits("LOGIN", &password("SCRAM-SHA-256", PASSWORD));

    assert_eq!(block_on(client.groups()), Ok(vec![]), "Kafka hides them without a word");
    let config = secured.config("LOGIN", &password("SCRAM-SHA-256", PASSWORD));
    consumer_lag::lag_without_acls_is_unreadable(secured.cluster.node(1), config);
    let cluster = Some(Error::Denied(Acl::DescribeCluster));
    assert_eq!(block_on(client.log_dirs()).err(), cluster);
    assert_eq!(block_on(client.quorum()).err(), cluster);
    assert_eq!(block_on(client.reassignments()).err(), cluster);
    assert_eq!(block_on(client.broker_settings()), Err(Error::Denied(Acl::DescribeClusterConfigs)));
    let denied = block_on(client.commits(&["billing"])).unwrap()["billing"].clone().unwrap_err();
    assert!(denied.to_string().ends_with("allow it Describe on Group billing"), "{denied}");

    assert_eq!(client.principal().as_deref(), Some("agent"));
    let certified = trusting("SSL", Pki::shared()) + &store("keystore", &Pki::agent().keystore_p12);
    assert_eq!(secured.admits("MUTUAL", &certified).principal().as_deref(), Some("CN=agent"));

    let grants = [
        (Acl::DescribeCluster, "DESCRIBE", "CLUSTER", "kafka-cluster"),
        (Acl::DescribeClusterConfigs, "DESCRIBE_CONFIGS", "CLUSTER", "kafka-cluster"),
        (Acl::DescribeTopic("*".into()), "DESCRIBE", "TOPIC", "*"),
        (Acl::DescribeTopicConfigs("*".into()), "DESCRIBE_CONFIGS", "TOPIC", "*"),
        (Acl::DescribeGroup("*".into()), "DESCRIBE", "GROUP", "*"),
    ];
    let missing = |expected: Vec<Acl>| {
        let expected = Ok(expected);
        wait_until(
            "the missing ACLs",
            || block_on(client.missing_acls(&["orders"])),
            |it| *it == expected,
        )
        .ok();
    };
    for (granted, (_, operation, resource, name)) in grants.iter().enumerate() {
        missing(grants[granted..].iter().map(|grant| grant.0.clone()).collect());
        driver.allow("User:agent", operation, resource, name);
    }
    missing(vec![]);
    block_on(client.quorum()).unwrap();
    block_on(client.broker_settings()).unwrap();

    let optional = vec![Acl::DescribeTransactionalId("*".into()), Acl::ReadTopic("*".into())];
    assert_eq!(block_on(client.missing_optional_acls()), Ok(optional));
    driver.allow("User:agent", "DESCRIBE", "TRANSACTIONAL_ID", "*");
    wait_until(
        "only the right to read to be missing",
        || block_on(client.missing_optional_acls()),
        |it| *it == Ok(vec![Acl::ReadTopic("*".into())]),
    )
    .ok();
    assert_eq!(block_on(client.transaction_access()), Ok(TransactionAccess::Whole));

    let bootstrap = secured.cluster.bootstrap();
    let deny = |resource: &str| {
        let rule = format!("--add --deny-principal User:agent --operation Describe {resource}");
        let args = Vec::from_iter(rule.split(' ').chain(["--bootstrap-server", &bootstrap]));
        secured.cluster.tool("org.apache.kafka.tools.AclCommand", &args);
    };
    let config = secured.config("LOGIN", &password("SCRAM-SHA-256", PASSWORD));
    consumer_lag::lag_that_a_deny_hides_is_forbidden(secured.cluster.node(1), config, || {
        deny("--topic orders");
    });
    deny("--transactional-id payments");
    wait_for("the Deny rule to show", || {
        block_on(client.transaction_access()) == Ok(TransactionAccess::Unproven)
    });
    deny("--group billing");
    missing(vec![Acl::DescribeTopic("orders".into()), Acl::DescribeGroup("billing".into())]);
}

fn a_frozen_or_dead_broker_is_unreachable(secured: &Secured) {
    let node = secured.cluster.node(1);
    let properties = password("SCRAM-SHA-512", PASSWORD) + &trusting("SASL_SSL", Pki::shared());
    let connected = secured.admits("BOTH", &properties);
    let fresh = Client::new(&secured.config("BOTH", &properties));
    node.freeze();
    let pings = block_on(async { tokio::join!(connected.ping(), fresh.ping()) });
    assert!(matches!(pings, (Err(Error::Unreachable { .. }), Err(Error::Unreachable { .. }))));
    node.thaw();
    wait_for("the client to reconnect", || block_on(connected.ping()));

    node.kill();
    let error = block_on(connected.ping()).unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }), "{error}");
}
