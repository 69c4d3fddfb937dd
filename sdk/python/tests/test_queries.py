"""Patterns, `below`, ratios, and what a policy declares for itself."""

import unittest
from collections.abc import Callable

from brokerguard_sdk import Finding, Manifest, Policy, Round, Row, minutes
from brokerguard_sdk.testing import Bench


class Asker(Policy):
    def __init__(self, ask: Callable[[Round], list[Row]]) -> None:
        self.ask = ask

    def describe(self, policy: Manifest) -> None:
        policy.reads("failed")
        policy.bean("all", "acme:type=Calls,topic=*", "Count", labels={"topic": "{topic}"})
        policy.reads_broker_settings("num.io.threads")
        policy.rule("found", self.judge)

    def judge(self, now: Round) -> None:
        for row in self.ask(now):
            now.report(Finding(f"{row.labels.get('topic', '')}={row.value:g}", row.labels))


def bench_of(ask):
    bench = Bench(Asker(ask)).set("failed", 5, topic="orders")
    for topic, value in ("__offsets", 1), ("idle", 0), ("orders", 10), ("orders[eu]", 20):
        bench.set("all", value, topic=topic)
    return bench


def found(bench):
    return " ".join(finding.summary for _, finding in bench.step().findings)


class Queries(unittest.TestCase):
    def test_conditions_and_thresholds_narrow_the_rows(self):
        for narrow, expected in [
            (lambda it: it.like(topic="orders[e?]"), "orders[eu]=20"),
            (lambda it: it.unlike(topic="__*").not_matching(topic="idle").below(20), "orders=10"),
        ]:
            bench = bench_of(lambda now, narrow=narrow: narrow(now.query("all")).rows())
            self.assertEqual(found(bench), expected)

    def test_a_sum_that_lacks_a_part_is_never_below_and_ends_nothing(self):
        bench = bench_of(lambda now: now.query("all").sum_by().below(50).rows())
        bench.run(minutes(1))
        outcome = bench.partial("all").run(minutes(5))
        self.assertEqual((outcome.findings, outcome.firing), ([], ["found"]))

    def test_a_missing_dividend_is_0_only_if_it_is_certainly_absent(self):
        bench = bench_of(lambda now: now.query("failed").divided_by(now.query("all")).rows())
        self.assertEqual(found(bench), "__offsets=0 orders=0.5 orders[eu]=0")
        self.assertEqual(found(bench.partial("failed")), "orders=0.5")

    def test_a_broker_setting_is_unknown_until_it_is_read(self):
        def few_threads(now):
            return now.query("all").above(int(now.broker_setting("num.io.threads"))).rows()

        bench = bench_of(few_threads)
        self.assertTrue(bench.step().is_undecided("found"))
        self.assertEqual(found(bench.broker_setting("num.io.threads", 15)), "orders[eu]=20")
