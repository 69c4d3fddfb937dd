use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use super::{Outcome, series::Family};
use crate::{
    Action, ActionKind, Alert, Answer, Finding, Labels, Level, Manifest, Output, Rule, Wish,
    host::Host, query::Question, seconds,
};

const STATE_LIMIT: usize = 256 << 10;

pub(super) struct Fake {
    pub now: Duration,
    pub interval: Duration,
    pub rules: Vec<Rule>,
    pub windows: Vec<(String, Labels, Option<Duration>)>,
    pub facts: BTreeMap<&'static str, String>,
    /// By topic and key.
    pub topics: BTreeMap<(String, String), String>,
    pub actions: Vec<(String, Action)>,
    pub floors: Vec<(Labels, f64)>,
    pub fired: Vec<String>,
    inputs: Vec<(String, Option<Duration>)>,
    outputs: Vec<Output>,
    kinds: Vec<ActionKind>,
    pub families: BTreeMap<String, Family>,
    /// Each with the time since which it has been left out.
    alerts: BTreeMap<(String, Labels), (Alert, Option<Duration>)>,
    state: RefCell<Vec<u8>>,
    said: RefCell<Outcome>,
}

impl Fake {
    pub(super) fn new<P>(manifest: Manifest<P>) -> Self {
        let facts = [
            ("node.id", "1"),
            ("cluster.id", "bench"),
            ("kafka.version", "4.1.1"),
            ("kafka.release", "4.1"),
            ("node.broker", "true"),
            ("node.controller", "false"),
            ("node.kraft", "true"),
            ("node.tiered", "false"),
        ];
        let names = manifest.inputs.iter().map(|(name, _)| name.clone());
        Self {
            now: seconds(1_800_000_000),
            interval: seconds(10),
            rules: manifest.rules.into_iter().map(|(rule, _)| rule).collect(),
            windows: Vec::new(),
            facts: facts.map(|(name, value)| (name, value.to_owned())).into(),
            topics: BTreeMap::new(),
            actions: Vec::new(),
            floors: Vec::new(),
            fired: Vec::new(),
            families: names.map(|name| (name, Family::default())).collect(),
            inputs: manifest.inputs,
            outputs: manifest.outputs,
            kinds: manifest.actions,
            alerts: BTreeMap::new(),
            state: RefCell::default(),
            said: RefCell::default(),
        }
    }

    pub(super) fn family(&mut self, name: &str) -> &mut Family {
        self.families.get_mut(name).unwrap_or_else(|| panic!("the policy does not read {name:?}"))
    }

    pub(super) fn rule(&self, name: &str) -> &Rule {
        self.rules.iter().find(|rule| rule.name == name).expect("only a declared rule is judged")
    }

    pub(super) fn restart(&mut self) {
        self.state.take();
        let all = self.families.values_mut().flat_map(|family| family.all.values_mut());
        all.for_each(|series| series.history.clear());
    }

    pub(super) fn begin_round(&mut self) {
        self.now += self.interval;
        let tuned = self.windows.iter().filter_map(|(.., window)| *window);
        let longest = self.rules.iter().map(|rule| rule.window).chain(tuned).max();
        for (name, family) in &mut self.families {
            let declared = self.inputs.iter().filter(|(own, _)| own == name);
            let retention = declared.filter_map(|(_, history)| history.or(longest)).max();
            family.advance(self.now, self.interval, retention.unwrap_or_default());
        }
    }

    pub(super) fn end_round(&mut self) -> Outcome {
        let (mut outcome, now) = (self.said.take(), self.now);
        let mut earlier = std::mem::take(&mut self.alerts);
        for (name, finding) in &outcome.findings {
            let key = (name.clone(), finding.labels.clone());
            assert!(!self.alerts.contains_key(&key), "two findings are both {key:?}");
            let (since, was_firing) =
                earlier.remove(&key).map_or((now, false), |(alert, _)| (alert.since, alert.firing));
            let rule = self.rule(name);
            let alert = Alert {
                labels: finding.labels.clone(),
                firing: was_firing || now - since >= rule.hold,
                since,
                severity: finding.severity.unwrap_or(rule.severity),
                cause: finding.cause.clone(),
            };
            if alert.firing && !was_firing {
                self.fired.push(name.clone());
            }
            self.alerts.insert(key, (alert, None));
        }
        earlier.retain(|key, _| !outcome.withdrawn.contains(key));
        for (key, (alert, gone_since)) in earlier {
            let mut marks = outcome.undecided.iter();
            let gone_since = gone_since.unwrap_or(now);
            if marks.any(|(rule, labels, _)| *rule == key.0 && key.1.includes(labels)) {
                self.alerts.insert(key, (alert, None));
            } else if alert.firing && now - gone_since < self.rule(&key.0).hold {
                self.alerts.insert(key, (alert, Some(gone_since)));
            }
        }
        let alerts =
            self.alerts.iter().map(|((rule, _), (alert, _))| (rule.clone(), alert.clone()));
        outcome.alerts = alerts.collect();
        outcome
    }
}

impl Host for Fake {
    fn now(&self) -> Duration {
        self.now
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    fn window(&self, rule: &str, labels: &Labels) -> Option<Duration> {
        let tuned = self.windows.iter().find(|each| each.0 == rule && labels.includes(&each.1));
        tuned.map_or(Some(self.rule(rule).window), |(.., window)| *window)
    }

    fn fact(&self, name: &str) -> Option<String> {
        self.facts.get(name).cloned()
    }

    fn topic_setting(&self, topic: &str, key: &str) -> Option<String> {
        self.topics.get(&(topic.into(), key.into())).cloned()
    }

    fn topic_settings(&self, key: &str) -> Vec<(String, String)> {
        let found = self.topics.iter().filter(|((_, own), _)| own == key);
        found.map(|((topic, _), value)| (topic.clone(), value.clone())).collect()
    }

    fn state(&self) -> Vec<u8> {
        self.state.borrow().clone()
    }

    fn answer(&self, question: &Question) -> Answer {
        let name = &question.name;
        let family = self.families.get(name);
        family.unwrap_or_else(|| panic!("{name:?} is not declared")).answer(question, self.now)
    }

    fn alerts(&self, rule: &str) -> Vec<Alert> {
        let own = self.alerts.iter().filter(|((own, _), _)| own == rule);
        own.map(|(_, (alert, _))| alert.clone()).collect()
    }

    fn throttle_floor(&self, client: &Labels) -> Option<f64> {
        self.floors.iter().find(|(listed, _)| client.includes(listed)).map(|&(_, floor)| floor)
    }

    fn actions(&self, rule: &str) -> Vec<Action> {
        self.actions.iter().filter(|(own, _)| own == rule).map(|each| each.1.clone()).collect()
    }

    fn report(&self, rule: &str, finding: Finding) {
        if self.window(rule, &finding.labels).is_some() {
            self.said.borrow_mut().findings.push((rule.into(), finding));
        }
    }

    fn wish(&self, rule: &str, wish: Wish) {
        assert!(self.kinds.contains(&wish.kind), "{:?} is not declared", wish.kind);
        assert!(wish.value.is_none_or(f64::is_finite), "{wish:?} has no finite value");
        self.said.borrow_mut().wishes.push((rule.into(), wish));
    }

    fn undecided(&self, rule: &str, labels: &Labels, reason: &str) {
        self.said.borrow_mut().undecided.push((rule.into(), labels.clone(), reason.into()));
    }

    fn withdraw(&self, rule: &str, labels: &Labels) {
        self.said.borrow_mut().withdrawn.push((rule.into(), labels.clone()));
    }

    fn emit(&self, name: &str, labels: &Labels, value: f64) {
        let output = self.outputs.iter().find(|output| output.name == name);
        let keys = &output.unwrap_or_else(|| panic!("{name:?} is not declared")).labels;
        for (key, _) in labels.iter() {
            assert!(keys.iter().any(|own| own == key), "{name} has no declared label {key:?}");
        }
        if value.is_finite() {
            self.said.borrow_mut().series.push((name.into(), labels.clone(), value));
        }
    }

    fn keep_state(&self, state: &[u8]) {
        assert!(state.len() <= STATE_LIMIT, "a state of {} bytes is too large", state.len());
        self.state.replace(state.to_vec());
    }

    fn log(&self, level: Level, message: &str) {
        self.said.borrow_mut().log.push((level, message.into()));
    }
}
