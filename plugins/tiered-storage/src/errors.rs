//! Finds calls to the remote store that keep failing, even if most calls succeed.

use std::{cell::LazyCell, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{
    FAILED, REQUESTS, TieredStorage, resolving, rule,
    topics::{self, ByTopic, TopicFault, rise},
};

pub(crate) const COPY_ADVICE: &str = "Search the broker's log for \"Error occurred while copying\". \
    Check the remote store's credentials, its permission to write, and the network to it. \
    More copier threads will not help.";

pub(crate) fn describe(policy: &mut Manifest<TieredStorage>) {
    rule(policy, "copy-errors", copy_errors).summary("Uploads to the remote store keep failing");
    rule(policy, "fetch-errors", fetch_errors).summary("Reads from the remote store keep failing");
}

pub(crate) struct Failures {
    pub topic: String,
    pub failed: f64,
    tried: f64,
    window: Duration,
}

impl Failures {
    /// Returns the topics whose calls failed in each third of their window.
    pub(crate) fn persistent(round: &Round, operation: &str) -> Result<Vec<Self>, Unknown> {
        let ever =
            ByTopic::of(round.query(FAILED).matching("operation", operation).above(0).rows()?);
        resolving::depends_on(round, round.query(REQUESTS).matching("operation", operation));
        let mut found = Vec::new();
        for (window, topics) in topics::by_window(round, ever.topics()) {
            let thirds = [1, 2, 3].map(|thirds| window * thirds / 3);
            let failed = thirds.map(|over| ByTopic::seen(rise(round, FAILED, operation, over)));
            let tried = LazyCell::new(|| ByTopic::seen(rise(round, REQUESTS, operation, window)));
            let open = topics::alerts(round);
            for topic in topics {
                let [last, later, failed] = failed.each_ref().map(|each| each.get(topic));
                // A firing finding needs only recent errors, so it survives a restart of the agent.
                let goes_on = later > 0.0 && open.get(topic).is_some_and(|alert| alert.firing);
                if goes_on || (0.0 < last && last < later && later < failed) {
                    let tried = tried.get(topic).max(failed);
                    found.push(Self { topic: topic.into(), failed, tried, window });
                }
            }
        }
        Ok(found)
    }

    pub(crate) fn summary(&self, calls: &str) -> String {
        format!(
            "{} of {} {calls} of {} failed in the last {}",
            human::number(self.failed),
            human::number(self.tried),
            self.topic,
            human::duration(self.window)
        )
    }

    fn fault(
        &self,
        severity: Severity,
        calls: &'static str,
        advice: &'static str,
    ) -> TopicFault<'_> {
        let finding =
            move || Finding::new(self.summary(calls)).cause("backend-errors").advice(advice);
        TopicFault { topic: &self.topic, severity, weight: self.failed, finding: Box::new(finding) }
    }
}

/// Errors also stop when nobody tries, or when the topic leaves this broker. So only a successful
/// call resolves a finding. After a whole window without one, the finding is withdrawn.
fn withdraw_untried(round: &Round, operation: &str, failures: &[Failures]) {
    let of_operation = |name| round.query(name).matching("operation", operation);
    resolving::withdraw_departed(round, of_operation(FAILED));
    for (topic, alert) in topics::alerts(round) {
        let Some(window) = round.window_for(&alert.labels) else { continue };
        if failures.iter().any(|each| each.topic == topic) {
            continue;
        }
        let count = |name| {
            let query = of_operation(name).matching("topic", &topic).over(window);
            query.increase().whole_window().answer().sum()
        };
        if let (Some(tried), Some(failed)) = (count(REQUESTS), count(FAILED))
            && tried <= failed
        {
            round.withdraw(alert.labels);
        }
    }
}

fn copy_errors(policy: &TieredStorage, round: &Round) -> Judged {
    let failures = Failures::persistent(round, "copy")?;
    withdraw_untried(round, "copy", &failures);
    let all = failures.iter().map(|each| each.fault(Severity::Warning, "uploads", COPY_ADVICE));
    topics::report(policy, round, all.collect(), "Uploads fail");
    Ok(())
}

fn fetch_errors(policy: &TieredStorage, round: &Round) -> Judged {
    const ADVICE: &str = "Consumers cannot read data that has left the local disk. \
        Search the broker's log for \"Error occurred while reading the remote data\". \
        Check the remote store's credentials, its permission to read, the network to it, \
        and that no lifecycle rule has removed or archived its objects.";
    let failures = Failures::persistent(round, "fetch")?;
    withdraw_untried(round, "fetch", &failures);
    let all = failures.iter().map(|each| {
        let most = each.failed > each.tried * policy.critical_fetch_error_share;
        let severity = if most { Severity::Critical } else { Severity::Warning };
        each.fault(severity, "remote reads", ADVICE)
    });
    topics::report(policy, round, all.collect(), "Remote reads fail");
    Ok(())
}
