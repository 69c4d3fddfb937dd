use super::*;
use crate::kafka::Partition;

fn survey(live: &[i32], replicas: &[i32]) -> Survey {
    let mut survey = Survey::of_brokers(cluster_of(live.iter().copied()));
    survey.voters = Some(vec![1]);
    let (replicas, isr) = (replicas.to_vec(), live.to_vec());
    survey.count([&Partition { leader: Some(1), replicas, isr, offline: Vec::new() }]);
    survey
}

fn status(view: Option<&ClusterView>, survey: Option<&Survey>) -> ClusterStatus {
    let own = Some(current(healthy(1)));
    ClusterStatus::new(&Evidence { at: at(60), own, view, survey, ..Evidence::default() })
}

fn silent(node_id: i32, minutes: u64) -> Peer {
    let last = with_findings(node_id, vec![finding("disk-low", Severity::Critical, &[])]);
    let age = Some(Duration::from_secs(minutes * 60));
    Peer { node_id, age, state: PeerState::Silent(last.into()) }
}

#[test]
fn a_silent_agent_is_unknown_and_only_a_node_that_kafka_has_let_go_leaves() {
    let view = ClusterView::Known(vec![silent(2, 60), silent(4, 60), silent(5, 60), silent(6, 5)]);
    let whole = status(Some(&view), Some(&survey(&[1, 2, 3], &[1, 2, 3, 4])));
    let unknown = |id, agent| (id, Health::Unknown, agent);
    let expected = [
        (1, Health::Ok, AgentState::Reporting),
        unknown(2, AgentState::Silent),
        unknown(3, AgentState::NoSummary),
        unknown(4, AgentState::Silent),
        unknown(6, AgentState::Silent),
    ];
    let states = whole.nodes.iter().map(|node| (node.node_id, node.health, node.agent));
    assert_eq!(Vec::from_iter(states), expected);
    assert!(whole.health == Health::Unknown && whole.findings.is_empty());
    assert!(status(Some(&view), None).nodes.iter().any(|node| node.node_id == 5));
}

#[test]
fn without_summaries_kafka_still_tells_who_is_away() {
    let status = status(None, Some(&survey(&[1, 2], &[1, 2, 3])));
    let away = &status.nodes[2];
    assert_eq!((away.health, away.listed, away.broker), (Health::Unknown, Some(false), true));
    assert_eq!(away.placement, Some(Placement { replicas: 1, leaders: 0, out_of_sync: 1 }));
    assert!(status.warnings[0].contains("1 under-replicated") && status.nodes[0].controller);
}

#[test]
fn one_healthy_node_is_no_healthy_cluster_while_nothing_else_is_known() {
    assert_eq!(status(Some(&ClusterView::Unknown("down".into())), None).health, Health::Unknown);
    assert_eq!(status(None, None).health, Health::Unknown);
    assert_eq!(status(None, Some(&survey(&[1], &[1]))).health, Health::Ok);
}

#[test]
fn one_fault_is_one_entry_however_many_nodes_see_it() {
    let sees = |id| {
        let lacks = finding("under-replicated", Severity::Warning, &[("broker", "2")]);
        current(with_findings(id, vec![lacks, finding("disk-low", Severity::Warning, &[])]))
    };
    let down =
        with_findings(2, vec![finding("broker-down", Severity::Critical, &[("broker", "2")])]);
    let view = ClusterView::Known([current(down)].into_iter().chain((3..=200).map(sees)).collect());
    let status = status(Some(&view), None);
    let [down, disks] = &status.findings[..] else { panic!("{:?}", status.findings) };
    assert_eq!(
        (&*down.alert.rule, down.node_id, down.symptoms[0].nodes.len()),
        ("broker-down", 2, 198)
    );
    assert_eq!((&*disks.alert.rule, disks.nodes.len()), ("disk-low", 198));

    let json = serde_json::to_value(&status).unwrap();
    let node = &json["nodes"][1];
    assert!(node["node_id"] == 2 && node["health"] == "critical" && node["age_seconds"] == 4.0);
    assert_eq!(node["findings"][0]["rule"], "broker-down");
    assert_eq!(serde_json::from_value::<ClusterStatus>(json).unwrap().findings, status.findings);
}

#[test]
fn a_peers_finding_starts_once_and_ends_only_on_evidence() {
    let mut events = PeerEvents::default();
    let mut round = |view: ClusterView| {
        let events = events.advance(&view, at(60));
        Vec::from_iter(events.iter().map(|it| it.labels.get("state").unwrap().to_owned()))
    };
    let of = |summary| ClusterView::Known(vec![current(summary)]);
    let sick = with_findings(2, vec![finding("disk-low", Severity::Warning, &[])]);
    assert_eq!(round(of(sick.clone())), ["firing"]);
    assert!(round(of(sick.clone())).is_empty());
    assert!(round(ClusterView::Unknown("down".into())).is_empty());
    assert!(round(of(Summary { findings_left_out: 1, ..healthy(2) })).is_empty());
    assert_eq!(round(of(healthy(2))), ["resolved"]);
    round(of(sick));
    assert_eq!(round(ClusterView::Known(vec![silent(2, 1)])), ["withdrawn"]);
}
