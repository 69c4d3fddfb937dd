use std::fs;

use super::{error::PropertiesError, jaas::JaasError, *};
use crate::{
    files::config_providers::ProviderError,
    kafka::{self, sasl::TokenSource},
};

const PLAIN: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n";
const BEARER: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n";
const FILE_PROVIDER: &str = "config.providers=f\n\
    config.providers.f.class=org.apache.kafka.common.config.provider.FileConfigProvider\n";

fn load(text: impl AsRef<[u8]>) -> Result<Security> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secrets"), "agent = from-a-file\n").unwrap();
    fs::write(folder.path().join("accents"), "agent = voilà\n").unwrap();
    let principals = ["Agent/k1.example@EXAMPLE.COM", "other@EXAMPLE.COM"];
    fs::write(folder.path().join("agent.keytab"), keytab::with(&principals)).unwrap();
    fs::write(folder.path().join("client.properties"), text).unwrap();
    Security::load(&folder.path().join("client.properties"), &LoginFiles::default())
}

/// Loads a file that must fail, and checks that its message is one line without the secret.
fn load_error(text: &str) -> PropertiesError {
    let line = kafka::Error::from(load(text).err().expect(text)).to_string();
    assert!(!line.contains("hunter2") && !line.contains('\n'), "{line}");
    load(text).err().unwrap()
}

macro_rules! assert_invalid {
    ($text:expr, $key:expr, $reason:pat) => {{
        let error = load_error(&$text);
        let is_expected = matches!(&error, PropertiesError::Value { origin, reason: $reason, .. } if origin.ends_with($key));
        assert!(is_expected, "{error:?}");
    }};
}

fn account(text: impl AsRef<[u8]>) -> (String, String) {
    match load(text).unwrap().login {
        Some(Login::Plain { user, password }) => (user, password.reveal().into()),
        _ => panic!("not a PLAIN login"),
    }
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let text = "\u{feff}security.protocol = sasl_plaintext \r\n# é\r\nacks=all\r\n\
                sasl.mechanism: PLAIN\r\nsasl.jaas.config=a.PlainLoginModule required \\\r\n  \
                username=agent \\\r\n  password=\"a \\\\\"b\\\\\";=\\u00e9\" ;\r\n";
    let expected = ("agent".to_owned(), "a \"b\";=é".to_owned());
    assert_eq!(account(text), expected);
    assert_eq!(account(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))), expected);
}

#[test]
fn quotes_around_a_value_are_named_as_the_cause() {
    let error = load("security.protocol=\"SSL\"").err().unwrap().to_string();
    assert!(error.contains("no quotes around a value"), "{error}");
}

#[test]
fn a_space_after_a_continuation_mark_ends_the_value() {
    let text = format!("{PLAIN}sasl.jaas.config=M required \\ \n  username=a password=b;");
    assert_invalid!(text, "sasl.jaas.config", ValueError::Jaas(JaasError::NoSemicolon));
}

#[test]
fn bytes_past_ascii_mean_what_they_mean_to_java() {
    let line = b"sasl.jaas.config=M required username='\xe9' password='\xe2\x82\xac';";
    assert_eq!(account([PLAIN.as_bytes(), line].concat()), ("é".into(), "â\u{82}¬".into()));
}

#[test]
fn only_braces_that_name_a_provider_are_filled_in() {
    let text = format!(
        "{PLAIN}config.providers=f\n\
         config.providers.f.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         sasl.jaas.config=M required username=\"${{a:b}}\" password=\"${{f:secrets:agent}}\";"
    );
    assert_eq!(account(&text), ("${a:b}".into(), "from-a-file".into()));
}

#[test]
fn a_reference_to_a_missing_key_is_an_error() {
    let text = [PLAIN, FILE_PROVIDER, "sasl.jaas.config=${f:secrets:other}"].concat();
    assert_invalid!(
        text,
        "sasl.jaas.config",
        ValueError::Provider(ProviderError::Unreadable { .. })
    );
}

#[test]
fn a_secret_may_be_a_whole_file_or_a_variable() {
    let provider = |alias, kind| {
        format!(
            "config.providers.{alias}.class=org.apache.kafka.common.config.provider.{kind}ConfigProvider\n"
        )
    };
    let jaas = "sasl.jaas.config=M required username='${e:PATH}' password='${d:.:secrets}';";
    let text = [PLAIN, &provider("e", "EnvVar"), &provider("d", "Directory"), jaas].concat();
    assert_eq!(account(text), (std::env::var("PATH").unwrap(), "agent = from-a-file\n".into()));
}

#[test]
fn a_providers_file_is_utf8_as_it_is_to_kafka() {
    let jaas = "sasl.jaas.config=M required username=a password='${f:accents:agent}';";
    assert_eq!(account([PLAIN, FILE_PROVIDER, jaas].concat()).1, "voilà");
}

#[test]
fn a_reference_in_a_key_that_is_not_used_does_no_harm() {
    let rest = "ssl.keystore.password=${f:secrets:gone}\nsasl.kerberos.service.name=${f:secrets:gone}\n\
                sasl.jaas.config=M required username=a password=b;";
    assert_eq!(account([PLAIN, FILE_PROVIDER, rest].concat()).1, "b");
}

#[test]
fn a_comment_with_a_windows_path_or_after_the_login_changes_nothing() {
    let jaas = "sasl.jaas.config=M required username=a password=b; // ours";
    assert_eq!(account(["# D:\\users\\ops\n", PLAIN, jaas].concat()), ("a".into(), "b".into()));
}

fn credentials(more: &str) -> (String, String) {
    let text = format!(
        "{BEARER}sasl.oauthbearer.token.endpoint.url=http://127.0.0.1:1/token\n\
         sasl.jaas.config=M required clientId='my:id' clientSecret='a+b/c d*~';\n{more}"
    );
    match load(text).unwrap().login {
        Some(Login::Bearer { source: TokenSource::Endpoint(endpoint), .. }) => {
            (endpoint.client_id.clone(), endpoint.secret.reveal().into())
        }
        _ => panic!("not a token endpoint"),
    }
}

#[test]
fn client_credentials_are_url_encoded_only_when_asked() {
    assert_eq!(credentials(""), ("my:id".into(), "a+b/c d*~".into()));
    assert_eq!(
        credentials("sasl.oauthbearer.header.urlencode=True "),
        ("my%3Aid".into(), "a%2Bb%2Fc+d*%7E".into())
    );
}

#[test]
fn a_secret_keeps_a_last_byte_that_is_a_blank_in_latin1() {
    let (_, secret) = credentials("sasl.oauthbearer.client.credentials.client.secret=à ");
    assert_eq!(secret, "\u{c3}\u{a0}");
}

#[test]
fn an_empty_file_means_plaintext() {
    let security = load("").unwrap();
    assert!(security.tls.is_none() && security.login.is_none());
}

#[test]
fn the_newer_keys_for_client_credentials_win_over_jaas_options() {
    let login = load(format!(
        "{BEARER}sasl.oauthbearer.token.endpoint.url=http://127.0.0.1:1/token\n\
         sasl.oauthbearer.client.credentials.client.id=new\n\
         sasl.jaas.config=M required clientId=old clientSecret=s extension_pool=\"7\";"
    ));
    let Some(Login::Bearer { source: TokenSource::Endpoint(endpoint), extensions }) =
        login.unwrap().login
    else {
        panic!("not a token endpoint");
    };
    assert_eq!((&*endpoint.client_id, endpoint.secret.reveal()), ("new", "s"));
    assert_eq!(extensions, [("pool".into(), "7".into())].into());
}

#[test]
fn an_unknown_protocol_is_refused() {
    assert_invalid!(
        "security.protocol=T\\nLS",
        "security.protocol",
        ValueError::UnknownProtocol(_)
    );
}

#[test]
fn an_unsupported_mechanism_is_refused() {
    let sasl = |more: &str| format!("security.protocol=SASL_SSL\n{more}");
    let key = "sasl.mechanism";
    assert_invalid!(sasl("sasl.jaas.config=M required;"), key, ValueError::NoMechanism);
    assert_invalid!(sasl("sasl.mechanism=AWS_MSK_IAM"), key, ValueError::UnknownMechanism(_));
}

fn with_kerberos(options: &str, more: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\n{more}\n\
         sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required {options};"
    )
}

const KEYTAB: &str = "useKeyTab=true storeKey=true keyTab=\"agent.keytab\"";
const SERVICE: &str = "sasl.kerberos.service.name=kafka";

#[test]
fn a_kerberos_login_is_read_as_people_write_it() {
    for (options, more) in [
        (format!("{KEYTAB} principal=\"Agent/k1.example@EXAMPLE.COM\""), SERVICE),
        (format!("{KEYTAB} \\\n principal=\"agent/k1.example\" serviceName=\"kafka\""), ""),
        (
            "useTicketCache=true keyTab='FILE:agent.keytab' serviceName=kafka \
             principal='agent/K1.example@example.com'"
                .into(),
            "sasl.mechanism=GSSAPI\nsasl.kerberos.service.name = kafka ",
        ),
    ] {
        let security = load(with_kerberos(&options, more)).unwrap();
        let Some(Login::Kerberos(login)) = security.login else { panic!("not Kerberos") };
        assert_eq!((&*login.principal, &*login.service), ("Agent/k1.example@EXAMPLE.COM", "kafka"));
        assert_eq!(login.krb5_file, Path::new("/etc/krb5.conf"));
        assert_eq!(security.principal.as_deref(), Some("Agent"));
    }
}

#[test]
fn each_mistake_in_a_kerberos_login_has_its_own_reason() {
    let (jaas, service) = ("sasl.jaas.config", "sasl.kerberos.service.name");
    let right = format!("{KEYTAB} principal=other");
    assert_invalid!("security.protocol=SASL_SSL", jaas, ValueError::NoJaas);
    assert_invalid!(with_kerberos("useTicketCache=true", SERVICE), jaas, ValueError::NoKeytab);
    assert_invalid!(with_kerberos(KEYTAB, SERVICE), jaas, ValueError::MissingOption("principal"));
    assert_invalid!(with_kerberos(&right, ""), service, ValueError::NoServiceName);
    let whole = format!("{SERVICE}/k1.example");
    assert_invalid!(with_kerberos(&right, &whole), service, ValueError::NotAServiceName);
    let twice = with_kerberos(&format!("{right} serviceName=kfk"), SERVICE);
    assert_invalid!(twice, service, ValueError::TwoServiceNames(_));
    let stranger = with_kerberos(&format!("{right}@ELSEWHERE"), SERVICE);
    assert_invalid!(stranger, jaas, ValueError::NotInKeytab { .. });
    let text = with_kerberos("keyTab=secrets principal=other", SERVICE);
    assert_invalid!(text, jaas, ValueError::NotAKeytab(_));
    let gone = load_error(&with_kerberos("keyTab=gone principal=other", SERVICE));
    assert!(matches!(gone, PropertiesError::Keytab { .. }), "{gone}");
}

#[test]
fn a_jaas_file_serves_only_where_the_properties_have_no_login_module() {
    let folder = tempfile::tempdir().unwrap();
    let (path, jaas) = (folder.path().join("client.properties"), folder.path().join("jaas.conf"));
    fs::write(&jaas, "KafkaClient { M required username=file password=b; };").unwrap();
    let files = LoginFiles { jaas: Some(jaas.clone()), krb5: None };
    for (line, user, secret) in [
        ("", "file", &jaas),
        ("sasl.jaas.config=M required username=own password=b;", "own", &path),
    ] {
        fs::write(&path, [PLAIN, line].concat()).unwrap();
        assert_eq!(Security::load(&path, &files).unwrap().principal.as_deref(), Some(user));
        assert_eq!(ClientFile::read(&path, &files).unwrap().secrets, std::slice::from_ref(secret));
    }
}

#[test]
fn a_wrong_jaas_config_is_refused() {
    let jaas = |line: &str| format!("{PLAIN}sasl.jaas.config={line}");
    let key = "sasl.jaas.config";
    assert_invalid!(PLAIN, key, ValueError::NoJaas);
    assert_invalid!(
        jaas("M required password=hunter2;"),
        key,
        ValueError::MissingOption("username")
    );
    assert_invalid!(
        jaas("M required password=hunter2"),
        key,
        ValueError::Jaas(JaasError::NoSemicolon)
    );
    for line in ["M required password=\"hunter2;", "M password=hunter2;", "M required hunter2;"] {
        assert_invalid!(jaas(line), key, ValueError::Jaas(JaasError::Form));
    }
    let broken_escape = load_error(&jaas("M required password=\\uhunter2;"));
    assert!(matches!(broken_escape, PropertiesError::Unreadable { .. }));
}

#[test]
fn a_wrong_token_source_is_refused() {
    let key = "sasl.oauthbearer.token.endpoint.url";
    assert_invalid!(BEARER, key, ValueError::NoTokenUrl);
    assert_invalid!(format!("{BEARER}{key}=ftp://a:hunter2@b"), key, ValueError::InvalidUrl);
    assert_invalid!(
        format!("{BEARER}{key}=http://127.0.0.1"),
        "sasl.jaas.config",
        ValueError::MissingCredential { option: "clientId", .. }
    );
}

#[test]
fn an_unusable_store_is_named() {
    for (line, name) in [
        ("ssl.truststore.location=gone.jks", "/gone.jks"),
        ("ssl.keystore.key=hunter2", "ssl.keystore.key"),
    ] {
        let error = load_error(&format!("security.protocol=SSL\n{line}"));
        let PropertiesError::Store(error) = error else { panic!("{error}") };
        assert!(error.path.to_str().unwrap().ends_with(name), "{error}");
    }
}

#[test]
fn a_key_store_may_not_be_given_twice() {
    let text = "security.protocol=SSL\nssl.keystore.key=hunter2\nssl.keystore.location=secrets";
    assert_invalid!(text, "ssl.keystore.location", ValueError::Conflict(_));
}
