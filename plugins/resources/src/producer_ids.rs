//! The `producer-ids-growing` rule.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    PRODUCER_IDS, Resources,
    copying::is_copying_replicas,
    firing_alert,
    growth::{self, Count, Growth, History},
    heap, rule,
};

pub(crate) const TOPIC_RATE: &str = "kafka.topic.producer.rate";
pub(crate) const TOPIC_USUAL_RATE: &str = "kafka.topic.producer.usual_rate";

/// A broker keeps about this much heap for an id in a partition.
const BYTES_PER_ID: f64 = 300.0;
/// Daily peaks stay below this multiple of the mean rate.
const UNUSUAL: f64 = 4.0;
/// Applications that start can bring this many ids, however small the heap and the window are.
const LEAST_GAIN: f64 = 1_000.0;

pub(crate) const ADVICE: &str = "Find the application that makes a new producer for each request. Stop it, or make it reuse one producer. To free the ids sooner, lower producer.id.expiration.ms with kafka-configs, but keep it above the producers' delivery.timeout.ms. A larger heap only delays the failure, and a restart loads the ids again.";

pub(crate) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads_latest([TOPIC_RATE, TOPIC_USUAL_RATE]);
    // The hold gives a fast leak time to be reported as `heap-exhaustion` alone.
    rule(policy, "producer-ids-growing", judge)
        .summary("New producer ids arrive far faster than they expire")
        .hold(minutes(2));
}

fn judge(policy: &Resources, round: &Round) -> Judged {
    let Some(ids) = round.query(PRODUCER_IDS).points().rows()?.pop() else { return Ok(()) };
    let Some(pool) = heap::Pool::read(round)? else { return Ok(()) };
    let history = History::new(round, ids.points, growth::time_since_warm_up(round)?);
    let (window, firing) = (round.window(), firing_alert(round));

    let expiration = policy.producer_id_expiration.as_secs_f64();
    let harmful_rate = pool.limit * policy.producer_id_heap / BYTES_PER_ID / expiration;
    // Each id stays until it expires, so the earlier count tells how fast ids usually arrive.
    let before = history.first().unwrap_or(ids.value);
    let threshold = harmful_rate.max(UNUSUAL * before / expiration);
    let growth = if firing.is_some() {
        history.mean_growth(window).filter(|growth| growth.rate > harmful_rate / 2.0)
    } else {
        // Kafka expires ids every 10 minutes, and between two passes they always rise.
        let has_lasted =
            |it: &Growth| ids.value - before > LEAST_GAIN.max(it.rate * window.as_secs_f64() / 2.0);
        history.steady_growth(window).filter(|growth| growth.rate > threshold).filter(has_lasted)
    };
    if firing.is_none() && is_copying_replicas(round) {
        return Ok(());
    }

    // The topics cannot be read once the heap is nearly full, so ask at the first sign.
    let early = history.steady_growth(window / 4).filter(|growth| growth.rate > threshold);
    if let Some(growth) = early.or(growth) {
        Culprit::look_for(round, growth.rate);
    }

    match heap::state_of_producer_id_finding(round) {
        heap::State::Firing => {
            for alert in round.alerts() {
                round.withdraw(alert.labels);
            }
            return Ok(());
        }
        heap::State::Pending if firing.is_none() => return Ok(()),
        _ => {}
    }
    let Some(growth) = growth else {
        return if firing.is_some() { history.require_whole_window() } else { Ok(()) };
    };

    let culprit = Culprit::recall(round);
    // Other labels would make a second alert for the same leak.
    let labels = match (firing, &culprit) {
        (Some(alert), _) => alert.labels,
        (None, Some(culprit)) => Labels::from([("topic", culprit.topic.as_str())]),
        (None, None) => Labels::NONE,
    };
    let summary = format!(
        "The broker remembers {}. At this rate, new ids take {} of its {} of heap before they expire{}",
        Count { total: ids.value, rate: growth.rate }.text("producer id"),
        human::bytes(growth.rate * expiration * BYTES_PER_ID),
        human::bytes(pool.limit),
        culprit.map(|culprit| format!(". {}", culprit.text())).unwrap_or_default(),
    );
    round.report(Finding::new(summary).labels(&labels).advice(ADVICE));
    Ok(())
}

/// The topic that gains the most producer ids.
#[derive(Serialize, Deserialize)]
pub(crate) struct Culprit {
    topic: String,
    rate: f64,
    usual_rate: Option<f64>,
    /// The topic was read at this time, in seconds.
    read_at: u64,
    /// The broker's ids were last seen growing at this time, in seconds.
    growing_at: u64,
}

impl Culprit {
    const KEY: &str = "producer id culprit";

    /// Returns the culprit of the present growth, and never that of an earlier one.
    pub(crate) fn recall(round: &Round) -> Option<Self> {
        let oldest = round.now().saturating_sub(round.window()).as_secs();
        round.recall::<Option<Self>>(Self::KEY).filter(|culprit| culprit.growing_at >= oldest)
    }

    /// The broker lists every id to answer, so a known culprit is read only once in a window.
    fn look_for(round: &Round, broker_rate: f64) {
        let now = round.now().as_secs();
        let mut culprit = Self::recall(round).map(|known| Self { growing_at: now, ..known });
        if culprit.as_ref().is_none_or(|known| known.read_at + round.window().as_secs() <= now) {
            round.request(TOPIC_RATE, []);
            round.request(TOPIC_USUAL_RATE, []);
            let fastest = round.query(TOPIC_RATE).above(broker_rate / 4.0).top(1);
            if let Some(row) = fastest.answer().seen().pop() {
                culprit = Some(Self {
                    topic: row.label("topic").into(),
                    rate: row.value,
                    usual_rate: round
                        .query(TOPIC_USUAL_RATE)
                        .matching_all(&row.labels)
                        .answer()
                        .sum(),
                    read_at: now,
                    growing_at: now,
                });
            }
        }
        round.remember(Self::KEY, &culprit);
    }

    pub(crate) fn text(&self) -> String {
        let ids = human::count(self.rate, "producer id");
        let mut text = format!("Topic {} gains {ids} a second", self.topic);
        if let Some(usual) = self.usual_rate.filter(|&usual| usual > 0.0 && self.rate > 2.0 * usual)
        {
            text += &format!(", {} times its usual rate", human::number(self.rate / usual));
        }
        text
    }
}
