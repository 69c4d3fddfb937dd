"""The fake host. Like the agent, it refuses what was not declared."""

from dataclasses import dataclass, field
from datetime import timedelta

from ..manifest import Manifest, Rule
from ..model import Action, Alert, Answer, Finding, Labels, Level, Question, Wish, includes
from .series import Family

_Key = tuple[str, frozenset[tuple[str, str]]]


@dataclass
class Outcome:
    """What a policy said in one round. Most entries lead with the name of their rule."""

    findings: list[tuple[str, Finding]] = field(default_factory=list)
    wishes: list[tuple[str, Wish]] = field(default_factory=list)
    undecided: list[tuple[str, Labels, str]] = field(default_factory=list)
    withdrawn: list[tuple[str, Labels]] = field(default_factory=list)
    series: list[tuple[str, Labels, float]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    firing: list[str] = field(default_factory=list)
    """The rule of each finding that is firing after the round."""

    def finding(self, rule: str) -> Finding:
        """The one finding that a rule stated."""
        stated = [finding for own, finding in self.findings if own == rule]
        if len(stated) != 1:
            raise AssertionError(f"expected one finding of {rule!r} in {self}")
        return stated[0]

    def is_undecided(self, rule: str) -> bool:
        return any(own == rule for own, _, _ in self.undecided)

    def is_quiet(self) -> bool:
        """Whether every rule could see, and none had anything to report or to wish for."""
        return not (self.findings or self.wishes or self.undecided)


@dataclass
class _Tracked:
    rule: Rule
    alert: Alert
    gone_since: timedelta | None = None


class Fake:
    def __init__(self, manifest: Manifest, interval: timedelta) -> None:
        self._manifest, self._interval = manifest, interval
        self._rules = {rule.name: rule for rule in manifest.rules}
        self._families = {name: Family() for name, _ in manifest.inputs}
        self._now, self._state, self._said = timedelta(days=20_000), b"", Outcome()
        self._tracked: dict[_Key, _Tracked] = {}
        self._wishes: list[tuple[str, Wish]] = []
        self.topics: dict[str, dict[str, str]] = {}
        self.action_state = "proposed"
        self.floors: list[tuple[Labels, float]] = []
        self.facts = {
            "node.id": "1",
            "cluster.id": "bench",
            "kafka.version": "4.1.1",
            "kafka.release": "4.1",
            "node.broker": "true",
            "node.controller": "false",
            "node.kraft": "true",
            "node.tiered": "false",
        }

    def family(self, name: str) -> Family:
        if name not in self._families:
            raise AssertionError(f"the policy did not declare that it reads {name!r}")
        return self._families[name]

    def begin_round(self) -> None:
        self._now += self._interval
        self._wishes, self._said = self._said.wishes, Outcome()
        longest = max((rule.window for rule in self._manifest.rules), default=timedelta())
        for name, family in self._families.items():
            declared = [history for own, history in self._manifest.inputs if own == name]
            retention = max(longest if history is None else history for history in declared)
            family.advance(self._now, self._interval, retention)

    def end_round(self) -> Outcome:
        now = self._now
        stated: dict[_Key, _Tracked] = {}
        for name, finding in self._said.findings:
            key, rule = (name, frozenset(finding.labels.items())), self._rules[name]
            if key in stated:
                raise AssertionError(f"two findings of {name!r} have the labels {finding.labels}")
            earlier = self._tracked.pop(key, None)
            since = earlier.alert.since if earlier else now
            severity = finding.severity or rule.severity
            alert = Alert(finding.labels, now - since >= rule.hold, since, severity, finding.cause)
            stated[key] = _Tracked(rule, alert)
        self._tracked = {key: it for key, it in self._tracked.items() if self._stays(it)} | stated
        self._said.firing = [it.rule.name for it in self._tracked.values() if it.alert.firing]
        return self._said

    def _stays(self, tracked: _Tracked) -> bool:
        rule, alert = tracked.rule, tracked.alert
        if (rule.name, alert.labels) in self._said.withdrawn:
            return False
        if any(it[0] == rule.name and includes(alert.labels, it[1]) for it in self._said.undecided):
            tracked.gone_since = None
            return True
        tracked.gone_since = tracked.gone_since or self._now
        return alert.firing and self._now - tracked.gone_since < rule.hold

    def now(self) -> timedelta:
        return self._now

    def interval(self) -> timedelta:
        return self._interval

    def window(self, rule: str, labels: Labels) -> timedelta | None:
        return self._rules[rule].window

    def fact(self, name: str) -> str | None:
        return self.facts.get(name)

    def topic_setting(self, topic: str, key: str) -> str | None:
        return self.topic_settings(key).get(topic)

    def topic_settings(self, key: str) -> dict[str, str]:
        return dict(self.topics.get(key, {}))

    def state(self) -> bytes:
        return self._state

    def answer(self, question: Question) -> Answer:
        return self.family(question.name).answer(question, self._now)

    def alerts(self, rule: str) -> list[Alert]:
        return [each.alert for each in self._tracked.values() if each.rule.name == rule]

    def throttle_floor(self, client: Labels) -> float | None:
        return next((floor for listed, floor in self.floors if includes(client, listed)), None)

    def actions(self, rule: str) -> list[Action]:
        wishes = [wish for own, wish in self._wishes if own == rule]
        return [Action(wish.kind, wish.target, self.action_state, wish.value) for wish in wishes]

    def report(self, rule: str, finding: Finding) -> None:
        self._said.findings.append((rule, finding))

    def wish(self, rule: str, wish: Wish) -> None:
        if wish.kind not in self._manifest.actions:
            raise AssertionError(f"the policy did not declare that it may {wish.kind}")
        self._said.wishes.append((rule, wish))

    def undecided(self, rule: str, labels: Labels, reason: str) -> None:
        self._said.undecided.append((rule, labels, reason))

    def withdraw(self, rule: str, labels: Labels) -> None:
        self._said.withdrawn.append((rule, labels))

    def emit(self, name: str, labels: Labels, value: float) -> None:
        output = self._manifest.outputs.get(name)
        if output is None or not labels.keys() <= set(output.labels):
            raise AssertionError(f"the policy did not declare that it emits {name!r} with {labels}")
        self._said.series.append((name, labels, value))

    def keep_state(self, state: bytes) -> None:
        self._state = state

    def log(self, level: Level, message: str) -> None:
        self._said.log.append(message)
