"""What a policy declares. The host refuses a query, value or wish that is not declared here."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from .host import Host
from .model import ActionKind, Severity, Unknown
from .round import Round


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


@dataclass
class Output:
    kind: str
    unit: str
    help: str
    labels: Sequence[str]


class Manifest:
    def __init__(self) -> None:
        self.inputs: list[tuple[str, timedelta | None]] = []
        self.outputs: dict[str, Output] = {}
        self.actions: list[ActionKind] = []
        self.rules: list[Rule] = []

    def reads(self, *names: str, history: timedelta | None = None) -> None:
        """Series to query. Unless `history` says, they are kept for the longest rule's window."""
        self.inputs += [(name, history) for name in names]

    def emits(
        self,
        name: str,
        *,
        kind: Literal["gauge", "level", "counter"] = "gauge",
        unit: str = "",
        help: str = "",
        labels: Sequence[str] = (),
    ) -> None:
        """A series of the policy's own, for `Round.emit`."""
        self.outputs[name] = Output(kind, unit, help, labels)

    def may(self, *kinds: ActionKind) -> None:
        """Kinds of action that the policy may wish for."""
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
    ) -> None:
        """A rule, and the function that judges it each round. The operator may tune the rest."""
        rule = Rule(name, judge, summary, severity, window, hold, owner, muting, runbook)
        self.rules.append(rule)


def evaluate(manifest: Manifest, host: Host) -> None:
    """Judges each rule that is switched on."""
    before = host.state() or b"{}"
    try:
        state = dict(json.loads(before))
    except (ValueError, TypeError):
        # An earlier plugin of this name left it.
        state = {}
    for rule in manifest.rules:
        if (window := host.window(rule.name, {})) is None:
            continue
        try:
            rule.judge(Round(host, rule.name, window, state))
        except Unknown as unknown:
            host.undecided(rule.name, {}, str(unknown))
    if (after := json.dumps(state).encode()) != before:
        host.keep_state(after)
