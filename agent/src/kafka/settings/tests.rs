use std::fs;

use super::*;
use crate::kafka::sasl::TokenSource;

const PLAIN: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n";
const BEARER: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n";

fn load(text: impl AsRef<[u8]>) -> Result<Security> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secrets"), "agent = from-a-file\n").unwrap();
    fs::write(folder.path().join("client.properties"), text).unwrap();
    Security::load(&folder.path().join("client.properties"))
}

fn account(text: impl AsRef<[u8]>) -> (String, String) {
    match load(text).unwrap().login {
        Some(Login::Plain { user, password }) => (user, password.reveal().into()),
        _ => panic!("not a PLAIN login"),
    }
}

#[test]
fn a_file_from_windows_with_continuation_lines_and_foreign_keys_is_read() {
    let text = "\u{feff}security.protocol = sasl_plaintext \r\n# é\r\nacks=all\r\n\
                sasl.mechanism: PLAIN\r\nsasl.jaas.config=a.PlainLoginModule required \\\r\n  \
                username=agent \\\r\n  password=\"a \\\\\"b\\\\\";=\\u00e9\" ;\r\n";
    let expected = ("agent".to_owned(), "a \"b\";=é".to_owned());
    assert_eq!(account(text), expected);
    assert_eq!(account(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))), expected);
}

#[test]
fn quotes_around_a_value_or_a_blank_after_a_continuation_mark_are_named_as_the_cause() {
    let error = load("security.protocol=\"SSL\"").err().unwrap().to_string();
    assert!(error.contains("no quotes around a value"), "{error}");

    let text = format!("{PLAIN}sasl.jaas.config=M required \\ \n  username=a password=b;");
    let error = load(text).err().unwrap().to_string();
    assert!(error.ends_with(r"put nothing after the \"), "{error}");
}

#[test]
fn bytes_past_ascii_mean_what_they_mean_to_java() {
    let line = b"sasl.jaas.config=M required username='\xe9' password='\xe2\x82\xac';";
    assert_eq!(account([PLAIN.as_bytes(), line].concat()), ("é".into(), "â\u{82}¬".into()));
}

#[test]
fn a_config_provider_fills_in_a_secret_and_other_braces_stay() {
    let text = format!(
        "{PLAIN}config.providers=f\n\
         config.providers.f.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         sasl.jaas.config=M required username=\"${{a:b}}\" password=\"${{f:secrets:agent}}\";"
    );
    assert_eq!(account(&text), ("${a:b}".into(), "from-a-file".into()));
    let error = load(text.replace(":agent", ":other")).err().unwrap().to_string();
    assert!(error.contains("${f:secrets:other} cannot be read"), "{error}");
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
fn a_mistake_is_one_line_that_names_the_key_and_never_the_secret() {
    let jaas = |line: &str| format!("{PLAIN}sasl.jaas.config={line}");
    let sasl = |more: &str| format!("security.protocol=SASL_SSL\n{more}");
    let ssl = |more: &str| format!("security.protocol=SSL\n{more}");
    for (text, expected) in [
        ("security.protocol=TLS\\n".into(), "security.protocol: TLS is unknown; use PLAINTEXT"),
        (sasl("sasl.mechanism=GSSAPI"), "sasl.mechanism: Kerberos (GSSAPI) is not supported"),
        (sasl("sasl.jaas.config=a.Krb5LoginModule required;"), ": Kerberos (GSSAPI) is not"),
        (sasl(""), "sasl.mechanism: it is not set, and Kafka's default, Kerberos"),
        (sasl("sasl.mechanism=AWS_MSK_IAM"), "AWS_MSK_IAM is not supported"),
        (PLAIN.into(), "sasl.jaas.config: needs username="),
        (jaas("M required username=a password=hunter2"), "must end with a semicolon"),
        (jaas("M required username=a password=\"hunter2;"), "sasl.jaas.config: write it as"),
        (jaas("M username=a password=hunter2;"), "sasl.jaas.config: write it as"),
        (jaas("M required username=a hunter2;"), "sasl.jaas.config: write it as"),
        (jaas("M required password=\\uhunter2;"), "line 3 has a broken \\u escape"),
        (BEARER.into(), "token.endpoint.url: OAUTHBEARER needs a token"),
        (format!("{BEARER}sasl.oauthbearer.token.endpoint.url=ftp://a:hunter2@b"), "must be an"),
        (format!("{BEARER}sasl.oauthbearer.token.endpoint.url=http://127.0.0.1"), "needs clientId"),
        (ssl("ssl.truststore.location=gone.jks"), "/gone.jks: No such file"),
        (ssl("ssl.keystore.key=hunter2"), "ssl.keystore.key: not a readable"),
        (ssl("ssl.keystore.key=hunter2\nssl.keystore.location=secrets"), "not both"),
    ] {
        let error = load(&text).err().unwrap_or_else(|| panic!("{text} is accepted")).to_string();
        assert!(error.contains(expected), "{text}: {error}");
        assert!(!error.contains("hunter2") && !error.contains('\n'), "{error}");
    }
}
