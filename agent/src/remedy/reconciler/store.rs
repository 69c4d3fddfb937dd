//! The durable state: the journal and the lease topic, each kept able to stand in for the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::overlaps::Overlaps;
use crate::{
    kafka::Client,
    model::text::printable,
    remedy::{
        ActiveAction, Cluster, DesiredState, Error, HistoryEvent, Journal, Lease, LeaseOp,
        LeaseTable, Pause, Phase, ReconcilerConfig, Result, Target,
        journal::{ClusterInfo, HookState, JournalEntry, JournalState},
        lease::{Cooldown, LeaseEntry, LeaseLog, LeaseRecord, Traffic, Withdrawal},
    },
    series::{Timestamp, WallTime},
};

pub(super) struct StateStore<C> {
    pub cluster: C,
    pub config: ReconcilerConfig,
    pub journal: Journal,
    log: LeaseLog,
    /// This pass has read the lease topic to its end.
    pub is_synced: bool,
    pub topic_error: Option<Error>,
    /// When the lease topic was last read to its end, or else when this run began.
    synced_at: Timestamp,
    /// By action: it has ended, and its claim is still to be withdrawn with this cooldown.
    pub pending_cooldowns: BTreeMap<String, Cooldown>,
    /// The journal may know more of these targets than the topic does.
    unconfirmed: BTreeSet<Target>,
    pub is_stopping: bool,
    /// A person has ordered a release, so it may undo even if its config allows nothing.
    pub is_releasing: bool,
}

impl<C: Cluster> StateStore<C> {
    pub(super) fn new(cluster: C, config: ReconcilerConfig, journal: Journal) -> Self {
        // The last run may have ended with a write on its way.
        let writing = journal.state().leases.iter().filter(|(_, it)| it.phase == Phase::Writing);
        let mut store = Self {
            unconfirmed: writing.map(|(target, _)| target.clone()).collect(),
            synced_at: cluster.now(),
            cluster,
            config: config.clone(),
            journal,
            log: LeaseLog::default(),
            is_synced: false,
            topic_error: None,
            pending_cooldowns: BTreeMap::new(),
            is_stopping: false,
            is_releasing: false,
        };
        store.reconfigure(config);
        store.limit_expiry();
        store
    }

    pub(super) fn reconfigure(&mut self, config: ReconcilerConfig) {
        self.cluster.reconfigure(&config);
        self.restore_peers();
        if config.remedy.topic != self.config.remedy.topic {
            self.log = LeaseLog::default();
        }
        self.config = config;
    }

    pub(super) fn state(&self) -> &JournalState {
        self.journal.state()
    }

    pub(super) fn table(&self) -> &LeaseTable {
        &self.log.table
    }

    pub(super) fn overlaps(&self) -> Overlaps<'_> {
        if self.is_synced {
            Overlaps::in_table(self.table())
        } else {
            Overlaps::in_journal(&self.state().leases)
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.cluster.now()
    }

    pub(super) fn topic_time(&self) -> WallTime {
        self.log.now(&self.cluster)
    }

    /// The name under which this agent appends records.
    pub(super) fn agent(&self) -> String {
        format!("{}-{:08x}", self.state().cluster.broker.unwrap_or(-1), self.state().instance)
    }

    pub(super) fn has_actions_or_leases(&self) -> bool {
        !self.state().actions.is_empty() || !self.state().leases.is_empty()
    }

    /// An agent that is allowed nothing and holds nothing never writes, not even to the topic.
    pub(super) fn takes_part(&self) -> bool {
        self.config.allows_actions || self.is_releasing || self.has_actions_or_leases()
    }

    pub(super) fn pause(&self) -> Option<Pause> {
        if self.is_synced { self.table().pause.clone() } else { self.state().cluster.pause.clone() }
    }

    /// The actions that are to stay in force. An agent that is stopping has none.
    pub(super) fn wanted_actions(&self) -> impl Iterator<Item = &ActiveAction> {
        (!self.is_stopping).then(|| self.state().actions.values()).into_iter().flatten()
    }

    pub(super) fn wants(&self, target: &Target) -> bool {
        self.wanted_actions().any(|action| action.targets.contains(target))
    }

    /// Whether another agent may want the target, by what was last read of the topic.
    pub(super) fn others_may_want(&self, target: &Target, lease: &Lease) -> bool {
        let own = self.state().cluster.broker;
        let demotes_another = target.as_demotion().is_some_and(|it| Some(it.broker) != own);
        if !target.may_have_other_claims() && !demotes_another {
            return false;
        }
        // An agent that has not read the topic since it started lets those go first who have.
        if !self.log.is_complete {
            return self.now().since(self.synced_at) < lease.watch.saturating_mul(2);
        }
        let (agent, now) = (self.agent(), self.topic_time());
        self.table().claims_on(target).any(|(each, _)| each.agent != agent && now < each.expires)
    }

    pub(super) fn record(&mut self, event: HistoryEvent) {
        let event = HistoryEvent { at: self.now(), ..event };
        tracing::info!("{}", printable(&event.to_string()));
        self.journal.commit(JournalEntry::Event(event));
    }

    pub(super) fn save_action(&mut self, action: ActiveAction) {
        let ActiveAction { request, approved_by, .. } = &action;
        if !self.state().actions.contains_key(&request.id) {
            let began = HistoryEvent::new("began", request).detail(&request.reason);
            self.record(HistoryEvent { by: approved_by.clone(), ..began });
        }
        self.journal.commit(JournalEntry::Action(request.id.clone(), Some(action)));
    }

    /// Starts the cooldown too. A hook's is in the journal, and any other in the lease topic.
    pub(super) fn end_action(&mut self, id: &str, why: &str) {
        let Some(action) = self.state().actions.get(id).cloned() else { return };
        self.journal.commit(JournalEntry::Action(id.into(), None));
        self.record(HistoryEvent::new("ended", &action.request).detail(why));
        let cooldown = self.cooldown(format!("it ended: {why}"));
        if let Some(name) = action.request.hook() {
            let mut hooks = self.state().hooks.clone();
            hooks.cooldowns.insert(name.into(), (self.now() + cooldown.length, cooldown.why));
            self.save_hooks(hooks);
        } else if !self.is_synced || self.table().claim_of(&self.agent(), id).is_some() {
            self.pending_cooldowns.insert(id.into(), cooldown);
        }
    }

    pub(super) fn cooldown(&self, why: String) -> Cooldown {
        Cooldown { length: self.config.remedy.cooldown, why }
    }

    pub(super) fn save_hooks(&mut self, hooks: HookState) {
        self.journal.commit(JournalEntry::Hooks(hooks));
    }

    pub(super) fn save_lease(&mut self, target: &Target, lease: Option<Lease>) {
        self.journal.commit(JournalEntry::Lease(target.clone(), lease));
    }

    pub(super) fn save_cluster_info(&mut self, info: ClusterInfo) {
        if info != self.state().cluster {
            self.journal.commit(JournalEntry::Cluster(info));
        }
    }

    pub(super) fn repair_journal(&mut self) {
        if self.journal.repair() {
            self.restore_peers();
            self.limit_expiry();
        }
    }

    fn restore_peers(&self) {
        if let Ok(client) = self.cluster.client() {
            client.remember_peers(&self.state().cluster.peers);
        }
    }

    /// The clock may have been set back since the actions were journalled.
    fn limit_expiry(&mut self) {
        let until = self.now() + self.config.lease();
        for action in self.state().actions.clone().into_values() {
            if action.until > until {
                self.save_action(ActiveAction { until, ..action });
            }
        }
    }

    /// Brings the lease table up to date, and the journal's copy of it.
    pub(super) async fn sync(&mut self, desired: Option<&DesiredState>, create_topic: bool) {
        self.note_sync(Ok(false));
        let broker = desired.and_then(|it| it.node.node_id).or(self.state().cluster.broker);
        self.save_cluster_info(ClusterInfo { broker, ..self.state().cluster.clone() });

        let is_paused = self.state().cluster.pause.is_some();
        let has_wishes = desired.is_some_and(|desired| !desired.wished.is_empty());
        let needs_topic = create_topic || is_paused || has_wishes || self.takes_part();
        if self.config.kafka.is_none() || !needs_topic {
            return;
        }
        let may_act = self.config.enforces && desired.is_some() && self.journal.fault().is_none();
        let may_recover = self.takes_part() && (is_paused || !self.state().leases.is_empty());
        let create = create_topic || may_act || may_recover;
        let synced = match self.log.sync(&self.cluster, create, broker).await {
            Ok(true) if self.takes_part() => self.recover_topic().await.map(|()| true),
            other => other,
        };
        self.note_sync(synced);
        if self.is_synced {
            self.synced_at = self.now();
            self.copy_to_journal();
        }
    }

    /// Reads the topic, and writes nothing.
    pub(super) async fn read_topic(&mut self) {
        if self.config.kafka.is_some() {
            let synced = self.log.sync(&self.cluster, false, None).await;
            self.note_sync(synced);
        }
    }

    fn note_sync(&mut self, synced: Result<bool>) {
        self.is_synced = synced == Ok(true);
        self.topic_error = synced.err();
    }

    /// Returns whether the table accepted it.
    pub(super) async fn append(&mut self, op: LeaseOp) -> Result<bool> {
        self.log.append(&self.cluster, LeaseRecord::new(&self.agent(), op)).await
    }

    pub(super) async fn trim_topic(&mut self, length: i64) -> Result<()> {
        self.log.trim(&self.cluster, &self.agent(), length).await
    }

    /// What that broker's agent has reported lately.
    pub(super) fn traffic(&self, broker: i32) -> Option<Traffic> {
        self.log.traffic(broker, self.topic_time())
    }

    pub(super) async fn report_traffic(&mut self, broker: i32, traffic: Traffic) -> Result<()> {
        let tick = LeaseRecord::new(&self.agent(), LeaseOp::Tick);
        let report = LeaseRecord { traffic: Some((broker, traffic)), ..tick };
        self.log.append(&self.cluster, report).await.map(|_| ())
    }

    /// Withdraws the claims of actions that have ended. Returns false if the topic is out of reach.
    pub(super) async fn withdraw_claims(&mut self) -> bool {
        let agent = self.agent();
        let own = self.table().claims.iter().filter(|each| each.agent == agent);
        let own = Vec::from_iter(own.map(|each| (each.claim.request.id.clone(), each.parked)));
        for (action, is_parked) in own {
            let withdrawal = if !self.state().actions.contains_key(&action) {
                let cooldown = self.pending_cooldowns.get(&action).cloned();
                cooldown.map_or(Withdrawal::Plain, Withdrawal::WithCooldown)
            } else if self.is_stopping && !is_parked {
                Withdrawal::Parked
            } else {
                continue;
            };
            if let Err(error) = self.append(LeaseOp::Withdraw { action, withdrawal }).await {
                self.topic_error = Some(error);
                return false;
            }
        }
        self.pending_cooldowns.clear();
        true
    }

    /// Copies the leases that this agent has a part in, and what it knows of the cluster.
    pub(super) fn copy_to_journal(&mut self) {
        self.mark_reversed_unconfirmed();
        let (agent, table, state) = (self.agent(), self.table(), self.state());
        let closed = state.leases.iter().filter(|(target, _)| table.lease(target).is_none());
        let mut changes = Vec::from_iter(closed.map(|(target, _)| (target.clone(), None)));
        let has_a_part = |entry: &&LeaseEntry| {
            let is_claimed = table.claims_on(&entry.target).any(|(each, _)| each.agent == agent);
            state.lease(&entry.target).is_some() || is_claimed || entry.undo_agent == agent
        };
        let own = Vec::from_iter(table.leases.iter().filter(has_a_part).map(|it| &it.target));
        // An undo from the journal must know what its lease reverses.
        let overlaps = Overlaps::in_table(table);
        let reversed = own.iter().flat_map(|target| overlaps.reversed_by(target));
        for target in BTreeSet::from_iter(reversed.chain(own.iter().copied())) {
            if state.lease(target) != table.lease(target) {
                changes.push((target.clone(), table.lease(target).cloned()));
            }
        }
        changes.retain(|(target, _)| !self.is_journal_ahead(target));
        let peers = self.cluster.client().ok().map(Client::peers).filter(|it| !it.is_empty());
        let peers = peers.unwrap_or_else(|| state.cluster.peers.clone());
        let pause = self.lost_pause().or(table.pause.as_ref()).cloned();
        self.save_cluster_info(ClusterInfo { broker: state.cluster.broker, peers, pause });
        for (target, lease) in changes {
            self.save_lease(&target, lease);
        }
    }

    /// Journals the topic's lease, even if the journal's copy seems to know more.
    pub(super) fn overwrite_copy(&mut self, target: &Target) {
        if let Some(lease) = self.table().lease(target) {
            self.save_lease(target, Some(lease.clone()));
        }
    }

    /// The next sync gives the topic the journal's copy of this lease.
    pub(super) fn mark_unconfirmed(&mut self, target: &Target) {
        self.unconfirmed.insert(target.clone());
    }

    /// A lease that returns to the topic without those that it reverses would go back to an agent's order.
    fn mark_reversed_unconfirmed(&mut self) {
        let leases = &self.journal.state().leases;
        let overlaps = Overlaps::in_journal(leases);
        let ahead = leases.iter().filter(|(target, _)| self.is_journal_ahead(target));
        let reversed = Vec::from_iter(ahead.flat_map(|it| overlaps.reversed_by(&it.0)).cloned());
        self.unconfirmed.extend(reversed);
    }

    /// No write of this agent's can land any more, so the topic's word on this lease will do.
    pub(super) fn mark_confirmed(&mut self, target: &Target) {
        self.unconfirmed.remove(target);
    }

    /// The topic may have been deleted or cut short. A lease that it lacks counts as closed only
    /// if this agent saw it end.
    pub(super) fn is_journal_ahead(&self, target: &Target) -> bool {
        let Some(copy) = self.state().lease(target) else { return false };
        let is_open = || !self.log.has_closed(target, copy);
        let is_ahead = match self.table().lease(target) {
            Some(lease) if copy.has_values_lost_by(lease) && is_open() => true,
            Some(lease) => copy.is_ahead_of(lease),
            None => is_open(),
        };
        (is_ahead || self.unconfirmed.contains(target)) && !self.log.has_given_up(target, copy)
    }

    fn lost_pause(&self) -> Option<&Pause> {
        let pause = self.state().cluster.pause.as_ref()?;
        let is_lost = self.table().pause.is_none() && self.table().resumed < pause.since;
        (is_lost && self.takes_part()).then_some(pause)
    }

    /// The others may have watched for this agent's write while it stood still. The write may be
    /// landing only now, so their watch must begin again.
    fn with_watch_for_late_write(&self, target: &Target, lease: Lease) -> Lease {
        let is_late = lease.phase == Phase::Writing && self.unconfirmed.contains(target);
        match self.table().lease(target).filter(|it| is_late && it.is_watched()) {
            Some(watched) => {
                let at = self.topic_time().max(watched.at + Duration::from_millis(1));
                Lease { at, ..lease }
            }
            None => lease,
        }
    }

    /// Gives the topic what it has lost or never got, and moves its time on.
    async fn recover_topic(&mut self) -> Result<()> {
        self.mark_reversed_unconfirmed();
        let mut still_unconfirmed = BTreeSet::new();
        for (target, lease) in self.state().leases.clone() {
            if self.is_journal_ahead(&target) {
                let lease = self.with_watch_for_late_write(&target, lease);
                if self.append(LeaseOp::Recover { target: target.clone(), lease }).await? {
                    self.overwrite_copy(&target);
                } else {
                    still_unconfirmed.insert(target);
                }
            }
        }
        self.unconfirmed = still_unconfirmed;
        if let Some(pause) = self.lost_pause() {
            self.append(LeaseOp::Pause { by: pause.by.clone() }).await?;
        }
        if self.log.needs_tick(&self.cluster) {
            self.append(LeaseOp::Tick).await?;
        }
        Ok(())
    }
}
