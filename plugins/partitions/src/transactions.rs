//! The `transaction-open` rule: a transaction holds back a partition's last stable offset.

use std::collections::BTreeMap;

use brokerguard_sdk::{Alert, prelude::*};

use crate::{
    MORE, MOST_REQUESTS, Partitions, alert_of, has_cause, lasted, rule, time, topic_labels,
};

pub(crate) const HELD: &str = "kafka.partition.transaction.held";
pub(crate) const AGE: &str = "kafka.transaction.age";
pub(crate) const START: &str = "kafka.transaction.start_offset";

const HANGING: &str = "hanging";

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([HELD, AGE, START]);
    policy.may(ActionKind::AbortTransaction);
    // Stream processors commit as rarely as every 10 minutes, and Kafka aborts after 15 at most.
    rule(policy, "transaction-open", judge)
        .summary("An open transaction blocks consumers and compaction")
        .window(minutes(12));
}

/// The held partitions of one topic that this broker leads.
struct Held<'a> {
    topic: &'a str,
    /// The longest hold is first. There is none if the topic only has an earlier finding.
    partitions: Vec<&'a Row>,
    alert: Option<&'a Alert>,
}

/// The oldest transaction of a topic, or the one that hangs.
struct Open<'a> {
    /// This is a row of [`AGE`] if the transaction is known, and else one of [`HELD`].
    row: Row,
    age: f64,
    held: &'a Held<'a>,
}

fn judge(policy: &Partitions, round: &Round) -> Judged {
    let alerts = round.alerts();
    // Exactly-once applications hold many partitions for a moment, so the host leaves those out.
    let least = if alerts.is_empty() { round.window().as_secs_f64() / 2.0 } else { -1.0 };
    let answer = round.query(HELD).above(least).top(u32::MAX).answer();
    let seen_for = lasted(round, "holds seen", answer.is_complete());
    let hidden_for = lasted(round, "holds hidden", !answer.is_complete());
    let rows = answer.seen();
    let topics = suspects(round, &rows, &alerts);
    for held in topics.iter().take(MOST_REQUESTS) {
        round.request(AGE, topic_labels(held.topic));
    }

    // The agent counts a hold from when it first saw it, so its own restart shortens every hold.
    let are_holds_true = seen_for.is_some_and(|time| time >= round.window() / 2);
    let cases = Vec::from_iter(topics.iter().filter_map(|held| case(round, held, are_holds_true)));
    let most = policy.max_topics as usize;
    let may_be_more = !are_holds_true || topics.len() > most;
    if cases.len() <= most && may_be_more && round.is_firing(MORE) {
        round.undecided(MORE, "it is too early to say that the other transactions have ended");
    }
    round.report_worst(most, cases, |open| finding(round, &open));
    // The series is partial for a moment after a start, and after leaders move.
    match hidden_for {
        Some(time) if time >= round.window() / 2 => round.query(HELD).top(1).rows().map(drop),
        _ => Ok(()),
    }
}

/// Returns the topics that have a finding, and then those that are held for half their window.
fn suspects<'a>(round: &Round, rows: &'a [Row], alerts: &'a [Alert]) -> Vec<Held<'a>> {
    let open = alerts.iter().filter_map(|alert| alert.labels.get("topic"));
    let long = rows.iter().filter(|row| row.value > round.window().as_secs_f64() / 2.0);
    let mut places = BTreeMap::new();
    let mut topics = Vec::new();
    for topic in open.chain(long.map(|row| row.label("topic"))) {
        places.entry(topic).or_insert_with(|| {
            topics.push(Held { topic, partitions: Vec::new(), alert: alert_of(alerts, topic) });
            topics.len() - 1
        });
    }
    for row in rows {
        if let Some(&place) = places.get(row.label("topic")) {
            topics[place].partitions.push(row);
        }
    }
    topics
}

fn case<'a>(round: &Round, held: &'a Held<'a>, are_holds_true: bool) -> Option<Case<Open<'a>>> {
    let labels = topic_labels(held.topic);
    let window = round.window_for(&labels)?.as_secs_f64();
    let answer = round.query(AGE).matching_all(&labels).top(u32::MAX).answer();
    let is_known = answer.is_complete();
    let mut faults = answer.seen();
    let is_any_unknown = faults.iter().any(|row| row.label("state") == "unknown");
    faults.retain(|row| row.label("state") == HANGING || row.value >= window);

    // The answer also covers partitions that other brokers lead. Their agents report those.
    let hold_of = |row: &Row| {
        held.partitions.iter().find(|own| own.label("partition") == row.label("partition"))
    };
    let is_led_here = |row: &&Row| hold_of(row).is_some();
    let hanging = faults.iter().filter(is_led_here).find(|row| row.label("state") == HANGING);
    let longest = held.partitions.first().copied().filter(|row| row.value >= window);
    let worst = hanging.or(faults.iter().find(is_led_here)).or(longest);

    let may_still_hang = held.alert.is_some_and(|alert| has_cause(alert, HANGING))
        && hanging.is_none()
        && !held.partitions.is_empty()
        && (is_any_unknown || !is_known);
    if may_still_hang && (worst.is_some() || longest_hold(held) > window / 2.0) {
        round.undecided(&labels, "the state of the transaction could not be read");
        return None;
    }
    let Some(row) = worst else {
        if held.alert.is_some() {
            let is_over = is_known && !is_any_unknown && faults.is_empty();
            let may_be_the_same = !are_holds_true || longest_hold(held) > window / 2.0;
            if !is_over && may_be_the_same {
                round.undecided(&labels, "it is too early to say that the transaction has ended");
            } else if !faults.is_empty() {
                round.withdraw(&labels);
            }
        }
        return None;
    };
    let age = hold_of(row).map_or(row.value, |hold| hold.value.max(row.value));
    let severity = if hanging.is_some() { Severity::Critical } else { Severity::Warning };
    Some(Case::new(labels, severity, age, Open { row: row.clone(), age, held }))
}

fn longest_hold(held: &Held) -> f64 {
    held.partitions.first().map_or(0.0, |row| row.value)
}

fn finding(round: &Round, Open { row, age, held }: &Open) -> Finding {
    let (topic, partition) = (held.topic, row.label("partition"));
    let whose = match (row.label("transactional_id"), row.label("producer_id")) {
        ("", "") => "A transaction".to_owned(),
        ("", producer) => format!("The transaction of producer id {producer}"),
        (id, _) => format!("The transaction of {id}"),
    };
    let others = held.partitions.iter().filter(|it| it.value > round.window().as_secs_f64() / 2.0);
    let others = match others.filter(|it| it.label("partition") != partition).count() {
        0 => String::new(),
        count => format!(" The topic has {}.", human::count(count as f64, "more held partition")),
    };
    let place = format!("partition {partition} of {topic}");
    let effect = "Consumers with read_committed cannot read past it";
    let tool_target = format!("--topic {topic} --partition {partition}");
    let (cause, summary, advice) = match row.label("state") {
        HANGING => {
            round.request(START, topic_labels(topic));
            let start = round.query(START).matching_all(&row.labels).answer().sum();
            // Without the producer's id, the agent may not or cannot list the partition's producers.
            if let (Some(start), Ok(index)) = (start, partition.parse())
                && !row.label("producer_id").is_empty()
            {
                let why = format!("{whose} hangs in {place}, and no coordinator knows it");
                round.wish(Wish::abort_transaction(topic, index, start as i64).because(why));
            }
            let start = start.map_or("OFFSET".into(), |offset| format!("{offset:.0}"));
            (
                HANGING,
                format!(
                    "{whose} has hung in {place} for at least {}. No coordinator knows it, so it \
                    will never end by itself",
                    time(*age)
                ),
                format!(
                    "Confirm it with `kafka-transactions.sh find-hanging {tool_target}`. Then run \
                    `kafka-transactions.sh abort {tool_target} --start-offset {start}`. That \
                    discards the transaction's records in this partition. Restarting a consumer \
                    or the broker does not help."
                ),
            )
        }
        "ongoing" => (
            "long-running",
            format!("{whose} has been open in {place} for {}", time(*age)),
            "Have that producer commit or abort, or restart it with the same transactional.id. \
            Kafka aborts the transaction after the producer's transaction.timeout.ms. Do not abort \
            it by hand, because the producer may still commit its other partitions."
                .into(),
        ),
        _ => (
            "unknown",
            format!("{whose} has been open in {place} for at least {}", time(*age)),
            format!(
                "Find its producer with `kafka-transactions.sh describe-producers {tool_target}`. \
                Abort it only if `kafka-transactions.sh find-hanging {tool_target}` lists it. Run \
                `brokerguard doctor` to see whether the agent may describe transactions."
            ),
        ),
    };
    Finding::new(format!("{summary}.{others} {effect}")).cause(cause).advice(advice)
}
