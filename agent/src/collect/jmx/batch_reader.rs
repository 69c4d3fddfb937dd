//! Reads many beans within a round's time, and skips those that have blocked or broken a socket.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Error, ObjectName, Outcome, Read, Session, Stall, Value};

use crate::{backoff::Backoff, collect::stats::CollectionStats, model::text::printable};

const LONGEST_QUARANTINE: Duration = Duration::from_secs(15 * 60);
const QUARANTINE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(30), LONGEST_QUARANTINE);
/// A series with this many quarantined beans is not read at all. Each blocked getter holds a
/// thread in the broker, and a stalled disk blocks thousands of them.
const MAX_QUARANTINED_PER_SERIES: usize = 2;

/// Why a point was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum DropReason {
    Invalid,
    Error,
    Stalled,
    Late,
}

/// The beans that are not read for a while, because their getter blocked or their reply was broken.
#[derive(Default)]
pub(super) struct Quarantine(BTreeMap<ObjectName, QuarantinedBean>);

struct QuarantinedBean {
    series: Arc<str>,
    stall: Option<Stall>,
    backoff: Backoff,
    until: Instant,
}

impl Quarantine {
    /// A bean is remembered beyond its quarantine, so that its next one is longer.
    fn expire(&mut self, now: Instant) {
        self.0.retain(|_, bean| {
            bean.stall.take_if(|stall| !stall.persists());
            bean.stall.is_some() || now < bean.until + LONGEST_QUARANTINE
        });
    }

    fn active(&self, now: Instant) -> impl Iterator<Item = (&ObjectName, &QuarantinedBean)> {
        self.0.iter().filter(move |(_, bean)| bean.stall.is_some() || now < bean.until)
    }

    fn add(&mut self, request: &BeanRequest, stall: Option<Stall>) {
        let mut backoff = self.0.get(request.bean).map_or(QUARANTINE_BACKOFF, |last| last.backoff);
        let until = Instant::now() + backoff.next_delay();
        let series = request.series.clone();
        self.0.insert(request.bean.clone(), QuarantinedBean { series, stall, backoff, until });
    }

    /// A late bean may not be the cause, so it is skipped only while its call blocks.
    fn add_late(&mut self, request: &BeanRequest, stall: Stall) {
        self.0.remove(request.bean);
        self.add(request, Some(stall));
        if let Some(bean) = self.0.get_mut(request.bean) {
            bean.until = Instant::now();
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.active(Instant::now()).map(|(name, QuarantinedBean { series, .. })| {
            let name = printable(name.as_str());
            format!("{name} blocked or gave an unreadable reply, so the agent skips it for a while and {series} is incomplete")
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct BeanRequest<'a> {
    pub series: &'a Arc<str>,
    pub bean: &'a ObjectName,
    pub read: &'a Read,
}

#[derive(Clone)]
pub(super) enum BeanReply {
    /// The values are in the order of the requested attributes.
    Values(Vec<Option<Value>>),
    Gone,
    Dropped(DropReason),
}

#[derive(Default)]
pub(super) struct BatchReader {
    pub quarantine: Quarantine,
    time_left: Duration,
    /// The first getter that blocks does not cost the other beans their time.
    second_allowance: Option<Duration>,
}

impl BatchReader {
    pub(super) fn start_round(&mut self, allowance: Duration) {
        self.time_left = allowance;
        self.second_allowance = Some(allowance);
    }

    pub(super) fn is_out_of_time(&self, session: &Session) -> bool {
        self.time_left.is_zero() || session.is_out_of_time()
    }

    /// Returns one reply for each request, in order.
    pub(super) fn read(
        &mut self,
        session: &mut Session,
        requests: &[BeanRequest],
        stats: &mut CollectionStats,
    ) -> Result<Vec<BeanReply>, Error> {
        self.quarantine.expire(Instant::now());
        let mut deadline = Instant::now() + self.time_left;
        let mut replies = Vec::with_capacity(requests.len());
        while let waiting @ [first, ..] = &requests[replies.len()..] {
            let quarantined: Vec<_> = self.quarantine.active(Instant::now()).collect();
            let is_skipped = |request: &BeanRequest| {
                let of_series =
                    quarantined.iter().filter(|(_, bean)| bean.series == *request.series);
                of_series.count() >= MAX_QUARANTINED_PER_SERIES
                    || quarantined.iter().any(|(name, _)| *name == request.bean)
            };
            if is_skipped(first) {
                replies.push(BeanReply::Dropped(DropReason::Stalled));
                continue;
            }
            if Instant::now() >= deadline || session.is_out_of_time() {
                replies.push(BeanReply::Dropped(DropReason::Late));
                continue;
            }
            let reads =
                Vec::from_iter(waiting.iter().take_while(|it| !is_skipped(it)).map(|it| it.read));
            for (outcome, request) in session.read(&reads, deadline)?.into_iter().zip(waiting) {
                stats.bean_reads += 1;
                replies.push(match outcome {
                    Outcome::Values(values) => BeanReply::Values(values),
                    Outcome::Gone => BeanReply::Gone,
                    Outcome::Threw(_) => BeanReply::Dropped(DropReason::Error),
                    Outcome::Stalled(stall) => {
                        self.quarantine.add(request, Some(stall));
                        if let Some(allowance) = self.second_allowance.take() {
                            deadline = Instant::now() + allowance;
                        }
                        BeanReply::Dropped(DropReason::Stalled)
                    }
                    Outcome::Late(stall) => {
                        self.quarantine.add_late(request, stall);
                        deadline = Instant::now();
                        BeanReply::Dropped(DropReason::Late)
                    }
                    Outcome::Undecodable(_) => {
                        self.quarantine.add(request, None);
                        BeanReply::Dropped(DropReason::Invalid)
                    }
                });
            }
        }
        self.time_left = deadline.saturating_duration_since(Instant::now());
        Ok(replies)
    }

    /// Works like [`Self::read`], but makes one call for all attributes of a bean. A call costs the
    /// JVM far more than an attribute does.
    pub(super) fn read_merged(
        &mut self,
        session: &mut Session,
        requests: &[BeanRequest],
        stats: &mut CollectionStats,
    ) -> Result<Vec<BeanReply>, Error> {
        let mut indexes = HashMap::with_capacity(requests.len());
        let mut calls = Vec::<(&BeanRequest, Vec<&str>)>::new();
        for request in requests {
            let index = *indexes.entry(request.bean).or_insert_with(|| {
                calls.push((request, Vec::new()));
                calls.len() - 1
            });
            for attribute in request.read.attributes() {
                if !calls[index].1.contains(&attribute) {
                    calls[index].1.push(attribute);
                }
            }
        }
        let reads = Vec::from_iter(calls.iter().map(|(first, all)| {
            (all.len() > first.read.attributes().len()).then(|| Read::new(first.bean, all))
        }));
        let merged = calls.iter().zip(&reads);
        let merged = merged
            .map(|((it, _), read)| BeanRequest { read: read.as_ref().unwrap_or(it.read), ..**it });
        let merged = Vec::from_iter(merged);
        let replies = self.read(session, &merged, stats)?;

        let own_reply = |request: &BeanRequest| {
            let index = indexes[request.bean];
            let BeanReply::Values(values) = &replies[index] else { return replies[index].clone() };
            let read = merged[index].read;
            let value = |name| values.get(read.attributes().position(|it| it == name)?)?.clone();
            BeanReply::Values(request.read.attributes().map(value).collect())
        };
        Ok(requests.iter().map(own_reply).collect())
    }
}
