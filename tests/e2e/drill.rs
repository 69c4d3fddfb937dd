//! The drill: three real brokers, an agent beside each, and a real Alertmanager on the shipped config.

use brokerguard_lab::*;
use serde_json::Value;

const PAGER: &str = "/platform-pager";
const PAYMENTS: &str = "/payments";
const BROKERS: [u32; 3] = [1, 2, 3];
/// Its agent has JMX alone, once consumer lag is no longer needed.
const JMX_ALONE: u32 = 2;

struct Fleet {
    cluster: Cluster,
    manager: Alertmanager,
    agents: [Agent; 3],
}

#[test]
fn the_right_team_is_paged_once_and_maintenance_pages_nobody() {
    let manager = Alertmanager::running(Security::Plain);
    let cluster = Cluster::builder(KAFKA_4_1)
        .roles(&[Role::Broker, Role::Broker, Role::Broker, Role::Controller])
        .set("auto.leader.rebalance.enable", false)
        .start();
    let spread = Topic::new("payments.eu").assignment(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    cluster.driver().create_topic(spread.set("min.insync.replicas", 2));
    let agents = BROKERS.map(|id| Agent::beside(cluster.node(id), &config(&manager)));
    let fleet = Fleet { cluster, manager, agents };

    fleet.only_the_payments_team_hears_of_its_stalled_consumer();
    let jmx = fleet.cluster.node(JMX_ALONE).jmx.toml();
    fleet.agent(JMX_ALONE).configure(&(config(&fleet.manager) + &jmx));
    fleet.a_stopped_broker_is_one_page();
    fleet.a_roll_under_maintenance_pages_nobody();
    fleet.a_second_broker_that_dies_meanwhile_pages();
}

/// The policies that are off would judge the machine that the test runs on.
fn config(manager: &Alertmanager) -> String {
    let urls = format!("alertmanager_urls = [{:?}]", manager.url());
    format!(
        "[[route]]\ntopic = 'payments.*'\nteam = 'payments'\n{urls}\n\
         [[route]]\nteam = 'platform'\n{urls}\n\
         [policy.replica-health]\nhold = '3s'\n\
         [policy.consumer-lag]\nwindow = '10s'\nhold = '2s'\nsettings.min_delay = '2s'\n\
         rule.lag-growing.enabled = false\n\
         [policy.capacity]\nmode = 'off'\n\
         [policy.saturation]\nmode = 'off'\n"
    )
}

impl Fleet {
    fn only_the_payments_team_hears_of_its_stalled_consumer(&self) {
        let driver = self.cluster.driver();
        let producer = driver.start_producer(Producer::to("payments.eu").size(10));
        let consumer = driver.start_consumer(Consumer::new("billing", "payments.eu"));
        wait_until("a few commits", || consumer.records(), |&records| records > 100);
        consumer.pause();
        let labels = &self.manager.sink.wait_for(PAYMENTS, 1)[0].body["commonLabels"];
        assert!(
            labels["alertname"] == "consumer-stalled" && labels["group"] == "billing",
            "{labels}"
        );
        self.send_sentinel();
        assert_eq!((self.heard(PAGER), self.heard("/platform-tickets")), (vec![], vec![]));

        producer.stop();
        consumer.resume();
        wait_until("the all-clear", || self.heard(PAYMENTS), |all| all.len() == 2);
        assert_eq!(self.heard(PAYMENTS), ["firing consumer-stalled", "resolved consumer-stalled"]);
    }

    fn a_stopped_broker_is_one_page(&self) {
        self.cluster.node(3).stop();
        self.manager.wait_for_alert(&[("rule", "broker-down"), ("node", "3"), ("broker", "3")]);
        self.wait_for_survivors(3);
        self.send_sentinel();
        assert_eq!(self.heard(PAGER), ["firing broker-away 3"]);

        self.bring_back(3);
        self.wait_until_quiet();
        self.send_sentinel();
        assert_eq!(self.heard(PAGER), ["firing broker-away 3", "resolved broker-away 3"]);
    }

    /// Each maintenance ends, and the next begins, before the findings of the last have.
    fn a_roll_under_maintenance_pages_nobody(&self) {
        let heard = || [PAGER, PAYMENTS].map(|path| self.heard(path));
        let before = heard();
        for id in BROKERS {
            self.command(id, &["maintenance", "start", "--for", "30m"]);
            self.cluster.node(id).stop();
            assert!(self.agent(id).wait_for_firing("broker-down").muted);
            self.wait_for_survivors(id);
            for alert in self.absences() {
                assert!(alert["status"]["silencedBy"][0].is_string(), "{alert}");
            }
            self.bring_back(id);
            self.command(id, &["maintenance", "end", "--grace", "10m"]);
        }
        self.wait_until_quiet();
        for id in BROKERS {
            self.command(id, &["maintenance", "end", "--grace", "0s"]);
        }
        assert_eq!(self.manager.silences(), Vec::<Value>::new());
        self.send_sentinel();
        assert_eq!(heard(), before);
    }

    fn a_second_broker_that_dies_meanwhile_pages(&self) {
        let before = self.heard(PAGER).len();
        self.command(3, &["maintenance", "start", "--for", "30m"]);
        self.cluster.node(3).stop();
        self.cluster.node(2).kill();
        let pages = || self.heard(PAGER).split_off(before);
        for page in ["firing broker-away 2", "firing under-min-isr"] {
            wait_until(page, pages, |all| all.iter().any(|each| each == page));
        }
        // This is how an agent with JMX alone would know.
        self.agent(1).wait_for_value("kafka.replica.missing.max", &[], |most| most == 2.0);
        self.send_sentinel();
        assert!(!pages().iter().any(|each| each.ends_with(" 3")), "{:?}", pages());
        assert_eq!(self.heard(PAYMENTS).len(), 2);
    }

    fn agent(&self, id: u32) -> &Agent {
        &self.agents[id as usize - 1]
    }

    #[track_caller]
    fn command(&self, id: u32, arguments: &[&str]) {
        let output = self.agent(id).run(arguments);
        assert!(output.status.success(), "{output:?}");
    }

    fn wait_for_survivors(&self, away: u32) {
        for id in BROKERS.into_iter().filter(|&id| id != away) {
            let (node, broker) = (id.to_string(), away.to_string());
            let labels = [("rule", "under-replicated"), ("node", &node), ("broker", &broker)];
            self.manager.wait_for_alert(&labels[..if id == JMX_ALONE { 2 } else { 3 }]);
        }
    }

    /// With the partition that it led, so that it has something to report in its turn.
    fn bring_back(&self, id: u32) {
        let driver = self.cluster.driver();
        self.cluster.node(id).start();
        for agent in &self.agents {
            agent.wait_for_value("kafka.partition.under_replicated", &[], |count| count == 0.0);
        }
        driver.elect_preferred("payments.eu", id - 1);
    }

    fn absences(&self) -> Vec<Value> {
        let mut all = self.manager.alerts();
        all.retain(|alert| alert["labels"]["absence"].is_string());
        all
    }

    fn wait_until_quiet(&self) {
        wait_until("every report and page to end", || self.absences(), Vec::is_empty);
    }

    /// Whatever Alertmanager had to say when the sentinel was sent has arrived before it does.
    fn send_sentinel(&self) {
        let sentinels =
            |path| self.manager.sink.taken(path).iter().filter(|it| is_sentinel(it)).count();
        let before = [PAGER, PAYMENTS].map(|path| (path, sentinels(path)));
        self.command(1, &["alerts", "test"]);
        for (path, count) in before {
            wait_for("the sentinel", || sentinels(path) > count);
        }
    }

    /// The status, the name and the broker of each notification that is no drill.
    fn heard(&self, path: &str) -> Vec<String> {
        let outline = |Received { body, .. }: &Received| {
            let alert = &body["alerts"][0]["labels"];
            let is_away = alert["absence"].is_string().then_some("broker-away");
            let words = [
                body["status"].as_str(),
                is_away.or(alert["alertname"].as_str()),
                alert["broker"].as_str(),
            ];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        let all = self.manager.sink.taken(path);
        all.iter().filter(|it| it.body["groupLabels"]["drill"].is_null()).map(outline).collect()
    }
}

fn is_sentinel(Received { body, .. }: &Received) -> bool {
    body["status"] == "firing" && body["groupLabels"]["drill"].is_string()
}
