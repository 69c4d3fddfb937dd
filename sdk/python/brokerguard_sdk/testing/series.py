"""The fake host's series. Unlike the agent, it never thins their history."""

from dataclasses import dataclass, field
from datetime import timedelta
from statistics import fmean, linear_regression

from ..model import Answer, Gap, Labels, QuerySpec, Row, includes

# The agent grants a policy this many requests for one series.
_MOST_REQUESTS = 20


@dataclass
class Series:
    labels: Labels
    value: float = 0
    slope: float = 0
    points: list[tuple[timedelta, float]] = field(default_factory=list)

    def reduce(self, spec: QuerySpec, now: timedelta) -> Row | None:
        start = now - spec.window
        # Include the last point before the window, so that a rate covers all of it.
        points = [it for it in self.points if it[0] <= start][-1:]
        points += [it for it in self.points if it[0] > start]
        inside = [it for it in points if it[0] >= start]
        (began, first), (_, last) = points[0], points[-1]
        match spec.reduction:
            case "rate" | "trend" if len(points) < 2:
                return None
            case "increase":
                value = last - first
            case "rate":
                value = (last - first) / (now - began).total_seconds()
            case "trend":
                times = [(at - began).total_seconds() for at, _ in points]
                value = linear_regression(times, [each for _, each in points]).slope
            case "min":
                value = min(each for _, each in inside)
            case "max":
                value = max(each for _, each in inside)
            case "mean":
                value = fmean(each for _, each in inside)
            case _:
                value = last
        shown = tuple(inside) if spec.reduction == "points" else ()
        return Row(self.labels, value, min(now - began, spec.window), shown)


@dataclass
class Family:
    """All series of one name."""

    members: list[Series] = field(default_factory=list)
    unreadable: bool = False
    partial: bool = False
    cause: Gap = "unreadable"
    on_request: bool = False
    requests: list[Labels] = field(default_factory=list)
    """What the policy asked for in the round before."""

    def gap(self) -> Gap | None:
        if self.on_request and not self.requests:
            return "not-requested"
        if self.unreadable or self.partial:
            return self.cause
        if self._is_read_for({}):
            return None
        return "cut" if len(self.requests) > _MOST_REQUESTS else "not-requested"

    def _is_read_for(self, labels: Labels) -> bool:
        granted = self.requests[:_MOST_REQUESTS]
        return not self.on_request or any(includes(labels, request) for request in granted)

    def series(self, labels: Labels) -> Series:
        self.unreadable = False
        if all(each.labels != labels for each in self.members):
            self.members.append(Series(labels))
        return next(each for each in self.members if each.labels == labels)

    def remove(self, labels: Labels) -> None:
        self.members = [each for each in self.members if not includes(each.labels, labels)]

    def advance(self, now: timedelta, interval: timedelta, retention: timedelta) -> None:
        for each in self.members:
            each.value += each.slope * interval.total_seconds()
            if not self._is_read_for(each.labels):
                each.points.clear()
            elif not self.unreadable:
                while len(each.points) > 1 and each.points[1][0] + retention <= now:
                    del each.points[0]
                each.points.append((now, each.value))

    def answer(self, spec: QuerySpec, now: timedelta) -> Answer:
        chosen = [each for each in self.members if includes(each.labels, spec.matching)]
        chosen = [each for each in chosen if spec.admits(each.labels)]
        chosen = [each for each in chosen if self._is_read_for(each.labels)]
        reduced = [None] if self.unreadable else [each.reduce(spec, now) for each in chosen]
        rows = [row for row in reduced if row]
        partial = self.partial or len(rows) < len(reduced) or not self._is_read_for(spec.matching)
        if not rows:
            return Answer("unreadable" if partial else "absent", partial=partial)
        if spec.sum_by is not None:
            rows = _sum_by(rows, spec.sum_by)
        if spec.above is not None:
            rows = [row for row in rows if row.value > spec.above]
        if spec.below is not None:
            may_lack_parts = partial and spec.sum_by is not None
            rows = [row for row in rows if row.value < spec.below and not may_lack_parts]
        if spec.top is not None:
            rows = sorted(rows, key=lambda row: -row.value)[: spec.top]
        return Answer("present", rows, partial)


def _sum_by(rows: list[Row], keys: tuple[str, ...]) -> list[Row]:
    groups: dict[tuple[tuple[str, str], ...], list[Row]] = {}
    for row in rows:
        kept = tuple(sorted(pair for pair in row.labels.items() if pair[0] in keys))
        groups.setdefault(kept, []).append(row)
    return [
        Row(dict(labels), sum(row.value for row in group), min(row.span for row in group))
        for labels, group in sorted(groups.items())
    ]
