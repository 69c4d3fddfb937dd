"""Who sends what, and the level at which they add up to what the broker can bear."""

from dataclasses import dataclass
from datetime import timedelta

from . import human
from .model import Action, Labels, Row, Unknown, client_of, includes
from .query import Query
from .round import Round

CLIENTS, INTAKE, REPLICATION = "kafka.client.byte_rate", "kafka.network.io", "kafka.replication.io"
NO_LIMIT = 1e18


@dataclass
class Producer:
    client: Labels
    floor: float | None
    in_force: float | None = None
    rate: float = 0
    usual: float = 0
    """Its mean over the window if that is higher, as when it rests."""
    is_bound: bool = False

    @property
    def name(self) -> str:
        return self.client.get("client_id") or f"user {self.client.get('user', '')}"

    def share_of(self, level: float) -> float:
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
    """The longest time, up to `_long_span`, for which some row has shown traffic.

    From Kafka 4.2, rows outlast the last quota and read about 0.
    """
    stale = intake * 1e-4

    def live(row: Row) -> timedelta:
        gaps = [at for at, value in row.points if value <= stale]
        return max(now.at - gaps[-1] - now.interval, timedelta()) if gaps else row.span

    busiest = now.query(CLIENTS).over(_long_span(now)).points().above(stale).top(5)
    return max(map(live, inbound(busiest)), default=None)


def _unranked(now: Round, metered: timedelta | None) -> float:
    """What those send that are too small to have a row."""
    if metered is None or metered < _long_span(now):
        return 0
    queries = now.query(INTAKE).rate(), now.query(CLIENTS).mean()
    whole, ranked = (total(each.over(metered)) for each in queries)
    return max(whole - ranked, 0)


class Traffic:
    """Rates are in bytes a second, and the producers are in order, the heaviest first."""

    def __init__(self, now: Round, held: list[Action], span: timedelta, binding: float) -> None:
        self.intake, self._followed = (
            total(now.query(name).over(span).rate()) for name in (INTAKE, REPLICATION)
        )
        self.metered = _metered(now, self.intake)
        producers = [Producer(it.target, now.throttle_floor(it.target), it.value) for it in held]

        def owner(row: Row) -> Producer:
            # A quota of a new kind can add a label to the rows of a client that is held already.
            client = client_of(row.labels)
            for place, each in enumerate(producers):
                if each.client == client or (place < len(held) and includes(client, each.client)):
                    return each
            producers.append(Producer(client, now.throttle_floor(client)))
            return producers[-1]

        for row in inbound(now.query(CLIENTS).mean()):
            owner(row).usual += row.value
        live = span if self.metered is None else min(max(self.metered, now.interval), span)
        for row in inbound(now.query(CLIENTS).over(live).mean()):
            owner(row).rate += row.value
        for each in producers:
            each.usual = max(each.usual, each.rate)
            each.is_bound = each.in_force is not None and each.rate >= each.in_force * binding
        self.producers = sorted(producers, key=lambda each: -each.usual)
        self._is_throttled, self._spared = bool(held), _unranked(now, self.metered)

    def mostly_follows(self, min_share: float) -> str | None:
        """With three replicas a broker follows two bytes in three, and a quota slows those too."""
        if self.intake >= (self.intake + self._followed) * min_share:
            return None
        return (
            "A throttle here would be in vain: this broker mostly follows, taking "
            f"{human.rate(self._followed)} from other brokers and {human.rate(self.intake)} from "
            "its own producers"
        )

    def pick_heavy(self, light: float, min_share: float, bearable: float) -> str | None:
        """Leaves out the light and the unlisted. If those that remain do not matter, says so."""
        everyone = self.producers
        self.producers = [
            it for it in everyone if it.in_force or (it.floor is not None and it.usual >= light)
        ]
        self._spared += sum(each.rate for each in everyone if each not in self.producers)
        reach = sum(max(each.usual - each.share_of(0), 0) for each in self.producers)
        enough = min(self.intake * min_share, self.intake - bearable)
        if self._is_throttled or (reach > 0 and reach >= enough):
            return None
        named = ", ".join(f"{each.name} ({human.rate(each.usual)})" for each in everyone[:3])
        return (
            "A throttle would be in vain: [[remedy.throttleable]] lets no producer that matters "
            f"be slowed. The heaviest: {named}"
        )

    def level(self, bearable: float) -> float:
        """The highest limit for each at which the broker takes no more than it can bear."""
        if bearable >= NO_LIMIT:
            return NO_LIMIT
        budget = max(bearable - self._spared, 0)
        # One that a limit binds would take more, and what the others leave goes to the busiest.
        busiest = max(each.rate for each in self.producers)
        wants = [
            NO_LIMIT if it.is_bound or it.rate == busiest else it.rate for it in self.producers
        ]
        pairs = list(zip(self.producers, wants, strict=True))
        low, high = 0.0, float(budget)
        for _ in range(32):
            middle = (low + high) / 2
            fits = sum(min(each.share_of(middle), want) for each, want in pairs) <= budget
            low, high = (middle, high) if fits else (low, middle)
        return round(low)
