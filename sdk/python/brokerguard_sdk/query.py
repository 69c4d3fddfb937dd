import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

from .host import Host
from .model import Answer, NotRequested, QuerySpec, Row, Unknown, describe_gap


@dataclass(frozen=True)
class Query:
    """A query of one series. The host answers it without copying the history into the policy.

    Whatever the order of the calls, the host selects by label, reduces each series to one value,
    sums, applies the thresholds, and takes the top. End it with `rows`, `value` or `answer`.
    """

    _host: Host
    _rule: str
    _spec: QuerySpec
    _whole_window: bool = False

    def _asking(self, **parts: Any) -> Self:
        return replace(self, _spec=replace(self._spec, **parts))

    def matching(self, /, **labels: object) -> Self:
        """Selects only the series with these labels."""
        texts = {key: str(value) for key, value in labels.items()}
        return self._asking(matching={**self._spec.matching, **texts})

    def not_matching(self, /, **labels: object) -> Self:
        """Leaves out the series with any of these labels."""
        return self._adding("not-matching", labels)

    def like(self, /, **patterns: str) -> Self:
        """Selects only the series whose labels match. `*` is any text, and `?` any character."""
        return self._adding("like", patterns)

    def unlike(self, /, **patterns: str) -> Self:
        """Leaves out the series with a label that matches, as in `topic="__*"`."""
        return self._adding("unlike", patterns)

    def _adding(self, condition: str, texts: Mapping[str, object]) -> Self:
        added = tuple((condition, key, str(text)) for key, text in texts.items())
        return self._asking(conditions=(*self._spec.conditions, *added))

    def over(self, window: timedelta) -> Self:
        """Uses this time instead of the rule's window."""
        return self._asking(window=window)

    def whole_window(self) -> Self:
        """Treats a series as unreadable until its history covers the window."""
        return replace(self, _whole_window=True)

    def increase(self) -> Self:
        """Asks for the last value minus the first."""
        return self._asking(reduction="increase")

    def rate(self) -> Self:
        """Asks for the increase per second."""
        return self._asking(reduction="rate")

    def trend(self) -> Self:
        """Asks for the slope of a least-squares line, per second."""
        return self._asking(reduction="trend")

    def min(self) -> Self:
        return self._asking(reduction="min")

    def max(self) -> Self:
        return self._asking(reduction="max")

    def mean(self) -> Self:
        return self._asking(reduction="mean")

    def points(self) -> Self:
        """Asks for the latest value and `Row.points`. Only the newest 32 points are complete."""
        return self._asking(reduction="points")

    def sum_by(self, *keys: str) -> Self:
        """Sums the values, giving one row for each combination of these labels."""
        return self._asking(sum_by=keys)

    def above(self, threshold: float) -> Self:
        return self._asking(above=threshold)

    def below(self, threshold: float) -> Self:
        """A sum that may lack a part is never kept, and the rule is undecided about it."""
        return self._asking(below=threshold)

    def divided_by(self, divisor: "Query") -> "Ratio":
        """Divides each row by the row of `divisor` that has the same labels."""
        return Ratio(self, divisor)

    def top(self, count: int) -> Self:
        """Keeps only this many rows, the greatest first."""
        return self._asking(top=count)

    def rows(self) -> list[Row]:
        """Returns the rows, or none if the series is absent. Raises `Unknown` if it is unreadable.

        If only a part was read, the rule continues, and is undecided about the other part.
        """
        return self._rows_of(self.answer())

    def _whole_rows(self) -> tuple[list[Row], bool]:
        """Also returns whether rows may be missing. A partial sum would give a false ratio."""
        answer = self.answer()
        if answer.partial and answer.presence == "present" and self._spec.sum_by is not None:
            raise Unknown(f"only part of {self._spec.name} could be read")
        return self._rows_of(answer), answer.partial

    def _rows_of(self, answer: Answer) -> list[Row]:
        if answer.presence == "unreadable":
            gap = self._host.gap(self._spec.name) or "unreadable"
            reason = f"{self._spec.name} {describe_gap(gap)}"
            if gap == "not-requested":
                raise NotRequested(reason)
            if gap == "unreadable" and self._spec.reduction != "latest":
                reason += ", or has too little history"
            raise Unknown(reason)
        if answer.partial:
            self._leave_unseen_undecided()
        return answer.rows

    def value(self) -> float | None:
        """The sum of the `rows`, or None if there are none."""
        asked = self._spec
        by_row = (asked.above, asked.below, asked.top) != (None, None, None) or self._whole_window
        rows = (self if by_row else self.sum_by()).rows()
        return sum(row.value for row in rows) if rows else None

    def answer(self) -> Answer:
        """Returns the host's answer, and marks nothing as undecided."""
        answer = self._host.answer(self._spec)
        if not self._whole_window or not answer.rows:
            return answer
        rows = [row for row in answer.rows if row.span >= self._spec.window]
        partial = answer.partial or len(rows) < len(answer.rows)
        return Answer("present" if rows else "unreadable", rows, partial)

    def _leave_unseen_undecided(self) -> None:
        """An earlier finding or wish may end only if its own series was read."""
        host, rule, matching = self._host, self._rule, self._spec.matching
        gap = host.gap(self._spec.name) or "unreadable"
        if gap == "unreadable":
            reason = f"only part of {self._spec.name} could be read"
        else:
            reason = f"part of {self._spec.name} {describe_gap(gap)}"
        if gap != "not-requested":
            # No finding has this label. The entry only shows the gap to the operator.
            host.undecided(rule, {"series": self._spec.name}, reason)

        earlier = [alert.labels for alert in host.alerts(rule)]
        earlier += [action.target for action in host.actions(rule)]
        earlier = [it for it in earlier if all(it.get(k, v) == v for k, v in matching.items())]
        earlier = [it for it in earlier if self._spec.admits(it, missing=True)]
        if not earlier:
            return
        hides_sums = self._spec.sum_by is not None and self._spec.below is not None
        plain = self._asking(sum_by=None, above=None, below=None, top=None)
        rows = [] if hides_sums else plain.answer().rows
        seen = {frozenset(row.labels.items()) for row in rows}
        # Not every series of a name has every label.
        keys = {key for row in rows for key in row.labels}
        for labels in earlier:
            about = {**labels, **matching}
            if frozenset(pair for pair in about.items() if pair[0] in keys) not in seen:
                host.undecided(rule, labels, reason)


@dataclass(frozen=True)
class Ratio:
    """One query divided by another. End it with `rows` or `value`.

    There is one row for each row of the divisor that is not 0. A row that the dividend lacks counts
    as 0, since Kafka creates many meters only at their first event.
    """

    _dividend: Query
    _divisor: Query
    _above: float = -math.inf
    _below: float = math.inf

    def above(self, threshold: float) -> Self:
        return replace(self, _above=threshold)

    def below(self, threshold: float) -> Self:
        return replace(self, _below=threshold)

    def rows(self) -> list[Row]:
        """Missing data counts as in `Query.rows`. Both queries must have the same labels."""
        dividends, is_partial = self._dividend._whole_rows()
        divisors, _ = self._divisor._whole_rows()
        if dividends and divisors and dividends[0].labels.keys() != divisors[0].labels.keys():
            ours, theirs = sorted(dividends[0].labels), sorted(divisors[0].labels)
            raise ValueError(f"a ratio needs the same labels, not {ours} and {theirs}")
        by_labels = {frozenset(row.labels.items()): row for row in dividends}
        ratios = []
        for divisor in divisors:
            zero = None if is_partial else replace(divisor, value=0)
            dividend = by_labels.get(frozenset(divisor.labels.items()), zero)
            if dividend is not None and divisor.value != 0:
                span = min(dividend.span, divisor.span)
                ratios.append(Row(divisor.labels, dividend.value / divisor.value, span))
        return [row for row in ratios if self._above < row.value < self._below]

    def value(self) -> float | None:
        """The ratio of the two totals, or None if the divisor is absent or 0."""
        totals = replace(self, _dividend=self._dividend.sum_by(), _divisor=self._divisor.sum_by())
        return next((row.value for row in totals.rows()), None)
