from datetime import timedelta
from typing import Any

from .host import Host
from .model import Action, ActionKind, Alert, Finding, Labels, Level, Node, Question, Wish, includes
from .query import Query


class Round:
    """One round, as one rule sees it: all that it may ask, and all that it may say."""

    def __init__(self, host: Host, rule: str, window: timedelta, state: dict[str, Any]) -> None:
        self._host, self.rule = host, rule
        self.window = window
        """This rule's window, as the operator tuned it."""
        self.state = state
        """Kept as JSON for later rounds, up to 256 KiB. It is empty after the agent restarts."""

    def query(self, name: str) -> Query:
        """Begins a question about a declared series: at first, for the latest value of each."""
        return Query(self._host, self.rule, Question(name, self.window))

    @property
    def at(self) -> timedelta:
        """The time of this round, since 1970. A policy has no other clock."""
        return self._host.now()

    @property
    def interval(self) -> timedelta:
        return self._host.interval()

    @property
    def node(self) -> Node:
        fact = self._host.fact
        number, release = fact("node.id"), fact("kafka.release")
        roles = ("broker", "controller", "kraft", "tiered")
        return Node(
            int(number) if number else None,
            fact("cluster.id"),
            fact("kafka.version"),
            tuple(map(int, release.split("."))) if release else None,
            *(fact(f"node.{role}") == "true" for role in roles),
        )

    def window_for(self, labels: Labels) -> timedelta | None:
        """This rule's window for one topic or group. None if the rule is off for it."""
        return self._host.window(self.rule, labels)

    def topic_setting(self, topic: str, key: str) -> str | None:
        """One setting, by Kafka's own key, of a topic that has a replica here."""
        return self._host.topic_setting(topic, key)

    def topic_settings(self, key: str) -> dict[str, str]:
        """That setting of every topic that has it, by topic."""
        return self._host.topic_settings(key)

    def alerts(self) -> list[Alert]:
        """This rule's findings that are pending or firing."""
        return self._host.alerts(self.rule)

    def is_firing(self, labels: Labels) -> bool:
        """For a threshold that is lower on the way down."""
        return any(alert.firing and includes(alert.labels, labels) for alert in self.alerts())

    def throttle_floor(self, client: Labels) -> float | None:
        """The least rate that the operator lets a client be throttled to, or None for never."""
        return self._host.throttle_floor(client)

    def actions(self) -> list[Action]:
        """What has come of this rule's wishes."""
        return self._host.actions(self.rule)

    def in_force(self, kind: ActionKind) -> list[Action]:
        """This rule's actions of one kind that are in force."""
        return [it for it in self.actions() if it.kind == kind and it.state == "active"]

    def report(self, finding: Finding) -> None:
        """States that a finding holds now."""
        self._host.report(self.rule, finding)

    def wish(self, wish: Wish) -> None:
        """States that an action is wanted now."""
        self._host.wish(self.rule, wish)

    def undecided(self, labels: Labels, reason: str) -> None:
        """Leaves this rule's findings and wishes that have these labels as they are."""
        self._host.undecided(self.rule, labels, reason)

    def withdraw(self, labels: Labels) -> None:
        """Ends this rule's finding with exactly these labels without calling it resolved."""
        self._host.withdraw(self.rule, labels)

    def emit(self, name: str, value: float, labels: Labels | None = None) -> None:
        """Gives a declared series a value for this round."""
        self._host.emit(name, labels or {}, value)

    def log(self, message: str, level: Level = "info") -> None:
        """Writes a line to the agent's log, as `print` does too."""
        self._host.log(level, message)
