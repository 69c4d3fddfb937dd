"""Repeats the agent's checks. A refusal is an AssertionError, so that the policy's test fails."""

import math
import re
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import get_args

from ..manifest import Manifest
from ..model import Finding, QuerySpec, Severity, Wish

# What the agent knows: `series NAME LABEL...`, `on-request NAME LABEL...`, `topic-setting KEY`
# or `action KIND` on each line.
_CATALOG = [it.split() for it in Path(__file__).with_name("catalog.txt").read_text().splitlines()]
_SERIES = {words[1]: words[2:] for words in _CATALOG if words[0] in ("series", "on-request")}
ON_REQUEST = {words[1] for words in _CATALOG if words[0] == "on-request"}
_TOPIC_KEYS = [words[1] for words in _CATALOG if words[0] == "topic-setting"]
_ACTION_KINDS = [words[1] for words in _CATALOG if words[0] == "action"]
_RESERVED_LABELS = ("alertname", "cluster", "policy", "rule", "severity", "team")
_WEEK = timedelta(days=7)


def check_manifest(manifest: Manifest) -> None:
    _require(len(manifest.rules) <= 1000, "it declares more than 1,000 rules")
    _require(len(manifest.inputs) <= 1000, "it declares more than 1,000 series to read")
    _require(len(manifest.outputs) <= 64, "it declares more than 64 series to emit")
    for kind in manifest.actions:
        _check_choice(kind, _ACTION_KINDS)

    names = [rule.name for rule in manifest.rules]
    for rule in manifest.rules:
        _require(
            re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", str(rule.name)) is not None,
            f"a rule's name is a letter and up to 63 more letters, digits, - and _: {rule.name!r}",
        )
        _require(names.count(rule.name) == 1, f"it declares the rule {rule.name} twice")
        is_in_range = timedelta(seconds=1) <= rule.window <= _WEEK
        _require(is_in_range, f"the window of {rule.name} is not 1s to 7d")
        _require(rule.hold <= _WEEK, f"the hold of {rule.name} is more than 7d")
        _check_choice(rule.severity, get_args(Severity))
        _check_choice(rule.owner, ("platform", "application"))
        _check_choice(rule.muting, ("agent", "fleet", "never"))
    for name, history in manifest.inputs:
        _check_dotted_name(name)
        _require(history is None or history <= _WEEK, f"the history of {name} is more than 7d")
    for name, output in manifest.outputs.items():
        _check_dotted_name(name)
        is_taken = name in _SERIES or name.replace(".", "_").startswith("brokerguard_")
        _require(not is_taken, f"it emits {name}, a name that is the agent's own; choose another")
        _require(
            re.fullmatch(r"[!-~]{0,63}", output.unit) is not None,
            f"a unit is up to 63 ASCII characters with no spaces, not {output.unit!r}",
        )
        _check_choice(output.kind, ("gauge", "level", "counter"))
        check_labels(output.labels)


def check_query(spec: QuerySpec, manifest: Manifest) -> None:
    check_labels(spec.matching)
    check_labels(spec.sum_by or ())
    for side, threshold in ("above", spec.above), ("below", spec.below):
        _require(not math.isnan(threshold or 0), f"it asked for values {side} NaN")

    own = manifest.outputs.get(spec.name)
    known = own.labels if own else _SERIES.get(spec.name)
    # The labels of an operator's own bean are not known here.
    if known is None:
        return
    for key in (*spec.matching, *(spec.sum_by or ()), *(key for _, key, _ in spec.conditions)):
        _require(key in known, f"{spec.name} has no label {key!r}; its labels are {known}")


def check_request(series: str, labels: Collection[str]) -> None:
    check_labels(labels)
    # The labels of an operator's own bean are not known here.
    known = _SERIES.get(series, labels)
    for key in labels:
        _require(key in known, f"{series} has no label {key!r}; its labels are {known}")


def check_finding(finding: Finding) -> None:
    check_labels(finding.labels)
    for key in _RESERVED_LABELS:
        message = f"the label {key!r} is the agent's own; give the finding another"
        _require(key not in finding.labels, message)
    if finding.cause is not None:
        _check_dashed_name(finding.cause)
    if finding.severity is not None:
        _check_choice(finding.severity, get_args(Severity))


def check_wish(wish: Wish) -> None:
    check_labels(wish.target)
    check_labels(wish.data)
    is_finite = wish.value is None or math.isfinite(wish.value)
    _require(is_finite, f"it wished for the value {wish.value}")


def check_topic_key(key: str, manifest: Manifest) -> None:
    known = ", ".join(_TOPIC_KEYS)
    message = f"the agent does not collect the topic setting {key!r}; declare it, or use {known}"
    _require(key in _TOPIC_KEYS or key in manifest.topic_keys, message)


def check_labels(keys: Collection[str]) -> None:
    _require(len(keys) <= 16, "it gave more than 16 labels")
    for key in keys:
        _require(
            re.fullmatch(r"[A-Za-z][A-Za-z0-9._]{0,127}", str(key)) is not None,
            f"a key is a letter and up to 127 more letters, digits, '.' and '_', not {key!r}",
        )


def _check_dashed_name(text: str) -> None:
    _require(
        re.fullmatch(r"[a-z][a-z0-9-]{0,63}", str(text)) is not None,
        f"a name is a letter and up to 63 more of a-z, 0-9 and '-', not {text!r}",
    )


def _check_dotted_name(text: str) -> None:
    _require(
        re.fullmatch(r"[a-z][a-z0-9._]{0,127}", str(text)) is not None,
        f"a name is a letter and up to 127 more of a-z, 0-9, '.' and '_', not {text!r}",
    )


def _check_choice(text: str, choices: Collection[str]) -> None:
    _require(text in choices, f"use one of {', '.join(choices)}, not {text!r}")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)
