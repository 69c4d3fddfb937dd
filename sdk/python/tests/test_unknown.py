"""What is unknown or cut ends no finding, and the bench refuses what the agent refuses."""

import math
import unittest
from collections.abc import Callable

from brokerguard_sdk import Case, Finding, Manifest, Policy, Round, Severity, Wish, minutes
from brokerguard_sdk.testing import Bench

MEMORY = "jvm.memory.used"


class Judge(Policy):
    def __init__(self, judge: Callable[[Round], None]) -> None:
        self.judge = judge

    def describe(self, policy: Manifest) -> None:
        policy.reads("depth", MEMORY)
        policy.may("shed-leaders")
        policy.rule("found", self.judge)


def by_all_settings(now: Round) -> None:
    for topic, retention in now.topic_settings("retention.ms").items():
        if retention == "-1":
            now.report(Finding("kept for ever", {"topic": topic}))


def by_each_setting(now: Round) -> None:
    for topic in "a", "b":
        if now.topic_setting(topic, "retention.ms") == "-1":
            now.report(Finding("kept for ever", {"topic": topic}))


def report_two_deepest(now: Round) -> None:
    cases = []
    for row in now.query("depth").rows():
        severity: Severity = "critical" if row.value < 0 else "warning"
        cases.append(Case(Finding(f"depth {row.value}", row.labels), severity, row.value))
    now.report_worst(2, cases)


class UnknownTest(unittest.TestCase):
    def test_unknown_settings_hold_only_the_topics_that_they_hide(self) -> None:
        for judge in by_all_settings, by_each_setting:
            bench = Bench(Judge(judge))
            bench.topic_setting("a", "retention.ms", -1).topic_setting("b", "retention.ms", -1)
            self.assertEqual(len(bench.run(minutes(1)).firing), 2)

            outcome = bench.unknown_topic_settings("forbidden").run(minutes(5))
            self.assertEqual(len(outcome.firing), 2)
            self.assertIn("retention.ms is hidden by an ACL", outcome.undecided[0][2])
            outcome = bench.topic_setting("a", "retention.ms", 1).run(minutes(5))
            self.assertEqual(len(outcome.firing), 1)

    def test_an_undecided_rule_names_the_gap(self) -> None:
        outcome = Bench(Judge(report_two_deepest)).partial("depth", gap="cut").step()
        self.assertEqual(outcome.undecided[0][2], "depth was cut to stay within a limit")

    def test_a_new_critical_displaces_a_warning_which_does_not_resolve(self) -> None:
        bench = Bench(Judge(report_two_deepest))
        bench.set("depth", 5, topic="a").set("depth", 9, topic="b").run(minutes(1))
        outcome = bench.set("depth", -1, topic="c").run(minutes(5))
        more = "1 more finding beyond the limit of 2. The worst: depth 5.0"
        stated = [finding.summary for _, finding in outcome.findings]
        self.assertEqual(stated, ["depth -1.0", "depth 9.0", more])
        self.assertEqual(len(outcome.firing), 4)

    def test_a_state_that_is_too_large_loses_only_its_largest_value(self) -> None:
        def hoard(now: Round) -> None:
            now.state["rounds"] = now.state.get("rounds", 0) + 1
            now.state["hoard"] = "x" * 300_000
            now.report(Finding(str(now.state["rounds"])))

        outcome = Bench(Judge(hoard)).run(minutes(1))
        self.assertEqual(outcome.finding("found").summary, "6")
        self.assertIn("'hoard' was forgotten", outcome.undecided[0][2])


class RefusalTest(unittest.TestCase):
    def test_the_agents_own_labels_can_be_matched(self) -> None:
        def heap(now: Round) -> None:
            for row in now.query(MEMORY).matching(**{"jvm.memory.type": "heap"}).rows():
                now.report(Finding("heap", row.labels))

        bench = Bench(Judge(heap)).set(MEMORY, 1, **{"jvm.memory.type": "heap"})
        self.assertEqual(bench.run(minutes(1)).firing, ["found"])

    def test_each_mistake_is_refused_by_name(self) -> None:
        for judge, refusal in [
            (lambda now: now.query(MEMORY).matching(type="heap").rows(), "has no label 'type'"),
            (lambda now: now.query(MEMORY).sum_by("pool").rows(), "has no label 'pool'"),
            (lambda now: now.query(MEMORY).above(math.nan).rows(), "above NaN"),
            (lambda now: now.topic_settings("retention.msec"), "does not collect"),
            (lambda now: now.report(Finding("", {"team": "a"})), "the agent's own"),
            (lambda now: now.report(Finding("", {"Client Id": "a"})), "not 'Client Id'"),
            (lambda now: now.report(Finding("", cause="Disk full")), "not 'Disk full'"),
            (lambda now: now.report(Finding("", severity="fatal")), "not 'fatal'"),
            (lambda now: now.wish(Wish.shed_leaders(math.inf)), "the value inf"),
        ]:
            with self.subTest(refusal), self.assertRaisesRegex(AssertionError, refusal):
                Bench(Judge(judge)).step()
