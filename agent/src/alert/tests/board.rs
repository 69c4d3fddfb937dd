use AlertState::{Resolved, Withdrawn};

use super::{in_round, lagging};
use crate::{
    alert::{
        alertmanager::{Board, Entry, idle_pages},
        receivers::Routed,
    },
    model::{Alert, AlertState, Muting, Severity},
    series::Labels,
};

fn observe(board: &mut Board, firing: &[Alert], ended: (AlertState, &[Alert])) -> bool {
    let routed: Vec<_> = firing.iter().map(|alert| Routed { team: "t", alert }).collect();
    in_round(0, firing, ended, |round| board.observe(&routed, round).0)
}

fn entries(firing: &[Alert]) -> Vec<Entry> {
    let mut board = Board::default();
    observe(&mut board, firing, (Resolved, &[]));
    board.firing()
}

fn absent(rule: &str, broker: Option<&str>) -> Alert {
    let labels = Labels::new(broker.map(|id| ("broker", id)));
    Alert { rule: rule.into(), labels, muting: Muting::Fleet, ..lagging("") }
}

#[test]
fn only_a_recovery_ends_as_one() {
    let (before, graver) =
        ([lagging("a")], [Alert { severity: Severity::Critical, ..lagging("a") }]);
    for (firing, ended, outcome, summary) in [
        (&[][..], (Resolved, &before[..]), "resolved", "a lags"),
        (&[], (Withdrawn, &before), "withdrawn", "No longer watched"),
        (&graver, (Resolved, &[]), "superseded", "Not mended, but goes on as critical"),
    ] {
        let mut board = Board::default();
        observe(&mut board, &before, (Resolved, &[]));
        assert!(observe(&mut board, firing, ended));
        let [Entry { labels, annotations, .. }] = &board.ended()[..] else { panic!() };
        assert_eq!((&*labels["severity"], &*annotations["outcome"]), ("warning", outcome));
        assert!(annotations["summary"].starts_with(summary), "{annotations:?}");
    }
}

#[test]
fn a_change_of_cause_ends_nothing() {
    let mut board = Board::default();
    observe(&mut board, &[lagging("a")], (Resolved, &[]));
    let changed = [Alert { cause: Some("other".into()), ..lagging("a") }];
    assert!(!observe(&mut board, &changed, (Resolved, &[])));
    assert_eq!((board.ended(), &*board.firing()[0].annotations["cause"]), (vec![], "other"));
}

#[test]
fn a_plugins_label_cannot_pass_for_one_of_the_agents() {
    let labels = Labels::new([("absence", "page"), ("node", "9"), ("5xx", "a")]);
    let [entry] = &entries(&[Alert { labels, ..lagging("") }])[..] else { panic!() };
    let values = ["absence", "node", "label_absence", "label_5xx"].map(|key| entry.labels.get(key));
    assert_eq!(values.map(|it| it.map(String::as_str)), [None, Some("1"), Some("page"), Some("a")]);
}

#[test]
fn a_page_ends_only_with_the_last_report_that_may_be_about_its_broker() {
    let [mut page, report] = entries(&[absent("down", Some("3"))]).try_into().unwrap();
    let is_idle_beside = |page: &Entry, other: Alert| {
        let held = [vec![page.clone(), report.clone()], entries(&[other])].concat();
        idle_pages(&held, std::slice::from_ref(&report)).iter().any(|it| it.labels == page.labels)
    };
    assert!(!is_idle_beside(&page, absent("behind", Some("3"))));
    assert!(!is_idle_beside(&page, absent("behind", None)));
    assert!(is_idle_beside(&page, absent("behind", Some("2"))));

    page.status = serde_json::json!({ "silencedBy": ["id"] });
    assert!(is_idle_beside(&page, absent("behind", None)));
}
