use std::{fs, time::Duration};

use tempfile::TempDir;

use super::*;
use crate::config::toml_file::Invalid;

const MAIN: &str =
    "jmx.insecure = true\n[policy.capacity]\nmode = 'enforce'\nallow = ['throttle-producer']\n";

struct Host(TempDir);

impl Host {
    fn with(files: &[(&str, &str)]) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        fs::create_dir(host.0.path().join("conf.d")).unwrap();
        host.write("main.toml", MAIN);
        files.iter().for_each(|(name, text)| host.write(name, text));
        host
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn texts(&self) -> Result<Vec<Text>, Error> {
        Config::texts(&self.0.path().join("main.toml"))
    }

    fn start(&self) -> Result<ConfigState, Error> {
        ConfigState::start(&self.0.path().join("main.toml"), &self.texts()?)
    }
}

fn causes(state: &ConfigState) -> Vec<String> {
    state.faults().into_iter().map(|it| format!("{} {}", it.severity, it.cause.unwrap())).collect()
}

fn mode(state: &ConfigState) -> Option<Mode> {
    state.setup().config.policy["capacity"].mode
}

#[test]
fn a_start_leaves_out_a_broken_drop_in_and_acts_only_once_it_is_read() {
    for broken in [
        "[[route]",
        "intervl = '1s'",
        "[[route]]\nteam = 'a'",
        "policy.agent.rule.blnd.hold = '1s'",
    ] {
        let host = Host::with(&[("conf.d/a.toml", broken), ("conf.d/b.toml", "interval = '7s'")]);
        let mut state = host.start().unwrap();
        assert_eq!(state.setup().config.interval, Duration::from_secs(7));
        assert_eq!(causes(&state), ["critical left-out"], "{broken}");
        assert_eq!(mode(&state), Some(Mode::Observe));

        host.write("conf.d/a.toml", "");
        assert!(state.update(&host.texts()));
        assert_eq!((causes(&state), mode(&state)), (vec![], Some(Mode::Enforce)));
    }
}

#[test]
fn a_drop_in_that_breaks_stays_as_it_was_while_the_others_change() {
    let host = Host::with(&[("conf.d/a.toml", "interval = '7s'")]);
    let mut state = host.start().unwrap();
    host.write("conf.d/a.toml", "interval = 7s");
    host.write("conf.d/b.toml", "export.max_series = 1234");
    host.write("conf.d/c.toml", "nonsense");
    for _ in 0..2 {
        assert!(state.update(&host.texts()));
        let config = &state.setup().config;
        assert_eq!((config.interval, config.export.max_series), (Duration::from_secs(7), 1234));
        assert_eq!(causes(&state), ["warning not-reloaded", "warning left-out"]);
        assert_eq!(mode(&state), Some(Mode::Enforce));
    }
}

#[test]
fn a_broken_main_file_stops_a_start_but_not_a_running_agent() {
    let host = Host::with(&[]);
    let mut state = host.start().unwrap();
    host.write("main.toml", "nonsense");
    assert!(host.start().is_err() && !state.update(&host.texts()));
    assert_eq!(causes(&state), ["warning not-reloaded"]);
}

#[test]
fn without_the_drop_in_that_holds_jmx_the_error_is_that_files() {
    let host = Host::with(&[("main.toml", ""), ("conf.d/jmx.toml", "jmx.insecur = true")]);
    assert!(host.start().err().unwrap().file().ends_with("jmx.toml"));
}

#[test]
fn a_secret_that_comes_late_switches_off_only_its_own_part_until_it_is_there() {
    let late = "[otlp]\nendpoint = 'http://127.0.0.1:1'\nheaders_file = 'headers'\n\
                [[route]]\nwebhook_url_file = 'url'\n";
    let host = Host::with(&[("conf.d/late.toml", late)]);
    let mut state = host.start().unwrap();
    assert_eq!(causes(&state), ["critical route-off", "warning export-off"]);
    assert_eq!(mode(&state), Some(Mode::Enforce));
    assert!(!state.retry());

    host.write("conf.d/url", "http://127.0.0.1:1/hook");
    host.write("conf.d/headers", "Authorization: Bearer 1");
    assert!(state.retry() && state.setup().destination.is_some());
    assert_eq!(causes(&state), [""; 0]);

    host.write("conf.d/headers", "");
    assert!(state.update(&host.texts()) && state.setup().destination.is_some());
    assert_eq!(causes(&state), ["warning not-reloaded"]);
}

#[test]
fn a_drop_in_whose_tuning_a_policy_refuses_is_left_out() {
    let host = Host::with(&[("conf.d/a.toml", "policy.saturation.rule.typo.hold = '1s'")]);
    let mut state = host.start().unwrap();
    let refuse = |state: &mut ConfigState, key| {
        let error = state.setup().config.origin.error(Invalid::new(key, "unknown"));
        state.start_without(&host.texts().unwrap(), error)
    };
    assert!(refuse(&mut state, "policy.capacity.allow").is_err());
    refuse(&mut state, "policy.saturation.rule.typo").unwrap();
    assert!(!state.setup().config.policy.contains_key("saturation"));
    assert_eq!(causes(&state), ["critical left-out"]);
}
