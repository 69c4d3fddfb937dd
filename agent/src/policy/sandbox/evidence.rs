//! The calls by which a plugin reads the round's facts, settings, events, alerts and actions.

use std::time::Duration;

use scoped_tls::scoped_thread_local;
use wasmtime::{Result, component::Resource};

pub(super) use super::bindings::brokerguard::policy::evidence as wit;
use super::{
    budget::VISIT,
    host_state::HostState,
    text::{self, Pairs},
    view::RoundView,
};
use crate::{
    config::Remedy,
    model::{ActionState, Alert, AlertState, BrokerSettings, RecentEvents, TopicSettings},
    policy::Evidence,
    series::{Gap, Store},
};

/// A topic's setting, or why it is not known.
type Setting<Why> = Result<Option<String>, Why>;

/// The time, the labels and the text of an event.
type EventParts = (u64, Pairs, String);

// A wasmtime store cannot borrow, and these are too large to copy each round.
scoped_thread_local!(pub(super) static STORE: Store);
scoped_thread_local!(static TOPICS: TopicSettings);
scoped_thread_local!(static BROKER: BrokerSettings);
scoped_thread_local!(static REMEDY: Remedy);
scoped_thread_local!(static EVENTS: RecentEvents);

pub(super) fn lend<T>(evidence: &Evidence, work: impl FnOnce() -> T) -> T {
    let work = || EVENTS.set(evidence.events, || BROKER.set(evidence.broker_settings, work));
    STORE.set(evidence.store, || TOPICS.set(evidence.topics, || REMEDY.set(evidence.remedy, work)))
}

impl HostState {
    /// Charges for a call.
    pub(super) fn view(&mut self) -> Result<&RoundView> {
        self.budget.call([])?;
        Ok(&self.verdict()?.view)
    }

    fn alert(&mut self, handle: Resource<wit::Alert>) -> Result<&Alert> {
        Ok(&self.view()?.alerts[handle.rep() as usize])
    }

    fn action_state(&mut self, handle: Resource<wit::Action>) -> Result<&ActionState> {
        Ok(&self.view()?.actions[handle.rep() as usize])
    }

    fn send(&mut self, pairs: Pairs) -> Result<Pairs> {
        self.budget.pairs(&pairs)?;
        Ok(pairs)
    }

    fn check_topic_key(&mut self, key: &str) -> Result<()> {
        if !self.view()?.manifest.extras.topic_keys.contains(key) {
            TopicSettings::check_key(key)?;
        }
        Ok(())
    }

    fn one_setting(&mut self, topic: &str, key: &str) -> Result<Setting<Gap>> {
        self.view()?;
        let found = TOPICS.with(|topics| topics.lookup(topic, key).map(|value| value.cloned()));
        let value = found.as_ref().ok().and_then(Option::as_deref);
        self.budget.call([topic, key, value.unwrap_or_default()])?;
        Ok(found)
    }

    fn all_settings(&mut self, key: &str) -> Result<Pairs> {
        self.view()?;
        TOPICS.with(|topics| {
            self.budget.copy(key.len() + topics.known.len() * 64)?;
            let values = topics.iter().filter_map(|(topic, all)| Some((topic, all.get(key)?)));
            self.send(values.map(|(topic, value)| (topic.clone(), value.clone())).collect())
        })
    }

    /// Returns a handle for each index at which `chosen` is true.
    fn handles<R: 'static>(&mut self, chosen: Vec<bool>) -> Result<Vec<Resource<R>>> {
        self.budget.charge(VISIT * chosen.len() as u64)?;
        let indexes = (0..).zip(chosen).filter(|(_, chosen)| *chosen);
        Ok(indexes.map(|(index, _)| Resource::new_own(index)).collect())
    }
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl wit::Host for HostState {
    fn now(&mut self) -> Result<u64> {
        Ok(self.view()?.at.as_millis())
    }

    fn interval(&mut self) -> Result<u64> {
        Ok(millis(self.view()?.interval))
    }

    fn window(&mut self, rule: String, labels: Pairs) -> Result<Option<u64>> {
        let labels = self.receive_labels(labels)?;
        let view = self.view()?;
        let name = view.declared_rule(&rule)?;
        Ok(view.tuned_rule(&name, &labels).map(|rule| millis(rule.window)))
    }

    fn fixed_severity(&mut self, rule: String, labels: Pairs) -> Result<Option<String>> {
        let labels = self.receive_labels(labels)?;
        let view = self.view()?;
        let name = view.declared_rule(&rule)?;
        let fixed = view.tuned_rule(&name, &labels).filter(|rule| rule.severity_is_fixed);
        Ok(fixed.map(|rule| rule.severity.to_string()))
    }

    fn fact(&mut self, name: String) -> Result<Option<String>> {
        self.budget.call([&*name])?;
        let node = &self.view()?.node;
        let role = match &*name {
            "node.id" => return Ok(node.node_id.map(|id| id.to_string())),
            "cluster.id" => return Ok(node.cluster_id.clone()),
            "kafka.version" => return Ok(node.version.clone()),
            "kafka.release" => return Ok(node.release().map(|release| release.to_string())),
            "node.broker" => node.broker,
            "node.controller" => node.controller,
            "node.kraft" => return Ok(node.kraft.map(|kraft| kraft.to_string())),
            "node.tiered" => node.tiered,
            _ => return Ok(None),
        };
        if node.broker || node.controller {
            return Ok(Some(role.to_string()));
        }
        self.verdict()?.unanswered.role = true;
        Ok(None)
    }

    fn topic_setting(&mut self, topic: String, key: String) -> Result<Option<String>> {
        let unanswered = &mut self.verdict()?.unanswered;
        TOPICS.with(|topics| unanswered.record_setting(topics, Some(&topic), &key));
        Ok(self.one_setting(&topic, &key)?.unwrap_or_default())
    }

    fn topic_settings(&mut self, key: String) -> Result<Pairs> {
        let unanswered = &mut self.verdict()?.unanswered;
        TOPICS.with(|topics| unanswered.record_setting(topics, None, &key));
        self.all_settings(&key)
    }

    fn lookup_topic_setting(&mut self, topic: String, key: String) -> Result<Setting<String>> {
        self.check_topic_key(&key)?;
        Ok(self.one_setting(&topic, &key)?.map_err(|gap| gap.to_string()))
    }

    fn lookup_topic_settings(&mut self, key: String) -> Result<(Pairs, Option<String>)> {
        self.check_topic_key(&key)?;
        let values = self.all_settings(&key)?;
        Ok((values, TOPICS.with(|topics| topics.gap_of(&key).map(|gap| gap.to_string()))))
    }

    fn broker_setting(&mut self, key: String) -> Result<Setting<String>> {
        let declared = self.view()?.manifest.extras.broker_keys.iter().map(String::as_str);
        text::find_declared("broker setting", &key, declared)?;
        let found = BROKER.with(|settings| settings.lookup(&key).map(|value| value.cloned()));
        self.budget
            .call([&*key, found.as_ref().ok().and_then(Option::as_deref).unwrap_or_default()])?;
        Ok(found.map_err(|gap| gap.to_string()))
    }

    fn watched(&mut self, series: String, window: u64) -> Result<u64> {
        self.budget.call([&*series])?;
        let view = self.view()?;
        view.declared_input(&series)?;
        Ok(millis(STORE.with(|store| {
            store.watched(&view.manifest.stored_name(&series), Duration::from_millis(window))
        })))
    }

    fn gap(&mut self, series: String) -> Result<Option<String>> {
        self.budget.call([&*series])?;
        let view = self.view()?;
        view.declared_input(&series)?;
        Ok(STORE
            .with(|store| view.gap(&view.manifest.stored_name(&series), store))
            .map(|gap| gap.to_string()))
    }

    fn events(&mut self, kind: String, window: u64) -> Result<(Vec<EventParts>, Option<String>)> {
        self.budget.call([&*kind])?;
        let from = self.view()?.at - Duration::from_millis(window);
        EVENTS.with(|recent| {
            let (events, gap) = match kind.parse() {
                Ok(kind) => recent.since(kind, from),
                Err(_) => (Vec::new(), Some(Gap::NotCollected)),
            };
            let mut parts = Vec::new();
            for event in events {
                self.budget.call([&*event.text])?;
                let labels = self.send(text::pairs(&event.labels))?;
                parts.push((event.at.as_millis(), labels, event.text.clone()));
            }
            Ok((parts, gap.map(|gap| gap.to_string())))
        })
    }

    fn state(&mut self) -> Result<Vec<u8>> {
        let state = self.verdict()?.view.state.clone();
        self.budget.copy(state.len())?;
        Ok(state)
    }

    fn alerts(&mut self, rule: String) -> Result<Vec<Resource<wit::Alert>>> {
        let view = self.view()?;
        let rule = view.declared_rule(&rule)?;
        let chosen = view.alerts.iter().map(|alert| alert.rule == rule).collect();
        self.handles(chosen)
    }

    fn throttle_floor(&mut self, client: Pairs) -> Result<Option<f64>> {
        let client = self.receive_labels(client)?;
        self.view()?;
        REMEDY.with(|remedy| {
            self.budget.charge(VISIT * remedy.throttleable.len() as u64)?;
            Ok(remedy.floor(&client).ok().map(|floor| floor as f64))
        })
    }

    fn actions(&mut self, rule: String) -> Result<Vec<Resource<wit::Action>>> {
        let view = self.view()?;
        let rule = view.declared_rule(&rule)?;
        let chosen = view.actions.iter().map(|action| action.rule == rule).collect();
        self.handles(chosen)
    }
}

impl wit::HostAlert for HostState {
    fn labels(&mut self, alert: Resource<wit::Alert>) -> Result<Pairs> {
        let pairs = text::pairs(&self.alert(alert)?.labels);
        self.send(pairs)
    }

    fn firing(&mut self, alert: Resource<wit::Alert>) -> Result<bool> {
        Ok(self.alert(alert)?.state == AlertState::Firing)
    }

    fn since(&mut self, alert: Resource<wit::Alert>) -> Result<u64> {
        Ok(self.alert(alert)?.since.as_millis())
    }

    fn severity(&mut self, alert: Resource<wit::Alert>) -> Result<String> {
        Ok(self.alert(alert)?.severity.to_string())
    }

    fn cause(&mut self, alert: Resource<wit::Alert>) -> Result<Option<String>> {
        Ok(self.alert(alert)?.cause.clone())
    }

    fn drop(&mut self, _: Resource<wit::Alert>) -> Result<()> {
        self.budget.call([])
    }
}

impl wit::HostAction for HostState {
    fn kind(&mut self, action: Resource<wit::Action>) -> Result<String> {
        Ok(self.action_state(action)?.kind.to_string())
    }

    fn target(&mut self, action: Resource<wit::Action>) -> Result<Pairs> {
        let pairs = text::pairs(&self.action_state(action)?.target);
        self.send(pairs)
    }

    fn state(&mut self, action: Resource<wit::Action>) -> Result<String> {
        Ok(self.action_state(action)?.state.to_string())
    }

    fn value(&mut self, action: Resource<wit::Action>) -> Result<Option<f64>> {
        Ok(self.action_state(action)?.value)
    }

    fn drop(&mut self, _: Resource<wit::Action>) -> Result<()> {
        self.budget.call([])
    }
}
