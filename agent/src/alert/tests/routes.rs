use std::fs;

use super::lagging;
use crate::{
    alert::Receivers,
    config::Config,
    files,
    model::{Alert, AlertState, Owner, Severity},
};

const URL: &str = "webhook_url = 'http://127.0.0.1:1/s3cret'";

/// Each of `routes` starts on the line after its `[[route]]`. The first of those is line 3.
fn open(routes: &[&str]) -> Result<Receivers, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("main.toml");
    let routes: String = routes.iter().map(|route| format!("[[route]]\n{route}\n")).collect();
    fs::write(&path, format!("[jmx]\ninsecure = true\n{routes}")).unwrap();
    let opened = Config::load(&path).and_then(|config| {
        let (receivers, mut errors) = Receivers::open(&config);
        errors.pop().map_or(Ok(receivers), |invalid| Err(config.origin.error(invalid)))
    });
    opened.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

/// The team of each route is its place.
fn with_matchers(matchers: &[&str]) -> Receivers {
    let route = |(place, matchers)| format!("{matchers}\nteam = '{place}'\n{URL}");
    let routes: Vec<_> = matchers.iter().enumerate().map(route).collect();
    open(&routes.iter().map(String::as_str).collect::<Vec<_>>()).unwrap()
}

fn teams(matchers: &[&str], alert: Alert) -> String {
    let (receivers, alerts) = (with_matchers(matchers), [alert]);
    let mut teams: Vec<_> =
        receivers.route_alerts(&alerts).values().flatten().map(|it| it.team).collect();
    teams.sort_unstable();
    teams.concat()
}

#[test]
fn the_first_match_wins_unless_it_continues() {
    let (payments, readers) = ("topic = 'payments.*'", "group = 'read??s'");
    assert_eq!(teams(&[payments, readers, ""], lagging("payments.eu")), "0");
    assert_eq!(teams(&[payments, readers, ""], lagging("payments")), "1");
    assert_eq!(teams(&["continue = true", payments, ""], lagging("payments.eu")), "01");
    assert_eq!(teams(&["topic = '*'\ngroup = 'writers'", ""], lagging("a")), "1");
}

#[test]
fn the_route_for_the_rest_comes_last_wherever_it_is_written() {
    assert_eq!(teams(&["", "topic = 'a'"], lagging("a")), "1");
    assert_eq!(teams(&["", "topic = 'a'"], lagging("b")), "0");
}

#[test]
fn a_platform_fault_on_a_teams_topic_is_the_platforms_unless_the_route_names_its_rule() {
    let fault = || Alert { owner: Owner::Platform, rule: "copy-lag".into(), ..lagging("pay") };
    assert_eq!(teams(&["topic = 'pay'", ""], fault()), "1");
    assert_eq!(teams(&["topic = 'pay'\nrule = 'copy-*'", ""], fault()), "0");
    assert_eq!(teams(&["topic = 'pay'\npolicy = '*'", ""], fault()), "0");
}

#[test]
fn info_goes_only_where_it_is_asked_for() {
    let info = || Alert { severity: Severity::Info, ..lagging("a") };
    assert_eq!(teams(&["topic = 'a'", "policy = '*'", ""], info()), "");
    assert_eq!(teams(&["severity = 'critical'", "severity = '*'"], info()), "1");
    assert_eq!(teams(&["rule = 'lag-growing'"], info()), "0");
}

#[test]
fn what_is_pending_muted_or_in_shadow_goes_nowhere() {
    assert_eq!(teams(&[""], Alert { state: AlertState::Pending, ..lagging("a") }), "");
    assert_eq!(teams(&[""], Alert { muted: true, ..lagging("a") }), "");
    assert_eq!(teams(&[""], Alert { shadow: true, ..lagging("a") }), "");
}

#[test]
fn two_routes_to_one_team_and_url_share_a_receiver() {
    let routes = [format!("topic = 'a'\n{URL}"), format!("group = 'b'\n{URL}")];
    assert_eq!(open(&[&routes[0], &routes[1]]).unwrap().by_id.len(), 1);
}

#[test]
fn routes_that_leave_a_gap_or_match_no_rule_are_warned_of() {
    let warning = |matchers| with_matchers(matchers).routes.warning().unwrap_or_default();
    assert!(warning(&["topic = 'a'"]).starts_with("a critical finding"));
    assert!(warning(&["severity = 'critical'"]).starts_with("a warning finding"));
    assert_eq!(warning(&["severity = 'critical'", "severity = 'warning'"]), "");

    let routes = with_matchers(&["rule = 'lag-*'", "rule = 'lag-*'\npolicy = 'other'"]).routes;
    let unmatched = routes.unmatched(&[("lag", "lag-growing"), ("other", "disk")]);
    assert_eq!(unmatched.iter().map(|it| &it.key).collect::<Vec<_>>(), ["route[1]"]);
}

#[test]
fn a_bad_route_is_refused_at_its_line_without_its_secret() {
    for (route, expected) in [
        ("team = 'a'", "main.toml:3: route[0]: has no receiver"),
        (&format!("{URL}\nseverity = 'page'"), "main.toml:5: route[0].severity: matches no"),
        (&format!("{URL}\ntopics = 'a'"), "main.toml:5: route[0].topics: unknown key"),
        ("webhook_url = 'hooks.invalid/s3cret'", "main.toml:4: route[0].webhook_url: not a URL"),
        (
            "alertmanager_urls = ['http://a:s3cret@b.invalid']",
            "main.toml:4: route[0].alertmanager_urls: must not",
        ),
        ("webhook_url_file = 'lost'", "main.toml:4: route[0].webhook_url_file: lost: No such file"),
        (&format!("{URL}\ncert_file = 'a'"), "main.toml:5: route[0].cert_file: needs key_file"),
        (
            &format!("{URL}\n[[route]]\n{URL}"),
            "main.toml:5: route[1]: an earlier route takes the rest",
        ),
    ] {
        let error = open(&[route]).err().unwrap();
        assert!(error.starts_with(expected) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn a_receiver_keeps_the_id_that_format_1_stored() {
    let receivers = open(&[&format!("{URL}\nalertmanager_urls = ['http://127.0.0.1:2']")]).unwrap();
    let identities = ["platform\nhttp://127.0.0.1:1/s3cret\n", "\nhttp://127.0.0.1:2\n"];
    assert_eq!(receivers.of_route[0], identities.map(|text| files::digest(text.as_bytes())));
}
