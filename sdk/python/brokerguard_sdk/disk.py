"""Allowed write rate = deletion rate + (free space - reserve) / horizon.

No term depends on the throttle, so stopping the growth does not by itself raise the limit.
"""

from datetime import timedelta
from typing import Any

from .model import Labels, Unknown
from .producers import INTAKE, REPLICATION, total
from .round import Round

USABLE = "kafka.log_dir.usable"
CAPACITY = "kafka.log_dir.capacity"


def _capacity(now: Round, labels: Labels) -> float:
    return sum(row.value for row in now.query(CAPACITY).matching(**labels).answer().rows)


def fullest(now: Round) -> Labels:
    if not (dirs := now.query(USABLE).answer().rows):
        raise Unknown("no log dir could be read")
    return min(dirs, key=lambda row: row.value / max(_capacity(now, row.labels), 1)).labels


class Space:
    """The free space of one log dir."""

    def __init__(self, now: Round, labels: Labels) -> None:
        self._now = now
        self._query = now.query(USABLE).matching(**labels)
        self.name = labels.get("log_dir", "")
        self._capacity = _capacity(now, labels)
        if not (rows := self._query.answer().rows):
            raise Unknown(f"{self.name} could not be read")
        self.free = rows[0].value

    def span(self, memory: dict[str, Any]) -> timedelta:
        """A long span averages out retention passes, but a nearly full disk cannot wait for one.

        The span never includes deletions from before the present fault.
        """
        now, least = self._now, self._now.interval * 3
        quarter = self.free / max(sum(self._flows(least) or ()), 1) / 4
        wanted = max(min(quarter, now.window.total_seconds()), least.total_seconds())
        time = now.at.total_seconds()
        return timedelta(seconds=min(wanted, time - memory.setdefault("since", time - wanted)))

    def watched(self, span: timedelta) -> timedelta:
        return max((row.span for row in self._query.over(span).answer().rows), default=timedelta())

    def room(self, memory: dict[str, Any], span: timedelta, reserve: float) -> float:
        """Returns the free space above the reserve.

        The reserve is at most what was free when the fault began. Otherwise a disk that is always
        that full would be throttled for ever.
        """
        lows = self._query.over(span).min().answer().rows
        low = min((row.value for row in lows), default=self.free)
        return low - float(memory.setdefault("reserve", min(low, self._capacity * reserve)))

    def allowed_rate(self, span: timedelta, spendable: float, min_share: float) -> float | None:
        """Returns the producers' rate at which free space falls by `spendable` bytes a second."""
        trends, flows = self._query.over(span).trend().answer().rows, self._flows(span)
        if not trends or not flows:
            return None
        # A quota also slows the client on other brokers, so replication to this one falls too.
        own = max(flows[0] / max(sum(flows), 1), min_share)
        return max(flows[0] + (trends[0].value + spendable) * own, 0)

    def _flows(self, span: timedelta) -> list[float] | None:
        """Returns the rates from producers and from other brokers."""
        try:
            return [total(self._now.query(it).over(span).trend()) for it in (INTAKE, REPLICATION)]
        except Unknown:
            return None
