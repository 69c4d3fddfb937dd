"""Uses every host call that the template does not."""

import time
from datetime import timedelta

from brokerguard_sdk import Finding, Policy, Wish, minutes, seconds


class Survey(Policy):
    survey: bool = False
    stumble: str = ""
    recent: timedelta = minutes(1)

    def describe(self, policy):
        super().describe(policy)
        if self.survey:
            policy.reads("kafka.log.size", history=minutes(2))
            policy.emits("acme.rounds", labels=["node"], help="Rounds so far")
            policy.may("resize-pool")
            policy.rule("large", self.large, severity="info", hold=seconds(20))
            self.declare_extras(policy)

    def large(self, now):
        if self.stumble == "clock":
            time.time()
        elif self.stumble:
            __import__(self.stumble)
        now.state["rounds"] = now.state.get("rounds", 0) + 1
        now.emit("acme.rounds", now.state["rounds"], {"node": now.node.id})
        print("printing is no trap")
        for row in now.query("kafka.log.size").over(self.recent).points().top(1).rows():
            facts = [
                len(row.points),
                (now.at - row.points[0][0]) // now.interval,
                now.node.release,
                now.topic_setting(row.labels["topic"], "retention.ms"),
                list(now.topic_settings("retention.ms")),
                now.is_firing(row.labels),
                [action.value for action in now.actions()],
                [now.throttle_floor({"user": user}) for user in ("etl", "shop")],
            ]
            now.report(Finding(str(facts), row.labels, cause="largest", severity="critical"))
            now.wish(Wish.resize_pool("copier", 4).because("a large log"))

    def declare_extras(self, policy):
        policy.bean("acme.calls", "acme:type=Calls,*", "Value", labels={"kind": "{kind}"})
        policy.reads_broker_settings("num.io.threads")
        policy.rule("few", self.few, hold=seconds(0), keep_firing=seconds(0))

    def few(self, now):
        calls = now.query("acme.calls").like(kind="r*").unlike(kind="*x").not_matching(kind="run")
        for row in calls.below(int(now.broker_setting("num.io.threads"))).rows():
            now.report(Finding(row.labels["kind"]))
