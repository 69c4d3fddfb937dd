//! The shipped Alertmanager config, with hosts' reports in orders that brokers cannot be made to keep.

use std::{thread, time::Duration};

use brokerguard::{
    alert::{AlertRound, Notifier, Receivers, maintenance::MaintenanceRequest},
    config::Config,
    model::{Alert, AlertState, Muting, Node, Severity, Transition},
    series::{Labels, Timestamp},
};
use brokerguard_lab::{Alertmanager, JmxPort, JmxSetup, Scratch, Security, wait_for, wait_until};
use serde_json::{Value, json};
use tokio::runtime::Builder;

const PAGER: &str = "/platform-pager";

struct Host {
    node: Node,
    notifier: Notifier,
    firing: Vec<Alert>,
    /// Each report is a minute after the last.
    now: Timestamp,
    _folder: Scratch,
}

impl Host {
    fn new(id: i32, manager: &Alertmanager) -> Self {
        let (folder, jmx) = (Scratch::new("host"), JmxPort::new(JmxSetup::default()).toml());
        let config = format!("{jmx}\n[[route]]\nalertmanager_urls = [{:?}]", manager.url());
        let config = Config::load(&folder.write("host.toml", config)).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        let node = Node { node_id: Some(id), cluster_id: Some("c".into()), ..Node::default() };
        let (receivers, _) = Receivers::open(&config);
        let notifier = Notifier::start(&folder, node.clone(), receivers, handle).unwrap();
        Self { node, notifier, firing: Vec::new(), now: Timestamp::default(), _folder: folder }
    }

    /// What it reported before is resolved.
    fn report(&mut self, rule: Option<&str>, broker: Option<&str>) {
        let alert = rule.map(|rule| Alert {
            rule: rule.into(),
            severity: Severity::Critical,
            state: AlertState::Firing,
            labels: Labels::new(broker.map(|id| ("broker", id))),
            muting: Muting::Fleet,
            ..Alert::default()
        });
        self.fire(Vec::from_iter(alert));
    }

    fn fire(&mut self, alerts: Vec<Alert>) {
        self.now = self.now + Duration::from_secs(60);
        let (at, interval) = (self.now, Duration::from_secs(1));
        let before = std::mem::replace(&mut self.firing, alerts).into_iter();
        let resolve =
            |alert| Transition { at, alert: Alert { state: AlertState::Resolved, ..alert } };
        let transitions = &before.map(resolve).collect::<Vec<_>>();
        self.notifier.notify(&AlertRound {
            at,
            interval,
            node: &self.node,
            alerts: &self.firing,
            transitions,
            cluster: None,
            stop_leases: &[],
        });
    }

    fn set_maintenance(&self, request: MaintenanceRequest) {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let report = runtime.block_on(self.notifier.set_maintenance(request, self.now));
        assert_eq!(report.errors, Vec::<String>::new());
    }
}

/// The status and the broker of each notification.
fn pages(manager: &Alertmanager, count: usize) -> Value {
    let all = manager.sink.wait_for(PAGER, count).into_iter();
    all.map(|page| json!([page.body["status"], page.body["commonLabels"]["broker"]])).collect()
}

/// Each report comes, and then goes, only once Alertmanager has had time to notify of the last.
fn one_page_for(reports: [(i32, &str, Option<&str>); 3]) {
    let manager = Alertmanager::running(Security::Plain);
    let mut hosts = reports.map(|(id, ..)| Host::new(id, &manager));
    let mut witness = Host::new(9, &manager);
    let mut expected = Vec::new();
    let mut expect = |status: &str, broker: &str| {
        expected.push(json!([status, broker]));
        assert_eq!(pages(&manager, expected.len()), json!(expected));
    };
    let mut is_paged = false;
    for (host, (id, rule, broker)) in hosts.iter_mut().zip(reports) {
        host.report(Some(rule), broker);
        manager.wait_for_alert(&[("node", &id.to_string())]);
        if broker.is_some() && !std::mem::replace(&mut is_paged, true) {
            expect("firing", "3");
        }
    }
    let [first, second, last] = &mut hosts;
    first.report(None, None);
    second.report(None, None);
    let reports =
        || manager.alerts().iter().filter(|it| it["labels"]["absence"] == "report").count();
    wait_until("one report to be left", reports, |&count| count == 1);

    // A second broker is a second page, and shows that nothing else was on its way.
    witness.report(Some("broker-down"), Some("9"));
    expect("firing", "9");
    last.report(None, None);
    expect("resolved", "3");
    witness.report(None, None);
    expect("resolved", "9");
    wait_until("no alert", || manager.alerts(), Vec::is_empty);
}

const DOWN: (i32, &str, Option<&str>) = (3, "broker-down", Some("3"));
const NAMED: (i32, &str, Option<&str>) = (1, "under-replicated", Some("3"));
const UNNAMED: (i32, &str, Option<&str>) = (2, "under-replicated", None);

#[test]
fn one_page_if_the_dead_brokers_agent_reports_first() {
    one_page_for([DOWN, NAMED, UNNAMED]);
}

#[test]
fn one_page_if_a_survivor_reports_first() {
    one_page_for([NAMED, UNNAMED, DOWN]);
}

#[test]
fn one_page_if_the_host_is_gone_and_a_survivor_with_jmx_alone_reports_first() {
    one_page_for([UNNAMED, NAMED, (4, "under-replicated", Some("3"))]);
}

#[test]
fn one_page_if_every_survivor_has_jmx_alone() {
    let manager = Alertmanager::running(Security::Plain);
    let mut hosts = [1, 2].map(|id| Host::new(id, &manager));
    hosts[0].report(Some("under-replicated"), None);
    pages(&manager, 1);
    hosts[1].report(Some("under-replicated"), None);
    manager.wait_for_alert(&[("node", "2")]);
    hosts.iter_mut().for_each(|host| host.report(None, None));
    assert_eq!(pages(&manager, 2), json!([["firing", null], ["resolved", null]]));
}

#[test]
fn a_slow_broker_is_one_page_and_the_healthy_brokers_open_no_ticket() {
    let manager = Alertmanager::running(Security::Plain);
    let [mut healthy, mut prober, mut slow] = [1, 2, 3].map(|id| Host::new(id, &manager));
    let warning = |rule: &str, cause: &str| Alert {
        rule: rule.into(),
        cause: Some(cause.into()),
        state: AlertState::Firing,
        ..Alert::default()
    };
    let labels = Labels::new([("broker", "3")]);
    slow.fire(vec![Alert {
        severity: Severity::Critical,
        labels,
        ..warning("broker-slow", "disk")
    }]);
    pages(&manager, 1);
    prober.report(Some("probe-failing"), Some("3"));
    healthy.fire(vec![warning("isr-churn", ""), warning("request-latency", "followers")]);
    manager.wait_for_alert(&[("rule", "request-latency")]);
    manager.wait_for_alert(&[("rule", "probe-failing")]);

    // This ticket comes after any that the symptoms could have opened.
    let mut witness = Host::new(9, &manager);
    witness.fire(vec![warning("disk-low", "")]);
    let tickets = manager.sink.wait_for("/platform-tickets", 1).into_iter();
    let names = Value::from_iter(tickets.map(|it| it.body["commonLabels"]["alertname"].clone()));
    assert_eq!((names, pages(&manager, 1)), (json!(["disk-low"]), json!([["firing", "3"]])));
    assert_eq!(manager.sink.taken(PAGER)[0].body["commonAnnotations"]["cause"], "disk");
}

/// Broker 3 pages, and recovers under a silence, so Alertmanager sends no end.
fn recover_under_a_silence(manager: &Alertmanager) -> Host {
    let mut host = Host::new(3, manager);
    host.report(Some("broker-down"), Some("3"));
    pages(manager, 1);
    host.set_maintenance(MaintenanceRequest::Start { length: Duration::from_secs(3600) });
    host.report(None, None);
    wait_until("no alert", || manager.alerts(), Vec::is_empty);

    // Alertmanager takes longer over a new group than over the next flush of the silenced one.
    let mut witness = Host::new(9, manager);
    witness.report(Some("broker-down"), Some("9"));
    pages(manager, 2);
    witness.report(None, None);
    assert_eq!(pages(manager, 3), json!([["firing", "3"], ["firing", "9"], ["resolved", "9"]]));
    host.set_maintenance(MaintenanceRequest::End { grace: Duration::ZERO });
    host
}

#[test]
fn an_outage_pages_although_a_silence_hid_the_end_of_the_last() {
    let manager = Alertmanager::running(Security::Plain);
    let mut host = recover_under_a_silence(&manager);
    host.report(Some("broker-down"), Some("3"));
    assert_eq!(pages(&manager, 4)[3], json!(["firing", "3"]));

    // Each of the two pages was an incident of its own at the pager.
    wait_for("both ends", || {
        host.report(None, None);
        manager.sink.taken(PAGER).len() > 5
    });
    let all = pages(&manager, 6);
    assert_eq!([&all[4], &all[5]], [&json!(["resolved", "3"]); 2]);
}

#[test]
fn an_end_that_a_silence_hid_is_sent_after_it() {
    let manager = Alertmanager::running(Security::Plain);
    let mut host = recover_under_a_silence(&manager);
    wait_for("the end", || {
        host.report(None, None);
        manager.sink.taken(PAGER).len() > 3
    });
    assert_eq!(pages(&manager, 4)[3], json!(["resolved", "3"]));
}
