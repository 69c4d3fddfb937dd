//! Reads beans within a round's time, and keeps clear of those that have done harm.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Error, ObjectName, Outcome, Read, Session, Stall, Value};

use crate::model::text::printable;

const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(15 * 60);
/// Each blocked getter holds a thread in the broker, and a stalled disk blocks thousands of them.
const RESTING_PER_SERIES: usize = 2;

/// Why a point was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Invalid,
    Error,
    Stalled,
    Late,
}

impl Loss {
    pub(crate) const ALL: [(Self, &str); 4] = [
        (Self::Invalid, "invalid"),
        (Self::Error, "error"),
        (Self::Stalled, "stalled"),
        (Self::Late, "late"),
    ];
}

/// Beans whose getter blocked or whose reply cost a socket.
#[derive(Default)]
pub(super) struct Troubled(BTreeMap<ObjectName, Trouble>);

struct Trouble {
    series: Arc<str>,
    stall: Option<Stall>,
    rest: Duration,
    until: Instant,
}

impl Troubled {
    /// A bean rests for as long as its getter blocks, and then for its backoff.
    fn review(&mut self, now: Instant) {
        self.0.retain(|_, trouble| {
            trouble.stall.take_if(|stall| !stall.persists());
            trouble.stall.is_some() || now < trouble.until + LONGEST_REST
        });
    }

    fn resting(&self, now: Instant) -> impl Iterator<Item = (&ObjectName, &Trouble)> {
        self.0.iter().filter(move |(_, trouble)| trouble.stall.is_some() || now < trouble.until)
    }

    fn add(&mut self, bean: &ObjectName, series: &Arc<str>, stall: Option<Stall>) {
        let rest = self.0.get(bean).map_or(FIRST_REST, |last| LONGEST_REST.min(last.rest * 2));
        let trouble = Trouble { series: series.clone(), stall, rest, until: Instant::now() + rest };
        self.0.insert(bean.clone(), trouble);
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.resting(Instant::now()).map(|(bean, trouble)| {
            format!(
                "{} blocked or gave an unreadable reply, so it is left alone for a while and {} is incomplete",
                printable(bean.as_str()),
                trouble.series
            )
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub series: &'a Arc<str>,
    pub bean: &'a ObjectName,
    pub read: &'a Read,
}

#[derive(Clone)]
pub(super) enum Answer {
    /// In the order asked.
    Values(Vec<Option<Value>>),
    Gone,
    Lost(Loss),
}

/// The reading of one round.
pub(super) struct Reader {
    time_left: Duration,
    /// The first getter to block does not cost the other beans their time.
    second_allowance: Option<Duration>,
    pub reads: usize,
}

impl Reader {
    pub(super) fn new(allowance: Duration) -> Self {
        Self { time_left: allowance, second_allowance: Some(allowance), reads: 0 }
    }

    /// One answer for each ask, in order.
    pub(super) fn read(
        &mut self,
        session: &mut Session,
        troubled: &mut Troubled,
        asks: &[Ask],
    ) -> Result<Vec<Answer>, Error> {
        troubled.review(Instant::now());
        let mut deadline = Instant::now() + self.time_left;
        let mut answers = Vec::with_capacity(asks.len());
        while let waiting @ [first, ..] = &asks[answers.len()..] {
            let resting: Vec<_> = troubled.resting(Instant::now()).collect();
            let rests = |ask: &Ask| {
                let own = resting.iter().filter(|(_, trouble)| trouble.series == *ask.series);
                own.count() >= RESTING_PER_SERIES || resting.iter().any(|(it, _)| *it == ask.bean)
            };
            if rests(first) || Instant::now() >= deadline {
                answers.push(Answer::Lost(if rests(first) { Loss::Stalled } else { Loss::Late }));
                continue;
            }
            let reads =
                Vec::from_iter(waiting.iter().take_while(|it| !rests(it)).map(|it| it.read));
            for (outcome, ask) in session.read(&reads, deadline)?.into_iter().zip(waiting) {
                self.reads += 1;
                answers.push(match outcome {
                    Outcome::Values(values) => Answer::Values(values),
                    Outcome::Gone => Answer::Gone,
                    Outcome::Threw(_) => Answer::Lost(Loss::Error),
                    Outcome::Stalled(stall) => {
                        troubled.add(ask.bean, ask.series, Some(stall));
                        let anew = self.second_allowance.take().map(|time| Instant::now() + time);
                        deadline = anew.unwrap_or(deadline);
                        Answer::Lost(Loss::Stalled)
                    }
                    Outcome::Undecodable(_) => {
                        troubled.add(ask.bean, ask.series, None);
                        Answer::Lost(Loss::Invalid)
                    }
                });
            }
        }
        self.time_left = deadline.saturating_duration_since(Instant::now());
        Ok(answers)
    }

    /// The same, with one call for all that is asked of a bean. A call costs the JVM far more
    /// than an attribute does.
    pub(super) fn read_merged(
        &mut self,
        session: &mut Session,
        troubled: &mut Troubled,
        asks: &[Ask],
    ) -> Result<Vec<Answer>, Error> {
        let mut places = HashMap::with_capacity(asks.len());
        let mut calls = Vec::<(&Ask, Vec<&str>)>::new();
        for ask in asks {
            let place = *places.entry(ask.bean).or_insert_with(|| {
                calls.push((ask, Vec::new()));
                calls.len() - 1
            });
            for attribute in ask.read.attributes() {
                if !calls[place].1.contains(&attribute) {
                    calls[place].1.push(attribute);
                }
            }
        }
        let reads = Vec::from_iter(calls.iter().map(|(first, all)| {
            (all.len() > first.read.attributes().len()).then(|| Read::new(first.bean, all))
        }));
        let merged = calls.iter().zip(&reads);
        let merged =
            merged.map(|((it, _), read)| Ask { read: read.as_ref().unwrap_or(it.read), ..**it });
        let merged = Vec::from_iter(merged);
        let answers = self.read(session, troubled, &merged)?;

        let share = |ask: &Ask| match (&answers[places[ask.bean]], merged[places[ask.bean]].read) {
            (Answer::Values(values), read) => {
                let value =
                    |name| values.get(read.attributes().position(|it| it == name)?)?.clone();
                Answer::Values(ask.read.attributes().map(value).collect())
            }
            (other, _) => other.clone(),
        };
        Ok(asks.iter().map(share).collect())
    }
}
