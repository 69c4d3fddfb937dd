import unittest

from brokerguard_sdk import Finding, Policy, Throttle, hours, minutes
from brokerguard_sdk.testing import Bench

MB = 1_000_000
DIR = {"log_dir": "/data"}


class Told(Policy):
    def describe(self, policy):
        Throttle().describe(policy)
        policy.rule("told", self.judge, window=minutes(15))

    def judge(self, now):
        if vain := Throttle().steer(now, self.outlook, "Told to", at_most=self.bearable):
            now.report(Finding(vain))


class Guard(Policy):
    def describe(self, policy):
        Throttle().describe_for_disks(policy)
        policy.rule("guard", self.judge, window=minutes(15))

    def judge(self, now):
        Throttle(horizon=hours(1)).guard_disk(now, self.outlook, self.log_dir)


class Broker:
    """Producers whose names begin with batch are listed, and all obey their quotas."""

    def __init__(self, policy=Told, **demands):
        self.policy, self.demands, self.wishes = policy(), demands, {}
        self.each_round = lambda _intake: None
        self.bench = Bench(self.policy).enforce()
        for name in demands:
            if name.startswith("batch"):
                self.bench.throttleable(MB, client_id=name)

    def run(self, outlook, bearable, count):
        self.policy.outlook, self.policy.bearable = outlook, bearable and bearable * MB
        for _ in range(count * 6):
            rates = {name: min(it, self.wishes.get(name, it)) for name, it in self.demands.items()}
            self.bench.ramp("kafka.network.io", sum(rates.values()) * MB, direction="in")
            self.each_round(sum(rates.values()))
            for name, rate in rates.items() if self.wishes else ():
                self.bench.set("kafka.client.byte_rate", rate * MB, client_id=name, direction="in")
            outcome = self.bench.step()
            self.wishes = {
                wish.target.get("client_id", wish.kind): round((wish.value or 0) / MB)
                for _, wish in outcome.wishes
            }
        return outcome


class ThrottleTest(unittest.TestCase):
    def test_heavy_producers_share_the_remaining_rate_until_the_danger_has_passed(self):
        broker = Broker(batch_a=100, batch_b=60, batch_light=8, shop=30)
        held = {"meter-clients": 0, "batch_a": 30, "batch_b": 30}
        for outlook, bearable in ("danger", 98), ("unclear", 98), ("unclear", None):
            broker.run(outlook, bearable, 60)
            self.assertEqual(broker.wishes, held)
        broker.run("unclear", 130, 2)
        self.assertEqual(broker.wishes, held)
        broker.run("passed", None, 14)
        self.assertEqual(broker.wishes["batch_a"], 200)
        self.assertTrue(broker.run("passed", None, 15).is_quiet())

    def test_the_meter_is_wished_for_where_a_quota_on_a_user_hides_the_client_ids(self):
        broker = Broker(batch=90, shop=10)
        by_user = {"user": "ANONYMOUS", "direction": "in"}
        broker.bench.set("kafka.client.byte_rate", 100 * MB, **by_user)
        broker.run("unclear", None, 10)

        def follow_the_meter(_intake):
            if broker.wishes:
                broker.bench.set("kafka.client.byte_rate", 0, **by_user)

        broker.each_round = follow_the_meter
        broker.run("danger", 50, 2)
        self.assertEqual(broker.wishes, {"meter-clients": 0, "batch": 40})

    def test_rows_that_outlast_the_last_quota_are_no_metering(self):
        broker = Broker(batch=100, shop=30)
        for rate in 100 * MB, 0:
            broker.bench.set("kafka.client.byte_rate", rate, client_id="batch", direction="in")
            broker.run("unclear", 90, 6)
        broker.run("danger", 90, 1)
        self.assertEqual(broker.wishes, {"meter-clients": 0, "batch": 60})

    def test_the_allowed_rate_makes_a_disk_last_the_horizon(self):
        broker = Broker(Guard, batch=100, shop=5)
        broker.bench.set("kafka.log_dir.capacity", 1e6 * MB, **DIR)
        broker.bench.set("kafka.log_dir.usable", 122_000 * MB, **DIR)
        broker.each_round = lambda intake: broker.bench.ramp(
            "kafka.log_dir.usable", (25 - intake) * MB, **DIR
        )
        broker.policy.log_dir = DIR
        broker.run("danger", None, 2)
        # 25 leave, 72,000 above the reserve allow under 20 more, and the shop takes 5.
        self.assertIn(broker.wishes["batch"], range(36, 41))
        broker.policy.log_dir = None
        broker.run("unclear", None, 300)
        self.assertEqual(broker.wishes, {"meter-clients": 0, "batch": 20})

        blind = broker.bench.unreadable("kafka.log_dir.usable").step()
        self.assertEqual((blind.wishes, len(blind.undecided)), ([], 1))

    def test_a_small_disk_is_not_held_to_the_reserve_of_a_large_one(self):
        broker = Broker(Guard, batch=100)
        broker.each_round = lambda intake: broker.bench.ramp(
            "kafka.log_dir.usable", -intake * MB, **broker.policy.log_dir
        )
        for name, size, free in ("/large", 1e13, 6e11), ("/small", 1e12, 9e10):
            broker.policy.log_dir = {"log_dir": name}
            broker.bench.set("kafka.log_dir.capacity", size, log_dir=name)
            broker.bench.set("kafka.log_dir.usable", free, log_dir=name)
            broker.run("danger", None, 10)
        # It has about 35 GB above its own reserve, for an hour.
        self.assertIn(broker.wishes["batch"], range(8, 12))

    def test_it_says_when_it_would_be_in_vain(self):
        unlisted = Broker(batch=5, shop=100)
        self.assertIn("The heaviest: shop", unlisted.run("danger", 10, 5).finding("told").summary)
        self.assertEqual(unlisted.wishes, {"meter-clients": 0})

        follower = Broker(batch=100)
        follower.bench.ramp("kafka.replication.io", 900 * MB, direction="in")
        self.assertIn("mostly follows", follower.run("danger", 10, 5).finding("told").summary)
        self.assertEqual(follower.wishes, {})
