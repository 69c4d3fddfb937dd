//! Finds out through JMX when the broker is done with a request whose reply can no longer arrive,
//! because the broker closed the connection as idle.

use std::{collections::BTreeMap, time::Duration};

use crate::{collect::jmx::RequestTotals, kafka::Overdue};

/// The agent's clock for a request starts a little before the broker's does.
const SHARE_OF_WAIT: f64 = 0.9;

#[derive(Default)]
pub(crate) struct OverdueRequests {
    /// For each type of request, this has the broker's last totals and the agent's wait until then.
    last: BTreeMap<String, (RequestTotals, Duration)>,
}

impl OverdueRequests {
    /// A request adds its whole time to the broker's totals at the moment that it ends. The short
    /// requests of other clients add far less in one round.
    pub(in crate::collect) fn ended(
        &mut self,
        overdue: Vec<Overdue>,
        mut read: impl FnMut(&str) -> Option<RequestTotals>,
    ) -> Vec<Overdue> {
        self.last.retain(|name, _| overdue.iter().any(|each| each.request.as_ref() == Some(name)));
        let mut ended = Vec::new();
        for request in overdue {
            let Some(name) = &request.request else { continue };
            let Some(now) = read(name) else { continue };
            let last = self.last.insert(name.clone(), (now, request.waited));
            let Some((before, waited)) = last else { continue };
            let has_restarted = now.count < before.count;
            let added_seconds = now.seconds - before.seconds;
            if has_restarted || added_seconds >= waited.as_secs_f64() * SHARE_OF_WAIT {
                ended.push(request);
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Dependency;

    #[test]
    fn only_a_request_as_long_as_ours_or_a_restart_shows_that_it_has_ended() {
        let mut requests = OverdueRequests::default();
        let mut has_ended = |waited, totals: Option<(f64, f64)>| {
            let overdue = Overdue {
                dependency: Dependency::Offsets,
                request: Some("ListOffsets".into()),
                waited: Duration::from_secs(waited),
            };
            let totals = totals.map(|(count, seconds)| RequestTotals { count, seconds });
            !requests.ended(vec![overdue], |_| totals).is_empty()
        };
        assert!(!has_ended(600, Some((100.0, 9_000.0))));
        assert!(!has_ended(610, Some((900.0, 9_002.0))));
        assert!(!has_ended(620, None));
        assert!(has_ended(630, Some((901.0, 9_620.0))));
        assert!(has_ended(640, Some((3.0, 0.0))));
    }
}
