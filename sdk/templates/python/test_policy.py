import unittest

from brokerguard_sdk import Size, minutes
from brokerguard_sdk.testing import Bench
from policy import HotTopics


class HotTopicsTest(unittest.TestCase):
    def test_only_a_topic_above_the_limit_is_reported(self):
        bench = Bench(HotTopics())
        bench.ramp("kafka.topic.io", Size.mib(80), topic="orders", direction="in")
        bench.ramp("kafka.topic.io", Size.mib(1), topic="audit", direction="in")

        outcome = bench.run(minutes(5))
        self.assertEqual(outcome.firing, ["hot-topic"])
        self.assertEqual(outcome.finding("hot-topic").summary, "orders takes 80 MiB/s")
