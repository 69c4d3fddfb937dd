//! How far the voters of the metadata quorum are behind.

use crate::{
    collect::{KafkaRound, SourceOutput},
    kafka::{Quorum, QuorumMember, Result},
    series::Labels,
};

const LAG: &str = "kafka.quorum.voter.lag";
const LAG_TIME: &str = "kafka.quorum.voter.lag.time";

pub(super) async fn read(round: &KafkaRound<'_>) -> Result<SourceOutput> {
    if round.node.is_zookeeper() {
        return Ok([LAG, LAG_TIME].map(|name| round.absent(name)).into_iter().collect());
    }
    let quorum = round.client.quorum().await?;
    let each = |name, figure: fn(&Quorum, &QuorumMember) -> Option<f64>| {
        let values = quorum.voters.iter().filter_map(|voter| {
            Some((Labels::new([("voter", voter.id.to_string())]), figure(&quorum, voter)?))
        });
        round.complete(name, values)
    };
    Ok([each(LAG, lag), each(LAG_TIME, lag_time)].into_iter().collect())
}

/// A voter that this leader has never heard from counts as lacking the whole log.
fn lag(quorum: &Quorum, voter: &QuorumMember) -> Option<f64> {
    Some(quorum.high_watermark.saturating_sub(voter.end_offset.unwrap_or(0)).max(0) as f64)
}

/// Both times are on the leader's clock, and its own entry has the time of the answer.
fn lag_time(quorum: &Quorum, voter: &QuorumMember) -> Option<f64> {
    let leader = quorum.voters.iter().find(|each| each.id == quorum.leader)?;
    Some(leader.last_caught_up?.since(voter.last_caught_up?).as_secs_f64())
}
