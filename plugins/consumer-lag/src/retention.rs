//! `lag-past-retention`: the start of the log has passed a group's commit, or soon will.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, LAG, MARGIN, OFFSET, in_words,
    survey::{Survey, subject, wait_for_turn},
    table::Table,
};

/// Kafka Streams itself deletes these up to its commit.
const PURGED: &str = "-repartition";

enum Danger {
    /// Offsets, on the worst partition.
    Deleted(f64),
    /// Seconds.
    Within(f64),
    /// It was near before the agent restarted, and the group has not gained since.
    AsBefore,
}

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    wait_for_turn(policy, round, 2)?;
    let margins = round.query(MARGIN).rows()?;
    let survey = Survey::new(policy, round);
    survey.hand_over("retention-left");
    let outlook = Outlook::new(&survey);
    let best = Table::new(round.query(MARGIN).max());
    let two_rounds = round.interval() * 3 / 2;

    let mut cases = Vec::new();
    for margin in &margins {
        // Commits are read before the log's start, so once may be a purge that came between them.
        let again = |(best, span)| best < 0.0 && span >= round.interval() / 2;
        let danger = match margin.value < 0.0
            && best.with_span(two_rounds, &margin.labels).is_some_and(again)
        {
            true => Some(Danger::Deleted(-margin.value)),
            false => outlook.danger(margin),
        };
        cases.extend(
            danger.filter(|_| !survey.gives_up(&margin.labels)).map(|danger| (margin, danger)),
        );
    }

    // A consumer that finds its data gone jumps ahead, which hides the loss and does not undo it.
    let now = round.now().as_secs();
    let mut losses: BTreeMap<Labels, (f64, u64)> =
        round.recall::<Vec<_>>("losses").into_iter().collect();
    losses.retain(|labels, (_, at)| now < *at + round.window().as_secs() && survey.is_open(labels));
    for (margin, danger) in &cases {
        if let Danger::Deleted(lost) = danger {
            losses.insert(margin.labels.clone(), (*lost, now));
        }
    }
    let mut recent = Vec::new();
    for (labels, &(lost, _)) in &losses {
        if survey.members(labels).is_some()
            || margins.binary_search_by(|row| row.labels.cmp(labels)).is_ok()
        {
            let mut row = Row::default();
            (row.labels, row.value) = (labels.clone(), lost);
            recent.push(row);
        }
    }
    recent.retain(|row| !survey.gives_up(&row.labels));
    cases.retain(|(margin, _)| !losses.contains_key(&margin.labels));
    cases.extend(recent.iter().map(|row| (row, Danger::Deleted(row.value))));
    survey.report(cases, |row, danger| finding(&survey, &row.labels, danger));
    round.remember("losses", &Vec::from_iter(losses.iter().take(REMEMBERED)));
    Ok(())
}

/// With the longest names, these fill most of the state that a policy may keep.
const REMEMBERED: usize = 200;

struct Outlook<'r> {
    survey: &'r Survey<'r>,
    all_fresh: bool,
    lag: Table<'r>,
    lag_change: Table<'r>,
    commit_change: Table<'r>,
    margin_change: Table<'r>,
}

impl<'r> Outlook<'r> {
    fn new(survey: &'r Survey<'r>) -> Self {
        let round = survey.round;
        Self {
            survey,
            all_fresh: survey.all_is_younger_than(round.window()),
            lag: Table::new(round.query(LAG)),
            lag_change: Table::new(round.query(LAG).increase()),
            commit_change: Table::new(round.query(OFFSET).increase()),
            margin_change: Table::new(round.query(MARGIN).increase()),
        }
    }

    /// If unread data will soon be deleted.
    fn danger(&self, margin: &Row) -> Option<Danger> {
        if self.all_fresh {
            return None;
        }
        let (Survey { policy, round, .. }, labels) = (self.survey, &margin.labels);
        // Whoever reads fresh data is safe, however short the log.
        let age = self.survey.lag_time.latest(labels).unwrap_or(f64::INFINITY);
        if age < round.window().as_secs_f64() || margin.label("topic").ends_with(PURGED) {
            return None;
        }
        let (change, span) = self.lag_change.with_span(round.window(), labels)?;
        // So is a replay from the start that has just begun, or is catching up.
        let rewound = || self.commit_change.over(round.window(), labels).is_some_and(|by| by < 0.0);
        let firing = self.survey.is_firing(labels);
        if !firing && (change < 0.0 || span < round.window() || rewound()) {
            return None;
        }
        // The start of the log moves a segment at a time, so the pace that it shows wavers.
        let slack = if firing { 2.0 } else { 1.0 };
        let pace = self.margin_change.with_span(*policy.retention_notice, labels);
        let by_pace = pace.and_then(|(change, span)| {
            let left = margin.value.max(0.0) / -change * span.as_secs_f64();
            (change < 0.0 && margin.value <= -change * slack && left <= age * slack).then_some(left)
        });
        let left = by_pace.or_else(|| self.by_settings(margin, age));
        left.map(Danger::Within).or_else(|| {
            let (_, watched) = pace.filter(|&(_, span)| span < *policy.retention_notice)?;
            (change >= 0.0 && self.survey.predates(labels, watched)).then_some(Danger::AsBefore)
        })
    }

    /// A topic that rolls seldom shows no pace. Its settings are known only if it has a replica here.
    fn by_settings(&self, margin: &Row, age: f64) -> Option<f64> {
        let (Survey { policy, round, .. }, topic) = (self.survey, margin.label("topic"));
        let retention =
            round.topic_setting::<f64>(topic, "retention.ms").filter(|&ms| ms > 0.0)? / 1e3;
        let deletes = round.topic_setting::<String>(topic, "cleanup.policy")?.contains("delete");
        let notice = policy.retention_notice.as_secs_f64().min(retention * policy.retention_share);
        // The age is an estimate, so the offsets must agree that most of the log is unread.
        let soon = deletes
            && age.is_finite()
            && retention - age < notice
            && margin.value <= self.lag.latest(&margin.labels)?;
        soon.then_some((retention - age).max(0.0))
    }
}

fn finding(survey: &Survey, labels: &Labels, danger: Danger) -> Finding {
    let (subject, topic) = (subject(labels), labels.get("topic").unwrap_or_default());
    let keep = format!(
        "raise retention.ms, and retention.bytes if it is set, with kafka-configs --alter --entity-type topics --entity-name {topic}"
    );
    let near = |when: &str| {
        Finding::new(format!(
            "{subject} is so far behind that retention may delete unread data {when}"
        ))
        .cause("deletion-near")
        .advice(format!(
            "If the disks have room, {keep}. Then get the consumers running, or add more."
        ))
    };
    let finding = match danger {
        Danger::Deleted(lost) => {
            Finding::new(format!("{subject} has lost data: at least {} were deleted unread", human::count(lost, "offset")))
                .cause("data-deleted")
                .advice(format!("Its consumers go on from where auto.offset.reset says, and the gap can be filled only from the data's source. To stop the loss, {keep}."))
        }
        Danger::Within(..1.0) => near("at its next pass"),
        Danger::Within(left) => near(&format!("in about {}", in_words(left))),
        Danger::AsBefore => near("soon"),
    };
    if survey.is_unattended(labels) { finding.severity(Severity::Warning) } else { finding }
}
