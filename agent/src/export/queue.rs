//! Requests that wait for the collector, within a bound on the memory that they hold.

use std::collections::BTreeMap;

use super::request::{Cargo, Request, Signal};

/// What a request holds besides its body: its share of the tree, and the allocator's headers.
const OVERHEAD: usize = 256;

/// A request's cargo, and its number in the order of arrival.
pub(super) type Ticket = (Cargo, u64);

#[derive(Default)]
pub(super) struct Queue {
    limit: usize,
    waiting: BTreeMap<Ticket, Request>,
    arrivals: u64,
    /// These two include the requests that are being sent.
    bytes: usize,
    items: usize,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn items(&self) -> usize {
        self.items
    }

    /// While the collector keeps up, compressing would only cost time.
    pub(super) fn should_compress(&self, request: &Request) -> bool {
        self.bytes + weight(request) > self.limit / 16
    }

    /// Returns what had to go to make room: the finest detail first, and of that the oldest.
    pub(super) fn add(&mut self, request: Request) -> Vec<Request> {
        self.bytes += weight(&request);
        self.items += request.items;
        self.arrivals += 1;
        self.waiting.insert((request.cargo, self.arrivals), request);

        let mut shed = Vec::new();
        while self.bytes > self.limit
            && let Some(&(finest, _)) = self.waiting.keys().next_back()
            && let Some(request) = self.oldest(finest).and_then(|at| self.waiting.remove(&at))
        {
            self.release(&request);
            shed.push(request);
        }
        shed
    }

    /// The oldest request of a signal. It keeps its room until it is put back or released.
    pub(super) fn take(&mut self, signal: Signal) -> Option<(Ticket, Request)> {
        let oldest_of_each = Cargo::all().filter(|cargo| cargo.signal() == signal);
        let oldest_of_each = oldest_of_each.filter_map(|cargo| self.oldest(cargo));
        self.waiting.remove_entry(&oldest_of_each.min_by_key(|&(_, arrival)| arrival)?)
    }

    pub(super) fn put_back(&mut self, ticket: Ticket, request: Request) {
        self.waiting.insert(ticket, request);
    }

    pub(super) fn release(&mut self, request: &Request) {
        self.bytes -= weight(request);
        self.items -= request.items;
    }

    fn oldest(&self, cargo: Cargo) -> Option<Ticket> {
        self.waiting.range((cargo, 0)..=(cargo, u64::MAX)).next().map(|(&ticket, _)| ticket)
    }
}

fn weight(request: &Request) -> usize {
    request.body.len() + OVERHEAD
}
