use std::fs;

use super::*;
use crate::model::{Rule, Severity};

const JMX: &str = "[jmx]\ninsecure = true\n";

fn load(files: &[(&str, &str)]) -> (Result<Config, String>, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("conf.d")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    let loaded = Config::load(&folder.path().join("main.toml"));
    (loaded.map_err(|error| error.to_string().replace(&prefix, "")), folder.path().to_owned())
}

fn error(text: &str) -> String {
    load(&[("main.toml", text)]).0.unwrap_err()
}

#[test]
fn a_misspelt_key_names_its_file_its_line_and_the_near_miss() {
    assert_eq!(
        error("interval = \"5s\"\n\n[jmx]\nadress = \"127.0.0.1:1\"\n"),
        "main.toml:4: jmx.adress: unknown key \"adress\"; did you mean \"address\"?"
    );
    let (loaded, _) =
        load(&[("main.toml", JMX), ("conf.d/a.toml", "\n[policy.x]\nmode = \"observ\"")]);
    assert_eq!(
        loaded.unwrap_err(),
        "conf.d/a.toml:3: policy.x.mode: unknown value \"observ\"; did you mean \"observe\"?"
    );
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    for line in
        ["password = \"hunter2\"", "password = hunter2", "address = \"me:hunter2@localhost:1\""]
    {
        let message = error(&format!("{JMX}{line}"));
        assert!(message.starts_with("main.toml:3: ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_address_off_this_host_is_refused_even_if_insecure() {
    for host in ["10.0.0.1", "0.0.0.0", "broker.invalid", "[::]", "127.0.0.1.invalid"] {
        assert!(
            error(&format!("{JMX}address = \"{host}:9999\"")).contains("not a loopback address"),
            "{host}"
        );
    }
    for host in ["127.0.0.2", "localhost", "[::1]"] {
        assert!(
            load(&[("main.toml", &format!("{JMX}address = \"{host}:9999\""))]).0.is_ok(),
            "{host}"
        );
    }
}

#[test]
fn plaintext_and_no_login_each_need_insecure() {
    assert!(
        error("[jmx]\nusername = \"u\"\npassword_file = \"p\"")
            .contains("plaintext; set one, or allow it with jmx.insecure")
    );
    assert!(
        error("[jmx]\nca_file = \"ca\"")
            .contains("no authentication; set one, or allow it with jmx.insecure")
    );
}

#[test]
fn each_fault_names_its_key() {
    for (text, expected) in [
        ("", "main.toml: jmx: this section is required"),
        ("interval = 10", "main.toml:1: interval: a duration needs quotes"),
        ("interval = \"10\"", "main.toml:1: interval: \"10\" is not a duration"),
        ("interval = \"999ms\"", "main.toml:1: interval: must be from 1s"),
        ("[jmx]\ninsecure = \"yes\"", "main.toml:2: jmx.insecure: invalid type"),
        ("[jmx]\n\ncert_file = \"c\"", "main.toml:3: jmx.cert_file: needs jmx.key_file"),
        ("[jmx]\n[jmx]", "main.toml:2: not valid TOML"),
        (
            "[jmx]\ninsecure = true\n[[bean]]\nname = \"a\"",
            "main.toml:3: bean[0]: missing field `pattern`",
        ),
    ] {
        assert!(error(text).starts_with(expected), "{}", error(text));
    }
}

#[test]
fn what_pasting_leaves_in_a_file_is_named_with_its_line() {
    for (line, cause) in [
        ("interval\u{a0}= '5s'", "no-break"),
        ("interval = “5s”", "curly quotes"),
        ("```toml", "Markdown fence"),
        ("interval = '5s'\rsocket = 'a'", "bare CR"),
        ("interval = 5s # “soon”", "must be quoted"),
    ] {
        let error = error(&format!("# é\r\n{line}\r\n{JMX}"));
        assert!(error.starts_with("main.toml:2: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn drop_ins_merge_and_their_paths_start_beside_them() {
    let bean = "[[bean]]\nname = \"a\"\npattern = \"d:*\"\nattribute = \"V\"\n";
    let (loaded, folder) = load(&[
        ("main.toml", &format!("\u{feff}interval = \"5s\"\r\nplugin_dir = \"p\"\r\n{JMX}{bean}")),
        ("conf.d/b.toml", &format!("interval = \"7s\"\n[jmx]\nca_file = \"ca.pem\"\n{bean}")),
        ("conf.d/a.toml", "interval = \"6s\"\n[policy.p.settings]\nsome_file = \"x\""),
        ("conf.d/c.toml", "[otlp.resource]\nlog_dir = \"ssd\""),
        ("conf.d/c.toml.bak", "nonsense"),
    ]);
    let config = loaded.unwrap();
    assert_eq!((config.interval.as_secs(), config.beans.len(), config.jmx.insecure), (7, 2, true));
    assert_eq!(config.plugin_dir, folder.join("p"));
    assert_eq!(config.jmx.ca_file, Some(folder.join("conf.d/ca.pem")));
    assert_eq!(config.policy["p"].settings["some_file"].as_str(), Some("x"));
    assert_eq!(config.otlp.resource["log_dir"], "ssd");
}

#[test]
fn the_most_specific_rule_setting_wins() {
    let tuning = "[policy_defaults]\nhold = \"1s\"\nwindow = \"1m\"\n[policy.p]\nhold = \"2s\"\n\
        rule = { a = { hold = \"3s\", severity = \"info\" }, c = { enabled = false } }";
    let policies = load(&[("main.toml", &format!("{JMX}{tuning}"))]).0.unwrap().policies();
    let declared = ["a", "b", "c"].map(|name| Rule::new(name, Severity::Critical));
    let outline = |name| -> Vec<_> {
        let rules = policies.tune(name, &declared).unwrap();
        rules
            .iter()
            .map(|rule| (rule.hold.as_secs(), rule.window.as_secs(), rule.severity))
            .collect()
    };
    assert_eq!(outline("p"), [(3, 60, Severity::Info), (2, 60, Severity::Critical)]);
    assert_eq!(outline("other"), [(1, 60, Severity::Critical); 3]);
    assert_eq!(policies.tune("p", &declared[1..]).unwrap_err().key, "policy.p.rule.a");
}

#[test]
fn a_thousand_routes_load_from_a_file_each_and_one_file_more_is_refused() {
    let route = "[[route]]\ntopic = 't'\nteam = 'a'\nwebhook_url = 'https://hooks.example/a'";
    let names = Vec::from_iter((0..=MAX_DROP_INS).map(|number| format!("conf.d/{number}.toml")));
    let mut files = vec![("main.toml", JMX)];
    files.extend(names.iter().map(|name| (&**name, route)));
    assert!(load(&files).0.unwrap_err().contains("limit of 1,000 files"));
    files.pop();
    assert_eq!(load(&files).0.unwrap().routes.all().len(), MAX_DROP_INS);
}
