"""Leaves a rule undecided about the topics whose settings are unknown."""

from dataclasses import dataclass, field

from .host import Host
from .model import Gap, describe_gap


@dataclass
class UnknownTopics:
    """The topics whose settings a rule asked for and did not get."""

    reason: str | None = None
    topics: set[str] = field(default_factory=set)
    all_but: set[str] | None = None

    def note(self, key: str, gap: Gap) -> None:
        self.reason = self.reason or f"the topic setting {key} {describe_gap(gap)}"

    def leave_undecided(self, host: Host, rule: str) -> None:
        if self.reason is None:
            return
        # No finding has this label. The entry only shows the gap to the operator.
        host.undecided(rule, {"source": "topic settings"}, self.reason)
        earlier = [alert.labels for alert in host.alerts(rule)]
        earlier += [action.target for action in host.actions(rule)]
        for labels in earlier:
            topic = labels.get("topic")
            is_left_out = self.all_but is not None and topic not in self.all_but
            # A finding or wish that names no topic may depend on any topic.
            if topic is None or topic in self.topics or is_left_out:
                host.undecided(rule, labels, self.reason)
