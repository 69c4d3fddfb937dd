import unittest
from datetime import timedelta
from typing import Literal

from brokerguard_sdk import Finding, Invalid, Policy, Size, Wish, human, minutes, require, seconds
from brokerguard_sdk.policy import settings_of
from brokerguard_sdk.testing import Bench


class Tunable(Policy):
    limit: Size = Size.mib(5)
    patience: timedelta = minutes(90)
    share: float = 0.5
    count: int | None = None
    side: Literal["in", "out"] = "in"
    caps: dict[str, list[Size]] = {}  # noqa: RUF012

    def check(self):
        require(self.share <= 1, "share", "must be at most 1")


class Judge(Policy):
    def __init__(self, judge):
        self.judge = judge

    def describe(self, policy):
        policy.reads("depth")
        policy.may("shed-leaders")
        policy.rule("deep", self.judge, window=minutes(1))


def report_deep(now):
    for row in now.query("depth").above(10).rows():
        now.report(Finding("deep", row.labels))


class SettingsTest(unittest.TestCase):
    def test_units_are_read_as_operators_write_them(self):
        written = {"limit": "1.5 GiB", "patience": "1h 30min", "share": 1, "caps": {"a": ["2kB"]}}
        policy = Tunable.with_settings(written)
        self.assertEqual((policy.limit, policy.patience), (Size.mib(1536), minutes(90)))
        self.assertEqual((policy.share, policy.caps), (1.0, {"a": [2000]}))

    def test_defaults_are_written_so_that_they_read_back(self):
        written = settings_of(Tunable())
        self.assertEqual((written["limit"], written["patience"]), ("5MiB", "1h 30m"))
        del written["count"]
        self.assertEqual(vars(Tunable.with_settings(written)), vars(Tunable()))

    def test_a_refusal_names_the_key(self):
        for written, refusal in [
            ({"limt": 1}, "limt: unknown field `limt`, expected `limit`"),
            ({"limit": "1,5MiB"}, "limit: not a size"),
            ({"limit": -1}, "limit: not a size"),
            ({"patience": 30}, "patience: not a duration"),
            ({"patience": "1.5h"}, "patience: not a duration"),
            ({"patience": "5 moons"}, "patience: not a duration"),
            ({"count": True}, "count: expected a whole number"),
            ({"side": "up"}, "side: use one of in, out"),
            ({"caps": {"a": [1, "x"]}}, "caps.a[1]: not a size"),
            ({"share": 2}, "share: must be at most 1"),
        ]:
            with self.subTest(written), self.assertRaises(Invalid) as caught:
                Tunable.with_settings(written)
            self.assertIn(refusal, str(caught.exception))


class RoundTest(unittest.TestCase):
    def test_a_firing_finding_survives_blindness(self):
        bench = Bench(Judge(report_deep)).set("depth", 20)
        self.assertEqual(bench.run(seconds(30)).firing, [])
        self.assertEqual(bench.step().firing, ["deep"])
        blind = bench.unreadable("depth").run(minutes(10))
        self.assertEqual((blind.firing, blind.is_undecided("deep")), (["deep"], True))
        self.assertEqual(bench.set("depth", 0).run(minutes(1)).firing, [])

    def test_a_withdrawn_finding_ends_without_its_hold(self):
        def until_gone(now):
            report_deep(now)
            now.withdraw({})

        bench = Bench(Judge(until_gone)).set("depth", 20)
        self.assertEqual(bench.run(minutes(1)).firing, ["deep"])
        self.assertEqual(bench.set("depth", 0).step().firing, [])

    def test_catching_every_exception_does_not_make_blind_healthy(self):
        def careless(now):
            try:
                report_deep(now)
            except Exception:  # noqa: BLE001
                return

        self.assertTrue(Bench(Judge(careless)).unreadable("depth").step().is_undecided("deep"))

    def test_of_a_partial_answer_only_what_was_seen_resolves(self):
        bench = Bench(Judge(report_deep)).set("depth", 20, topic="a").set("depth", 20, topic="b")
        self.assertEqual(bench.run(minutes(1)).firing, ["deep", "deep"])
        bench.set("depth", 0, topic="a").remove("depth", topic="b").partial("depth")
        outcome = bench.run(minutes(1))
        self.assertEqual(outcome.firing, ["deep"])
        self.assertIn({"topic": "b"}, [labels for _, labels, _ in outcome.undecided])

    def test_each_reduction_covers_the_window(self):
        seen = []

        def reduce(now):
            it = now.query("depth").whole_window()
            queries = it, it.increase(), it.rate(), it.trend(), it.min(), it.max(), it.mean()
            seen.append([round(query.value()) for query in queries])

        Bench(Judge(reduce)).ramp("depth", 2).run(seconds(80))
        self.assertEqual(seen, [[140, 120, 2, 2, 20, 140, 80], [160, 120, 2, 2, 40, 160, 100]])

    def test_no_more_history_is_kept_than_was_declared(self):
        spans = []

        def look_back(now):
            spans.extend(row.span for row in now.query("depth").over(minutes(9)).rows())

        Bench(Judge(look_back)).set("depth", 1).run(minutes(5))
        self.assertEqual(max(spans), minutes(1))

    def test_two_findings_with_one_identity_are_refused(self):
        def twice(now):
            now.report(Finding("one"))
            now.report(Finding("another"))

        with self.assertRaisesRegex(AssertionError, "two findings"):
            Bench(Judge(twice)).step()

    def test_state_lasts_from_round_to_round(self):
        def count(now):
            now.state["rounds"] = now.state.get("rounds", 0) + 1
            now.wish(Wish.shed_leaders(now.state["rounds"]))

        self.assertEqual(Bench(Judge(count)).run(seconds(30)).wishes[0][1].value, 3)

    def test_what_was_not_declared_is_refused(self):
        for judge in [
            lambda now: now.query("width").rows(),
            lambda now: now.wish(Wish.meter_clients()),
            lambda now: now.emit("acme.width", 1),
        ]:
            with self.assertRaisesRegex(AssertionError, "did not declare"):
                Bench(Judge(judge)).step()

    def test_numbers_read_well(self):
        shown = human.size(1_600_000), human.percent(0.073), human.duration(seconds(7_530))
        self.assertEqual((*shown, human.number(12_000)), ("1.5 MiB", "7.3%", "2h 5m", "12,000"))
        times = [human.duration(seconds(it)) for it in (0, 0.25, 1.5, 60, 3_659, 90_000)]
        self.assertEqual(times, ["0s", "250ms", "1s", "1m", "1h", "1d 1h"])
