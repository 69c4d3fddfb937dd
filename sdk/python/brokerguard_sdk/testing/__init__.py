"""A fake host on simulated time, for plain `unittest` or `pytest`.

`brokerguard plugin test` runs the compiled plugin on the real host.
"""

from datetime import timedelta
from typing import Self

from ..manifest import Manifest, evaluate
from ..policy import Policy
from .fake import Fake, Outcome

__all__ = ["Bench", "Outcome"]


class Bench:
    """A policy beside a simulated Kafka 4.1 broker with id 1, judged every 10 seconds.

    A series is absent until it is given a value, and then keeps it.
    """

    def __init__(self, policy: Policy, interval: timedelta = timedelta(seconds=10)) -> None:
        policy.check()
        self._manifest = Manifest()
        policy.describe(self._manifest)
        self._fake = Fake(self._manifest, interval)

    def fact(self, name: str, value: str) -> Self:
        """Sets a fact of the node, such as `node.tiered` to "true"."""
        if name not in self._fake.facts:
            raise AssertionError(f"there is no fact {name!r}")
        self._fake.facts[name] = value
        return self

    def topic_setting(self, topic: str, key: str, value: object) -> Self:
        self._fake.topics.setdefault(key, {})[topic] = str(value)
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
        series.value, series.slope = value, 0
        return self

    def ramp(self, name: str, a_second: float, /, **labels: str) -> Self:
        """Has a series move on from its value by this much a second."""
        self._fake.family(name).series(labels).slope = a_second
        return self

    def remove(self, name: str, /, **labels: str) -> Self:
        """Ends the series of this name that have these labels."""
        self._fake.family(name).remove(labels)
        return self

    def unreadable(self, name: str) -> Self:
        """No series of this name can be read, until one is next given a value."""
        self._fake.family(name).unreadable = True
        return self

    def partial(self, name: str, partial: bool = True) -> Self:
        """Series of this name may exist beyond those that have a value."""
        self._fake.family(name).partial = partial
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
