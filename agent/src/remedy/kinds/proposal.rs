//! A plan in words, and as the commands that a person could run in the agent's place.

use std::slice;

use super::Survey;
use crate::{
    kafka::{Address, Entity, Name, Result},
    model::{Proposal, text::quoted},
    remedy::{
        cluster::Cluster,
        lease::{Aim, Lease, Phase, step},
        levers::{self, FETCH_RATE},
        target::{Seen, Target, Value},
    },
};

/// Enough to go from 1 TB/s to 1 kB/s at the default pace.
const MAX_STEPS: usize = 60;

pub(in crate::remedy) async fn propose(
    aims: &[Aim],
    survey: &Survey<'_, impl Cluster>,
) -> Result<Proposal> {
    let tools = Tools::of(survey);
    let mut proposal = Proposal::default();
    let targets = Vec::from_iter(aims.iter().map(|aim| &aim.target));
    let found = levers::read_values(survey.cluster, &targets).await?;
    for (aim @ Aim { target, pace, .. }, seen) in aims.iter().zip(found) {
        let values = steps(aim, &seen);
        let Some(last) = values.last() else { continue };
        let mut change = format!("Set {target} from {} ({}) to {last}", seen.value, seen.source);
        if let (Some(pace), [first, _, ..]) = (pace, &values[..]) {
            let (count, window) = (values.len(), pace.window.as_secs());
            change += &format!(", in {count} steps {window} s apart, the first to {first}");
        }
        change += match target {
            Target::Quota { .. } if target.is_meter() => {
                ". It limits nobody, and has the brokers meter clients"
            }
            Target::Quota { .. } => ". A quota reaches every broker, and a throttle only buys time",
            Target::Order { .. } => ", and elect the first",
            Target::FetchLimit { .. } | Target::Pool { .. } => "",
        };
        proposal.changes.push(change);
        proposal.commands.push(match (pace, &values[..]) {
            (Some(pace), [_, _, ..]) => {
                let rates = Vec::from_iter(values.iter().map(Value::to_string)).join(" ");
                let (set, window) = (tools.alter(target, Some("$rate")), pace.window.as_secs());
                format!("for rate in {rates}; do {set}; sleep {window}; done")
            }
            _ => tools.set(target, last),
        });
        proposal.undo.insert(0, tools.set(target, &seen.value));
    }
    Ok(proposal)
}

/// The values that the agent itself would write, by its own rule.
fn steps(aim: &Aim, seen: &Seen) -> Vec<Value> {
    let mut lease =
        Lease { earlier: seen.value.clone(), phase: Phase::Holding, ..Lease::default() };
    let later = lease.at + aim.pace.map(|pace| pace.window).unwrap_or_default();
    while let Some(next) = step::next_value(&lease, slice::from_ref(&aim), seen, later)
        && lease.ours.last() != Some(&next)
        && lease.ours.len() < MAX_STEPS
    {
        lease.ours.push(next);
    }
    lease.ours
}

struct Tools {
    server: String,
    properties: Option<String>,
}

impl Tools {
    fn of<C>(survey: &Survey<'_, C>) -> Self {
        let kafka = survey.terms.kafka.as_ref();
        let address = kafka.map(|kafka| kafka.bootstrap.clone());
        let server = address.map(|(host, port)| Address { host, port }.to_string());
        let properties = kafka.and_then(|kafka| kafka.properties_file.as_ref());
        Self {
            server: quoted(&server.unwrap_or_default()),
            properties: properties.map(|it| quoted(&it.to_string_lossy())),
        }
    }

    fn tool(&self, name: &str, properties_flag: &str) -> String {
        let properties = self.properties.as_ref().map(|path| format!(" {properties_flag} {path}"));
        format!(
            "kafka-{name}.sh --bootstrap-server {}{}",
            self.server,
            properties.unwrap_or_default()
        )
    }

    fn set(&self, target: &Target, value: &Value) -> String {
        let (Target::Order { topic, partition }, Value::Order(replicas)) = (target, value) else {
            return self.alter(target, value.number().map(|it| it.to_string()).as_deref());
        };
        let assignment =
            serde_json::json!({"topic": topic, "partition": partition, "replicas": replicas});
        format!(
            "echo {} | {} --execute --additional --reassignment-json-file /dev/stdin; {} --election-type preferred --topic {} --partition {partition}",
            quoted(&serde_json::json!({"version": 1, "partitions": [assignment]}).to_string()),
            self.tool("reassign-partitions", "--command-config"),
            self.tool("leader-election", "--admin.config"),
            quoted(topic),
        )
    }

    fn alter(&self, target: &Target, value: Option<&str>) -> String {
        let of_broker = |id| format!(" --entity-type brokers --entity-name {id}");
        let (entity, key) = match target {
            Target::Quota { entity, key } => (entity_flags(entity), key.as_str()),
            Target::Pool { broker, key } => (of_broker(broker), key.as_str()),
            Target::FetchLimit { broker } => (of_broker(broker), FETCH_RATE),
            Target::Order { .. } => return String::new(),
        };
        let change =
            value.map_or(format!("--delete-config {key}"), |it| format!("--add-config {key}={it}"));
        format!("{} --alter{entity} {change}", self.tool("configs", "--command-config"))
    }
}

fn entity_flags(Entity { user, client_id }: &Entity) -> String {
    let flags = |(kind, name): (&str, &Option<Name>)| match name {
        None => String::new(),
        Some(Name::Default) => format!(" --entity-type {kind} --entity-default"),
        Some(Name::Exact(name)) => format!(" --entity-type {kind} --entity-name {}", quoted(name)),
    };
    [("users", user), ("clients", client_id)].map(flags).concat()
}
