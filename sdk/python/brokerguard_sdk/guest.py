"""The three exports, and the real host. Only `brokerguard plugin build` should use this module."""

import builtins
import io
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib.machinery import PathFinder
from traceback import walk_tb
from types import ModuleType
from typing import NoReturn, cast, get_args

from componentize_py_types import Err
from wit_world.imports import evidence, host, manifest, verdict

from .manifest import Manifest, evaluate
from .model import (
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
    Row,
    Severity,
    TopicSetting,
    Wish,
)
from .policy import Invalid, Policy, manifest_of, settings_of
from .units import millis


def world(module: ModuleType, name: str, version: str, summary: str) -> type:
    """Builds the exports for the only policy in `module`."""
    found = [it for it in vars(module).values() if isinstance(it, type) and issubclass(it, Policy)]
    leaves = {each for each in found if each is not Policy and not each.__subclasses__()}
    if len(leaves) != 1:
        raise TypeError(f"policy.py must hold one subclass of Policy, and has {len(leaves)}")
    kind = leaves.pop()

    def configured() -> Policy:
        return kind.with_settings(json.loads(host.settings()))

    class World:
        def describe(self) -> None:
            with _reporting():
                manifest.identify(name, version)
                manifest.summary(summary)
                policy = kind()
                manifest.default_settings(json.dumps(settings_of(policy)))
                # check_settings reports bad settings, so this falls back to the defaults.
                with suppress(Invalid):
                    policy = configured()
                _declare(manifest_of(policy))

        def check_settings(self) -> None:
            with _reporting():
                configured()

        def evaluate(self) -> None:
            with _reporting():
                evaluate(manifest_of(configured()), _Agent())

    return World


def _refuse(*_: object, **__: object) -> NoReturn:
    raise OSError("a policy has no files or clock; import at the top of the file, and use now.at")


@contextmanager
def _reporting() -> Iterator[None]:
    """Reports errors to the host. Without a standard error, they would end as a bare trap."""
    sys.stdout = sys.stderr = printed = io.StringIO()
    # Files, imports and clocks would also trap, so they raise a clear error instead.
    for owner, name in (PathFinder, "find_spec"), (builtins, "open"), (io, "open"):
        setattr(owner, name, _refuse)
    for name in "time", "time_ns", "monotonic", "perf_counter", "sleep":
        setattr(time, name, _refuse)
    try:
        yield
    except Invalid as invalid:
        raise Err(str(invalid)) from None
    except BaseException as error:  # noqa: BLE001
        calls = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        # The project is the first folder of the path, which componentize-py calls /0.
        own = [it for it in calls if it[0].startswith("/0/") and "/brokerguard_sdk/" not in it[0]]
        file, line = (own or calls)[-1]
        host.abort(f"{type(error).__name__} at {file.removeprefix('/0/')}:{line}: {error}")
    finally:
        for text in printed.getvalue().splitlines():
            host.log("info", text)


def _declare(declared: Manifest) -> None:
    for kind in declared.actions:
        manifest.action(kind)
    for name, history in declared.inputs:
        series = manifest.Input(name)
        if history is not None:
            series.history(millis(history))
    for wanted in declared.beans:
        bean = manifest.Bean(str(wanted.series), str(wanted.pattern), str(wanted.attribute))
        bean.kind(str(wanted.kind))
        bean.scale(float(wanted.scale))
        for key, value in _pairs(dict(wanted.labels)):
            bean.label(key, value)
        if wanted.member is not None:
            bean.member(str(wanted.member))
        if wanted.optional:
            bean.optional()
    for key in declared.topic_keys:
        manifest.topic_setting(str(key))
    for key in declared.broker_keys:
        manifest.broker_setting(str(key))
    for name, emitted in declared.outputs.items():
        output = manifest.Output(name)
        output.kind(emitted.kind)
        output.unit(emitted.unit)
        output.help(emitted.help)
        for key in emitted.labels:
            output.label(key)
    for each in declared.rules:
        rule = manifest.Rule(each.name)
        rule.summary(each.summary)
        rule.severity(each.severity)
        rule.window(millis(each.window))
        rule.hold(millis(each.hold))
        if each.keep_firing is not None:
            rule.keep_firing(millis(each.keep_firing))
        rule.owner(each.owner)
        rule.muting(each.muting)
        rule.runbook(each.runbook)


# A value of the wrong type would trap in the bindings, so each is converted first.
def _pairs(labels: Labels) -> list[tuple[str, str]]:
    return [(str(key), str(value)) for key, value in labels.items()]


def _time(count: int) -> timedelta:
    return timedelta(milliseconds=count)


def _gap(name: str | None) -> Gap | None:
    if name is None:
        return None
    return cast(Gap, name) if name in get_args(Gap) else "unreadable"


class _Agent:
    def now(self) -> timedelta:
        return _time(evidence.now())

    def interval(self) -> timedelta:
        return _time(evidence.interval())

    def window(self, rule: str, labels: Labels) -> timedelta | None:
        window = evidence.window(rule, _pairs(labels))
        return None if window is None else _time(window)

    def fact(self, name: str) -> str | None:
        return evidence.fact(name)

    def fixed_severity(self, rule: str, labels: Labels) -> Severity | None:
        return cast(Severity | None, evidence.fixed_severity(rule, _pairs(labels)))

    def topic_setting(self, topic: str, key: str) -> TopicSetting:
        try:
            return TopicSetting(evidence.lookup_topic_setting(str(topic), str(key)))
        except Err as unknown:
            return TopicSetting(gap=_gap(unknown.value))

    def topic_settings(self, key: str) -> tuple[dict[str, str], Gap | None]:
        values, gap = evidence.lookup_topic_settings(str(key))
        return dict(values), _gap(gap)

    def broker_setting(self, key: str) -> TopicSetting:
        try:
            return TopicSetting(evidence.broker_setting(str(key)))
        except Err as unknown:
            return TopicSetting(gap=_gap(unknown.value))

    def gap(self, series: str) -> Gap | None:
        return _gap(evidence.gap(str(series)))

    def events(self, kind: EventKind, window: timedelta) -> tuple[list[Event], Gap | None]:
        events, gap = evidence.events(str(kind), max(0, millis(window)))
        return [Event(_time(at), dict(labels), text) for at, labels, text in events], _gap(gap)

    def state(self) -> bytes:
        return evidence.state()

    def answer(self, spec: QuerySpec) -> Answer:
        query = evidence.Query(str(spec.name))
        query.matching(_pairs(spec.matching))
        calls = {"like": query.like, "unlike": query.unlike, "not-matching": query.not_matching}
        for condition, key, text in spec.conditions:
            calls[condition](key, text)
        query.reduce(spec.reduction, max(0, millis(spec.window)))
        if spec.sum_by is not None:
            query.sum_by([str(key) for key in spec.sum_by])
        if spec.above is not None:
            query.above(float(spec.above))
        if spec.below is not None:
            query.below(float(spec.below))
        if spec.top is not None:
            query.top(max(0, int(spec.top)))
        answer = query.run()
        if answer.presence() == evidence.Presence.ABSENT:
            return Answer("absent")
        if answer.presence() == evidence.Presence.UNREADABLE:
            return Answer("unreadable", partial=True)
        rows = []
        columns = zip(answer.labels(), answer.values(), answer.spans(), strict=True)
        for place, (labels, value, span) in enumerate(columns):
            points = answer.points(place) if spec.reduction == "points" else []
            timed = tuple((_time(at), each) for at, each in points)
            rows.append(Row(dict(labels), value, _time(span), timed))
        return Answer("present", rows, answer.partial())

    def alerts(self, rule: str) -> list[Alert]:
        return [
            Alert(dict(it.labels()), it.firing(), _time(it.since()), it.severity(), it.cause())
            for it in evidence.alerts(rule)
        ]

    def throttle_floor(self, client: Labels) -> float | None:
        return evidence.throttle_floor(_pairs(client))

    def actions(self, rule: str) -> list[Action]:
        actions = evidence.actions(rule)
        return [Action(it.kind(), dict(it.target()), it.state(), it.value()) for it in actions]

    def report(self, rule: str, finding: Finding) -> None:
        stated = verdict.Finding(rule, _pairs(finding.labels))
        stated.summary(str(finding.summary))
        stated.advice(str(finding.advice))
        if finding.cause is not None:
            stated.cause(str(finding.cause))
        if finding.severity is not None:
            stated.severity(str(finding.severity))
        if finding.skip_hold:
            stated.skip_hold()

    def wish(self, rule: str, wish: Wish) -> None:
        stated = verdict.Wish(rule, wish.kind, _pairs(wish.target))
        if wish.value is not None:
            stated.value(float(wish.value))
        stated.reason(str(wish.reason))
        stated.data(_pairs(wish.data))

    def undecided(self, rule: str, labels: Labels, reason: str) -> None:
        verdict.undecided(rule, _pairs(labels), str(reason))

    def withdraw(self, rule: str, labels: Labels) -> None:
        verdict.withdraw(rule, _pairs(labels))

    def emit(self, name: str, labels: Labels, value: float) -> None:
        verdict.emit(str(name), _pairs(labels), float(value))

    def request(self, series: str, labels: Labels) -> None:
        verdict.request(str(series), _pairs(labels))

    def keep_state(self, state: bytes) -> None:
        verdict.keep_state(state)

    def log(self, level: Level, message: str) -> None:
        host.log(str(level), str(message))
