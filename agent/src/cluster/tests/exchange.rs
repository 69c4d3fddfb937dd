use super::*;
use crate::{
    cluster::{record, table::MAX_NODES},
    kafka::Acl,
};

fn age_of(agent: &Agent, node_id: i32) -> Option<u64> {
    agent.peer(node_id).unwrap().age.map(|age| age.as_secs())
}

/// One whole agent, and the bytes that it reads in each round. The other nodes only write.
fn among(nodes: i32, rounds: u64, summary: impl Fn(i32, u64) -> Summary) -> (Agent, Vec<usize>) {
    let world = World::of(1..=nodes);
    let mut agent = Agent::new(&world, 1);
    agent.traffic.written.take();
    let period = schedule::period(INTERVAL, nodes as usize);
    let header = record::Header { valid_for: schedule::valid_for(period), ..Default::default() };
    let mut schedule = schedule::Schedule::default();
    let mut read = Vec::new();
    for round in 1..=rounds {
        let now = at(round * 10);
        let own = Own::new(summary(2, round), None, &Figures::default());
        if schedule.is_due(own.news, now, INTERVAL) {
            let value = String::from_utf8(record::encode(&header, &own.summary, now)).unwrap();
            schedule.note_write(own.news, value.len(), now, period);
            for id in 2..=nodes {
                let value = value.replacen(r#""node":2,"#, &format!(r#""node":{id},"#), 1);
                world.borrow_mut().append(&record::key(id), value.as_bytes());
            }
        }
        agent.summary = summary(1, round);
        play(std::slice::from_mut(&mut agent), 1);
        read.push(agent.traffic.read.take());
    }
    (agent, read)
}

#[test]
fn a_new_finding_is_seen_at_the_next_read_even_in_a_large_cluster() {
    let (world, mut agents) = fleet(2);
    world.borrow_mut().brokers = Vec::from_iter(1..=200);
    play(&mut agents, 10);
    agents[1].traffic.written.take();
    while agents[1].traffic.written.take() == 0 {
        play(&mut agents, 1);
    }
    play(&mut agents, 1);
    assert_eq!(agents[1].traffic.written.get(), 0, "no summary is due");

    let mut down = finding("broker-down", Severity::Critical, &[("broker", "2")]);
    down.since = agents[1].now() - Duration::from_secs(30);
    agents[1].summary = with_findings(2, vec![down]);
    agents[1].end_round();
    agents[0].read();
    let view = agents[0].view();
    let seen = view.summary_of(2).unwrap();
    assert_eq!((seen.health, seen.rack.as_deref()), (Health::Critical, Some("rack-2")));
    assert_eq!(agents[0].now().since(seen.findings[0].since).as_secs(), 30);
}

/// `docs/cluster.md` states these bounds.
#[test]
fn a_steady_agent_writes_and_reads_little_at_any_size() {
    for (nodes, most_written, most_read) in [(3, 150, 450), (40, 150, 6_000), (200, 30, 6_000)] {
        let (agent, read) = among(nodes, 30, |id, _| healthy(id));
        let (written, read) = (agent.traffic.written.get() / 300, read.iter().sum::<usize>() / 300);
        assert!(written <= most_written && read <= most_read, "{nodes}: {written} and {read} B/s");
        assert!(agent.traffic.requests.get() <= 30 * 2 + 10);
        assert_eq!(agent.view().summaries().count(), nodes as usize - 1);
    }
}

#[test]
fn a_storm_of_findings_on_200_nodes_stays_within_the_bound() {
    let storm = |id, round: u64| {
        let one = |n| Alert {
            summary: "x".repeat(300),
            ..finding("copy-lag", Severity::Warning, &[("topic", &format!("{round}-{n}"))])
        };
        with_findings(id, (0..20).map(one).collect())
    };
    let (agent, read) = among(200, 25, storm);
    // Three that were saved up, and one for each period of five rounds.
    let most = (3 + 5) * (record::MAX_BYTES + BATCH_BYTES);
    assert!(agent.traffic.written.get() <= most);
    assert!(read.iter().sum::<usize>() <= 200 * most, "{read:?}");
    assert_eq!(agent.view().summaries().count(), 199);
}

#[test]
fn an_agent_that_falls_silent_is_unknown_and_one_that_stops_says_so() {
    let (_, mut agents) = fleet(3);
    done(agents[2].exchange.stop());
    play(&mut agents[..1], 4);
    assert!(matches!(agents[0].state_of(2), PeerState::Current(_)));
    assert!(matches!(agents[0].state_of(3), PeerState::Stopped(_)));
    play(&mut agents[..1], 1);
    assert!(matches!(agents[0].state_of(2), PeerState::Silent(_)));
    assert_eq!(age_of(&agents[0], 2), Some(50));
}

#[test]
fn an_agent_whose_rounds_are_stuck_does_not_write_for_a_command() {
    let (world, mut agents) = fleet(1);
    let end = world.borrow().end;
    world.borrow_mut().seconds += 20;
    agents[0].read();
    assert_eq!(world.borrow().end, end);
}

#[test]
fn an_agent_that_starts_late_knows_how_old_each_summary_is() {
    let (world, mut agents) = fleet(3);
    play(&mut agents[..1], 60);
    world.borrow_mut().compact();
    let late = Agent::new(&world, 3);
    assert_eq!([age_of(&late, 1), age_of(&late, 2)], [Some(0), Some(600)]);
    assert!(matches!(late.state_of(2), PeerState::Silent(_)));
}

#[test]
fn a_leader_with_another_clock_makes_no_agent_silent_and_revives_none() {
    for skew in [-7200, 7200] {
        let (world, mut agents) = fleet(3);
        play(&mut agents[..2], 10);
        world.borrow_mut().leader_skew = skew;
        for _ in 0..3 {
            play(&mut agents[..2], 1);
            for (agent, other) in agents.iter().zip([2, 1]) {
                assert!(
                    age_of(agent, other) <= Some(10) && agent.view().summary_of(other).is_some()
                );
                assert!(matches!(agent.state_of(3), PeerState::Silent(_)));
            }
        }
        assert!(matches!(Agent::new(&world, 4).state_of(3), PeerState::Silent(_)));
    }
}

#[test]
fn with_kafka_down_the_view_is_unknown_and_that_is_no_finding() {
    let (world, mut agents) = fleet(2);
    world.borrow_mut().outage = Some(unreachable());
    play(&mut agents, 2);
    assert!(agents[0].view().summary_of(2).is_some(), "a change of leader is no outage");
    play(&mut agents, 100);
    assert_eq!(agents[0].view(), ClusterView::Unknown(unreachable().to_string()));
    assert_eq!(agents[0].cause(), None);

    world.borrow_mut().outage = None;
    play(&mut agents, 2);
    assert!(agents[0].view().summary_of(2).is_some());
}

#[test]
fn a_leader_that_stays_out_of_reach_while_kafka_answers_is_a_finding() {
    let (world, mut agents) = fleet(1);
    world.borrow_mut().topic_error = Some(unreachable());
    play(&mut agents, 29);
    assert_eq!(agents[0].cause(), None);
    play(&mut agents, 3);
    assert_eq!(agents[0].cause().as_deref(), Some("unreachable"));
}

#[test]
fn a_refusal_is_a_finding_that_only_a_success_ends() {
    let setting = Error::Setting {
        topic: "t".into(),
        key: "cleanup.policy",
        found: "delete".into(),
        needed: "compact",
    };
    let denied = Error::Kafka(kafka::Error::Denied(Acl::ReadTopic("t".into())));
    for (error, cause) in [(setting, "topic-settings"), (denied, "forbidden")] {
        let world = World::of([1]);
        world.borrow_mut().topic_error = Some(error);
        let mut agents = [Agent::new(&world, 1)];
        play(&mut agents, 60);
        assert_eq!(agents[0].cause().as_deref(), Some(cause));
        assert!(agents[0].traffic.requests.get() <= 60 && world.borrow().end == 0);

        world.borrow_mut().outage = Some(unreachable());
        play(&mut agents, 20);
        assert_eq!(agents[0].cause().as_deref(), Some(cause));
        world.borrow_mut().outage = None;
        world.borrow_mut().topic_error = None;
        play(&mut agents, 7);
        assert_eq!(agents[0].cause(), None);
    }
}

#[test]
fn nothing_is_written_to_another_cluster() {
    let world = World::of([1]);
    let topic = FakeTopic { world: world.clone(), skew: Duration::ZERO, traffic: Rc::default() };
    let mut exchange = Exchange::new(topic, INTERVAL, DAY);
    exchange.offer(Arc::new(Own::new(healthy(1), Some("other".into()), &Figures::default())));
    done(exchange.step(true));
    assert_eq!(exchange.known().fault.unwrap().cause.as_deref(), Some("other-cluster"));
    assert_eq!(world.borrow().end, 0);
}

#[test]
fn two_agents_for_one_node_are_noticed_and_a_restart_is_not() {
    let (world, mut agents) = fleet(2);
    for _ in 0..3 {
        agents[1] = Agent::new(&world, 2);
        play(&mut agents, 1);
        assert!(agents[0].view().summary_of(2).is_some() && agents[1].cause().is_none());
    }

    agents.push(Agent::new(&world, 2));
    agents[2].summary.host = "clone".into();
    play(&mut agents, 3);
    assert!(matches!(agents[0].state_of(2), PeerState::Duplicate(..)));
    for agent in &agents[1..] {
        let summary = agent.exchange.known().fault.unwrap().summary;
        assert!(summary.contains("on clone and kafka-2 both write as node 2"), "{summary}");
    }
    play(&mut agents[..2], 6);
    assert!(agents[0].view().summary_of(2).is_some() && agents[1].cause().is_none());
}

#[test]
fn a_node_that_was_removed_leaves_the_view_and_the_topic() {
    let (world, mut agents) = fleet(4);
    world.borrow_mut().brokers = vec![1, 2, 3];
    world.borrow_mut().seconds += DAY.as_secs() - 100;
    play(&mut agents[..2], 5);
    assert!(matches!(agents[0].state_of(4), PeerState::Silent(_)));
    play(&mut agents[..2], 20);
    assert_eq!(agents[1].peer(4), None);
    assert!(matches!(agents[1].state_of(3), PeerState::Silent(_)), "Kafka still lists it");
    assert_eq!(world.borrow().records.iter().filter(|it| it.value.is_empty()).count(), 1);
    world.borrow_mut().compact();
    assert_eq!(world.borrow().records.len(), 3);
}

#[test]
fn garbage_makes_its_node_unknown_and_adds_no_node() {
    let (world, mut agents) = fleet(3);
    let foreign = record::Header { cluster_id: Some("other".into()), ..Default::default() };
    let foreign = record::encode(&foreign, &healthy(8), at(0));
    let records: [(&[u8], &[u8]); 6] = [
        (b"2", b"\xff{"),
        (b"3", br#"{"format":2,"health":"ok"}"#),
        (b"7", b"[]"),
        (b"8", &foreign),
        (b"02", b""),
        (b"", b""),
    ];
    for (key, value) in records {
        world.borrow_mut().append(key, value);
    }
    agents[0].read();
    let ClusterView::Known(peers) = agents[0].view() else { panic!() };
    let states = Vec::from_iter(peers.into_iter().map(|peer| peer.state));
    assert_eq!(states, [PeerState::Unreadable, PeerState::NewerFormat]);
    assert_eq!(agents[0].exchange.known().ignored(agents[0].now()), Some(5));
    play(&mut agents, 2);
    assert_eq!(agents[0].view().summaries().count(), 2);
}

#[test]
fn made_up_nodes_push_out_no_broker() {
    let (world, mut agents) = fleet(2);
    world.borrow_mut().seconds += 5;
    for id in 100..3000 {
        world.borrow_mut().append(&record::key(id), br#"{"format":9}"#);
    }
    agents[0].read();
    let ClusterView::Known(peers) = agents[0].view() else { panic!() };
    assert!(peers.len() < MAX_NODES && peers[0].current().is_some());
}

#[test]
fn a_flood_is_skipped_and_reported() {
    let (world, mut agents) = fleet(2);
    for _ in 0..2000 {
        world.borrow_mut().append(b"junk", &[0; 16_000]);
    }
    agents[0].traffic.read.take();
    play(&mut agents, 3);
    assert_eq!(agents[0].cause().as_deref(), Some("flooded"));
    play(&mut agents, 6);
    assert!(agents[0].cause().is_none() && agents[0].view().summary_of(2).is_some());
    assert!(agents[0].traffic.read.get() < 12 << 20);
}

#[test]
fn a_topic_that_is_made_again_or_cut_short_is_followed() {
    for topic_id in [0, 1] {
        let (world, mut agents) = fleet(2);
        play(&mut agents, 20);
        let (seconds, brokers) = (world.borrow().seconds, vec![1, 2]);
        world.replace(World { seconds, brokers, topic_id, ..World::default() });
        agents[1].summary.health = Health::Warning;
        play(&mut agents, 2);
        assert_eq!(agents[0].view().summary_of(2).unwrap().health, Health::Warning);
    }
}
