"""The fake host. Like the agent, it refuses what is malformed or was not declared."""

from dataclasses import dataclass, field
from datetime import timedelta

from ..manifest import Manifest, Rule
from ..model import (
    Action,
    Alert,
    Answer,
    Event,
    EventKind,
    Finding,
    Gap,
    Labels,
    Level,
    QuerySpec,
    Severity,
    TopicSetting,
    Wish,
    includes,
)
from . import refusals
from .series import Family

_Key = tuple[str, frozenset[tuple[str, str]]]


@dataclass
class Outcome:
    """What a policy reported in one round. Most entries begin with the name of their rule."""

    findings: list[tuple[str, Finding]] = field(default_factory=list)
    wishes: list[tuple[str, Wish]] = field(default_factory=list)
    undecided: list[tuple[str, Labels, str]] = field(default_factory=list)
    withdrawn: list[tuple[str, Labels]] = field(default_factory=list)
    series: list[tuple[str, Labels, float]] = field(default_factory=list)
    requests: list[tuple[str, Labels]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    firing: list[str] = field(default_factory=list)
    """The rule of each finding that is firing after the round."""

    def finding(self, rule: str) -> Finding:
        """Returns the only finding that a rule reported."""
        stated = [finding for own, finding in self.findings if own == rule]
        if len(stated) != 1:
            raise AssertionError(f"expected one finding of {rule!r} in {self}")
        return stated[0]

    def requested(self, series: str) -> list[Labels]:
        """Returns the labels for which a series was requested, in the order asked."""
        return [labels for own, labels in self.requests if own == series]

    def is_undecided(self, rule: str) -> bool:
        return any(own == rule for own, _, _ in self.undecided)

    def is_quiet(self) -> bool:
        """Whether no rule was undecided, reported a finding or made a wish."""
        return not (self.findings or self.wishes or self.undecided)


@dataclass
class _Tracked:
    rule: Rule
    alert: Alert
    gone_since: timedelta | None = None


class FakeHost:
    def __init__(self, manifest: Manifest, interval: timedelta) -> None:
        refusals.check_manifest(manifest)
        self._manifest = manifest
        self._interval = interval
        self._rules = {rule.name: rule for rule in manifest.rules}
        self._families = {
            name: Family(on_request=name in refusals.ON_REQUEST) for name, _ in manifest.inputs
        }
        self._now = timedelta(days=20_000)
        self._state = b""
        self._output = Outcome()
        self._tracked: dict[_Key, _Tracked] = {}
        self._wishes: list[tuple[str, Wish]] = []
        self.topics: dict[str, dict[str, str]] = {}
        self.topics_gap: Gap | None = None
        self.broker_settings: dict[str, str] = {}
        self.happened: list[tuple[EventKind, Event]] = []
        self.event_gaps: dict[EventKind, Gap | None] = {}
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
        self._wishes = self._output.wishes
        for name, family in self._families.items():
            family.requests = self._output.requested(name)
        self._output = Outcome()
        longest = max((rule.window for rule in self._manifest.rules), default=timedelta())
        for name, family in self._families.items():
            declared = [history for own, history in self._manifest.inputs if own == name]
            retention = max(longest if history is None else history for history in declared)
            family.advance(self._now, self._interval, retention)

    def end_round(self) -> Outcome:
        now = self._now
        stated: dict[_Key, _Tracked] = {}
        for name, finding in self._output.findings:
            key, rule = (name, frozenset(finding.labels.items())), self._rules[name]
            if key in stated:
                raise AssertionError(f"two findings of {name!r} have the labels {finding.labels}")
            earlier = self._tracked.pop(key, None)
            since = earlier.alert.since if earlier else now
            severity = finding.severity or rule.severity
            was_firing = earlier is not None and earlier.alert.firing
            firing = was_firing or finding.skip_hold or now - since >= rule.hold
            alert = Alert(finding.labels, firing, since, severity, finding.cause)
            stated[key] = _Tracked(rule, alert)
        self._tracked = {key: it for key, it in self._tracked.items() if self._stays(it)} | stated
        self._output.firing = [it.rule.name for it in self._tracked.values() if it.alert.firing]
        return self._output

    def _stays(self, tracked: _Tracked) -> bool:
        rule, alert = tracked.rule, tracked.alert
        if (rule.name, alert.labels) in self._output.withdrawn:
            return False
        marks = [labels for name, labels, _ in self._output.undecided if name == rule.name]
        if any(includes(alert.labels, labels) for labels in marks):
            tracked.gone_since = None
            return True
        tracked.gone_since = tracked.gone_since or self._now
        wait = rule.hold if rule.keep_firing is None else rule.keep_firing
        return alert.firing and self._now - tracked.gone_since < wait

    def now(self) -> timedelta:
        return self._now

    def interval(self) -> timedelta:
        return self._interval

    def window(self, rule: str, labels: Labels) -> timedelta | None:
        refusals.check_labels(labels)
        return self._rules[rule].window

    def fact(self, name: str) -> str | None:
        return self.facts.get(name)

    def fixed_severity(self, rule: str, labels: Labels) -> Severity | None:
        refusals.check_labels(labels)
        return None

    def topic_setting(self, topic: str, key: str) -> TopicSetting:
        refusals.check_topic_key(key, self._manifest)
        if topic not in self.topics:
            return TopicSetting(gap=self.topics_gap)
        return TopicSetting(self.topics[topic].get(key))

    def topic_settings(self, key: str) -> tuple[dict[str, str], Gap | None]:
        refusals.check_topic_key(key, self._manifest)
        values = {topic: own[key] for topic, own in self.topics.items() if key in own}
        return values, self.topics_gap

    def broker_setting(self, key: str) -> TopicSetting:
        if key not in self._manifest.broker_keys:
            raise AssertionError(f"the policy did not declare that it reads the setting {key!r}")
        value = self.broker_settings.get(key)
        return TopicSetting(gap="unreadable") if value is None else TopicSetting(value)

    def gap(self, series: str) -> Gap | None:
        return self.family(series).gap()

    def events(self, kind: EventKind, window: timedelta) -> tuple[list[Event], Gap | None]:
        found = [it for own, it in self.happened if own == kind and it.at >= self._now - window]
        return sorted(found, key=lambda event: event.at), self.event_gaps.get(kind)

    def state(self) -> bytes:
        return self._state

    def answer(self, spec: QuerySpec) -> Answer:
        refusals.check_query(spec, self._manifest)
        return self.family(spec.name).answer(spec, self._now)

    def alerts(self, rule: str) -> list[Alert]:
        return [each.alert for each in self._tracked.values() if each.rule.name == rule]

    def throttle_floor(self, client: Labels) -> float | None:
        refusals.check_labels(client)
        return next((floor for listed, floor in self.floors if includes(client, listed)), None)

    def actions(self, rule: str) -> list[Action]:
        wishes = [wish for own, wish in self._wishes if own == rule]
        return [Action(wish.kind, wish.target, self.action_state, wish.value) for wish in wishes]

    def report(self, rule: str, finding: Finding) -> None:
        refusals.check_finding(finding)
        self._output.findings.append((rule, finding))

    def wish(self, rule: str, wish: Wish) -> None:
        if wish.kind not in self._manifest.actions:
            raise AssertionError(f"the policy did not declare that it may {wish.kind}")
        refusals.check_wish(wish)
        self._output.wishes.append((rule, wish))

    def undecided(self, rule: str, labels: Labels, reason: str) -> None:
        refusals.check_labels(labels)
        self._output.undecided.append((rule, labels, reason))

    def withdraw(self, rule: str, labels: Labels) -> None:
        refusals.check_labels(labels)
        self._output.withdrawn.append((rule, labels))

    def emit(self, name: str, labels: Labels, value: float) -> None:
        output = self._manifest.outputs.get(name)
        if output is None or not labels.keys() <= set(output.labels):
            raise AssertionError(f"the policy did not declare that it emits {name!r} with {labels}")
        self._output.series.append((name, labels, value))

    def request(self, series: str, labels: Labels) -> None:
        self.family(series)
        refusals.check_request(series, labels)
        request = (series, {key: str(value) for key, value in labels.items()})
        if request not in self._output.requests:
            self._output.requests.append(request)

    def keep_state(self, state: bytes) -> None:
        self._state = state

    def log(self, level: Level, message: str) -> None:
        self._output.log.append(message)
