"""Measures each producer, and finds the limit at which their sum fits the allowed rate."""

from dataclasses import dataclass
from datetime import timedelta

from . import human
from .model import Action, Labels, Row, Unknown, client_of, includes
from .query import Query
from .round import Round

CLIENTS = "kafka.client.byte_rate"
INTAKE = "kafka.network.io"
REPLICATION = "kafka.replication.io"
NO_LIMIT = 1e18
STALE_SHARE = 1e-4
"""A row under this share of the intake shows no traffic."""


@dataclass
class Producer:
    client: Labels
    floor: float | None
    in_force: float | None = None
    rate: float = 0
    usual: float = 0
    """The higher of `rate` and the window's mean, because the producer may be paused now."""
    is_bound: bool = False

    @property
    def name(self) -> str:
        return self.client.get("client_id") or f"user {self.client.get('user', '')}"

    def limit_at(self, level: float) -> float:
        return max(level, self.floor or 0)


def inbound(query: Query) -> list[Row]:
    answer = query.matching(direction="in").answer()
    if answer.presence == "unreadable":
        raise Unknown("the rates of producers could not be read")
    return [row for row in answer.rows if row.value > 0]


def total(query: Query) -> float:
    return sum(row.value for row in inbound(query))


def _long_span(now: Round) -> timedelta:
    """Kafka's meters lag behind its counter, so the two are compared only over many rounds."""
    return min(now.interval * 30, now.window)


def _metered(now: Round, intake: float) -> timedelta | None:
    """Returns the longest time for which a row has shown traffic, up to `_long_span`.

    From Kafka 4.2, rows stay after the last quota and read about 0. Rows of client ids are
    preferred, because they replace those of users when metering begins.
    """
    stale = intake * STALE_SHARE

    def live(row: Row) -> timedelta:
        gaps = [at for at, value in row.points if value <= stale]
        return max(now.at - gaps[-1] - now.interval, timedelta()) if gaps else row.span

    busiest = now.query(CLIENTS).over(_long_span(now)).points().above(stale).top(5)
    rows = inbound(busiest)
    with_ids = [row for row in rows if "client_id" in row.labels]
    return max(map(live, with_ids or rows), default=None)


def _unranked(now: Round, metered: timedelta | None) -> float:
    """Returns the total of the producers that are too small to have a row."""
    if metered is None or metered < _long_span(now):
        return 0
    whole = total(now.query(INTAKE).rate().over(metered))
    ranked = total(now.query(CLIENTS).mean().over(metered))
    return max(whole - ranked, 0)


class Traffic:
    """Rates are in bytes a second, and the producers are in order, the heaviest first."""

    def __init__(self, now: Round, held: list[Action], span: timedelta, binding: float) -> None:
        self.intake = total(now.query(INTAKE).over(span).rate())
        self._followed = total(now.query(REPLICATION).over(span).rate())
        self.metered = _metered(now, self.intake)
        producers = [Producer(it.target, now.throttle_floor(it.target), it.value) for it in held]

        def owner(row: Row) -> Producer:
            # A new kind of quota can add a label to the rows of a client that is already throttled.
            client = client_of(row.labels)
            for place, each in enumerate(producers):
                if each.client == client or (place < len(held) and includes(client, each.client)):
                    return each
            producers.append(Producer(client, now.throttle_floor(client)))
            return producers[-1]

        for row in inbound(now.query(CLIENTS).mean()):
            owner(row).usual += row.value
        live = span if self.metered is None else min(max(self.metered, now.interval), span)
        # A user's row falls to 0 when rows of its client ids take over, and must not count twice.
        active = [it.labels for it in inbound(now.query(CLIENTS).above(self.intake * STALE_SHARE))]
        for row in inbound(now.query(CLIENTS).over(live).mean()):
            if "client_id" in row.labels or row.labels in active:
                owner(row).rate += row.value
        for each in producers:
            each.usual = max(each.usual, each.rate)
            each.is_bound = each.in_force is not None and each.rate >= each.in_force * binding
        self.producers = sorted(producers, key=lambda each: -each.usual)
        self._is_throttled = bool(held)
        self._unthrottled = _unranked(now, self.metered)

    def hides_client_ids(self) -> bool:
        """While all quotas are on users, Kafka meters every client by its user alone.

        That matters if the busiest user may not be throttled as a whole.
        """
        active = [each for each in self.producers if each.rate > self.intake * STALE_SHARE]
        if not active or any("client_id" in each.client for each in active):
            return False
        return max(active, key=lambda each: each.rate).floor is None

    def mostly_follows(self, min_share: float) -> str | None:
        """With three replicas, two thirds of the writes are replication. Quotas slow those too."""
        if self.intake >= (self.intake + self._followed) * min_share:
            return None
        return (
            "A throttle here would be in vain: this broker mostly follows others. It receives "
            f"{human.rate(self._followed)} from other brokers and {human.rate(self.intake)} from "
            "its own producers"
        )

    def pick_heavy(self, light: float, min_share: float, allowed_rate: float) -> str | None:
        """Drops light and unlisted producers. If the rest send too little, returns the reason."""
        everyone = self.producers
        self.producers = [
            it for it in everyone if it.in_force or (it.floor is not None and it.usual >= light)
        ]
        self._unthrottled += sum(each.rate for each in everyone if each not in self.producers)
        reach = sum(max(each.usual - each.limit_at(0), 0) for each in self.producers)
        enough = min(self.intake * min_share, self.intake - allowed_rate)
        if self._is_throttled or (reach > 0 and reach >= enough):
            return None
        named = ", ".join(f"{each.name} ({human.rate(each.usual)})" for each in everyone[:3])
        return (
            "A throttle would be in vain: [[remedy.throttleable]] allows too little traffic to "
            f"be slowed. The heaviest: {named}"
        )

    def level(self, allowed_rate: float) -> float:
        """Returns the highest common limit that keeps the broker within the allowed rate."""
        if allowed_rate >= NO_LIMIT:
            return NO_LIMIT
        budget = max(allowed_rate - self._unthrottled, 0)
        # A producer at its limit would send more. The busiest one gets what the others do not use.
        busiest = max(each.rate for each in self.producers)
        wants = [
            NO_LIMIT if it.is_bound or it.rate == busiest else it.rate for it in self.producers
        ]
        pairs = list(zip(self.producers, wants, strict=True))
        low, high = 0.0, float(budget)
        for _ in range(32):
            middle = (low + high) / 2
            if sum(min(each.limit_at(middle), want) for each, want in pairs) <= budget:
                low = middle
            else:
                high = middle
        return round(low)
