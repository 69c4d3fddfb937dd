use std::fs;

use super::*;
use crate::{
    config::{Compression, Protocol},
    outbound::Client,
};

/// A variable's name may leave out `OTEL_EXPORTER_OTLP_`.
fn resolve(config: &str, env: &[(&str, &str)]) -> Result<Option<Destination>, Invalid> {
    Destination::resolve(&toml::from_str(config).unwrap(), |name| {
        let name = name.trim_start_matches("OTEL_EXPORTER_OTLP_");
        env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
    })
}

fn urls(config: &str, env: &[(&str, &str)]) -> Vec<String> {
    let targets = resolve(config, env).unwrap().into_iter().flat_map(|found| found.targets);
    targets.map(|target| target.url.into()).collect()
}

#[test]
fn a_base_endpoint_gains_a_path_and_a_signals_own_does_not() {
    let both = ["http://a/otlp/v1/metrics", "http://a/otlp/v1/logs"];
    for base in ["http://a/otlp", "http://a/otlp/", "http://a/otlp/v1/metrics"] {
        assert_eq!(
            urls(&format!("endpoint = {base:?}"), &[("METRICS_ENDPOINT", "http://b")]),
            both
        );
        assert_eq!(urls("", &[("ENDPOINT", base), ("LOGS_ENDPOINT", "")]), both);
    }
    let own = [("METRICS_ENDPOINT", "http://b/in"), ("ENDPOINT", "http://a")];
    assert_eq!(urls("", &own), ["http://b/in", "http://a/v1/logs"]);
    assert_eq!(urls("", &own[..1]), ["http://b/in"]);
    assert_eq!(urls("events = false", &own[1..]), ["http://a/v1/metrics"]);
}

#[test]
fn a_grpc_endpoint_without_a_scheme_is_tls_unless_declared_insecure() {
    let env = [("ENDPOINT", "a:4317"), ("PROTOCOL", "grpc"), ("LOGS_INSECURE", "TRUE")];
    assert_eq!(urls("", &env), ["https://a:4317/", "http://a:4317/"]);
}

#[test]
fn the_environment_can_switch_off_only_what_it_switched_on() {
    assert_eq!(resolve("", &[("ENDPOINT", " ")]), Ok(None));
    let disabled = [("ENDPOINT", "http://a"), ("OTEL_SDK_DISABLED", "true")];
    assert_eq!(resolve("", &disabled), Ok(None));
    assert_eq!(urls("endpoint = 'http://b'", &disabled).len(), 2);
    let no_logs = [("ENDPOINT", "http://a"), ("OTEL_LOGS_EXPORTER", "none")];
    assert_eq!(urls("", &no_logs), ["http://a/v1/metrics"]);
}

#[test]
fn the_config_wins_over_a_signals_variable_which_wins_over_the_general_one() {
    let env = [
        ("ENDPOINT", "http://a"),
        ("PROTOCOL", "http/protobuf"),
        ("METRICS_PROTOCOL", "grpc"),
        ("COMPRESSION", "GZIP"),
        ("TIMEOUT", "2500"),
        ("METRICS_TEMPORALITY_PREFERENCE", "Delta"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=lost, rack=a%2C1,"),
        ("OTEL_SERVICE_NAME", "kafka"),
    ];
    let settings = |config| {
        let Destination { targets, temporality, attributes, .. } =
            resolve(config, &env).unwrap().unwrap();
        let to = &targets[0];
        let attributes = attributes.into_values().collect::<Vec<_>>().join(" ");
        (to.protocol, to.compression, to.timeout.as_millis(), temporality, attributes)
    };
    assert_eq!(
        settings(""),
        (Protocol::Grpc, Compression::Gzip, 2500, Temporality::Delta, "a,1 kafka".into())
    );
    let config = "protocol = 'http/protobuf'\ncompression = 'none'\ntimeout = '1s'\n\
                  temporality = 'cumulative'\nresource = { 'service.name' = 'ours' }";
    assert_eq!(
        settings(config),
        (Protocol::Http, Compression::None, 1000, Temporality::Cumulative, "a,1 ours".into())
    );
}

#[test]
fn headers_of_the_file_are_taken_as_written_and_win_over_the_variable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "# comment\r\nAuthorization: Basic a%20b==\r\n\r\nx-scope=a:b\r\n").unwrap();
    let config = format!("endpoint = 'http://a'\nheaders_file = {:?}", file.path());
    let env = [("HEADERS", "authorization=lost,x-team=s3cret%20team")];
    let destination = resolve(&config, &env).unwrap().unwrap();
    assert!(!format!("{destination:?}").contains("s3cret"));

    let target = &destination.targets[0];
    let headers = Client::load(&target.server(), None, |_, _| Ok(())).unwrap().headers.clone();
    let values = ["authorization", "x-scope", "x-team"].map(|name| &headers[name]);
    assert_eq!(values, ["Basic a%20b==", "a:b", "s3cret team"]);

    fs::write(&file, "Authorization: rotated").unwrap();
    assert_eq!(resolve(&config, &env), Ok(Some(destination)));
}

#[test]
fn a_bad_setting_is_named_and_never_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "x-ok: 1\nBearer s3cret\n").unwrap();
    let path = file.path().to_str().unwrap();
    let tls = ("ENDPOINT", "https://a");
    for (config, variable, expected) in [
        ("endpoint = 'https://me:s3cret@a'", tls, "otlp.endpoint: must not hold a user"),
        ("endpoint = 'me:s3cret@a:4318'", tls, "otlp.endpoint: not an endpoint"),
        ("endpoint = 'http://a/s3cret'", ("PROTOCOL", "grpc"), "otlp.endpoint: has a path"),
        ("endpoint = 'http://a'\nca_file = 'ca.pem'", tls, "otlp.ca_file: needs an endpoint"),
        (&format!("headers_file = {path:?}"), tls, "line 2 has no valid header name"),
        (&format!("ca_file = {path:?}"), tls, "not a readable PEM"),
        ("ca_file = 'missing.pem'", tls, "otlp.ca_file: missing.pem: No such file"),
        ("", ("CLIENT_KEY", path), "OTLP_CLIENT_KEY: set both"),
        ("", ("LOGS_PROTOCOL", "http/json"), "LOGS_PROTOCOL: must be http/protobuf or grpc"),
        ("", ("COMPRESSION", "zstd"), "OTLP_COMPRESSION: must be gzip or none"),
        ("", ("TIMEOUT", "10s"), "OTLP_TIMEOUT: must be a number of milliseconds"),
        ("", ("HEADERS", "Bearer s3cret"), "OTLP_HEADERS: write it as key=value"),
        ("", ("HEADERS", "a=b,c=s3cret%0Ad"), "OTLP_HEADERS: entry 2 has no value"),
        ("", ("HEADERS", "content-type=s3cret"), "belongs to the protocol"),
        ("", ("OTEL_SERVICE_NAME", &"n".repeat(20_000)), "limit of 16 KiB"),
    ] {
        let message = resolve(config, &[variable, tls]).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
    }
}
