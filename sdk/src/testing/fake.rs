use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use super::{
    Outcome, refusals,
    series::{Coverage, Family, Requests},
};
use crate::{
    Action, ActionKind, Alert, Answer, Event, EventKind, Finding, Gap, Labels, Level, Manifest,
    Output, Rule, Severity, Wish,
    host::{Host, Reduce},
    query::QuerySpec,
    seconds,
};

const ROLES: [&str; 3] = ["node.broker", "node.controller", "node.tiered"];

#[derive(Clone, Default)]
pub(super) struct FakeHost {
    pub now: Duration,
    pub interval: Duration,
    pub rules: Vec<Rule>,
    pub windows: Vec<(String, Labels, Option<Duration>)>,
    pub severities: Vec<(String, Labels, Severity)>,
    pub facts: BTreeMap<&'static str, String>,
    /// By topic and key.
    pub topics: BTreeMap<(String, String), String>,
    /// Why there may be more topics than those.
    pub topics_gap: Option<Gap>,
    /// The declared keys, and their values. A key without one is unknown.
    pub broker_settings: BTreeMap<String, Option<String>>,
    pub topic_keys: Vec<String>,
    /// They are sorted by time.
    pub events: Vec<(EventKind, Event)>,
    pub event_gaps: BTreeMap<EventKind, Gap>,
    /// The reason why no event of any kind is known.
    pub events_hidden: Option<Gap>,
    pub actions: Vec<(String, Action)>,
    pub floors: Vec<(Labels, f64)>,
    pub fired: Vec<String>,
    inputs: Vec<(String, Option<Duration>)>,
    outputs: Vec<Output>,
    kinds: Vec<ActionKind>,
    pub families: BTreeMap<String, Family>,
    /// Each alert has the time since which the policy has not reported it.
    alerts: BTreeMap<(String, Labels), (Alert, Option<Duration>)>,
    state: RefCell<Vec<u8>>,
    output: RefCell<Outcome>,
    asked_for_unknown_role: Cell<bool>,
}

impl FakeHost {
    pub(super) fn new<P>(mut manifest: Manifest<P>) -> Self {
        let detailed = manifest.detailed_inputs.iter();
        manifest.inputs.extend(detailed.map(|(name, history)| (name.clone(), Some(*history))));
        manifest.inputs.extend(manifest.beans.iter().map(|bean| (bean.series.clone(), None)));
        refusals::manifest(&manifest);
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
        let families = manifest.inputs.iter().map(|(name, _)| {
            let requests = refusals::is_on_request(name).then(Requests::default);
            (name.clone(), Family { requests, ..Family::default() })
        });
        Self {
            now: seconds(1_800_000_000),
            interval: seconds(10),
            rules: manifest.rules.into_iter().map(|(rule, _)| rule).collect(),
            facts: facts.map(|(name, value)| (name, value.to_owned())).into(),
            families: families.collect(),
            broker_settings: manifest.broker_keys.into_iter().map(|key| (key, None)).collect(),
            topic_keys: manifest.topic_keys,
            inputs: manifest.inputs,
            outputs: manifest.outputs,
            kinds: manifest.actions,
            ..Self::default()
        }
    }

    pub(super) fn family(&mut self, name: &str) -> &mut Family {
        self.families.get_mut(name).unwrap_or_else(|| panic!("the policy does not read {name:?}"))
    }

    pub(super) fn rule(&self, name: &str) -> &Rule {
        self.rules.iter().find(|rule| rule.name == name).expect("only a declared rule is judged")
    }

    fn declared(&self, name: &str) -> &Family {
        self.families.get(name).unwrap_or_else(|| panic!("{name:?} is not declared"))
    }

    /// The rule and labels of each finding that is firing.
    pub(super) fn firing(&self) -> impl Iterator<Item = &(String, Labels)> {
        self.alerts.iter().filter(|(_, (alert, _))| alert.firing).map(|(key, _)| key)
    }

    pub(super) fn restart(&mut self) {
        self.state.take();
        self.grant_requests(&Outcome::default());
        for series in self.families.values_mut().flat_map(|family| family.all.values_mut()) {
            series.history.clear();
        }
        for family in self.families.values_mut() {
            family.read_at.clear();
        }
    }

    fn grant_requests(&mut self, outcome: &Outcome) {
        for (name, family) in &mut self.families {
            if let Some(requests) = &mut family.requests {
                *requests = Requests::new(outcome.requested(name));
            }
        }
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
        let (mut outcome, now) = (self.output.take(), self.now);
        self.grant_requests(&outcome);
        if self.asked_for_unknown_role.take() {
            let reason = "the node is not yet identified";
            let alerts = self.alerts.keys().cloned();
            let actions = self.actions.iter().map(|(rule, it)| (rule.clone(), it.target.clone()));
            let open = alerts.chain(actions).map(|(rule, labels)| (rule, labels, reason.into()));
            outcome.undecided.extend(open);
        }
        let mut earlier = std::mem::take(&mut self.alerts);
        for (name, finding) in &outcome.findings {
            let key = (name.clone(), finding.labels.clone());
            assert!(!self.alerts.contains_key(&key), "two findings are both {key:?}");
            let (since, was_firing) =
                earlier.remove(&key).map_or((now, false), |(alert, _)| (alert.since, alert.firing));
            let rule = self.rule(name);
            let fixed = self.fixed_severity(name, &finding.labels);
            let alert = Alert {
                labels: finding.labels.clone(),
                firing: was_firing || finding.skips_hold || now - since >= rule.hold,
                since,
                severity: fixed.or(finding.severity).unwrap_or(rule.severity),
                cause: finding.cause.clone(),
            };
            if alert.firing && !was_firing {
                self.fired.push(name.clone());
            }
            self.alerts.insert(key, (alert, None));
        }
        earlier.retain(|key, _| !outcome.withdrawn.contains(key));
        for (key, (alert, gone_since)) in earlier {
            let gone_since = gone_since.unwrap_or(now);
            let rule = self.rule(&key.0);
            if outcome.leaves_undecided(&key.0, &key.1) {
                self.alerts.insert(key, (alert, None));
            } else if alert.firing && now - gone_since < rule.keep_firing.unwrap_or(rule.hold) {
                self.alerts.insert(key, (alert, Some(gone_since)));
            }
        }
        let alerts =
            self.alerts.iter().map(|((rule, _), (alert, _))| (rule.clone(), alert.clone()));
        outcome.alerts = alerts.collect();
        outcome
    }
}

impl Host for FakeHost {
    fn now(&self) -> Duration {
        self.now
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    fn window(&self, rule: &str, labels: &Labels) -> Option<Duration> {
        refusals::labels(labels);
        let tuned = self.windows.iter().find(|each| each.0 == rule && labels.includes(&each.1));
        tuned.map_or(Some(self.rule(rule).window), |(.., window)| *window)
    }

    fn fixed_severity(&self, rule: &str, labels: &Labels) -> Option<Severity> {
        refusals::labels(labels);
        let tuned = self.severities.iter().find(|each| each.0 == rule && labels.includes(&each.1));
        tuned.map(|(.., severity)| *severity)
    }

    fn fact(&self, name: &str) -> Option<String> {
        let fact = self.facts.get(name).cloned();
        if fact.is_none() && ROLES.contains(&name) {
            self.asked_for_unknown_role.set(true);
        }
        fact
    }

    fn topic_setting(&self, topic: &str, key: &str) -> Result<Option<String>, Gap> {
        refusals::topic_key(key, &self.topic_keys);
        let next = self.topics.range((topic.to_owned(), String::new())..).next();
        let is_known = next.is_some_and(|((own, _), _)| own == topic);
        match self.topics_gap {
            Some(gap) if !is_known => Err(gap),
            _ => Ok(self.topics.get(&(topic.into(), key.into())).cloned()),
        }
    }

    fn topic_settings(&self, key: &str) -> (Vec<(String, String)>, Option<Gap>) {
        refusals::topic_key(key, &self.topic_keys);
        let found = self.topics.iter().filter(|((_, own), _)| own == key);
        let values = found.map(|((topic, _), value)| (topic.clone(), value.clone()));
        (values.collect(), self.topics_gap)
    }

    fn broker_setting(&self, key: &str) -> Result<Option<String>, Gap> {
        let value = self.broker_settings.get(key);
        let value = value.unwrap_or_else(|| panic!("the broker setting {key:?} is not declared"));
        value.clone().map(Some).ok_or(Gap::Unreadable)
    }

    fn watched(&self, series: &str, window: Duration) -> Duration {
        let family = self.declared(series);
        // A partial round counts only while the answers still say that they are partial.
        let counts = |read: Coverage| read != Coverage::Partial || read == family.coverage;
        let rounds =
            family.read_at.iter().filter(|&&(at, read)| at + window > self.now && counts(read));
        window.min(self.interval * rounds.count() as u32)
    }

    fn gap(&self, series: &str) -> Option<Gap> {
        self.declared(series).gap()
    }

    fn events(&self, kind: EventKind, window: Duration) -> (Vec<Event>, Option<Gap>) {
        if self.events_hidden.is_some() {
            return (Vec::new(), self.events_hidden);
        }
        let from = self.now.saturating_sub(window);
        let found = self.events.iter().filter(|(own, event)| *own == kind && event.at >= from);
        (found.map(|(_, event)| event.clone()).collect(), self.event_gaps.get(&kind).copied())
    }

    fn state(&self) -> Vec<u8> {
        self.state.borrow().clone()
    }

    fn answer(&self, spec: &QuerySpec) -> Answer {
        let family = self.declared(&spec.name);
        refusals::query(spec, &self.outputs);
        family.answer(spec, self.now)
    }

    fn reduce_points(&self, spec: &QuerySpec, reduce: Reduce) -> Answer {
        let mut answer = self.answer(&QuerySpec { reduction: "points", ..spec.clone() });
        if let Answer::Values { rows, .. } = &mut answer {
            rows.retain_mut(|row| {
                let value = reduce(&std::mem::take(&mut row.points));
                value.map(|value| row.value = value).is_some()
            });
        }
        answer
    }

    fn alerts(&self, rule: &str) -> Vec<Alert> {
        let own = self.alerts.iter().filter(|((own, _), _)| own == rule);
        own.map(|(_, (alert, _))| alert.clone()).collect()
    }

    fn throttle_floor(&self, client: &Labels) -> Option<f64> {
        refusals::labels(client);
        self.floors.iter().find(|(listed, _)| client.includes(listed)).map(|&(_, floor)| floor)
    }

    fn actions(&self, rule: &str) -> Vec<Action> {
        self.actions.iter().filter(|(own, _)| own == rule).map(|each| each.1.clone()).collect()
    }

    fn report(&self, rule: &str, finding: Finding) {
        refusals::finding(&finding);
        if self.window(rule, &finding.labels).is_some() {
            self.output.borrow_mut().findings.push((rule.into(), finding));
        }
    }

    fn wish(&self, rule: &str, wish: Wish) {
        assert!(self.kinds.contains(&wish.kind), "{:?} is not declared", wish.kind);
        assert!(wish.value.is_none_or(f64::is_finite), "{wish:?} has no finite value");
        refusals::labels(&wish.target);
        refusals::labels(&wish.data);
        self.output.borrow_mut().wishes.push((rule.into(), wish));
    }

    fn undecided(&self, rule: &str, labels: &Labels, reason: &str) {
        refusals::labels(labels);
        self.output.borrow_mut().undecided.push((rule.into(), labels.clone(), reason.into()));
    }

    fn withdraw(&self, rule: &str, labels: &Labels) {
        refusals::labels(labels);
        self.output.borrow_mut().withdrawn.push((rule.into(), labels.clone()));
    }

    fn emit(&self, name: &str, labels: &Labels, value: f64) {
        let output = self.outputs.iter().find(|output| output.name == name);
        let keys = &output.unwrap_or_else(|| panic!("{name:?} is not declared")).labels;
        for (key, _) in labels.iter() {
            assert!(keys.iter().any(|own| own == key), "{name} has no declared label {key:?}");
        }
        if value.is_finite() {
            self.output.borrow_mut().series.push((name.into(), labels.clone(), value));
        }
    }

    fn request(&self, series: &str, labels: &Labels) {
        self.declared(series);
        refusals::request(series, labels);
        let request = (series.to_owned(), labels.clone());
        let requests = &mut self.output.borrow_mut().requests;
        if !requests.contains(&request) {
            requests.push(request);
        }
    }

    fn keep_state(&self, state: &[u8]) {
        self.state.replace(state.to_vec());
    }

    fn log(&self, level: Level, message: &str) {
        self.output.borrow_mut().log.push((level, message.into()));
    }
}
