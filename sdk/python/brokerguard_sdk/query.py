from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

from .host import Host
from .model import Answer, Question, Row, Unknown


@dataclass(frozen=True)
class Query:
    """A question about one series, which the host answers without copying its history.

    Whatever the order of the calls, the host selects by label, reduces each series to one value,
    sums, applies the threshold, and takes the top. End it with `rows`, `value` or `answer`.
    """

    _host: Host
    _rule: str
    _question: Question
    _whole_window: bool = False

    def _asking(self, **parts: Any) -> Self:
        return replace(self, _question=replace(self._question, **parts))

    def matching(self, /, **labels: object) -> Self:
        """Only the series with these labels."""
        texts = {key: str(value) for key, value in labels.items()}
        return self._asking(matching={**self._question.matching, **texts})

    def over(self, window: timedelta) -> Self:
        """Over this time instead of the rule's window."""
        return self._asking(window=window)

    def whole_window(self) -> Self:
        """A series whose history does not yet cover the window counts as not read."""
        return replace(self, _whole_window=True)

    def increase(self) -> Self:
        """The last value less the first."""
        return self._asking(reduction="increase")

    def rate(self) -> Self:
        """The increase, a second."""
        return self._asking(reduction="rate")

    def trend(self) -> Self:
        """The least-squares slope, a second."""
        return self._asking(reduction="trend")

    def min(self) -> Self:
        return self._asking(reduction="min")

    def max(self) -> Self:
        return self._asking(reduction="max")

    def mean(self) -> Self:
        return self._asking(reduction="mean")

    def points(self) -> Self:
        """The latest value, with `Row.points`. Beyond the newest 32, the host thins them."""
        return self._asking(reduction="points")

    def sum_by(self, *keys: str) -> Self:
        """One row for each combination of these labels."""
        return self._asking(sum_by=keys)

    def above(self, threshold: float) -> Self:
        return self._asking(above=threshold)

    def top(self, count: int) -> Self:
        """Only this many rows, the greatest first."""
        return self._asking(top=count)

    def rows(self) -> list[Row]:
        """No rows if the series is absent. If it is unreadable, this leaves the rule undecided.

        If only part of it was read, the rule goes on, and is undecided about what was not seen.
        """
        answer = self.answer()
        if answer.presence == "unreadable":
            early = "" if self._question.reduction == "latest" else ", or has too little history"
            raise Unknown(f"{self._question.name} could not be read{early}")
        if answer.partial:
            self._leave_unseen_undecided()
        return answer.rows

    def value(self) -> float | None:
        """The sum of the `rows`, or None if there are none."""
        asked = self._question
        by_row = asked.above is not None or asked.top is not None or self._whole_window
        rows = (self if by_row else self.sum_by()).rows()
        return sum(row.value for row in rows) if rows else None

    def answer(self) -> Answer:
        """The host's answer as it is, with nothing marked undecided."""
        answer = self._host.answer(self._question)
        if not self._whole_window or not answer.rows:
            return answer
        rows = [row for row in answer.rows if row.span >= self._question.window]
        partial = answer.partial or len(rows) < len(answer.rows)
        return Answer("present" if rows else "unreadable", rows, partial)

    def _leave_unseen_undecided(self) -> None:
        """An earlier finding or wish may end only if the very series that it is about was read."""
        host, rule, matching = self._host, self._rule, self._question.matching
        reason = f"only part of {self._question.name} could be read"
        # This covers no finding. It is there for the operator to see.
        host.undecided(rule, {"series": self._question.name}, reason)

        earlier = [alert.labels for alert in host.alerts(rule)]
        earlier += [action.target for action in host.actions(rule)]
        earlier = [it for it in earlier if all(it.get(k, v) == v for k, v in matching.items())]
        if not earlier:
            return
        rows = self._asking(sum_by=None, above=None, top=None).answer().rows
        seen = {frozenset(row.labels.items()) for row in rows}
        keys = rows[0].labels if rows else {}
        for labels in earlier:
            about = {**labels, **matching}
            if frozenset(pair for pair in about.items() if pair[0] in keys) not in seen:
                host.undecided(rule, labels, reason)
