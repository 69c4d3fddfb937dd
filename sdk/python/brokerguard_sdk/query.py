from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

from .host import Host
from .model import Answer, NotRequested, QuerySpec, Row, Unknown, describe_gap


@dataclass(frozen=True)
class Query:
    """A query of one series. The host answers it without copying the history into the policy.

    Whatever the order of the calls, the host selects by label, reduces each series to one value,
    sums, applies the threshold, and takes the top. End it with `rows`, `value` or `answer`.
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

    def top(self, count: int) -> Self:
        """Keeps only this many rows, the greatest first."""
        return self._asking(top=count)

    def rows(self) -> list[Row]:
        """Returns the rows, or none if the series is absent. Raises `Unknown` if it is unreadable.

        If only a part was read, the rule continues, and is undecided about the other part.
        """
        answer = self.answer()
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
        by_row = asked.above is not None or asked.top is not None or self._whole_window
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
        if not earlier:
            return
        rows = self._asking(sum_by=None, above=None, top=None).answer().rows
        seen = {frozenset(row.labels.items()) for row in rows}
        # Not every series of a name has every label.
        keys = {key for row in rows for key in row.labels}
        for labels in earlier:
            about = {**labels, **matching}
            if frozenset(pair for pair in about.items() if pair[0] in keys) not in seen:
                host.undecided(rule, labels, reason)
