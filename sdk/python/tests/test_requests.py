"""A series that is on request shows only where it was requested, and waiting is not blindness."""

import unittest

from brokerguard_sdk import Finding, Manifest, Policy, Round, minutes
from brokerguard_sdk.testing import Bench

AGE = "kafka.partition.oldest.age"


class Suspicious(Policy):
    """It requests the age of each topic that has lag, and reports the old ones."""

    queries_all: bool = False

    def describe(self, policy: Manifest) -> None:
        policy.reads("lag", AGE)
        policy.rule("old", self.old)

    def old(self, now: Round) -> None:
        asked = [row.labels for row in now.query("lag").above(0).top(100).rows()]
        for labels in asked:
            now.request(AGE, labels)
        for labels in [{}] if self.queries_all else asked:
            for row in now.query(AGE).matching(**labels).above(100).rows():
                now.report(Finding("old", row.labels))


def two_old_topics(queries_all: bool) -> Bench:
    bench = Bench(Suspicious(queries_all=queries_all))
    return bench.set(AGE, 500, topic="a").set(AGE, 500, topic="b")


class RequestsTest(unittest.TestCase):
    def test_detail_shows_from_the_round_after_its_request_and_for_its_labels_alone(self) -> None:
        for queries_all in False, True:
            bench = two_old_topics(queries_all)
            self.assertTrue(bench.run(minutes(1)).is_quiet())

            asking = bench.set("lag", 1, topic="a").step()
            self.assertEqual(asking.requested(AGE), [{"topic": "a"}])
            self.assertTrue(asking.is_quiet())

            answered = bench.step()
            self.assertEqual(answered.finding("old").labels, {"topic": "a"})
            self.assertFalse(answered.is_undecided("old"))

    def test_a_finding_resolves_if_the_answer_is_that_there_is_none(self) -> None:
        bench = two_old_topics(False).set("lag", 1, topic="a")
        self.assertEqual(bench.run(minutes(1)).firing, ["old"])
        self.assertEqual(bench.remove(AGE, topic="a").run(minutes(1)).firing, [])

    def test_a_finding_stays_while_its_detail_is_not_requested(self) -> None:
        bench = two_old_topics(True).set("lag", 1, topic="a")
        bench.run(minutes(1))
        outcome = bench.remove("lag").run(minutes(5))
        self.assertEqual((outcome.findings, outcome.firing), ([], ["old"]))

    def test_a_request_that_fails_leaves_the_rule_undecided(self) -> None:
        bench = Bench(Suspicious()).partial(AGE, gap="forbidden")
        self.assertTrue(bench.step().is_quiet())
        outcome = bench.set("lag", 1, topic="a").run(minutes(1))
        self.assertEqual(outcome.undecided, [("old", {}, f"{AGE} is hidden by an ACL")])

    def test_the_first_requests_survive_the_limit(self) -> None:
        bench = Bench(Suspicious())
        for number in range(1, 22):
            bench.set("lag", number, topic=str(number)).set(AGE, 500, topic=str(number))
        outcome = bench.run(minutes(1))
        self.assertEqual(len(outcome.findings), 20)
        self.assertEqual(outcome.undecided, [("old", {}, f"{AGE} was cut to stay within a limit")])

    def test_a_request_with_a_label_that_the_series_lacks_is_refused(self) -> None:
        bench = Bench(Suspicious(queries_all=True)).set("lag", 1, group="g")
        self.assertRaisesRegex(AssertionError, "has no label 'group'", bench.step)
