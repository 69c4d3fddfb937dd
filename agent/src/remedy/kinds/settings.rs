//! Settings of this broker alone.

use super::{Hindrance, Plan, Survey};
use crate::{
    kafka::{Setting, Source},
    model::Version,
    remedy::{
        cluster::Cluster,
        lease::Aim,
        levers::{self, FETCH_RATE},
        target::Target,
    },
};

pub(super) async fn limit_fetch(
    survey: &Survey<'_, impl Cluster>,
    goal: u64,
) -> Result<Plan, Hindrance> {
    let target = Target::FetchLimit { broker: survey.broker };
    let levels = levels(survey, FETCH_RATE).await?;
    if let Some(limit) = usual(survey, &target, levels).filter(|&limit| limit <= goal) {
        return Err(Hindrance::Refused(format!("{FETCH_RATE} is {limit} already")));
    }
    let measured = survey.agenda.measures.remote_fetch.map(|rate| rate as u64);
    Ok(Plan { measured, ..Plan::all(vec![Aim { target, goal, pace: None }]) })
}

pub(super) async fn resize(
    survey: &Survey<'_, impl Cluster>,
    pool: Option<&str>,
    wished: u64,
) -> Result<Plan, Hindrance> {
    let key = match pool {
        Some("copier") => "remote.log.manager.copier.thread.pool.size",
        Some("reader") => "remote.log.reader.threads",
        _ => return Err(Hindrance::Refused("the pool must be copier or reader".into())),
    };
    let node = &survey.agenda.node;
    // KAFKA-19131: 4.0.0 stores a larger reader pool, and then fails to apply it.
    let is_broken = pool == Some("reader") && node.version.as_deref() == Some("4.0.0");
    if is_broken || node.release().is_some_and(|release| release < Version(4, 0)) {
        return Err(Hindrance::Refused(format!(
            "this Kafka cannot resize the pool while it runs; set {key}={wished} in server.properties, and restart the broker"
        )));
    }
    let target = Target::Pool { broker: survey.broker, key: key.into() };
    let levels = levels(survey, key).await?;
    let mut on_file =
        levels.iter().filter(|it| matches!(it.source, Source::File | Source::BuiltIn));
    let (Some(file), Some(usual)) =
        (on_file.find_map(levers::number), usual(survey, &target, levels))
    else {
        return Err(Hindrance::Unknown(format!("the broker does not say what {key} is")));
    };
    // Kafka refuses to more than halve or double a pool, on undo and at a restart too.
    let (least, most) = (file.max(usual).div_ceil(2), file.min(usual).saturating_mul(2));
    let goal = wished.max(least).min(most);
    if least > most || goal.cmp(&usual) != wished.cmp(&usual) || goal == usual {
        return Err(Hindrance::Refused(format!(
            "{key} is {usual}, and stays within half to double of the {file} in server.properties"
        )));
    }
    Ok(Plan::all(vec![Aim { target, goal, pace: None }]))
}

async fn levels(survey: &Survey<'_, impl Cluster>, key: &str) -> Result<Vec<Setting>, Hindrance> {
    match survey.cluster.setting(survey.broker, key).await? {
        None => Err(Hindrance::Unknown("the broker is away".into())),
        Some(levels) if levels.is_empty() => {
            Err(Hindrance::Refused(format!("this Kafka has no {key}")))
        }
        Some(levels) => Ok(levels),
    }
}

/// What is in effect without any action.
fn usual<C>(survey: &Survey<'_, C>, target: &Target, levels: Vec<Setting>) -> Option<u64> {
    let seen = levers::setting(Some(levels));
    let open = survey.ledger.lease(target).filter(|open| !open.lease.is_watched());
    open.map_or(&seen.value, |open| &open.lease.earlier).number().or(seen.beneath)
}
