//! Reads beans within a round's time, and keeps clear of those that have done harm.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Error, ObjectName, Outcome, Read, Session, Stall};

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

/// The reading of one round.
pub(super) struct Reader {
    deadline: Instant,
    /// The first getter to block does not cost the other beans their time.
    second_allowance: Option<Duration>,
    pub reads: usize,
}

impl Reader {
    pub(super) fn new(allowance: Duration) -> Self {
        Self { deadline: Instant::now() + allowance, second_allowance: Some(allowance), reads: 0 }
    }

    /// One result for each request, in order.
    pub(super) fn read(
        &mut self,
        session: &mut Session,
        troubled: &mut Troubled,
        series: &Arc<str>,
        requests: &[(&ObjectName, &Read)],
    ) -> Result<Vec<Result<Outcome, Loss>>, Error> {
        troubled.review(Instant::now());
        let mut results = Vec::with_capacity(requests.len());
        while results.len() < requests.len() {
            let (waiting, now) = (&requests[results.len()..], Instant::now());
            let resting: Vec<_> = troubled.resting(now).collect();
            let own = resting.iter().filter(|(_, trouble)| trouble.series == *series).count();
            if own >= RESTING_PER_SERIES || now >= self.deadline {
                let loss = if own >= RESTING_PER_SERIES { Loss::Stalled } else { Loss::Late };
                results.resize_with(requests.len(), || Err(loss));
                break;
            }
            let rests = |bean: &ObjectName| resting.iter().any(|(each, _)| *each == bean);
            let clear = waiting.iter().take_while(|(bean, _)| !rests(bean));
            let reads: Vec<_> = clear.map(|&(_, read)| read).collect();
            if reads.is_empty() {
                results.push(Err(Loss::Stalled));
                continue;
            }
            for (outcome, (bean, _)) in
                session.read(&reads, self.deadline)?.into_iter().zip(waiting)
            {
                self.reads += 1;
                results.push(match outcome {
                    Outcome::Stalled(stall) => {
                        troubled.add(bean, series, Some(stall));
                        let anew = self.second_allowance.take().map(|time| Instant::now() + time);
                        self.deadline = anew.unwrap_or(self.deadline);
                        Err(Loss::Stalled)
                    }
                    Outcome::Undecodable(_) => {
                        troubled.add(bean, series, None);
                        Err(Loss::Invalid)
                    }
                    other => Ok(other),
                });
            }
        }
        Ok(results)
    }
}
