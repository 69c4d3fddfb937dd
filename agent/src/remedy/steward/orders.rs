//! What a person asks for: `brokerguard actions`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Overview, Pass, Steward, hooks};
use crate::{
    model::{
        action_kind::{METER_CLIENTS, RUN_HOOK},
        text::suggestion,
    },
    remedy::{
        Event, Pause, Want,
        cluster::Cluster,
        journal::{Entry, Fleet},
        lease::Deed,
        target::Target,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    List,
    History,
    Change { change: Change, by: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Approve {
        id: String,
    },
    /// Without an id, every action in the cluster. To forget one is to give up its undo.
    Release {
        id: Option<String>,
        forget: bool,
    },
    Pause,
    Resume,
}

impl<C: Cluster> Steward<C> {
    pub async fn obey(&mut self, order: Order) -> Overview {
        let result = match order {
            Order::List => {
                self.look().await;
                Ok(())
            }
            Order::History => {
                let (history, errors) = match self.journal.history() {
                    Ok(history) => (history, Vec::new()),
                    Err(why) => (Vec::new(), vec![why]),
                };
                return Overview { history, errors, ..Overview::default() };
            }
            Order::Change { change, by } => match change {
                Change::Approve { id } => self.approve(&id, &by).await,
                Change::Release { id, forget } => self.release(id.as_deref(), forget, by).await,
                Change::Pause => self.set_pause(true, by).await,
                Change::Resume => self.set_pause(false, by).await,
            },
        };
        Overview { errors: result.err().into_iter().collect(), ..self.overview() }
    }

    pub(super) fn pause(&self) -> Option<Pause> {
        let known = if self.pass.is_linked {
            &self.log.ledger.pause
        } else {
            &self.journal.memory().fleet.pause
        };
        known.clone()
    }

    /// Reads the topic, and writes nothing.
    async fn look(&mut self) {
        if self.terms.kafka.is_some() {
            let linked = self.log.sync(&self.cluster, false, None).await;
            (self.pass.is_linked, self.pass.cut_off) = (linked == Ok(true), linked.err());
        }
    }

    async fn approve(&mut self, id: &str, by: &str) -> Result<(), String> {
        let agenda =
            self.agenda.clone().ok_or("the agent has not judged anything yet; try again")?;
        let Some(item) = agenda.items.iter().find(|item| item.want.id == id) else {
            let near = suggestion(id, agenda.items.iter().map(|item| item.want.id.as_str()));
            return Err(format!("`brokerguard actions list` shows no proposal {id:?}{near}"));
        };
        let is_allowed = item.obstacle.as_ref().is_none_or(|obstacle| !obstacle.stops(true));
        self.pass = Pass::default();
        self.link(is_allowed && &*item.want.kind != RUN_HOOK).await;
        let taken = self.pursue(item, &agenda, Some(by)).await;
        self.work().await;
        taken.map_err(|why| format!("{id} was not applied: {why}"))
    }

    async fn set_pause(&mut self, paused: bool, by: String) -> Result<(), String> {
        let event = if paused { "paused" } else { "resumed" };
        self.pass = Pass::default();
        let pause = if self.terms.kafka.is_some() {
            let unreached = |error| {
                format!("nothing is {event}, since the lease topic is out of reach: {error}")
            };
            self.link(true).await;
            self.pass.cut_off.clone().map_or(Ok(()), Err).map_err(unreached)?;
            let deed = if paused { Deed::Pause { by: by.clone() } } else { Deed::Resume };
            self.append(deed).await.map_err(unreached)?;
            self.log.ledger.pause.clone()
        } else {
            paused.then(|| Pause { by: by.clone(), since: self.cluster.now() })
        };
        self.remember(Fleet { pause, ..self.journal.memory().fleet.clone() });
        self.record(Event { event: event.into(), by: Some(by), ..Event::default() });
        self.work().await;
        Ok(())
    }

    async fn release(&mut self, id: Option<&str>, forget: bool, by: String) -> Result<(), String> {
        self.is_releasing = true;
        let result = self.end_and_undo(id, forget, by).await;
        self.is_releasing = false;
        result
    }

    async fn end_and_undo(
        &mut self,
        id: Option<&str>,
        forget: bool,
        by: String,
    ) -> Result<(), String> {
        let is_meant = |want: &Want| id.is_none_or(|id| want.id == id);
        self.pass = Pass::default();
        self.link(false).await;
        let targets = self.targets_of(is_meant, id.is_none());
        let memory = self.journal.memory().clone();
        let hooked = memory.hooks.in_force.values().map(|hooked| &hooked.want);
        let wants =
            memory.holds.values().map(|hold| &hold.want).chain(hooked).filter(|it| is_meant(it));
        let hooks =
            Vec::from_iter(wants.clone().filter(|it| &*it.kind == RUN_HOOK).map(hooks::name));
        if let Some(id) = id.filter(|_| targets.is_empty() && wants.count() == 0) {
            return Err(format!("`brokerguard actions list` shows no action {id:?} in force"));
        }

        let (event, why) =
            (if forget { "forgot" } else { "released" }, format!("{by} released it"));
        let detail = Some(id.unwrap_or("every action").into());
        self.record(Event { event: event.into(), by: Some(by), detail, ..Event::default() });
        for (id, hold) in &memory.holds {
            if is_meant(&hold.want)
                || (&*hold.want.kind == RUN_HOOK && hooks.contains(&hooks::name(&hold.want)))
            {
                self.end_hold(id, why.clone());
            }
        }
        if self.pass.is_linked && !targets.is_empty() {
            let release =
                Deed::Release { targets: targets.clone(), bar: self.cooldown(why), forget };
            self.pass.cut_off = self.append(release).await.err();
        }
        let cut_off = self.pass.cut_off.clone();
        for (target, lease) in memory.leases.iter().filter(|(target, _)| targets.contains(target)) {
            if forget {
                self.journal.commit(Entry::Lease(target.clone(), None));
            } else if cut_off.is_some() {
                self.put_back(target, lease.clone()).await;
            }
        }
        if forget {
            self.change_hooks(|all| all.in_force.retain(|name, _| !hooks.contains(&name.as_str())));
            self.hooks.failures.retain(|name, _| !hooks.contains(&name.as_str()));
        }
        self.collisions.retain(|target, _| id.is_some() && !targets.contains(target));
        self.settle().await;

        let left = self.unrestored().into_keys().filter(|target| targets.contains(target));
        let in_force = &self.journal.memory().hooks.in_force;
        let left_hooks = hooks
            .iter()
            .filter(|name| in_force.contains_key(**name))
            .map(|name| format!("the hook {name}"));
        let left = Vec::from_iter(left.map(Target::to_string).chain(left_hooks));
        match cut_off {
            _ if !left.is_empty() => {
                Err(format!("not yet undone: {}; a running agent keeps trying", left.join(", ")))
            }
            Some(error) => Err(format!(
                "only what this agent knew of is undone, since the lease topic is out of reach: {error}"
            )),
            None => Ok(()),
        }
    }

    /// Metering may serve other actions, so it goes only with the last of them, or with all.
    fn targets_of(&self, is_meant: impl Fn(&Want) -> bool, with_meters: bool) -> Vec<Target> {
        let (ledger, memory) = (&self.log.ledger, self.journal.memory());
        let claimed = ledger.claims.iter().map(|each| &each.claim);
        let claimed =
            claimed.flat_map(|claim| claim.aims.iter().map(move |aim| (&aim.target, &claim.want)));
        let open = ledger.open.iter().map(|open| (&open.target, &open.lease));
        let open = open.chain(memory.leases.iter().map(|(target, lease)| (target, lease)));
        let open = open
            .filter(|(_, lease)| !lease.is_watched())
            .map(|(target, lease)| (target, &lease.want));
        let meant = claimed.chain(open).filter(|(target, want)| {
            is_meant(want) && (with_meters || !target.is_meter() || &*want.kind == METER_CLIENTS)
        });
        let targets: BTreeSet<_> = meant.map(|(target, _)| target.clone()).collect();
        targets.into_iter().collect()
    }
}
