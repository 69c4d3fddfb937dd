"""Holding a broker's producers to the rate that it can bear.

Every heavy producer gets the same limit, the level. The level falls at once and rises only to what
has held for a while, so that noise in what the broker can bear does not reach the quota.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from . import disk, human
from .manifest import Manifest
from .model import Action, Labels, Unknown, Wish
from .producers import CLIENTS, INTAKE, NO_LIMIT, REPLICATION, Traffic
from .round import Round

Outlook = Literal["danger", "unclear", "passed"]


@dataclass(frozen=True, kw_only=True)
class Throttle:
    """A controller of producer quotas. Call `steer` or `guard_disk` in every round of one rule."""

    light_share: float = 0.1
    """A producer that sends under this share of what the heaviest does is left alone."""
    min_share: float = 0.2
    """A throttle is in vain if it reaches under this share of what the broker writes."""
    binding_share: float = 0.7
    """A limit binds a producer that sends this share of it."""
    rate_span: timedelta = timedelta(minutes=1)
    """Rates are means over this time, or a quarter of the rule's window if that is shorter."""
    settle: timedelta = timedelta(minutes=10)
    """A limit rises only to what could be borne for this long, or a third of the window."""
    linger_windows: int = 3
    """How many windows an idle limit stays while the producer's old rate could not be borne."""
    horizon: timedelta = timedelta(hours=4)
    """How long `guard_disk` makes a disk last."""
    reserve: float = 0.05
    """The share of a disk that it keeps free."""

    def describe(self, policy: Manifest) -> None:
        policy.reads(CLIENTS, INTAKE, REPLICATION)
        policy.may("throttle-producer", "meter-clients")

    def describe_for_disks(self, policy: Manifest) -> None:
        """In place of `describe`, for `guard_disk`."""
        self.describe(policy)
        policy.reads(disk.USABLE)
        policy.reads(disk.CAPACITY, history=timedelta())

    def guard_disk(self, now: Round, outlook: Outlook, log_dir: Labels | None = None) -> str | None:
        """Steers so that a log dir lasts the horizon.

        `log_dir` has the labels of the one in danger. Once it has been named, the throttle stays
        with it; after a restart, with the fullest.
        """
        held, key = now.in_force("throttle-producer"), f"throttle.disk of {now.rule}"
        if not held and log_dir is None:
            now.state.pop(key, None)
            return self.steer(now, "passed", "")
        memory = now.state.setdefault(key, {})
        # Another disk's reserve may be more than this one has in all.
        if log_dir and log_dir != memory.get("dir"):
            memory.clear()
        try:
            memory["dir"] = log_dir or memory.get("dir") or disk.fullest(now)
            space = disk.Space(now, memory["dir"])
        except Unknown as unknown:
            _leave_undecided(now, held, unknown)
            return None

        span, settling = space.span(memory), self._settling(now)
        known = outlook == "danger" or space.watched(span) >= min(span, settling)
        allowed = space.room(memory, settling, self.reserve) / self.horizon.total_seconds()
        rate = space.bearable(span, allowed, self.min_share) if known else None
        why = f"{space.name} has {human.size(space.free)} free"
        if outlook == "passed":
            why += " and is out of danger, so limits rise"
        elif rate is None:
            why += ", and the agent has not watched it for long enough to let go"
        else:
            why += f", and can take {human.rate(rate)} if it is to last "
            why += human.duration(self.horizon)
        return self.steer(now, outlook, why, at_most=rate)

    def steer(
        self,
        now: Round,
        outlook: Outlook,
        why: str,
        *,
        at_most: float | None = None,
        less_by: float | None = None,
    ) -> str | None:
        """Shares what the broker can bear among the heaviest throttleable producers.

        Only "danger" begins a throttle. "unclear" is no danger at the present rates, which may be
        thanks to the throttle. With "passed" the limits rise until they bind no more. With neither
        `at_most` nor `less_by`, what is in force stays. If no throttle would help, this returns a
        sentence that says why, for the finding.
        """
        held, key = now.in_force("throttle-producer"), f"throttle of {now.rule}"
        if not held and outlook != "danger":
            now.state.pop(key, None)
            return None
        span = max(min(self.rate_span, now.window / 4), now.interval * 2)
        try:
            traffic = Traffic(now, held, span, self.binding_share)
        except Unknown as unknown:
            if outlook == "danger":
                _keep(now, held, why)
            else:
                _leave_undecided(now, held, unknown)
            return None
        if outlook == "passed":
            at_most = NO_LIMIT
        elif less_by is not None:
            at_most = traffic.intake - less_by
        if at_most is None:
            _keep(now, held, why)
            return None

        if not held and (vain := traffic.mostly_follows(self.min_share)):
            return vain
        if not held and traffic.metered is None and traffic.intake > 0:
            _meter(now, why)
            return None
        # A new meter reads low at first.
        if not held and (traffic.metered or timedelta()) < now.interval * 2:
            _keep(now, [], why)
            return None
        memory = now.state.setdefault(key, {})
        memory["heaviest"] = max(memory.get("heaviest", 0), traffic.producers[0].usual)
        vain = traffic.pick_heavy(memory["heaviest"] * self.light_share, self.min_share, at_most)
        if not vain:
            level = self._settled(now, memory, traffic.level(at_most))
            if self._is_over(now, memory, traffic, level, outlook):
                return None
            _share(now, traffic, level, outlook, why)
        _keep(now, [], why)
        return vain

    def _settling(self, now: Round) -> timedelta:
        return min(self.settle, now.window / 3)

    def _settled(self, now: Round, memory: dict[str, Any], level: float) -> float:
        time = now.at.total_seconds()
        last, this, began = memory.get("lows", (level, level, time))
        if time - began >= self._settling(now).total_seconds():
            last, this, began = this, level, time
        memory["lows"] = last, min(this, level), began
        return min(last, this, level)

    def _is_over(
        self, now: Round, memory: dict[str, Any], traffic: Traffic, level: float, outlook: Outlook
    ) -> bool:
        held = [each for each in traffic.producers if each.in_force is not None]
        binds = any(each.rate >= each.share_of(level) * self.binding_share for each in held)
        if binds or outlook == "danger":
            memory.pop("calm_since", None)
            return False
        calm = now.at - timedelta(seconds=memory.setdefault("calm_since", now.at.total_seconds()))
        # A producer that rests may come back, and a limit in force may be another agent's.
        sure = level >= memory["heaviest"] and not any(each.is_bound for each in held)
        return calm >= now.window * (1 if sure else self.linger_windows)


def _share(now: Round, traffic: Traffic, level: float, outlook: Outlook, why: str) -> None:
    for each in traffic.producers:
        rate = each.share_of(level)
        if each.in_force is None and (each.usual <= rate or outlook == "passed"):
            continue
        if each.in_force is not None and level >= NO_LIMIT:
            rate = max(each.in_force, each.rate * 2)
        sends = f"{each.name} sends {human.rate(each.rate)}"
        takes = f"this broker takes {human.rate(traffic.intake)} in all"
        _throttle(now, Wish.throttle_producer(each.client, rate), f"{why}. {sends}, and {takes}")


def _throttle(now: Round, wish: Wish, why: str) -> None:
    now.wish(wish.because(f"{why}. A quota reaches every broker, and a throttle only buys time"))


def _meter(now: Round, why: str) -> None:
    reason = f"{why}. The heaviest producer shows only once the brokers meter clients"
    now.wish(Wish.meter_clients().because(reason))


def _leave_undecided(now: Round, held: list[Action], unknown: Unknown) -> None:
    """Unlike a wish, this lets the leases run out."""
    for action in held:
        now.undecided(action.target, str(unknown))


def _keep(now: Round, held: list[Action], why: str) -> None:
    for action in held:
        if rate := action.value or now.throttle_floor(action.target):
            _throttle(now, Wish.throttle_producer(action.target, rate), why)
    if now.in_force("meter-clients"):
        _meter(now, why)
