//! Requests that wait for the collector, within a bound on the memory that they hold.
//!
//! A request stays here while it is being sent, so a sender can be stopped at any moment.

use std::{collections::BTreeMap, time::Instant};

use super::request::{Category, Counts, Request, Signal};

/// What a request holds besides its body: its share of the tree, and the allocator's headers.
const OVERHEAD: usize = 256;

/// A request's category, and its number in the order of arrival.
pub(super) type QueueKey = (Category, u64);

#[derive(Clone)]
pub(super) struct Queued {
    pub request: Request,
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    limit: usize,
    waiting: BTreeMap<QueueKey, Queued>,
    /// Each signal has one sender. What it is sending is never evicted.
    sending: BTreeMap<Signal, QueueKey>,
    arrivals: u64,
    pub bytes: usize,
    pub items: Counts,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// When the request that has waited longest was queued.
    pub(super) fn oldest_since(&self) -> Option<Instant> {
        let oldest_of_each = Category::all().filter_map(|category| self.keys(category).next());
        oldest_of_each.map(|key| self.waiting[&key].since).min()
    }

    /// Every request, in the order of arrival.
    pub(super) fn contents(&self) -> Vec<Queued> {
        let mut all = Vec::from_iter(&self.waiting);
        all.sort_by_key(|((_, arrival), _)| *arrival);
        all.into_iter().map(|(_, queued)| queued.clone()).collect()
    }

    /// While the collector keeps up, compressing would only cost time.
    pub(super) fn should_compress(&self, request: &Request) -> bool {
        self.bytes + weight(request) > self.limit / 16
    }

    /// Returns what had to go to make room.
    pub(super) fn add(&mut self, request: Request, since: Instant) -> Vec<Request> {
        self.bytes += weight(&request);
        *self.items.of(request.category.signal()) += request.items;
        self.arrivals += 1;
        self.waiting.insert((request.category, self.arrivals), Queued { request, since });
        self.evict()
    }

    /// Returns what no longer fits.
    pub(super) fn set_limit(&mut self, limit: usize) -> Vec<Request> {
        self.limit = limit;
        self.evict()
    }

    /// The next request of a signal, which stays until it is removed.
    ///
    /// Broker-wide series go before detail, so that a slow collector cannot make them late. A series
    /// has one category, so its points stay in order. Events go in the order in which they happened.
    pub(super) fn begin_sending(&mut self, signal: Signal) -> Option<(QueueKey, Request)> {
        let categories = Category::all().filter(|category| category.signal() == signal);
        let oldest_of_each = categories.filter_map(|category| self.keys(category).next());
        let key = match signal {
            Signal::Metrics => oldest_of_each.min(),
            Signal::Events => oldest_of_each.min_by_key(|&(_, arrival)| arrival),
        }?;
        self.sending.insert(signal, key);
        Some((key, self.waiting[&key].request.clone()))
    }

    pub(super) fn end_sending(&mut self, signal: Signal) {
        self.sending.remove(&signal);
    }

    pub(super) fn remove(&mut self, key: QueueKey) -> Option<Request> {
        let Queued { request, .. } = self.waiting.remove(&key)?;
        self.bytes -= weight(&request);
        *self.items.of(request.category.signal()) -= request.items;
        Some(request)
    }

    pub(super) fn remove_all(&mut self, signal: Signal) -> Vec<Request> {
        let own = self.waiting.keys().filter(|(category, _)| category.signal() == signal);
        let keys = Vec::from_iter(own.copied());
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    /// The least important category goes first, and of that the oldest.
    fn evict(&mut self) -> Vec<Request> {
        let mut evicted = Vec::new();
        while self.bytes > self.limit {
            let is_idle = |key: &QueueKey| self.sending.get(&key.0.signal()) != Some(key);
            let candidates =
                Category::all().filter_map(|category| self.keys(category).find(is_idle));
            let Some(request) = candidates.max().and_then(|key| self.remove(key)) else { break };
            evicted.push(request);
        }
        evicted
    }

    /// Oldest first.
    fn keys(&self, category: Category) -> impl Iterator<Item = QueueKey> {
        self.waiting.range((category, 0)..=(category, u64::MAX)).map(|(&key, _)| key)
    }
}

fn weight(request: &Request) -> usize {
    request.body.len() + OVERHEAD
}
