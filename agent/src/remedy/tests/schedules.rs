//! Seeded schedules of wishes, faults and people's edits, with the six promises of docs/leases.md.
//!
//! `BROKERGUARD_SCHEDULES` is how many to run, or a range of seeds. One alone, as in `7..8`,
//! also prints each agent's history, and the lease topic.

use std::{collections::BTreeSet, env, ops::Range};

use super::{
    abort, clear_throttle, demote, extend,
    fleet::{FLOOR, Fleet},
    throttle,
    topic::{GROUPS, USUAL_TIME, retention},
    transactions::{Origin, Transactions},
    wish,
    world::{Faults, LEASE, World, Write, client, order, pool},
};
use crate::{
    model::Wish,
    remedy::{
        ActionsChange, ActionsCommand,
        target::quota::METER,
        target::{Target, Value},
    },
    restart::simulation::{Stops, Tally},
};

#[test]
fn the_six_promises_hold_in_every_schedule() {
    let (mut writes, mut raced, mut failed) = (0, 0, Vec::new());
    let (count, mut stops) = (seeds().count(), Tally::default());
    for seed in seeds() {
        let mut schedule = Schedule::new(seed);
        let played = schedule.play(&mut stops);
        if count == 1 {
            schedule.print_histories();
        }
        match played {
            Ok(tally) => (writes, raced) = (writes + tally.0, raced + usize::from(tally.1)),
            Err(violation) => {
                println!("seed {seed}: {violation}");
                failed.push(seed);
            }
        }
    }
    println!("{count} schedules, {writes} writes; in {raced}, a write raced a person's edit");
    println!("rights to stop: {stops:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(writes > count, "the agents hardly acted");
    assert!(count < 100 || stops.has_every_case(), "the right to stop was hardly tried");
}

#[test]
fn a_write_that_lands_as_the_watch_of_the_others_ends_is_undone() {
    for seed in [42_486, 661_911, 696_392, 790_467, 965_071] {
        assert_eq!(Schedule::new(seed).play(&mut Tally::default()).err(), None, "seed {seed}");
    }
}

#[test]
fn a_journal_keeps_the_lease_that_its_stale_copy_reverses() {
    assert_eq!(Schedule::new(713_091).play(&mut Tally::default()).err(), None);
}

fn seeds() -> Range<u64> {
    let asked = env::var("BROKERGUARD_SCHEDULES").unwrap_or("100".into());
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    first.parse().unwrap()..end.parse().unwrap()
}

struct Schedule {
    fleet: Fleet,
    stops: Stops,
    rng: fastrand::Rng,
    /// A lease is lost only if the topic and every journal that has it are, so it is one or the other.
    may_lose_topic: bool,
    has_lost_topic: bool,
    is_gone: [bool; 3],
    /// Otherwise agents only crash and reads are only stale, so nothing may pass for a person's edit.
    is_disturbed: bool,
    /// Each may make one change that cannot be undone.
    approvals: usize,
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(rng.u64(..));
        fleet.world().brokers = vec![1, 2, 3];
        let is_disturbed = rng.u8(..6) > 0;
        let mut chance = |most| if is_disturbed && rng.bool() { rng.u32(..most) } else { 0 };
        fleet.world().faults = Faults {
            lost_request: chance(40),
            lost_reply: chance(40),
            late_write: chance(150),
            freeze: chance(8),
            crash: rng.u32(..10),
        };
        for target in [client("batch"), client("shop")] {
            if rng.bool() {
                fleet.world().edit(target, Value::Number(900_001));
            }
        }
        prepare_topic(&mut fleet.world(), &mut rng, is_disturbed);
        for host in 0..3 {
            fleet.agent(host).wishes = vec![any_wish(&mut rng)];
            fleet.start(host);
        }

        Self {
            fleet,
            stops: Stops::new(!seed),
            may_lose_topic: is_disturbed && rng.u8(..4) == 0,
            rng,
            has_lost_topic: false,
            is_gone: [false; 3],
            is_disturbed,
            approvals: 0,
        }
    }

    /// Returns how many writes the agents made, and whether one raced a person.
    fn play(&mut self, stops: &mut Tally) -> Result<(usize, bool), String> {
        for _ in 0..self.rng.u32(10..40) {
            self.take_random_step();
            self.stops.take_random_step();
            self.fleet.world().out_of_sync = self.stops.away();
            let seconds = self.rng.u64(..6);
            self.fleet.run(seconds);
            self.stops.run(seconds);
        }
        stops.add(self.stops.finish()?);
        self.fleet.world().out_of_sync = None;
        self.end_faults();
        self.the_strictest_live_wish_is_in_force()?;
        for host in 0..3 {
            self.fleet.agent(host).wishes.clear();
        }
        self.fleet.world().orders.behind.clear();
        self.fleet.run(2 * LEASE / 1000);
        self.only_what_was_approved_is_done()?;
        self.nothing_is_left_behind()?;

        let world = self.fleet.world();
        world.violations.first().cloned().map_or(Ok(()), Err)?;
        let writes = Vec::from_iter(world.writes.iter().filter(|write| write.by.is_some()));
        writes.iter().try_for_each(|write| passes_the_gate(&world, write))?;
        Ok((writes.len(), writes.iter().any(|write| races(&world, write))))
    }

    fn print_histories(&self) {
        for (host, each) in self.fleet.world().hosts.iter().enumerate() {
            for event in each.disk.open().history().unwrap_or_default() {
                println!("host {host} at {}: {event}", event.at);
            }
        }
        for record in self.fleet.world().topic.iter().flat_map(|topic| &topic.records) {
            println!("record at {}: {}", record.at, String::from_utf8_lossy(&record.value));
        }
        println!("gone: {:?}; topic lost: {}", self.is_gone, self.has_lost_topic);
    }

    fn take_random_step(&mut self) {
        let (host, fleet, rng) = (self.rng.usize(..3), &mut self.fleet, &mut self.rng);
        let order_of = |change| ActionsCommand::Change { change, by: "ops".into() };
        match rng.u8(..27) {
            0..8 => fleet.agent(host).wishes = (0..rng.u8(..3)).map(|_| any_wish(rng)).collect(),
            8 => fleet.agent(host).is_blind = rng.bool(),
            9 => fleet.agent(host).must_stop = true,
            10 => {
                fleet.kill(host);
                self.stops.kill_agent(host);
            }
            11 => fleet.world().hosts[host].disk.state().tears_after = Some(rng.usize(..3000)),
            12 => fleet.world().controller_down = rng.bool(),
            13 if host > 0 && !self.may_lose_topic && !fleet.is_running(host) => {
                self.is_gone[host] = true;
                fleet.world().brokers.retain(|&id| id != host as i32 + 1);
            }
            13 if self.may_lose_topic && !self.has_lost_topic => {
                self.has_lost_topic = true;
                if rng.bool() {
                    fleet.world().topic = None;
                } else {
                    fleet.world().truncate(rng.usize(..20));
                }
            }
            14 if self.is_disturbed => fleet.world().hosts[host].cut_from_topic = rng.bool(),
            15 if self.is_disturbed => {
                // Odd numbers are people's, so that none is also an agent's.
                let (target, value) = match rng.u8(..6) {
                    5 => (retention("retention.ms"), rng.bool().then_some(70_001).into()),
                    0 => (client("batch"), Value::Unset),
                    1 => (pool(host as i32 + 1), Value::Number(11)),
                    2 => (order(0), Value::Order(vec![1, 2, rng.i32(4..99)])),
                    _ => (client("batch"), Value::Number(rng.u64(400_000..450_000) * 2 + 1)),
                };
                fleet.world().edit(target, value);
            }
            16 => fleet
                .agent(host)
                .orders
                .push_back(order_of(ActionsChange::Release { id: None, forget: false })),
            17 => fleet.agent(host).orders.push_back(order_of(if rng.bool() {
                ActionsChange::Pause
            } else {
                ActionsChange::Resume
            })),
            24 if rng.bool() => {
                let is_full = rng.bool();
                let topic = &mut fleet.world().orders;
                topic.free.insert(host as i32 + 1, Some(if is_full { 10 } else { 50 }));
                topic.may_lose_data |= is_full;
            }
            24 => drop(fleet.world().orders.behind.pop_first()),
            25 | 26 => {
                let mut agent = fleet.agent(host);
                let mut proposals = agent.actions.iter().filter(|it| it.proposal.is_some());
                if let Some(id) = proposals.next_back().map(|it| it.id.clone()) {
                    agent.orders.push_back(order_of(ActionsChange::Approve { id }));
                    self.approvals += 1;
                }
            }
            _ => {
                for host in
                    Vec::from_iter((0..3).filter(|&it| !fleet.is_running(it) && !self.is_gone[it]))
                {
                    fleet.world().hosts[host].skew =
                        rng.i64(-3_600_000..3_600_000) * i64::from(rng.bool());
                    fleet.start(host);
                }
            }
        }
    }

    /// Every fault ends, and there is time for the frozen to thaw and for leases to run out.
    fn end_faults(&mut self) {
        let fleet = &mut self.fleet;
        fleet.world().faults = Faults::default();
        fleet.world().controller_down = false;
        fleet.world().orders.free.clear();
        for host in 0..3 {
            fleet.world().hosts[host].cut_from_topic = false;
            fleet.world().hosts[host].disk.state().tears_after = None;
            let mut agent = fleet.agent(host);
            (agent.is_blind, agent.must_stop) = (false, false);
            agent.orders.clear();
        }
        let deadline = fleet.world().now + 5 * LEASE;
        let has_late_writes = |fleet: &Fleet| !fleet.world().late.is_empty();
        while has_late_writes(&self.fleet) || (0..3).any(|host| self.fleet.is_frozen(host)) {
            self.run_with_restarts(5);
        }
        self.run_with_restarts(5);
        self.fleet.agent(0).answers.clear();
        let resume = ActionsCommand::Change { change: ActionsChange::Resume, by: "ops".into() };
        self.fleet.agent(0).orders.push_back(resume);
        self.run_with_restarts(2 * LEASE / 1000);
        // Rounds in which nothing changes any more are most of a schedule's cost.
        while self.the_strictest_live_wish_is_in_force().is_err()
            && self.fleet.world().now < deadline
        {
            self.run_with_restarts(LEASE / 1000);
        }
    }

    fn run_with_restarts(&mut self, seconds: u64) {
        for _ in 0..seconds / 5 {
            for host in (0..3).filter(|&host| !self.is_gone[host]) {
                if !self.fleet.is_running(host) {
                    self.fleet.start(host);
                }
            }
            self.fleet.run(5);
        }
    }

    fn the_strictest_live_wish_is_in_force(&self) -> Result<(), String> {
        let goal = |host: usize| {
            let agent = self.fleet.agent(host);
            let mut wishes =
                agent.wishes.iter().filter(|it| it.target.get("client_id") == Some("batch"));
            Some(FLOOR.max(wishes.next_back()?.value? as u64))
        };
        let Some(goal) = (0..3).filter(|&host| !self.is_gone[host]).filter_map(goal).min() else {
            return Ok(());
        };
        let limit = self.fleet.number(&client("batch"));
        if limit == Some(goal) {
            Ok(())
        } else {
            Err(format!("{goal} is wished for, but the limit is {limit:?}"))
        }
    }

    fn only_what_was_approved_is_done(&self) -> Result<(), String> {
        let World { orders, transactions, .. } = &*self.fleet.world();
        let done = orders.clearings + transactions.markers;
        if done > self.approvals {
            return Err(format!("{done} changes were made after {} approvals", self.approvals));
        }
        if transactions.aborted_live > 0 {
            return Err("a live transaction was aborted".into());
        }
        Ok(())
    }

    fn nothing_is_left_behind(&self) -> Result<(), String> {
        let (values, world) = (self.fleet.values(), self.fleet.world());
        for target in BTreeSet::from_iter(world.writes.iter().map(|write| &write.target)) {
            let writes = world.writes.iter().filter(|write| write.target == *target);
            let edits = writes.clone().filter(|write| write.by.is_none()).map(|write| &write.value);
            let mut theirs = Vec::from_iter([&Value::Unset].into_iter().chain(edits));
            // An older value of a person's comes back only by the race, or for want of the topic.
            let is_excused = |write: &Write| write.lacks_topic || races(&world, write);
            if !self.has_lost_topic && !writes.clone().any(is_excused) {
                theirs.drain(..theirs.len() - 1);
            }
            let value = values.get(target).unwrap_or(&Value::Unset);
            if !theirs.contains(&value) {
                let trail =
                    Vec::from_iter(writes.map(|it| format!("{}:{:?}={}", it.at, it.by, it.value)));
                return Err(format!("{target} is left at {value}, after {}", trail.join(" ")));
            }
        }
        let running = (0..3).filter(|&host| !self.is_gone[host]);
        for host in running {
            let (agent, journal) = (self.fleet.agent(host), world.hosts[host].disk.open());
            if !agent.actions.is_empty()
                || !agent
                    .report
                    .faults
                    .iter()
                    .all(|it| it.rule == crate::model::AgentRule::Collision)
            {
                return Err(format!(
                    "host {host} still shows {:?} {:?}",
                    agent.actions, agent.report.faults
                ));
            }
            if let Some(fault) = journal.fault() {
                return Err(fault.to_string());
            }
            if self.is_disturbed {
                continue;
            }
            let history = journal.history().map_err(|error| error.to_string())?;
            if let Some(event) = history.iter().find(|it| it.event == "yielded") {
                return Err(format!("with no person about, host {host} {event}"));
            }
        }
        Ok(())
    }
}

fn prepare_topic(world: &mut World, rng: &mut fastrand::Rng, is_disturbed: bool) {
    if rng.bool() {
        world.edit(retention("retention.ms"), Value::Number(80_001));
    }
    world.orders.behind.extend(GROUPS.into_iter().filter(|_| rng.u8(..4) > 0));
    // A person or a late write may take an extension away before anyone could tell of it.
    world.orders.may_lose_data = is_disturbed;
    world.orders.throttle();
    let origins = [Origin::Forgotten, Origin::OlderEpoch, Origin::SameEpoch, Origin::Live];
    world.transactions = Transactions::new(origins[rng.usize(..4)], rng.u64(..));
    world.transactions.wake_at(rng.u64(..100_000), 5_000);
}

fn any_wish(rng: &mut fastrand::Rng) -> Wish {
    match rng.u8(..14) {
        8 | 9 => demote([100, 100, 100, 90, 50, 0][rng.usize(..6)]),
        10 | 11 => extend(GROUPS[rng.usize(..2)]),
        12 => clear_throttle(),
        13 => abort(),
        0 => wish("resize-pool", &[("pool", "copier")], 40),
        1 => wish("shed-leaders", &[], 2),
        2 => throttle("shop", 200_000),
        _ => throttle("batch", rng.u64(..3) * 150_000),
    }
}

/// A person's edit fell between the writer's last look and its write.
fn races(world: &World, write: &Write) -> bool {
    let edits = world.writes.iter().filter(|edit| edit.by.is_none() && edit.target == write.target);
    write.by.is_some()
        && edits.clone().any(|edit| edit.at > 0 && (write.saw..=write.at).contains(&edit.at))
}

fn passes_the_gate(
    world: &World,
    write @ Write { target, value, .. }: &Write,
) -> Result<(), String> {
    let edits = world
        .writes
        .iter()
        .filter(|edit| edit.by.is_none() && edit.target == *target && edit.at <= write.at);
    let is_allowed = match (target, value) {
        (_, Value::Unset) => *target != client("shop"),
        (Target::Retention(_), Value::Number(time)) => *time > USUAL_TIME,
        (Target::Pool(_), Value::Number(threads)) => (5..=20).contains(threads),
        (Target::Order(_), Value::Order(replicas)) => edits.clone().any(|edit| {
            matches!(&edit.value, Value::Order(theirs) if BTreeSet::from_iter(theirs) == BTreeSet::from_iter(replicas))
        }),
        (_, Value::Number(rate)) if *target == client("batch") => *rate >= FLOOR,
        _ => *target == client(METER),
    };
    if is_allowed { Ok(()) } else { Err(format!("{write:?} is out of bounds")) }
}
