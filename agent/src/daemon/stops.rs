//! Joins this node's maintenance to the right to stop, and reads the other nodes' rights.
//!
//! Without `[cluster]`, a maintenance only mutes, and nothing here reaches Kafka.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use super::{
    Clock, cluster,
    control::{MaintenanceAnswer, RightAnswer, RightRequest, RightState},
    sinks::{AlertSink, Round, Sink},
};
use crate::{
    alert::maintenance::{MaintenanceRequest, MaintenanceResult},
    config::{self, Config},
    kafka::{Address, known_brokers},
    locked,
    model::{Health, SelfReport, StopLease},
    restart::{
        self, Answer, Loads,
        right::{Application, Error, Grant, Keeper, LiveTopic, Outcome, Rights, StopTopic},
    },
    series::Timestamp,
};

const TAKE_WITHIN: Duration = Duration::from_secs(60);
/// For anything but a checked start. A command may have to wait this long for a round's read.
const STEP_WITHIN: Duration = Duration::from_secs(15);
/// How often the brokers are listed, and how often a missing topic is asked for.
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(60);
/// A leader's change or a new topic makes a few reads fail.
const WARN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct StopRights {
    clock: Clock,
    alerts: AlertSink,
    runtime: Handle,
    /// It is held from a right's record to the maintenance that it is for.
    state: Arc<tokio::sync::Mutex<State>>,
    published: Arc<Mutex<Published>>,
}

#[derive(Default)]
struct State {
    keeper: Keeper,
    topic: Option<(config::Kafka, LiveTopic)>,
    looked_around: Option<Timestamp>,
    saved_brokers: BTreeMap<i32, Address>,
    /// The cluster does not list it while the broker is down.
    rack: Option<String>,
}

#[derive(Default)]
struct Published {
    leases: Vec<StopLease>,
    /// The latest error, and since when every read has failed.
    failure: Option<(Error, Timestamp)>,
}

/// What a command needs of the last round.
pub(super) struct Context {
    pub config: Arc<Config>,
    pub node: Option<i32>,
    pub loads: Loads,
}

impl StopRights {
    pub(super) fn new(clock: Clock, alerts: AlertSink, runtime: Handle) -> Self {
        Self { clock, alerts, runtime, state: Arc::default(), published: Arc::default() }
    }

    pub(super) fn leases(&self, now: Timestamp) -> Vec<StopLease> {
        let published = locked(&self.published);
        published.leases.iter().filter(|it| now.to_wall() < it.silenced_until).cloned().collect()
    }

    pub(super) async fn set_maintenance(
        &self,
        order: MaintenanceRequest,
        request: RightRequest,
        who: String,
        context: Context,
    ) -> MaintenanceAnswer {
        let set = |now| self.alerts.with_notifier(|notifier| notifier.set_maintenance(order, now));
        if !context.config.cluster.enabled {
            return MaintenanceAnswer { result: set(self.clock.now()).await, right: None };
        }
        let mut state = self.state.lock().await;
        let now = self.clock.now();
        let (right, muting) = match order {
            MaintenanceRequest::Start { length } => {
                let RightRequest { force, reason, except } = request;
                let id = now.to_wall();
                let application =
                    Application { id, length, who, reason, force, ..Default::default() };
                let right = state.take(application, except, context).await;
                let is_refused = matches!(right.state, RightState::Refused | RightState::Unknown);
                (right, (!is_refused).then(|| set(now)))
            }
            MaintenanceRequest::End { grace } => {
                let muting = set(now);
                (state.free(grace, &context, now).await, Some(muting))
            }
        };
        let now = self.clock.now();
        let holders = state.keeper.rights(now.to_wall()).held;
        locked(&self.published).leases = state.keeper.leases(now.to_wall());
        drop(state);

        let mut result = match muting {
            Some(muting) => muting.await,
            None => {
                let maintenance = self.alerts.maintenance().filter(|it| now < it.silenced_until);
                MaintenanceResult { maintenance, ..MaintenanceResult::default() }
            }
        };
        if matches!(right.state, RightState::Refused | RightState::Unknown | RightState::NotFreed) {
            // A command of an earlier release shows only these.
            result.errors.push(right.summary.clone());
        }
        MaintenanceAnswer { result, right: Some(RightAnswer { holders, ..right }) }
    }

    async fn follow(
        &self,
        state: &mut State,
        config: &Config,
        node: Option<i32>,
    ) -> Result<(), Error> {
        let topic = state.topic(config).await?;
        let now = self.clock.now();
        let is_due = state.looked_around.is_none_or(|at| now.since(at) >= LOOK_AROUND_EVERY);
        if is_due {
            state.look_around(&topic, config, node).await?;
            state.looked_around = Some(now);
        }
        let exists = state.keeper.read(&topic).await?;
        let own = self.alerts.maintenance();
        if !exists {
            // Until there is a topic, no other agent can see a maintenance that is under way.
            if is_due || own.is_some_and(|own| now < own.end()) {
                return topic.prepare().await;
            }
            return locked(&self.published).failure.clone().map_or(Ok(()), |(error, _)| Err(error));
        }
        let Some(node) = node else { return Ok(()) };
        state.keeper.follow(&topic, node, own, self.clock.now()).await
    }
}

impl State {
    async fn topic(&mut self, config: &Config) -> Result<LiveTopic, Error> {
        let lacks_kafka =
            || crate::kafka::Error::Config("the config has no [kafka] section".into());
        let kafka = config.kafka.as_ref().ok_or_else(lacks_kafka)?;
        if let Some((_, topic)) = self.topic.as_ref().filter(|(known, _)| known == kafka) {
            return Ok(topic.clone());
        }
        let topic = LiveTopic(cluster::client(kafka, &config.state_dir).await);
        self.saved_brokers = topic.0.peers();
        self.topic = Some((kafka.clone(), topic.clone()));
        Ok(topic)
    }

    async fn look_around(
        &mut self,
        topic: &LiveTopic,
        config: &Config,
        node: Option<i32>,
    ) -> Result<(), Error> {
        let mut cluster = topic.0.cluster().await?;
        self.rack = node.and_then(|node| cluster.racks.remove(&node)).or(self.rack.take());
        if !cluster.brokers.is_empty() && cluster.brokers != self.saved_brokers {
            let (state_dir, brokers) = (config.state_dir.clone(), cluster.brokers.clone());
            // The other files of state_dir already warn of a folder that cannot be written.
            if let Ok(Ok(())) =
                spawn_blocking(move || known_brokers::save(&state_dir, brokers)).await
            {
                self.saved_brokers = cluster.brokers;
            }
        }
        Ok(())
    }

    async fn take(
        &mut self,
        application: Application,
        except: Vec<String>,
        context: Context,
    ) -> RightAnswer {
        let Context { config, node, loads } = context;
        let force = application.force;
        let Some(node) = node else {
            let why = "the agent has never reached its node, so it does not know its id";
            return RightAnswer::failed(why, force);
        };
        let check = |rights: Rights| {
            let (config, except, loads) = (config.clone(), except.clone(), loads.clone());
            let answer = move || restart::may_take(&config, node, except, &rights, &loads);
            async { spawn_blocking(answer).await.unwrap_or_else(Answer::unknown) }
        };
        let taken = async {
            let topic = self.topic(&config).await?;
            // If no broker answers, the steps that follow say so.
            let _ = self.look_around(&topic, &config, Some(node)).await;
            let application = Application { node, rack: self.rack.clone(), ..application };
            self.keeper.take(&topic, &application, check).await
        };
        let limit = if force { STEP_WITHIN } else { TAKE_WITHIN };
        match timeout(limit, taken).await.unwrap_or(Err(Error::TimedOut)) {
            Ok(Outcome::Granted(grant)) => RightAnswer::granted(node, grant),
            Ok(Outcome::Refused(answer)) => RightAnswer::refused(answer),
            Err(error) => {
                let mut answer = RightAnswer::failed(error, force);
                let held = self.keeper.rights(crate::series::WallTime::now()).held;
                let others = held.iter().filter(|lease| lease.node_id != node);
                answer.reasons.extend(others.map(StopLease::describe));
                answer
            }
        }
    }

    async fn free(&mut self, grace: Duration, context: &Context, now: Timestamp) -> RightAnswer {
        let not_held = || RightAnswer::new(RightState::NotHeld, "it holds no right to stop".into());
        let Some(node) = context.node else { return not_held() };
        let held = self.keeper.rights(now.to_wall()).held;
        let is_known_holder = held.iter().any(|lease| lease.node_id == node);
        let freed = async {
            let topic = self.topic(&context.config).await?;
            self.keeper.free(&topic, node, grace).await
        };
        match timeout(STEP_WITHIN, freed).await.unwrap_or(Err(Error::TimedOut)) {
            Ok(true) => RightAnswer::new(
                RightState::Freed,
                format!("node {node} has given up the right to stop"),
            ),
            Ok(false) => not_held(),
            // An agent that may not use the topic has recorded nothing there.
            Err(error) if error.is_final() && !is_known_holder => not_held(),
            Err(error) => RightAnswer::new(
                RightState::NotFreed,
                format!("the right to stop is not freed yet, and the agent keeps trying: {error}"),
            ),
        }
    }
}

impl RightAnswer {
    fn new(state: RightState, summary: String) -> Self {
        Self { state, summary, reasons: Vec::new(), warnings: Vec::new(), holders: Vec::new() }
    }

    fn granted(node: i32, Grant { forced, check }: Grant) -> Self {
        if forced {
            let summary = format!("node {node} holds the right to stop, without a check");
            return Self::new(RightState::Forced, summary);
        }
        let answer = Self::new(RightState::Granted, format!("node {node} holds the right to stop"));
        let Some(Answer { reasons, warnings, .. }) = check else { return answer };
        Self { reasons, warnings, ..answer }
    }

    fn refused(Answer { verdict, summary, reasons, .. }: Answer) -> Self {
        let state =
            if verdict == Health::Unknown { RightState::Unknown } else { RightState::Refused };
        let first = reasons.first().unwrap_or(&summary);
        let summary = format!("the right to stop is refused: {first}; --force goes on without it");
        Self { reasons, ..Self::new(state, summary) }
    }

    fn failed(why: impl std::fmt::Display, force: bool) -> Self {
        if force {
            let summary = format!(
                "the other agents do not know of this maintenance yet, and the agent keeps trying: {why}"
            );
            return Self::new(RightState::NotRecorded, summary);
        }
        let summary = format!("cannot take the right to stop: {why}; --force goes on without it");
        Self::new(RightState::Unknown, summary)
    }
}

/// The next round gets what this one reads.
impl Sink for StopRights {
    fn accept(&mut self, round: &Round) {
        if !round.config.cluster.enabled {
            *locked(&self.published) = Published::default();
            return;
        }
        // A command, or the last round's read, is still under way.
        let Ok(mut state) = self.state.clone().try_lock_owned() else { return };
        let (this, config, node) =
            (self.clone(), round.config.clone(), round.snapshot.node.node_id);
        self.runtime.spawn(async move {
            let followed = timeout(STEP_WITHIN, this.follow(&mut state, &config, node)).await;
            let now = this.clock.now();
            let mut published = locked(&this.published);
            published.leases = state.keeper.leases(now.to_wall());
            let since = published.failure.as_ref().map_or(now, |(_, since)| *since);
            let error = followed.unwrap_or(Err(Error::TimedOut)).err();
            published.failure = error.map(|error| (error, since));
        });
    }

    fn self_report(&mut self) -> SelfReport {
        let mut report = SelfReport::default();
        if let Some((error, since)) = &locked(&self.published).failure
            && (error.is_final() || self.clock.now().since(*since) >= WARN_AFTER)
        {
            report.warnings.push(format!("the rights to stop are unknown, since {error}"));
        }
        report
    }
}
