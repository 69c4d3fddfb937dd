//! A listed group's consumer is down for three times the retention, and the agent restarts meanwhile.

use std::{
    thread,
    time::{Duration, Instant},
};

use brokerguard::model::Stage;

use super::Clocks;
use crate::{Agent, Cluster, Consumer, Producer, Topic, errors, wait_until, wait_within};

const KIND: &str = "extend-retention";
/// Each is read by a group of the same name. Only the first is listed.
const TOPICS: [&str; 2] = ["billing", "unlisted"];

/// The lab's disk may be nearly full. With a short retention, the wish must come early.
pub fn config(clocks: Clocks) -> String {
    let share = if clocks == Clocks::Short { "settings.retention_share = 0.7" } else { "" };
    format!(
        "{}\nremedy.retention_free = 0.01\n[policy.consumer-lag]\nmode = 'enforce'\n\
         allow = ['{KIND}']\nsettings.critical_groups = ['billing']\n{share}\n",
        clocks.config()
    )
}

pub fn play(cluster: &Cluster, agent: &Agent, clocks: Clocks) {
    let driver = cluster.driver();
    let retention = Duration::from_secs(if clocks == Clocks::Short { 12 } else { 180 });
    // The time is the brokers' default, and the size is the topic's own.
    let millis = retention.as_millis().to_string();
    driver.set_broker_config(None, "log.retention.ms", Some(&millis));
    for name in TOPICS {
        let topic = Topic::new(name).partitions(2).set("segment.ms", retention.as_millis() / 10);
        driver.create_topic(topic.set("retention.bytes", 1 << 30));
    }
    let limits =
        || ["retention.ms", "retention.bytes"].map(|key| driver.topic_config(TOPICS[0], key));
    let before = limits();
    let producers = TOPICS.map(|name| driver.start_producer(Producer::to(name).size(100)));
    let read = |name| driver.start_consumer(Consumer::new(name, name));
    let consumers = TOPICS.map(read);
    wait_until("both groups to read", || consumers.iter().all(|it| it.records() > 0), |&it| it);
    agent.wait_for_value("kafka.consumer_group.members", &[("group", TOPICS[1])], |it| it > 0.0);
    agent.wait_for_rounds(3);
    let read_before = consumers.map(|consumer| consumer.stop());

    let began = Instant::now();
    clocks.wait_for_action(agent, KIND, Stage::Active, |_| true);
    let extended = wait_until("both limits", limits, |it| it[0].is_some() && it[1] != before[1]);
    clocks.note(began, &format!("the limits are {extended:?}"));
    thread::sleep(retention.saturating_sub(began.elapsed()));
    agent.stop();
    assert_eq!(limits()[0], extended[0], "a stop deletes unread data");
    agent.start();
    clocks.wait_for_action(agent, KIND, Stage::Active, |_| true);
    thread::sleep((retention * 3).saturating_sub(began.elapsed()));
    if clocks == Clocks::Short {
        let refused = agent.run(&["actions", "release", "--all"]);
        assert!(errors(&refused).contains("the group billing has not read"), "{refused:?}");
    }

    let written = producers.map(|producer| producer.stop());
    let consumers = TOPICS.map(read);
    let has_caught_up = |name| {
        (0..2).all(|it| driver.committed(name, name, it) == Some(driver.end_offset(name, it)))
    };
    wait_within(clocks.patience(), "the listed group to catch up", || has_caught_up(TOPICS[0]));
    wait_within(clocks.patience(), "the other group to read", || consumers[1].records() > 0);
    let read_after = consumers.map(|consumer| consumer.stop());
    let lost = [0, 1].map(|it| written[it].saturating_sub(read_before[it] + read_after[it]));
    clocks.note(began, &format!("of {written:?} records, the groups {TOPICS:?} lost {lost:?}"));
    assert!(lost[0] == 0 && lost[1] > 0, "{lost:?} of {written:?}");
    clocks.wait_for_end(agent, KIND);
    wait_until("the limits to return", limits, |limits| *limits == before);
    clocks.note(began, "the limits are as they began");
    driver.set_broker_config(None, "log.retention.ms", None);
}
