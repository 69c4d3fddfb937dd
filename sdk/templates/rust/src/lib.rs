use brokerguard_sdk::prelude::*;

/// Its fields are the settings that an operator may give.
#[derive(serde::Serialize, serde::Deserialize)]
struct HotTopics {
    /// In bytes a second.
    limit: Size,
}

impl Default for HotTopics {
    fn default() -> Self {
        Self { limit: Size::mib(50) }
    }
}

impl Policy for HotTopics {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads(["kafka.topic.io"]);
        policy.rule("hot-topic", Self::hot_topic).summary("A topic takes more than its share");
    }

    fn check(&self) -> Result<(), Invalid> {
        require(self.limit > Size(0), "limit", "must be above 0")
    }
}

impl HotTopics {
    fn hot_topic(&self, round: &Round) -> Judged {
        let rates = round.query("kafka.topic.io").matching("direction", "in").rate();
        for row in rates.sum_by(["topic"]).above(self.limit).rows()? {
            let summary = format!("{} takes {}", row.label("topic"), human::rate(row.value));
            round.report(Finding::new(summary).labels(&row.labels).advice("Find its producers."));
        }
        Ok(())
    }
}

export!(HotTopics);

#[cfg(test)]
mod tests;
