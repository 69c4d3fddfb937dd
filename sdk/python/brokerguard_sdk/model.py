"""The values that a policy and its host exchange. Times are durations since 1970."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal, Self

Labels = Mapping[str, str]
Severity = Literal["info", "warning", "critical"]
Level = Literal["debug", "info", "warn", "error"]
Gap = Literal["unreadable", "cut", "forbidden", "not-collected", "not-requested"]
EventKind = Literal[
    "log",
    "broker-start",
    "broker-exit",
    "broker-frozen",
    "agent-start",
    "agent-stop",
    "finding",
    "action",
    "maintenance",
    "config",
    "quota",
    "leader",
    "isr",
]
# The agent gains kinds, such as "throttle-producer". It and the fake host refuse an unknown one.
ActionKind = str


class Unknown(BaseException):
    """The rule lacks data, so none of its findings resolves and none of its wishes ends.

    It is not an `Exception`, so that `except Exception` cannot mistake missing data for health.
    """


class NotRequested(Unknown):
    """Detail that nobody has asked for yet is missing by design, so the rule is not blind."""


def describe_gap(gap: Gap) -> str:
    """Completes a sentence such as "kafka.topic.io ..."."""
    return {
        "unreadable": "could not be read",
        "cut": "was cut to stay within a limit",
        "forbidden": "is hidden by an ACL",
        "not-collected": "is not collected without [kafka] in the config",
        "not-requested": "is read only in the round after a request",
    }[gap]


def includes(labels: Labels, part: Labels) -> bool:
    return part.items() <= labels.items()


@dataclass(frozen=True)
class Finding:
    """A problem that exists now. Its rule and labels identify it, so keep figures out of labels."""

    summary: str
    labels: Labels = field(default_factory=dict)
    advice: str = ""
    cause: str | None = None
    severity: Severity | None = None
    skip_hold: bool = False
    """It fires without the rule's hold, unless the operator has set one. Use it for a proven fault."""


@dataclass(frozen=True)
class Wish:
    """A request for an action. The host decides whether to act, and undoes it when the wish ends."""

    kind: ActionKind
    target: Labels = field(default_factory=dict)
    value: float | None = None
    reason: str = ""
    data: Labels = field(default_factory=dict)

    @classmethod
    def throttle_producer(cls, client: Labels, bytes_a_second: float) -> Self:
        """`client` has a `client_id`, a `user` or both, as a row of kafka.client.byte_rate does."""
        return cls("throttle-producer", client_of(client), bytes_a_second)

    @classmethod
    def throttle_consumer(cls, client: Labels, bytes_a_second: float) -> Self:
        return cls("throttle-consumer", client_of(client), bytes_a_second)

    @classmethod
    def meter_clients(cls) -> Self:
        return cls("meter-clients")

    @classmethod
    def limit_remote_fetch(cls, bytes_a_second: float) -> Self:
        return cls("limit-remote-fetch", value=bytes_a_second)

    @classmethod
    def resize_pool(cls, pool: Literal["copier", "reader"], threads: int) -> Self:
        return cls("resize-pool", {"pool": pool}, threads)

    @classmethod
    def shed_leaders(cls, count: int) -> Self:
        return cls("shed-leaders", value=count)

    @classmethod
    def run_hook(cls, name: str, /, **data: str) -> Self:
        return cls("run-hook", {"hook": name}, data=data)

    @classmethod
    def demote_broker(cls, percent: int, successors: list[int]) -> Self:
        """`successors` are the brokers that are known to be well. Only they take leaderships."""
        data = {"successors": ",".join(map(str, successors))}
        return cls("demote-broker", value=percent, data=data)

    @classmethod
    def extend_retention(cls, group: str, topic: str) -> Self:
        return cls("extend-retention", {"group": group, "topic": topic})

    @classmethod
    def clear_replication_throttle(cls) -> Self:
        return cls("clear-replication-throttle")

    @classmethod
    def abort_transaction(cls, topic: str, partition: int, start_offset: int) -> Self:
        target = {"topic": topic, "partition": str(partition), "start_offset": str(start_offset)}
        return cls("abort-transaction", target)

    def because(self, reason: str) -> Self:
        return replace(self, reason=reason)


def client_of(labels: Labels) -> Labels:
    return {key: labels[key] for key in ("client_id", "user") if key in labels}


@dataclass(frozen=True)
class Alert:
    """A finding of an earlier round that is still pending or firing."""

    labels: Labels
    firing: bool
    since: timedelta
    severity: str
    cause: str | None


@dataclass(frozen=True)
class Action:
    """The state of an earlier wish: `proposed`, `refused`, `active` or `releasing`."""

    kind: str
    target: Labels
    state: str
    value: float | None


@dataclass(frozen=True)
class Event:
    """Something that happened at one moment. A client of the broker may have chosen some `text`."""

    at: timedelta
    labels: Labels
    text: str

    @property
    def count(self) -> int:
        """How many lines or changes were folded into this event."""
        count = self.labels.get("count", "")
        return int(count) if count.isdecimal() else 1


@dataclass(frozen=True)
class Node:
    """Facts about the Kafka node. `release` is Apache Kafka's major and minor version.

    While the mode is unknown, `kraft` and `zookeeper` are both false. Until the node is identified,
    all roles are false, and the host ends none of the policy's findings and wishes.
    """

    id: int | None
    cluster_id: str | None
    version: str | None
    release: tuple[int, ...] | None
    broker: bool
    controller: bool
    kraft: bool
    tiered: bool
    zookeeper: bool = False


@dataclass(frozen=True)
class TopicSetting:
    """Without a `value` or a `gap`, the topic certainly has no replica here or no such setting."""

    value: str | None = None
    gap: Gap | None = None


@dataclass(frozen=True)
class Case:
    """An input of `Round.report_worst`. At equal severity, a higher `weight` is worse."""

    finding: Finding
    severity: Severity
    weight: float = 0


@dataclass(frozen=True)
class QuerySpec:
    name: str
    window: timedelta
    matching: Labels = field(default_factory=dict)
    conditions: tuple[tuple[Literal["like", "unlike", "not-matching"], str, str], ...] = ()
    reduction: str = "latest"
    sum_by: tuple[str, ...] | None = None
    above: float | None = None
    below: float | None = None
    top: int | None = None

    def admits(self, labels: Labels, missing: bool | None = None) -> bool:
        """Whether the conditions admit these labels. `missing` answers for a key they lack."""

        def holds(condition: str, key: str, text: str) -> bool:
            if key not in labels and missing is not None:
                return missing
            value = labels.get(key, "")
            if condition == "not-matching":
                return value != text
            return fnmatchcase(value, text.replace("[", "[[]")) == (condition == "like")

        return all(holds(*each) for each in self.conditions)


@dataclass(frozen=True)
class Row:
    """One series, or one sum. `span` is how much of the window its history covers."""

    labels: Labels
    value: float
    span: timedelta
    points: tuple[tuple[timedelta, float], ...] = ()


@dataclass(frozen=True)
class Answer:
    """An `absent` series does not exist, but an `unreadable` one may. `partial` may lack rows."""

    presence: Literal["present", "absent", "unreadable"]
    rows: list[Row] = field(default_factory=list)
    partial: bool = False
