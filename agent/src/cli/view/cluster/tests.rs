use super::*;
use crate::{
    cli::view::{Extent, View},
    cluster::{
        Evidence, Survey,
        tests::{at, cluster_of, current, finding, healthy, with_findings},
    },
    model::{ClusterView, Mode, Peer, PeerState, Severity, Summary},
};

/// Broker 150 is down, the agent of 77 is silent, and 5 and 6 run something else.
fn large() -> ClusterStatus {
    let peer = |id| {
        let lacks = finding("under-replicated", Severity::Warning, &[("broker", "150")]);
        let mut summary = match id {
            150 => with_findings(
                id,
                vec![finding("broker-down", Severity::Critical, &[("broker", "150")])],
            ),
            100..140 => with_findings(id, vec![lacks]),
            _ => healthy(id),
        };
        match id {
            5 => summary.version = "0.3.0".into(),
            6 => summary.policies[0].mode = Mode::Shadow,
            77 => return Peer { state: PeerState::Silent(summary.into()), ..current(healthy(id)) },
            _ => {}
        }
        current(summary)
    };
    let view = ClusterView::Known((2..=200).map(peer).collect());
    let survey = Survey {
        voters: Some(vec![1]),
        ..Survey::of_brokers(cluster_of((1..=200).filter(|id| *id != 150)))
    };
    let lease = StopLease {
        node_id: 9,
        who: "alice@kafka-9".into(),
        until: at(900).to_wall(),
        ..StopLease::default()
    };
    ClusterStatus::new(&Evidence {
        at: at(60),
        own: Some(current(healthy(1))),
        view: Some(&view),
        survey: Some(&survey),
        stop_leases: &[lease],
        ..Evidence::default()
    })
}

fn lines(status: &ClusterStatus, width: usize, extent: Extent) -> Vec<String> {
    let view =
        View::of_cluster(status, ViewOptions { width, extent, colour: false, sparklines: false });
    view.lines.iter().map(ToString::to_string).collect()
}

#[test]
fn one_small_screen_shows_what_is_wrong_among_200_nodes() {
    let lines = lines(&large(), 80, Extent::Screen(22));
    let text = lines.join("\n");
    assert!(lines.len() <= 22, "{text}");
    for part in [
        "CRITICAL  200 nodes: 1 critical, 1 unknown, 40 warning, 158 ok",
        "by alice@kafka-9",
        "It explains under-replicated on nodes 100-139",
        "not listed by Kafka",
        "agent silent",
        "node 5: brokerguard 0.3.0",
        "node 6: capacity shadow (not observe)",
        " more",
    ] {
        assert!(text.contains(part), "{part}\n{text}");
    }
}

#[test]
fn a_pipe_gets_every_node() {
    let lines = lines(&large(), 80, Extent::Pipe(22));
    assert_eq!(lines.iter().filter(|line| line.contains("  kafka-")).count(), 200);
}

#[test]
fn no_text_of_another_agent_reaches_the_terminal_as_it_is() {
    let hostile = "\x1b[2J\r\u{202e}注文".repeat(20);
    let mut alert = finding(&hostile, Severity::Critical, &[(&hostile, &hostile)]);
    (alert.summary, alert.cause) = (hostile.clone(), Some(hostile.clone()));
    let mut summary = Summary {
        host: hostile.clone(),
        rack: Some(hostile.clone()),
        version: hostile,
        ..with_findings(i32::MAX, vec![alert])
    };
    summary.figures.iter_mut().for_each(|figure| figure.value = f32::MIN.into());
    let view = ClusterView::Known(vec![current(summary)]);
    let status = ClusterStatus::new(&Evidence { view: Some(&view), ..Evidence::default() });
    for width in [0, 1, 20, 80, 200] {
        for line in lines(&status, width, Extent::All) {
            assert!(printable(&line) == line && Line::raw(&line).width() <= width, "{line}");
        }
    }
}
