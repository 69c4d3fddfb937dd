//! How far the voters of the metadata quorum are behind.

use crate::{
    collect::{Found, Round},
    kafka::{Client, Error, Quorum, QuorumMember},
    series::Labels,
};

const LAG: &str = "kafka.quorum.voter.lag";
const LAG_TIME: &str = "kafka.quorum.voter.lag.time";

pub(super) async fn read(client: &Client, round: Round<'_>) -> Result<Found, Error> {
    if !round.node.kraft {
        return Ok([LAG, LAG_TIME].map(|name| round.absent(name)).into_iter().collect());
    }
    let quorum = client.quorum().await?;
    let each = |name, figure: fn(&Quorum, &QuorumMember) -> Option<f64>| {
        let values = quorum.voters.iter().filter_map(|voter| {
            Some((Labels::new([("voter", voter.id.to_string())]), figure(&quorum, voter)?))
        });
        round.complete(name, values)
    };
    Ok([each(LAG, lag), each(LAG_TIME, lag_time)].into_iter().collect())
}

/// A voter that this leader has never heard from lacks the whole log, for all that it knows.
fn lag(quorum: &Quorum, voter: &QuorumMember) -> Option<f64> {
    Some(quorum.high_watermark.saturating_sub(voter.end_offset.unwrap_or(0)).max(0) as f64)
}

/// Both times are on the leader's clock, and its own entry bears the time of the answer.
fn lag_time(quorum: &Quorum, voter: &QuorumMember) -> Option<f64> {
    let leader = quorum.voters.iter().find(|each| each.id == quorum.leader)?;
    Some(leader.last_caught_up?.since(voter.last_caught_up?).as_secs_f64())
}
