//! With `[probe]`, writes a record to this broker and to a few others, and reads it back.
//!
//! A round only takes the results that are there, and starts the next probes if the last ones have
//! ended. So it never waits for a probe, and no timer runs.

mod attempt;
mod layout;
mod results;
mod upkeep;

use std::sync::{Arc, Mutex};

use attempt::Outcome;
use futures_util::future::join_all;
use results::Results;
use tokio::{sync::Semaphore, task::JoinHandle, time::Instant};
use upkeep::Upkeep;

use crate::{
    collect::{Round, SourceOutput},
    kafka::{Broker, Client, ProbeView},
    locked,
};

#[derive(Default)]
pub(in crate::collect) struct Probes(Option<Enabled>);

struct Enabled {
    state: Arc<State>,
    running: Option<JoinHandle<()>>,
}

struct State {
    results: Mutex<Results>,
    upkeep: Mutex<Upkeep>,
    /// One repair of the topic runs at a time.
    repairing: Arc<Semaphore>,
}

impl Probes {
    pub(in crate::collect) fn enable(&mut self, is_enabled: bool) {
        if is_enabled != self.0.is_some() {
            self.0 = is_enabled.then(Enabled::new);
        }
    }

    pub(super) fn read(&mut self, round: &Round, client: &Client) -> SourceOutput {
        let Some(Enabled { state, running }) = &mut self.0 else {
            return results::SERIES.map(|name| round.absent(name)).into_iter().collect();
        };
        let mut output = locked(&state.results).read(round, Instant::now());
        output.warnings.extend(locked(&state.upkeep).warning.clone());
        if let Some(here) = round.node.node_id
            && running.as_ref().is_none_or(JoinHandle::is_finished)
        {
            *running = Some(tokio::spawn(state.clone().probe_all(client.clone(), here)));
        }
        output
    }
}

impl Enabled {
    fn new() -> Self {
        let repairing = Arc::new(Semaphore::new(1));
        let state = State { results: Mutex::default(), upkeep: Mutex::default(), repairing };
        Self { state: Arc::new(state), running: None }
    }
}

impl State {
    async fn probe_all(self: Arc<Self>, client: Client, here: i32) {
        let began = Instant::now();
        let view = match client.probe_view(Broker::Local).await {
            Ok(view) if view.brokers.contains_key(&here) => view,
            unusable => {
                // A broker that does not list itself is starting, or has been fenced.
                let outcome = unusable
                    .err()
                    .map_or(Outcome::Unknown(None), |it| attempt::after_metadata(&it));
                let mut results = locked(&self.results);
                results.lose_peers(here);
                return results.record(here, began, outcome);
            }
        };
        self.clone().look_after_topic(&client, &view, here);
        let brokers = [vec![here], layout::peers(&view.brokers, here)].concat();
        locked(&self.results).select(&brokers);
        let own_view = |id| (id == here).then_some(&view);
        join_all(brokers.iter().map(|&id| self.probe(&client, id, own_view(id)))).await;
    }

    async fn probe(&self, client: &Client, id: i32, view: Option<&ProbeView>) {
        let began = Instant::now();
        if locked(&self.results).is_paused(id, began) {
            return;
        }
        let view = match view {
            Some(view) => Ok(view.clone()),
            None => client.probe_view(Broker::Id(id)).await,
        };
        let outcome = match view {
            Ok(view) => attempt::write_and_read(client, id, &view).await,
            Err(error) => attempt::after_metadata(&error),
        };
        locked(&self.results).record(id, began, outcome);
    }

    /// It needs the controller, which may be away, so no probe waits for it.
    fn look_after_topic(self: Arc<Self>, client: &Client, view: &ProbeView, here: i32) {
        let (Ok(topic), Ok(turn)) = (&view.topic, self.repairing.clone().try_acquire_owned())
        else {
            return;
        };
        let mismatch = layout::mismatch(&view.brokers, topic.as_ref(), here);
        let is_due = locked(&self.upkeep).is_due(mismatch.as_ref(), Instant::now());
        let Some(mismatch) = mismatch.filter(|_| is_due) else { return };
        let (client, view, topic) = (client.clone(), view.clone(), topic.clone());
        tokio::spawn(async move {
            let result = upkeep::repair(&client, &view, topic.as_ref(), &mismatch).await;
            locked(&self.upkeep).record(result, Instant::now());
            drop(turn);
        });
    }
}

#[cfg(test)]
mod tests;
