from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any, get_args

from .events import Events
from .host import Host
from .model import (
    Action,
    ActionKind,
    Alert,
    Case,
    EventKind,
    Finding,
    Gap,
    Labels,
    Level,
    Node,
    QuerySpec,
    Severity,
    TopicSetting,
    Unknown,
    Wish,
    describe_gap,
    includes,
)
from .query import Query
from .topics import UnknownTopics


class Round:
    """One round of one rule. The rule uses it to read series, and to report findings and wishes."""

    def __init__(
        self, host: Host, rule: str, window: timedelta, state: dict[str, Any], missed: UnknownTopics
    ) -> None:
        self._host = host
        self.rule = rule
        self._missed = missed
        self.window = window
        """This rule's window, as the operator tuned it."""
        self.state = state
        """The host keeps this as JSON for later rounds, up to 256 KiB. A restart may empty it."""

    def query(self, name: str) -> Query:
        """Begins a query of a declared series. By default it asks for the latest values."""
        return Query(self._host, self.rule, QuerySpec(name, self.window))

    def events(self, kind: EventKind, window: timedelta | None = None) -> Events:
        """Returns the events of one kind in `window`, which by default is the rule's."""
        if kind not in get_args(EventKind):
            raise ValueError(
                f"there is no kind of event {kind!r}; use one of {get_args(EventKind)}"
            )
        seen, gap = self._host.events(kind, self.window if window is None else window)
        return Events(self._host, self.rule, kind, seen, gap)

    def request(self, series: str, labels: Labels | None = None) -> None:
        """Asks the next round to read a declared series that is on request, for these labels.

        With no labels, it asks for all that this node leads. Repeat the request in every round for
        as long as you want the series. Ask for the worst first, because a policy gets at most 20
        requests for each series. Query with the same labels: the answer is then unreadable until
        the request is answered, and absent if there is no such series.
        """
        self._host.request(series, labels or {})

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
        return Node(
            int(number) if number else None,
            fact("cluster.id"),
            fact("kafka.version"),
            tuple(map(int, release.split("."))) if release else None,
            broker=fact("node.broker") == "true",
            controller=fact("node.controller") == "true",
            kraft=fact("node.kraft") == "true",
            tiered=fact("node.tiered") == "true",
            zookeeper=fact("node.kraft") == "false",
        )

    def window_for(self, labels: Labels) -> timedelta | None:
        """This rule's window for one topic or group. None if the rule is off for it."""
        return self._host.window(self.rule, labels)

    def severity_for(self, labels: Labels) -> Severity | None:
        """The severity that the operator has set for findings with these labels, if any."""
        return self._host.fixed_severity(self.rule, labels)

    def topic_setting(self, topic: str, key: str) -> str | None:
        """Returns one setting of a topic that has a replica here. `key` is Kafka's name for it.

        If it is unknown, the result is None, and the rule is undecided about that topic.
        """
        setting = self.lookup_topic_setting(topic, key)
        if setting.gap is not None:
            self._missed.note(key, setting.gap)
            self._missed.topics.add(topic)
        return setting.value

    def topic_settings(self, key: str) -> dict[str, str]:
        """Returns that setting for every topic that has it.

        If some topics are unknown, the rule is undecided about all that are not in the result.
        """
        values, gap = self._host.topic_settings(key)
        if gap is not None:
            self._missed.note(key, gap)
            self._missed.all_but = set(values)
        return values

    def lookup_topic_setting(self, topic: str, key: str) -> TopicSetting:
        """Returns the host's answer, and marks nothing as undecided."""
        return self._host.topic_setting(topic, key)

    def broker_setting(self, key: str) -> str | None:
        """Returns a declared setting of this broker. Raises `Unknown` if it is not known."""
        setting = self._host.broker_setting(key)
        if setting.gap is not None:
            raise Unknown(f"the setting {key} {describe_gap(setting.gap)}")
        return setting.value

    def gap(self, name: str) -> Gap | None:
        """Why some or all of a declared series is missing in this round. None if nothing is."""
        return self._host.gap(name)

    def alerts(self) -> list[Alert]:
        """This rule's findings that are pending or firing."""
        return self._host.alerts(self.rule)

    def is_firing(self, labels: Labels) -> bool:
        """Whether a firing finding includes these labels. Use it to lower a threshold."""
        return any(alert.firing and includes(alert.labels, labels) for alert in self.alerts())

    def throttle_floor(self, client: Labels) -> float | None:
        """Returns the lowest rate that a client may be throttled to, or None if it is unlisted."""
        return self._host.throttle_floor(client)

    def actions(self) -> list[Action]:
        """Returns the state of this rule's earlier wishes."""
        return self._host.actions(self.rule)

    def in_force(self, kind: ActionKind) -> list[Action]:
        """This rule's actions of one kind that are in force."""
        return [it for it in self.actions() if it.kind == kind and it.state == "active"]

    def report(self, finding: Finding) -> None:
        """Reports a finding that is true now."""
        self._host.report(self.rule, finding)

    def report_worst(self, most: int, cases: Iterable[Case]) -> None:
        """Reports the `most` worst cases, and one more finding that counts the rest.

        Cases are ranked by severity, including the operator's tuning. Open findings come next, and
        then higher weights. A case that is left out does not resolve.
        """
        earlier = {frozenset(alert.labels.items()) for alert in self.alerts()}
        ranked: list[tuple[int, bool, float, Finding]] = []
        for case in cases:
            labels = case.finding.labels
            if self.window_for(labels) is not None:
                severity = self.severity_for(labels) or case.severity
                is_open = frozenset((key, str(it)) for key, it in labels.items()) in earlier
                finding = replace(case.finding, severity=severity)
                ranked.append((get_args(Severity).index(severity), is_open, case.weight, finding))
        ranked.sort(key=lambda each: each[:3], reverse=True)

        for *_, finding in ranked[:most]:
            self.report(finding)
        rest = ranked[most:]
        reason = f"it has more than {most} findings, and reports only the worst"
        for _, is_open, _, finding in rest:
            if is_open:
                self.undecided(finding.labels, reason)
        if rest:
            worst = rest[0][3]
            count = f"{len(rest):,} more finding{'' if len(rest) == 1 else 's'}"
            summary = f"{count} beyond the limit of {most}. The worst: {worst.summary}"
            self.report(Finding(summary, {"findings": "more"}, worst.advice, None, worst.severity))

    def wish(self, wish: Wish) -> None:
        """Asks for an action. Repeat the wish in every round for as long as you want it."""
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
