"""Limits a broker's producers to an allowed rate.

Every heavy producer gets the same limit, called the level. The level falls at once. It rises only
after a settling time, so that noise in the allowed rate does not reach the quota.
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
    """A producer is left alone if it sends less than this share of the heaviest one's rate."""
    min_share: float = 0.2
    """No throttle begins if it can affect less than this share of the traffic."""
    binding_share: float = 0.7
    """A producer that sends this share of its limit counts as slowed by it."""
    rate_span: timedelta = timedelta(minutes=1)
    """Rates are means over this time, or a quarter of the rule's window if that is shorter."""
    settle: timedelta = timedelta(minutes=10)
    """A limit rises when the allowed rate has stayed higher this long, or a third of a window."""
    linger_windows: int = 3
    """How many windows an unused limit stays, if the producer's old rate would be too high."""
    horizon: timedelta = timedelta(hours=4)
    """How long `guard_disk` makes a disk last."""
    reserve: float = 0.05
    """The share of a disk that `guard_disk` keeps free."""

    def describe(self, policy: Manifest) -> None:
        policy.reads(CLIENTS, INTAKE, REPLICATION)
        policy.may("throttle-producer", "meter-clients")

    def describe_for_disks(self, policy: Manifest) -> None:
        """Call this instead of `describe` if you use `guard_disk`."""
        self.describe(policy)
        policy.reads(disk.USABLE)
        policy.reads(disk.CAPACITY, history=timedelta())

    def guard_disk(self, now: Round, outlook: Outlook, log_dir: Labels | None = None) -> str | None:
        """Calls `steer` so that a log dir lasts for the horizon.

        `log_dir` has the labels of the dir in danger. After you have named a dir, the throttle
        keeps protecting it. After a restart, it protects the fullest dir.
        """
        held, key = now.in_force("throttle-producer"), f"throttle.disk of {now.rule}"
        if not held and log_dir is None:
            now.state.pop(key, None)
            return self.steer(now, "passed", "")
        memory = now.state.setdefault(key, {})
        # Another disk's reserve may be larger than this whole disk.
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
        spendable = space.room(memory, settling, self.reserve) / self.horizon.total_seconds()
        rate = space.allowed_rate(span, spendable, self.min_share) if known else None
        why = f"{space.name} has {human.size(space.free)} free"
        if outlook == "passed":
            why += " and is out of danger, so the limits rise"
        elif rate is None:
            why += ". The limits stay until the agent has more history"
        else:
            why += f". To last {human.duration(self.horizon)}, it may receive {human.rate(rate)}"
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
        """Shares the allowed rate among the heaviest throttleable producers.

        Only "danger" begins a throttle. "unclear" means safe, but maybe only because of the
        throttle. With "passed", the limits rise until they slow nobody. Without `at_most` or
        `less_by`, the limits in force stay. If no throttle would help, this returns the reason.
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
        hides_client_ids = traffic.hides_client_ids()
        if hides_client_ids and not held and not _has_tried_metering(now):
            _meter(now, why)
            return None
        memory = now.state.setdefault(key, {})
        memory["heaviest"] = max(memory.get("heaviest", 0), traffic.producers[0].usual)
        vain = traffic.pick_heavy(memory["heaviest"] * self.light_share, self.min_share, at_most)
        if not vain:
            level = self._settled(now, memory, traffic.level(at_most))
            if self._is_over(now, memory, traffic, level, outlook):
                return None
            _share(now, traffic, level, outlook, why)
        # Repeat even a refused wish, or the next round would think that it was never tried.
        if vain and hides_client_ids:
            _meter(now, why)
        else:
            _keep(now, [], why)
        return vain

    def _settling(self, now: Round) -> timedelta:
        return min(self.settle, now.window / 3)

    def _settled(self, now: Round, memory: dict[str, Any], level: float) -> float:
        time = now.at.total_seconds()
        last, this, began = memory.get("lows", (level, level, time))
        if time - began >= self._settling(now).total_seconds():
            last = this
            this = level
            began = time
        memory["lows"] = last, min(this, level), began
        return min(last, this, level)

    def _is_over(
        self, now: Round, memory: dict[str, Any], traffic: Traffic, level: float, outlook: Outlook
    ) -> bool:
        held = [each for each in traffic.producers if each.in_force is not None]
        binds = any(each.rate >= each.limit_at(level) * self.binding_share for each in held)
        if binds or outlook == "danger":
            memory.pop("calm_since", None)
            return False
        calm = now.at - timedelta(seconds=memory.setdefault("calm_since", now.at.total_seconds()))
        # A paused producer may come back, and a limit in force may be another agent's.
        sure = level >= memory["heaviest"] and not any(each.is_bound for each in held)
        return calm >= now.window * (1 if sure else self.linger_windows)


def _share(now: Round, traffic: Traffic, level: float, outlook: Outlook, why: str) -> None:
    for each in traffic.producers:
        rate = each.limit_at(level)
        if each.in_force is None and (each.usual <= rate or outlook == "passed"):
            continue
        if each.in_force is not None and level >= NO_LIMIT:
            rate = max(each.in_force, each.rate * 2)
        sends = f"{each.name} sends {human.rate(each.rate)}"
        takes = f"this broker receives {human.rate(traffic.intake)} in total"
        _throttle(now, Wish.throttle_producer(each.client, rate), f"{why}. {sends}, and {takes}")


def _throttle(now: Round, wish: Wish, why: str) -> None:
    now.wish(wish.because(f"{why}. A quota reaches every broker, and a throttle only buys time"))


def _meter(now: Round, why: str) -> None:
    reason = f"{why}. To find the heaviest producer, the brokers must meter clients"
    now.wish(Wish.meter_clients().because(reason))


def _has_tried_metering(now: Round) -> bool:
    """Whether the meter is in force, or the host has found that it would change nothing."""
    meters = [action for action in now.actions() if action.kind == "meter-clients"]
    return any(action.state in ("active", "refused") for action in meters)


def _leave_undecided(now: Round, held: list[Action], unknown: Unknown) -> None:
    """Unlike a wish, this does not renew the leases."""
    for action in held:
        now.undecided(action.target, str(unknown))


def _keep(now: Round, held: list[Action], why: str) -> None:
    for action in held:
        if rate := action.value or now.throttle_floor(action.target):
            _throttle(now, Wish.throttle_producer(action.target, rate), why)
    if now.in_force("meter-clients"):
        _meter(now, why)
