"""A fake host on simulated time, for plain `unittest` or `pytest`.

`brokerguard plugin test` runs the compiled plugin on the real host.
"""

from datetime import timedelta
from typing import Self

from ..manifest import evaluate
from ..model import Event, EventKind, Gap
from ..policy import Policy, manifest_of
from . import refusals
from .fake import FakeHost, Outcome

__all__ = ["Bench", "Outcome"]


class Bench:
    """Runs a policy every 10 seconds against a simulated Kafka 4.1 broker with id 1.

    A series is absent until it is given a value, and then keeps it. A series that is on request
    shows only in the round after the policy requested it.
    """

    def __init__(self, policy: Policy, interval: timedelta = timedelta(seconds=10)) -> None:
        policy.check()
        self._manifest = manifest_of(policy)
        self._fake = FakeHost(self._manifest, interval)

    def fact(self, name: str, value: str) -> Self:
        """Sets a fact of the node, such as `node.tiered` to "true"."""
        if name not in self._fake.facts:
            raise AssertionError(f"there is no fact {name!r}")
        self._fake.facts[name] = value
        return self

    def topic_setting(self, topic: str, key: str, value: object) -> Self:
        """Sets a topic's setting, by Kafka's own key. It must be collected or declared."""
        refusals.check_topic_key(key, self._manifest)
        self._fake.topics.setdefault(topic, {})[key] = str(value)
        return self

    def broker_setting(self, key: str, value: object) -> Self:
        """Sets a declared setting of the broker. Until then, it is unknown."""
        self._fake.broker_settings[key] = str(value)
        return self

    def unknown_topic_settings(self, gap: Gap = "unreadable") -> Self:
        """Forgets all topic settings. From now on, a topic that has none is unknown."""
        self._fake.topics.clear()
        self._fake.topics_gap = gap
        return self

    def throttleable(self, floor: float, /, **client: str) -> Self:
        """Lists a `client_id` or a `user` as the operator would. There are no globs here."""
        self._fake.floors.append((client, floor))
        return self

    def enforce(self) -> Self:
        """From now on, each round sees the wishes of the one before as in force."""
        self._fake.action_state = "active"
        return self

    def set(self, name: str, value: float, /, **labels: str) -> Self:
        """Holds a series at a value from the next round on. For a counter, that is its total."""
        series = self._fake.family(name).series(labels)
        series.value = value
        series.slope = 0
        return self

    def ramp(self, name: str, a_second: float, /, **labels: str) -> Self:
        """Makes a series change by this much each second, starting from its present value."""
        self._fake.family(name).series(labels).slope = a_second
        return self

    def remove(self, name: str, /, **labels: str) -> Self:
        """Removes the series of this name that have these labels."""
        self._fake.family(name).remove(labels)
        return self

    def unreadable(self, name: str) -> Self:
        """Makes all series of this name unreadable, until one of them is given a value."""
        self._fake.family(name).unreadable = True
        return self

    def partial(self, name: str, partial: bool = True, gap: Gap = "unreadable") -> Self:
        """Marks this name as partial, so there may be more series. `gap` says why."""
        family = self._fake.family(name)
        family.partial = partial
        family.cause = gap
        return self

    def event(
        self, kind: EventKind, text: str, age: timedelta = timedelta(), /, **labels: str
    ) -> Self:
        """Adds an event that happened `age` before the next round."""
        at = self._fake.now() + self._fake.interval() - age
        self._fake.happened.append((kind, Event(at, labels, text)))
        return self

    def events_gap(self, kind: EventKind, gap: Gap | None) -> Self:
        """Says why events of this kind may be missing. None ends the gap."""
        self._fake.event_gaps[kind] = gap
        return self

    def step(self) -> Outcome:
        """Runs one round."""
        self._fake.begin_round()
        evaluate(self._manifest, self._fake)
        return self._fake.end_round()

    def run(self, time: timedelta) -> Outcome:
        """Runs rounds for this long, and returns the last."""
        for _ in range(time // self._fake.interval() - 1):
            self.step()
        return self.step()
