from brokerguard_sdk import Finding, Manifest, Policy, Round, Size, human, require


class HotTopics(Policy):
    """Its fields are the settings that an operator may give."""

    limit: Size = Size.mib(50)  # In bytes a second.

    def describe(self, policy: Manifest) -> None:
        policy.reads("kafka.topic.io")
        policy.rule("hot-topic", self.hot_topic, summary="A topic takes more than its share")

    def check(self) -> None:
        require(self.limit > 0, "limit", "must be above 0")

    def hot_topic(self, now: Round) -> None:
        rates = now.query("kafka.topic.io").matching(direction="in").rate()
        for row in rates.sum_by("topic").above(self.limit).rows():
            summary = f"{row.labels['topic']} takes {human.rate(row.value)}"
            now.report(Finding(summary, row.labels, advice="Find its producers."))
