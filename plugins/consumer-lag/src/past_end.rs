//! The `commit-past-end` rule. A commit beyond the end of the log would look like no lag.

use brokerguard_sdk::prelude::*;

use crate::{
    ConsumerLag, PAST_END, candidates,
    pair::{Pair, read},
    runner::{PairStatus, Runner},
};

pub(crate) const RULE: &str = "commit-past-end";

pub(crate) fn judge(policy: &ConsumerLag, round: &Round) -> Judged {
    let runner =
        Runner { policy, round, rule: RULE, severity: Severity::Warning, needs: &[PAST_END] };
    let list = || Ok(candidates::rows(round.query(PAST_END).above(0.0))?.into());
    runner.run(list, judge_pair)?;
    Ok(())
}

fn judge_pair(pair: &Pair) -> Result<PairStatus, Unknown> {
    let offsets = read(pair.query(PAST_END))?.map_or(0.0, |row| row.value);
    if offsets <= 0.0 {
        return Ok(PairStatus::Healthy);
    }
    let summary = format!(
        "{} has a commit {} past the end of the log, so it will skip records or be reset",
        pair.subject(),
        human::count(offsets, "offset")
    );
    let finding = Finding::new(summary).cause("past-end").advice(format!("The log was truncated or created again, or the offsets came from another cluster. Stop the consumers. Then choose where they continue with {} --reset-offsets.", pair.tool()));
    Ok(PairStatus::Fault { finding, size: offsets })
}
