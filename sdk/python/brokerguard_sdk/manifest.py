"""What a policy declares. The host refuses a query, value or wish that is not declared here."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from .host import Host
from .model import ActionKind, NotRequested, Severity, Unknown
from .round import Round
from .topics import UnknownTopics

_STATE_BYTES = 256 << 10


@dataclass
class Rule:
    name: str
    judge: Callable[[Round], None]
    summary: str
    severity: Severity
    window: timedelta
    hold: timedelta
    owner: str
    muting: str
    runbook: str
    keep_firing: timedelta | None


@dataclass
class Output:
    kind: str
    unit: str
    help: str
    labels: Sequence[str]


@dataclass
class Bean:
    series: str
    pattern: str
    attribute: str
    member: str | None
    kind: str
    labels: Mapping[str, str]
    scale: float
    optional: bool


class Manifest:
    def __init__(self) -> None:
        self.inputs: list[tuple[str, timedelta | None]] = []
        self.beans: list[Bean] = []
        self.topic_keys: list[str] = []
        self.broker_keys: list[str] = []
        self.outputs: dict[str, Output] = {}
        self.actions: list[ActionKind] = []
        self.rules: list[Rule] = []

    def reads(self, *names: str, history: timedelta | None = None) -> None:
        """Declares series to query. By default their history is as long as the longest window."""
        self.inputs += [(name, history) for name in names]

    def bean(
        self,
        series: str,
        pattern: str,
        attribute: str,
        *,
        member: str | None = None,
        kind: Literal["gauge", "level", "counter"] = "gauge",
        labels: Mapping[str, str] | None = None,
        scale: float = 1,
        optional: bool = False,
    ) -> None:
        """Declares a series that the agent reads from the beans that match `pattern`.

        The value of a label is plain text, or "{key}" for a key of the bean's name. While no bean
        matches, the series is unreadable, or absent if it is `optional`.
        """
        bean = Bean(series, pattern, attribute, member, kind, labels or {}, scale, optional)
        self.beans.append(bean)
        self.reads(series)

    def reads_topic_settings(self, *keys: str) -> None:
        """Declares settings for `Round.topic_setting` that the agent does not collect anyway."""
        self.topic_keys += keys

    def reads_broker_settings(self, *keys: str) -> None:
        """Declares settings for `Round.broker_setting`. One that may hold a secret is refused."""
        self.broker_keys += keys

    def emits(
        self,
        name: str,
        *,
        kind: Literal["gauge", "level", "counter"] = "gauge",
        unit: str = "",
        help: str = "",
        labels: Sequence[str] = (),
    ) -> None:
        """Declares a series for `Round.emit`."""
        self.outputs[name] = Output(kind, unit, help, labels)

    def may(self, *kinds: ActionKind) -> None:
        """Declares the kinds of action that the policy may wish for."""
        self.actions += kinds

    def rule(
        self,
        name: str,
        judge: Callable[[Round], None],
        *,
        summary: str = "",
        severity: Severity = "warning",
        window: timedelta = timedelta(minutes=5),
        hold: timedelta = timedelta(seconds=30),
        owner: Literal["platform", "application"] = "platform",
        muting: Literal["agent", "fleet", "never"] = "agent",
        runbook: str = "",
        keep_firing: timedelta | None = None,
    ) -> None:
        """Declares a rule and the function that runs it. The operator may tune the defaults.

        A finding resolves once it has been gone for `keep_firing`, which by default is the hold.
        """
        self.rules.append(
            Rule(name, judge, summary, severity, window, hold, owner, muting, runbook, keep_firing)
        )


def evaluate(manifest: Manifest, host: Host) -> None:
    before = host.state() or b"{}"
    try:
        state = dict(json.loads(before))
    except (ValueError, TypeError):
        # An earlier plugin of this name left a state in another format.
        state = {}
    judged = []
    for rule in manifest.rules:
        if (window := host.window(rule.name, {})) is None:
            continue
        missed = UnknownTopics()
        try:
            rule.judge(Round(host, rule.name, window, state, missed))
        except NotRequested as unknown:
            for alert in host.alerts(rule.name):
                host.undecided(rule.name, alert.labels, str(unknown))
            for action in host.actions(rule.name):
                host.undecided(rule.name, action.target, str(unknown))
        except Unknown as unknown:
            host.undecided(rule.name, {}, str(unknown))
        missed.leave_undecided(host, rule.name)
        judged.append(rule.name)
    while len(after := json.dumps(state).encode()) > _STATE_BYTES:
        largest = max(state, key=lambda key: len(json.dumps(state[key])))
        del state[largest]
        reason = f"the policy's state is larger than 256 KiB, so {largest!r} was forgotten"
        # Any rule may depend on what was forgotten.
        for name in judged:
            host.undecided(name, {}, reason)
    if after != before:
        host.keep_state(after)
