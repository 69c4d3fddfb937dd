//! Reads back what the agent knew before a restart. It has its own thread, and nothing waits for it.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use super::{Ring, folder, ring, states};
use crate::{
    model::{Event, EventKind, Node, ReadPlan},
    policy::PolicyStates,
    series::{Retention, Store, Timestamp},
};

/// After a longer pause, a policy starts with no state, since too much may have changed unseen.
const STATE_LIFE: Duration = Duration::from_secs(3600);
const EVENTS_LIFE: Duration = Duration::from_secs(24 * 3600);
/// This is a few more than the engine keeps of a kind, so that it can tell that some are missing.
const EVENTS_PER_KIND: usize = 260;
/// What a slow disk gives later than this would replace what the policies have learnt since.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

/// The parts come in this order, each at most once.
#[derive(Debug)]
pub enum Restored {
    States(Node, PolicyStates),
    Events(Vec<Event>),
    Series(Node, Store),
    /// One sentence for each file that could not be read in full.
    Damage(Vec<String>),
}

pub struct Restorer {
    began: Timestamp,
    plan: SyncSender<ReadPlan>,
    parts: Receiver<Restored>,
}

impl Restorer {
    /// The series are read once [`Self::read_series`] has said which are needed.
    pub fn start(state_dir: &Path, now: Timestamp) -> io::Result<Self> {
        let (plan, planned) = mpsc::sync_channel(1);
        let (sender, parts) = mpsc::sync_channel(4);
        let state_dir = state_dir.to_owned();
        thread::Builder::new().name("restore".into()).spawn(move || {
            let hand_over = |part| drop(sender.send(part));
            restore(&state_dir, now, || planned.recv().unwrap_or_default(), hand_over);
        })?;
        Ok(Self { began: now, plan, parts })
    }

    pub fn read_series(&self, plan: ReadPlan) {
        let _ = self.plan.try_send(plan);
    }

    /// Returns the parts that have been read since the last call, without those of another node.
    pub fn take(&self, node: &Node, now: Timestamp) -> Vec<Restored> {
        let is_usable = |part: &Restored| match part {
            Restored::States(of, _) | Restored::Series(of, _) => {
                may_be_same(of, node) && now.since(self.began) <= PATIENCE
            }
            Restored::Events(_) | Restored::Damage(_) => true,
        };
        self.parts.try_iter().filter(is_usable).collect()
    }
}

pub(super) fn restore(
    state_dir: &Path,
    now: Timestamp,
    plan: impl FnOnce() -> ReadPlan,
    mut hand_over: impl FnMut(Restored),
) {
    // The writer reports a folder that cannot be used.
    let Ok(ring) = Ring::open(state_dir) else { return };
    let (folder, mut damage) = (folder::folder_in(state_dir), Vec::new());
    match states::read(&folder) {
        Ok((node, states)) if (now - STATE_LIFE..=now).contains(&states.at) => {
            hand_over(Restored::States(node, states));
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let path = states::path_in(&folder);
            damage.push(format!("cannot use {}: {error}", path.display()));
        }
        _ => {}
    }

    let mut by_kind = BTreeMap::<_, VecDeque<Event>>::new();
    damage.extend(ring.each_event(now - EVENTS_LIFE, now, |event| {
        let newest = by_kind.entry(event.kind).or_default();
        if newest.len() == EVENTS_PER_KIND {
            newest.pop_front();
        }
        newest.push_back(event);
    }));
    by_kind.remove(&EventKind::PeerFinding);
    hand_over(Restored::Events(by_kind.into_values().flatten().collect()));

    // After a step back of the clock, old rounds would pass for recent ones.
    if ring.ends().is_some_and(|end| end <= now) {
        let (node, store, more_damage) = read_series(&ring, now, &plan());
        damage.extend(more_damage);
        hand_over(Restored::Series(node, store));
    }
    if !damage.is_empty() {
        hand_over(Restored::Damage(damage));
    }
}

fn read_series(ring: &Ring, now: Timestamp, plan: &ReadPlan) -> (Node, Store, Vec<String>) {
    let names = plan.0.iter().flat_map(|demand| &demand.series);
    let mut retentions: BTreeMap<Arc<str>, Retention> =
        names.map(|name| (name.clone(), plan.retention(name))).collect();
    retentions.retain(|_, retention| *retention != Retention::default());
    let longest =
        retentions.values().map(|it| it.thinned.max(it.every_point)).max().unwrap_or_default();

    // A window is whole only with a point from before it, and a counter skips the pause.
    let from = now - longest - PATIENCE;
    let mut rounds = ring.rounds(from, now).only(retentions.keys().cloned());
    let (mut node, mut store, mut last) = (Node::default(), Store::default(), None);
    while let Some(frame) = rounds.next_round() {
        if !may_be_same(&node, &frame.snapshot.node) {
            store = Store::default();
        }
        node.clone_from(&frame.snapshot.node);
        let retention = |name: &str| retentions.get(name).copied().unwrap_or_default();
        ring::record(&mut store, frame, last.replace(frame.snapshot.at), retention);
    }
    (node, store, rounds.damage().to_vec())
}

fn may_be_same(one: &Node, other: &Node) -> bool {
    let ids = one.node_id.zip(other.node_id);
    let clusters = one.cluster_id.as_ref().zip(other.cluster_id.as_ref());
    ids.is_none_or(|(a, b)| a == b) && clusters.is_none_or(|(a, b)| a == b)
}
