//! From the facts to a verdict.

use std::{collections::BTreeSet, fmt::Display, time::Duration};

use super::{Answer, Facts, Gate, Hosted, Replica, remote_metadata};
use crate::{engine::Health, kafka::Quorum, model::Glob};

/// Kafka's default `controller.quorum.fetch.timeout.ms`. A sound member fetches twice a second.
const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(2);
const NAMED: usize = 5;

/// What speaks against, what is in doubt, and what was found in order.
#[derive(Default)]
struct Case {
    against: Vec<String>,
    doubts: Vec<String>,
    assured: Vec<String>,
}

/// A node that does not serve is not ready, and cannot say what stopping it would do.
pub(super) fn away(gate: &Gate, reason: String) -> Answer {
    match gate {
        Gate::SafeToStop { .. } => Answer::unknown(reason),
        Gate::Ready => {
            let summary = "the node is not ready".into();
            Answer { verdict: Health::Critical, summary, reasons: vec![reason] }
        }
    }
}

pub(super) fn answer(facts: &Facts, gate: &Gate) -> Answer {
    let id = facts.id;
    if let Some(hosted) = facts.broker.as_ref().filter(|it| it.replicas.len() < it.count) {
        return Answer::unknown(format!(
            "the agent sees {} of the {} replicas on broker {id}; unless a topic is just being deleted, allow it Describe on every topic",
            hosted.replicas.len(),
            hosted.count
        ));
    }
    let (case, word) = match gate {
        Gate::SafeToStop { except } => (stopping(facts, except), "safe to stop"),
        Gate::Ready => (returning(facts), "ready"),
    };
    let Case { against, doubts, assured } = case;
    let (verdict, summary, reasons) = match (against.is_empty(), doubts.is_empty()) {
        (true, true) => (Health::Ok, format!("node {id} is {word}"), assured),
        (true, false) => (Health::Unknown, format!("cannot tell if node {id} is {word}"), doubts),
        _ => (Health::Critical, format!("node {id} is not {word}"), [against, doubts].concat()),
    };
    Answer { verdict, summary, reasons }
}

fn stopping(facts: &Facts, except: &[String]) -> Case {
    let (id, mut case) = (facts.id, Case::default());
    if let Some(hosted) = &facts.broker {
        if !hosted.registered || !facts.is_caught_up() {
            case.doubts.push(format!(
                "broker {id} is out of touch with the controller, so its view of the in-sync sets may be old"
            ));
        }
        replicas_without(id, hosted, except, &mut case);
    }
    if let Some(quorum) = facts.quorum.as_ref().filter(|it| it.voters.iter().any(|v| v.id == id)) {
        let (voters, needed) = (quorum.voters.len(), quorum.voters.len() / 2 + 1);
        let others = quorum.voters.iter().map(|voter| voter.id).filter(|&voter| voter != id);
        let (sound, behind): (Vec<_>, Vec<_>) = others.partition(|&it| is_caught_up(quorum, it));
        let tally =
            format!("the quorum needs {needed} of {voters}, and would have {}", sound.len());
        match (sound.len() >= needed, voters > needed) {
            (true, _) => case.assured.push(tally),
            (_, true) => case.against.push(format!("{tally}; wait for voter {}", list(behind))),
            _ => case.against.push(format!("{tally}; it takes three voters to spare one")),
        }
    }
    case
}

fn replicas_without(id: i32, hosted: &Hosted, except: &[String], case: &mut Case) {
    let except: Vec<Glob> = except.iter().cloned().map(Glob::from).collect();
    let (excepted, judged): (Vec<_>, Vec<_>) =
        hosted.replicas.iter().partition(|it| except.iter().any(|glob| glob.matches(&it.id.topic)));
    let (mut by_design, mut short, mut unsure) = (Vec::new(), Vec::new(), Vec::new());
    let mut awaited = BTreeSet::<i32>::new();
    for replica @ Replica { partition, min_isr, .. } in judged.iter().copied() {
        let others = || partition.isr.iter().filter(|&&peer| peer != id);
        if partition.replicas.len() <= *min_isr {
            by_design.push(replica);
        } else if others().count() < *min_isr {
            short.push(replica);
            let out = |peer: &&i32| **peer != id && !partition.isr.contains(peer);
            awaited.extend(partition.replicas.iter().filter(out));
        } else if others().filter(|peer| !hosted.silent.contains(peer)).count() < *min_isr {
            unsure.push(replica);
        }
    }
    case.against.extend(naming(&short).map(|partitions| {
        format!("{partitions} would be under min ISR; wait for broker {}", list(awaited))
    }));
    case.against.extend(naming(&by_design).map(|partitions| {
        format!(
            "{partitions} can never spare a replica; add replicas, lower min.insync.replicas, or accept the outage with --except TOPIC"
        )
    }));
    case.doubts.extend(naming(&unsure).map(|partitions| {
        let silent = list(&hosted.silent);
        format!("{partitions} would rest on broker {silent}, which passes for in sync but does not answer")
    }));
    case.assured.push(format!("min ISR holds without it for {}", count(judged.len())));
    case.assured.extend(naming(&excepted).map(|partitions| format!("left out: {partitions}")));
}

fn returning(facts: &Facts) -> Case {
    let (id, mut case) = (facts.id, Case::default());
    match facts.is_caught_up() {
        true => {
            case.assured.extend(facts.quorum.iter().map(|_| "it has the cluster's metadata".into()))
        }
        false => case.against.push("it has not caught up with the cluster's metadata".into()),
    }
    let Some(hosted) = &facts.broker else { return case };
    if !hosted.registered {
        case.against.push("the cluster does not list it as a live broker".into());
    }

    let (new, own): (Vec<_>, Vec<_>) = hosted.replicas.iter().partition(|replica| replica.is_new);
    let out = own.iter().copied().filter(|Replica { partition, .. }| {
        partition.leader.is_none() || !partition.isr.contains(&id)
    });
    let out = naming(&out.collect::<Vec<_>>());
    case.against.extend(out.map(|partitions| format!("it is out of sync in {partitions}")));
    case.assured.push(format!("it is in sync in {}", count(own.len())));
    case.assured.extend(naming(&new).map(|partitions| format!("still moving in: {partitions}")));

    let (lags, topic) = (&hosted.metadata_lag, remote_metadata::TOPIC);
    let unread: Vec<_> = lags.iter().filter(|(_, lag)| lag.is_none()).map(|(at, _)| at).collect();
    if !unread.is_empty() {
        case.doubts.push(format!(
            "it shows no progress yet in partition {} of {topic}; if that lasts, see its log",
            list(unread)
        ));
    }
    match lags.values().flatten().sum::<f64>() {
        behind if behind > 0.0 => {
            case.against.push(format!("it has {behind} records of {topic} still to read"));
        }
        _ if lags.is_empty() => {}
        _ => case.assured.push(format!("it has read {topic} to its end")),
    }
    case
}

impl Facts {
    fn is_caught_up(&self) -> bool {
        self.quorum.as_ref().is_none_or(|quorum| is_caught_up(quorum, self.id))
    }
}

/// Both times are on the leader's clock, and its own entry bears the time of the answer.
fn is_caught_up(quorum: &Quorum, id: i32) -> bool {
    let last = |id| {
        let members = quorum.voters.iter().chain(&quorum.observers);
        members.filter(|member| member.id == id).filter_map(|member| member.last_caught_up).max()
    };
    id == quorum.leader
        || last(quorum.leader)
            .zip(last(id))
            .is_some_and(|(now, at)| now.since(at) <= CAUGHT_UP_WITHIN)
}

/// As in "2 partitions (orders-0, orders-1)", unless there are none.
fn naming(replicas: &[&Replica]) -> Option<String> {
    let names = list(replicas.iter().map(|replica| &replica.id));
    (!replicas.is_empty()).then(|| format!("{} ({names})", count(replicas.len())))
}

fn count(partitions: usize) -> String {
    format!("{partitions} partition{}", if partitions == 1 { "" } else { "s" })
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
