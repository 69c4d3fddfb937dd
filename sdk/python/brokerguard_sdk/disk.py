"""The rate that a disk can bear: what leaves it, and its room spread over the horizon.

Neither depends on the throttle, so a disk that has stopped filling under one gets no more.
"""

from datetime import timedelta
from typing import Any

from .model import Labels, Unknown
from .producers import INTAKE, REPLICATION, total
from .round import Round

USABLE, CAPACITY = "kafka.log_dir.usable", "kafka.log_dir.capacity"


def _capacity(now: Round, labels: Labels) -> float:
    return sum(row.value for row in now.query(CAPACITY).matching(**labels).answer().rows)


def fullest(now: Round) -> Labels:
    if not (dirs := now.query(USABLE).answer().rows):
        raise Unknown("no log dir could be read")
    return min(dirs, key=lambda row: row.value / max(_capacity(now, row.labels), 1)).labels


class Space:
    """The free space of one log dir."""

    def __init__(self, now: Round, labels: Labels) -> None:
        self._now, self._query = now, now.query(USABLE).matching(**labels)
        self.name, self._capacity = labels.get("log_dir", ""), _capacity(now, labels)
        if not (rows := self._query.answer().rows):
            raise Unknown(f"{self.name} could not be read")
        self.free = rows[0].value

    def span(self, memory: dict[str, Any]) -> timedelta:
        """A long one evens out the teeth of retention, but a disk that is nearly full cannot wait.

        What left the disk before the present trouble says nothing of it.
        """
        now, least = self._now, self._now.interval * 3
        quarter = self.free / max(sum(self._flows(least) or ()), 1) / 4
        wanted = max(min(quarter, now.window.total_seconds()), least.total_seconds())
        time = now.at.total_seconds()
        return timedelta(seconds=min(wanted, time - memory.setdefault("since", time - wanted)))

    def watched(self, span: timedelta) -> timedelta:
        return max((row.span for row in self._query.over(span).answer().rows), default=timedelta())

    def room(self, memory: dict[str, Any], span: timedelta, reserve: float) -> float:
        """What is free above the reserve.

        That is never more than the disk had when the trouble began: one that is always so full
        would be throttled for ever.
        """
        lows = self._query.over(span).min().answer().rows
        low = min((row.value for row in lows), default=self.free)
        return low - float(memory.setdefault("reserve", min(low, self._capacity * reserve)))

    def bearable(self, span: timedelta, allowed: float, min_share: float) -> float | None:
        """What producers may send if free space is to fall by `allowed` bytes a second."""
        trends, flows = self._query.over(span).trend().answer().rows, self._flows(span)
        if not trends or not flows:
            return None
        # A quota slows what other brokers take too, and so what this one follows.
        own = max(flows[0] / max(sum(flows), 1), min_share)
        return max(flows[0] + (trends[0].value + allowed) * own, 0)

    def _flows(self, span: timedelta) -> list[float] | None:
        """From producers, and from other brokers."""
        try:
            return [total(self._now.query(it).over(span).trend()) for it in (INTAKE, REPLICATION)]
        except Unknown:
            return None
