//! Kerberos, with a real KDC and a real broker.

mod kdc;

use std::{
    env,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use brokerguard::{
    config::{self, Config},
    kafka::{Client, Error, KerberosError, Rejection},
};
use brokerguard_lab::*;
use kdc::{Kdc, REALM};

use super::{block_on, plaintext};

const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true";
/// Its tickets last for [`TICKET_LIFE`].
const AGENT: &str = "agent/kafka-1.test";
/// Its tickets outlast the test.
const OPERATOR: &str = "operator";
const TICKET_LIFE: Duration = Duration::from_secs(6);
const LAG: &str = "kafka.consumer_group.lag_sum";

/// One broker serves all of these, since a JVM is what takes the time.
#[test]
fn kerberos_works_across_expiry_and_each_fault_is_named() {
    let realm = Realm::start();
    each_way_to_write_the_login_works(&realm);
    each_fault_has_its_own_reason(&realm);
    init_finds_the_brokers_files_and_the_commands_name_faults(&realm);
    lag_and_an_action_outlast_tickets_keys_and_the_kdc(&realm);
}

struct Realm {
    cluster: Cluster,
    kdc: Kdc,
    operator_keytab: PathBuf,
}

impl Realm {
    fn start() -> Self {
        let kdc = Kdc::start();
        kdc.add("kafka/localhost", "");
        kdc.add("kafka/kafka-2.test", "");
        kdc.add(AGENT, &format!("+requires_preauth -maxlife {}s", TICKET_LIFE.as_secs()));
        kdc.add(OPERATOR, "+requires_preauth");
        let keytab = kdc.export("kafka/localhost", "kafka.keytab");
        let jaas = format!(
            "{MODULE} storeKey=true isInitiator=false keyTab={keytab:?} principal=\"kafka/localhost@{REALM}\";"
        );
        let cluster = Cluster::builder(KAFKA_4_4)
            .listener("LOGIN", "SASL_PLAINTEXT")
            .listener("BOTH", "SASL_SSL")
            .jvm_flag(&format!("-Djava.security.krb5.conf={}", kdc.krb5_file.display()))
            .set("sasl.kerberos.service.name", "kafka")
            .set("listener.name.login.gssapi.sasl.jaas.config", &jaas)
            .set("listener.name.both.gssapi.sasl.jaas.config", &jaas)
            .set("quota.window.num", 2)
            .set("connections.max.reauth.ms", 2_000)
            .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:ANONYMOUS;User:agent;User:operator")
            .start();
        Self { cluster, operator_keytab: kdc.export(OPERATOR, "operator.keytab"), kdc }
    }

    fn file(&self, text: &str) -> PathBuf {
        self.kdc.folder.write(&format!("file-{}", fastrand::u64(..)), text)
    }

    fn config(&self, properties: &str) -> config::Kafka {
        config::Kafka {
            properties_file: Some(self.file(properties)),
            krb5_file: Some(self.kdc.krb5_file.clone()),
            ..plaintext(self.cluster.node(1).listener("LOGIN"))
        }
    }

    fn as_operator(&self) -> String {
        properties(OPERATOR, &self.operator_keytab)
    }

    /// The sections `[jmx]` and `[kafka]`.
    fn toml(&self, properties: &str) -> String {
        let node = self.cluster.node(1);
        format!(
            "{}\n[kafka]\nbootstrap = '{}'\nproperties_file = {:?}\nkrb5_file = {:?}\n",
            node.jmx.toml(),
            node.listener("LOGIN"),
            self.file(properties),
            self.kdc.krb5_file
        )
    }
}

fn properties(principal: &str, keytab: &Path) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI\nsasl.kerberos.service.name=kafka\n\
         sasl.jaas.config={MODULE} \\\n    storeKey=true \\\n    keyTab={keytab:?} \\\n    \
         principal=\"{principal}@{REALM}\";\n"
    )
}

fn each_way_to_write_the_login_works(realm: &Realm) {
    let module = format!("{MODULE} keyTab=\"operator.keytab\" principal=\"{OPERATOR}\"");
    let section = format!("KafkaClient {{\n  {module}\n  serviceName=\"kafka\";\n}};\n");
    let in_jaas_file = config::Kafka {
        jaas_file: Some(realm.file(&section)),
        ..realm.config("security.protocol=SASL_PLAINTEXT")
    };
    let trust = format!("ssl.truststore.location={}", Pki::shared().ca_pem.display());
    let with_tls = config::Kafka {
        bootstrap: plaintext(realm.cluster.node(1).listener("BOTH")).bootstrap,
        ..realm.config(&(realm.as_operator().replace("SASL_PLAINTEXT", "SASL_SSL") + &trust))
    };
    for config in [realm.config(&realm.as_operator()), in_jaas_file, with_tls] {
        let client = Client::new(&config);
        client.check().unwrap();
        wait_for("a request that needs an ACL", || block_on(client.broker_settings()));
        assert_eq!(client.principal().as_deref(), Some(OPERATOR));
    }
}

fn each_fault_has_its_own_reason(realm: &Realm) {
    let kdc = &realm.kdc;
    macro_rules! assert_refused {
        ($config:expr, $reason:pat) => {{
            let client = Client::new(&$config);
            let is_it = |it: &_| matches!(it, Err(Error::Rejected { reason: $reason, .. }));
            wait_until(stringify!($reason), || block_on(client.ping()), is_it).unwrap_err();
        }};
    }
    use {KerberosError::*, Rejection::NoTicket};

    for (name, options) in [("proven", "+requires_preauth"), ("unproven", "")] {
        kdc.add(name, options);
        let outdated = properties(name, &kdc.export(name, &format!("{name}.old")));
        let current = properties(name, &kdc.export(name, &format!("{name}.new")));
        assert_refused!(realm.config(&outdated), NoTicket(WrongKey { .. }));
        kdc.administer(&format!("modprinc -allow_tix {name}"));
        assert_refused!(realm.config(&current), NoTicket(Locked { .. }));
        kdc.administer(&format!("delprinc -force {name}"));
        assert_refused!(realm.config(&current), NoTicket(UnknownPrincipal(_)));
    }

    let operator = || realm.config(&realm.as_operator());
    let named = |name: &'static str| config::Kafka {
        server_name: Some(name.try_into().unwrap()),
        ..operator()
    };
    assert_refused!(named("kafka-2.test"), Rejection::Ticket(_));
    assert_refused!(named("kafka-3.test"), NoTicket(UnknownService(_)));
    let with_krb5 = |text: &str| config::Kafka { krb5_file: Some(realm.file(text)), ..operator() };
    assert_refused!(with_krb5(&kdc::krb5_conf(free_port())), NoTicket(KdcUnreachable { .. }));
    assert_refused!(with_krb5("[libdefaults"), NoTicket(Krb5File { .. }));
}

fn init_finds_the_brokers_files_and_the_commands_name_faults(realm: &Realm) {
    let folder = Scratch::new("init");
    let mut init = agent_command();
    init.args(["init", "--print", "--new-jmx", "--config"]).arg(folder.join("brokerguard.toml"));
    init.args(["--pid", &realm.cluster.node(1).process().pid().to_string()]);
    init.arg("--client-properties").arg(realm.file(&realm.as_operator()));
    let printed = run(init.env_remove("KRB5_CONFIG").env_remove("KAFKA_OPTS"));
    let kafka = toml::from_str::<Config>(&printed).unwrap().kafka.unwrap();
    assert_eq!(kafka.krb5_file.as_ref(), Some(&realm.kdc.krb5_file));
    wait_for("a login with what init wrote", || block_on(Client::new(&kafka).ping()));

    // A start leaves the policies compiled, which spares each command that work.
    let agent = Agent::running(&realm.toml(&realm.as_operator()));
    agent.stop();
    agent.configure(&realm.toml(&properties("stranger", &realm.operator_keytab)));
    let refusal = errors(&agent.run(&["validate"]));
    assert!(refusal.contains("has no key for the principal stranger@LAB.TEST"), "{refusal}");

    agent.configure(&realm.toml(&realm.as_operator()));
    let library = env::var_os("BROKERGUARD_LIBFAKETIME").expect("libfaketime, from scripts/setup");
    for (shift, words) in [
        ("+0", "answers; live brokers: 1"),
        ("+10m", "this host's clock is 10 min ahead of the KDC's"),
    ] {
        let mut doctor = agent.command(&["doctor", "--json"]);
        doctor.env("LD_PRELOAD", &library).env("NO_FAKE_STAT", "1");
        doctor.env("FAKETIME", shift).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let report = || json_of(&doctor.output().unwrap()).to_string();
        wait_until(words, report, |report| report.contains(words));
    }
}

fn lag_and_an_action_outlast_tickets_keys_and_the_kdc(realm: &Realm) {
    let (kdc, driver) = (&realm.kdc, realm.cluster.driver());
    driver.create_topic("orders");
    driver.commit("billing", "orders", 0, 0);
    driver.create_topic("bulk");
    let _heavy =
        driver.start_producer(Producer::to("bulk").client_id("batch").size(10_000).rate(40));
    let sources = realm.toml(&properties(AGENT, &kdc.export(AGENT, "agent.keytab")));
    let wishing = |wishes: &str| {
        format!(
            "policy_defaults.hold = '0s'\n\
             bean = [{{ name = 'test.input', pattern = 'java.lang:type=Threading', attribute = 'ThreadCount' }}]\n\
             remedy.throttleable = [{{ client_id = 'batch', floor = 50000 }}]\n\
             [policy.probe]\nmode = 'enforce'\nallow = ['throttle-producer']\n\
             settings = {{ do = 'wish', wishes = [{wishes}] }}\n{sources}"
        )
    };
    let agent = Agent::stopped(&wishing(""));
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    agent.start();
    let mut lag = 0.0;
    let mut lag_follows = || {
        driver.produce("orders", 10);
        lag += 10.0;
        agent.wait_for_value(LAG, &[("group", "billing")], |value| value == lag);
    };
    let quota = || driver.quota(&[("client-id", "batch")], "producer_byte_rate");
    // The broker ends each session after 2 s, so the agent cannot go on without a new ticket.
    let let_the_ticket_end = || {
        let since = Instant::now();
        kdc.wait_for_another_login(AGENT);
        wait_for("the ticket to end", || since.elapsed() > TICKET_LIFE);
    };

    lag_follows();
    agent.configure(&wishing(
        "{ kind = 'throttle-producer', target.client_id = 'batch', value = 200000 }",
    ));
    let_the_ticket_end();
    wait_for("the throttle", || quota() == Some(200_000.0));
    lag_follows();

    kdc.process.freeze();
    let says = |words: &str| {
        agent.wait_for_status(words, |status| format!("{status:?}").contains(words));
    };
    says("it needs a Kerberos ticket, but the KDC is unreachable");
    assert!(agent.firing("broker-down").is_none() && agent.firing("broker-stuck").is_none());

    // The old key is worthless from here on.
    kdc.export(AGENT, "agent.keytab");
    kdc.process.thaw();
    lag_follows();
    agent.configure(&wishing(""));
    wait_for("the undo", || quota().is_none());
}
