//! Runs the exchange. It sleeps until it is asked to read, or is handed a summary.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    cluster::{Exchange, Known, LiveTopic, Own},
    config::{self, Config},
    daemon::Clock,
    kafka::{Client, known_brokers},
    locked,
};

const STOP_WITHIN: Duration = Duration::from_secs(2);
const FILE_WITHIN: Duration = Duration::from_secs(1);

/// A change of any of these starts a new task.
#[derive(Clone, PartialEq)]
pub(super) struct Settings {
    kafka: config::Kafka,
    topic: String,
    forget_after: Duration,
    interval: Duration,
    state_dir: PathBuf,
}

impl Settings {
    pub(super) fn of(config: &Config) -> Option<Self> {
        config.kafka.as_ref().filter(|_| config.cluster.enabled).map(|kafka| Self {
            kafka: kafka.clone(),
            topic: config.cluster.topic.clone(),
            forget_after: config.cluster.forget_after,
            interval: config.interval,
            state_dir: config.state_dir.clone(),
        })
    }
}

pub(super) struct Task {
    pub settings: Settings,
    orders: Mutex<Orders>,
    wake: Notify,
    known: watch::Sender<Arc<Known>>,
    has_ended: watch::Sender<bool>,
}

/// Orders that arrive during a step are merged, so no work piles up.
#[derive(Default)]
struct Orders {
    /// Nothing is done until the first round has said who the node is, or that it cannot tell.
    has_begun: bool,
    should_read: bool,
    own: Option<Arc<Own>>,
    is_own_new: bool,
    /// Whether to tell the others.
    end: Option<bool>,
}

impl Task {
    pub(super) fn start(settings: Settings, clock: Clock, runtime: &Handle) -> Arc<Self> {
        let task = Arc::new(Self {
            settings,
            orders: Mutex::default(),
            wake: Notify::new(),
            known: watch::Sender::default(),
            has_ended: watch::Sender::new(false),
        });
        runtime.spawn(task.clone().run(clock));
        task
    }

    pub(super) fn known(&self) -> Arc<Known> {
        self.known.borrow().clone()
    }

    pub(super) fn own(&self) -> Option<Arc<Own>> {
        locked(&self.orders).own.clone()
    }

    pub(super) fn read(&self) {
        self.order(|orders| orders.should_read = true);
    }

    /// Returns after the next step, whatever came of it.
    pub(super) async fn read_now(&self) {
        let mut known = self.known.subscribe();
        self.read();
        let _ = known.changed().await;
    }

    pub(super) fn offer(&self, own: Option<Own>) {
        self.order(|orders| {
            (orders.has_begun, orders.is_own_new) = (true, true);
            orders.own = own.map(Arc::new);
        });
    }

    pub(super) fn end(&self, should_tell: bool) {
        self.order(|orders| orders.end = Some(should_tell));
    }

    pub(super) async fn stop(&self) {
        self.end(true);
        let _ = timeout(STOP_WITHIN, self.has_ended.subscribe().wait_for(|ended| *ended)).await;
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut locked(&self.orders));
        self.wake.notify_one();
    }

    fn take_orders(&self) -> Orders {
        let mut orders = locked(&self.orders);
        let (should_read, is_own_new) =
            (std::mem::take(&mut orders.should_read), std::mem::take(&mut orders.is_own_new));
        Orders { should_read, is_own_new, own: orders.own.clone(), ..*orders }
    }

    async fn run(self: Arc<Self>, clock: Clock) {
        let Settings { kafka, topic, forget_after, interval, state_dir } = &self.settings;
        let client = client(kafka, state_dir).await;
        let topic = LiveTopic::new(client.clone(), topic, move || clock.now());
        let mut exchange = Exchange::new(topic, *interval, *forget_after);
        loop {
            self.wake.notified().await;
            let orders = self.take_orders();
            if let Some(own) = orders.own.filter(|_| orders.is_own_new) {
                // A controller's `kafka.bootstrap` is another node.
                if own.summary.broker {
                    client.set_local_id(own.summary.node_id);
                }
                exchange.offer(own);
            }
            if let Some(should_tell) = orders.end {
                if should_tell {
                    exchange.stop().await;
                }
                break;
            }
            if orders.has_begun {
                exchange.step(orders.should_read).await;
                self.known.send_replace(Arc::new(exchange.known()));
                exchange.tidy().await;
            }
        }
        self.has_ended.send_replace(true);
    }
}

/// It knows the other brokers even if this host's has been down since before the agent started.
pub(in crate::daemon) async fn client(kafka: &config::Kafka, state_dir: &Path) -> Client {
    let (client, state_dir) = (Client::with_failover(kafka), state_dir.to_owned());
    let load = spawn_blocking(move || known_brokers::load(&state_dir));
    if let Ok(Ok(brokers)) = timeout(FILE_WITHIN, load).await {
        client.remember_peers(&brokers);
    }
    client
}
