use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use tokio::{runtime::Handle, time};

use super::{critical, in_round, lagging, server::serve};
use crate::{
    alert::{Notifier, Receivers},
    config::Config,
    model::{AgentRule, Alert, AlertState, Node, Severity},
};

/// Also returns how many receivers are off.
fn start(folder: &Path, routes: &str) -> (Notifier, usize) {
    let path = folder.join("main.toml");
    fs::write(&path, format!("[jmx]\ninsecure = true\n{routes}")).unwrap();
    let (receivers, errors) = Receivers::open(&Config::load(&path).unwrap());
    (Notifier::start(folder, Node::default(), receivers, Handle::current()).unwrap(), errors.len())
}

/// Enough rounds for any message to be due.
fn fire(notifier: &mut Notifier, alerts: &[Alert]) {
    for round in 0..20 {
        in_round(round, alerts, (AlertState::Resolved, &[]), |round| notifier.notify(round));
    }
}

/// Their severities, once there are `count`.
async fn wait_for_faults(notifier: &Notifier, count: usize) -> Vec<Severity> {
    let waiting = async {
        while notifier.self_report().faults.len() != count {
            time::sleep(Duration::from_millis(10)).await;
        }
    };
    time::timeout(Duration::from_secs(120), waiting).await.unwrap();
    let faults = notifier.self_report().faults;
    assert!(faults.iter().all(|fault| fault.rule == AgentRule::NotifyFailing));
    faults.iter().map(|fault| fault.severity).collect()
}

#[tokio::test]
async fn a_route_whose_secret_comes_late_delivers_what_was_queued() {
    let folder = tempfile::tempdir().unwrap();
    let (mut notifier, off) = start(folder.path(), "[[route]]\nwebhook_url_file = 'url'");
    fire(&mut notifier, &[critical("a")]);
    assert_eq!((off, wait_for_faults(&notifier, 1).await), (1, vec![Severity::Critical]));

    let (url, bodies) = serve(|_| (200, SystemTime::now()));
    fs::write(folder.path().join("url"), url).unwrap();
    wait_for_faults(&notifier, 0).await;
    assert_eq!(bodies.try_recv().unwrap()["findings"][0]["labels"]["topic"], "a");
}

#[tokio::test]
async fn a_failing_receiver_is_critical_only_while_it_alone_has_a_page_to_deliver() {
    let (well, _bodies) = serve(|_| (200, SystemTime::now()));
    let (failing, _) = serve(|_| (503, SystemTime::now()));
    let own = Alert { rule: AgentRule::NotifyFailing.name().into(), ..critical("a") };
    for (receivers, alert, expected) in [
        (format!("webhook_url = {failing:?}"), critical("a"), Severity::Critical),
        (format!("webhook_url = {failing:?}"), lagging("a"), Severity::Warning),
        (format!("webhook_url = {failing:?}"), own, Severity::Warning),
        (format!("alertmanager_urls = [{failing:?}]"), critical("a"), Severity::Critical),
        (format!("alertmanager_urls = [{failing:?}, {well:?}]"), critical("a"), Severity::Warning),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (mut notifier, _) = start(folder.path(), &format!("[[route]]\n{receivers}"));
        fire(&mut notifier, &[alert]);
        assert_eq!(wait_for_faults(&notifier, 1).await, [expected], "{receivers}");
    }
}

#[tokio::test]
async fn a_restart_does_not_fix_a_failing_receiver() {
    let folder = tempfile::tempdir().unwrap();
    let route = "[[route]]\nwebhook_url_file = 'url'";
    let (mut before, _) = start(folder.path(), route);
    fire(&mut before, &[critical("a")]);
    wait_for_faults(&before, 1).await;
    let fault = before.self_report().faults.remove(0);
    fire(
        &mut before,
        &[Alert { rule: fault.rule.name().into(), labels: fault.labels, ..critical("") }],
    );
    before.store.wait(Duration::from_secs(120)).unwrap();
    assert_eq!(start(folder.path(), route).0.self_report().faults.len(), 1);
}
