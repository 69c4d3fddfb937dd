//! The calls by which a plugin learns of the round.

use std::{sync::Arc, time::Duration};

use scoped_tls::scoped_thread_local;
use wasmtime::{Error, Result, bail, component::Resource, ensure};

use super::{
    bindings::brokerguard::policy::evidence as wit,
    meter::{OVERHEAD, VISIT},
    session::Session,
    text::{self, Pairs},
};
use crate::{
    config::Remedy,
    model::{ActionState, Alert, AlertState, Node, Rule, TopicSettings, text::suggestion},
    policy::{Evidence, Manifest, Plugin, limits},
    series::{Answer, Point, Query, Row, Store, Timestamp},
};

// A wasmtime store cannot borrow, and these are too large to copy each round.
scoped_thread_local!(static STORE: Store);
scoped_thread_local!(static TOPICS: TopicSettings);
scoped_thread_local!(static REMEDY: Remedy);

pub(super) fn lending<T>(evidence: &Evidence, work: impl FnOnce() -> T) -> T {
    STORE.set(evidence.store, || TOPICS.set(evidence.topics, || REMEDY.set(evidence.remedy, work)))
}

/// One policy's share of the [`Evidence`].
pub(super) struct View {
    pub manifest: Arc<Manifest>,
    /// Those that are switched on.
    rules: Arc<[Rule]>,
    at: Timestamp,
    interval: Duration,
    node: Node,
    alerts: Vec<Alert>,
    actions: Vec<ActionState>,
}

impl View {
    pub(super) fn new(plugin: &Plugin, evidence: &Evidence) -> Self {
        let name = &plugin.manifest.name;
        Self {
            manifest: plugin.manifest.clone(),
            rules: plugin.rules.clone(),
            at: evidence.at,
            interval: evidence.interval,
            node: evidence.node.clone(),
            alerts: evidence.alerts.iter().filter(|each| each.policy == *name).cloned().collect(),
            actions: evidence.actions.iter().filter(|each| each.policy == *name).cloned().collect(),
        }
    }

    pub(super) fn declared_rule(&self, name: &str) -> Result<Arc<str>> {
        let mut names = self.manifest.rules.iter().map(|rule| &rule.name);
        match names.clone().find(|each| ***each == *name) {
            Some(name) => Ok(name.clone()),
            None => bail!(
                "it did not declare the rule {name:?}{}",
                suggestion(name, names.by_ref().map(|each| &**each))
            ),
        }
    }
}

impl Session {
    /// Charges for a call.
    fn view(&mut self) -> Result<&View> {
        self.meter.call([])?;
        Ok(&self.round()?.0)
    }

    /// Charges for a call that changes a query.
    fn query(&mut self, handle: &Resource<Query>, change: impl FnOnce(&mut Query)) -> Result<()> {
        let query = self.table.get_mut(handle)?;
        self.meter.release(query_size(query));
        change(query);
        self.meter.copy(query_size(query))?;
        self.meter.hold(query_size(query))
    }

    /// Charges for a call that copies a number from each row.
    fn rows(&mut self, handle: &Resource<Answer>) -> Result<&[Row]> {
        let rows = rows_of(self.table.get(handle)?);
        self.meter.copy(rows.len() * 8)?;
        Ok(rows)
    }

    fn alert(&mut self, handle: Resource<wit::Alert>) -> Result<&Alert> {
        Ok(&self.view()?.alerts[handle.rep() as usize])
    }

    fn action_state(&mut self, handle: Resource<wit::Action>) -> Result<&ActionState> {
        Ok(&self.view()?.actions[handle.rep() as usize])
    }

    fn sent(&mut self, pairs: Pairs) -> Result<Pairs> {
        self.meter.call(text::strings(&pairs))?;
        Ok(pairs)
    }

    /// A handle for each place at which `chosen` is true.
    fn handles<R: 'static>(&mut self, chosen: Vec<bool>) -> Result<Vec<Resource<R>>> {
        self.meter.charge(VISIT * chosen.len() as u64)?;
        let places = (0..).zip(chosen).filter(|(_, chosen)| *chosen);
        Ok(places.map(|(place, _)| Resource::new_own(place)).collect())
    }
}

fn rows_of(answer: &Answer) -> &[Row] {
    match answer {
        Answer::Values { rows, .. } => rows,
        Answer::Absent | Answer::Unreadable => &[],
    }
}

fn query_size(query: &Query) -> usize {
    let matching = query.matching.iter().map(|(key, value)| key.len() + value.len());
    let keys = query.sum_by.iter().flatten().map(String::len);
    OVERHEAD + query.name.len() + matching.chain(keys).sum::<usize>()
}

fn answer_size(answer: &Answer) -> usize {
    let rows = rows_of(answer).iter();
    OVERHEAD
        + rows.map(|row| size_of::<Row>() + size_of::<Point>() * row.points.len()).sum::<usize>()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl wit::Host for Session {
    fn now(&mut self) -> Result<u64> {
        Ok(self.view()?.at.as_millis())
    }

    fn interval(&mut self) -> Result<u64> {
        Ok(millis(self.view()?.interval))
    }

    fn window(&mut self, rule: String, labels: Pairs) -> Result<Option<u64>> {
        let labels = text::labels(self.sent(labels)?)?;
        let view = self.view()?;
        let name = view.declared_rule(&rule)?;
        let rule = view.rules.iter().find(|rule| rule.name == name);
        Ok(rule.and_then(|rule| rule.for_labels(&labels)).map(|rule| millis(rule.window)))
    }

    fn fact(&mut self, name: String) -> Result<Option<String>> {
        self.meter.call([&*name])?;
        let node = &self.view()?.node;
        Ok(match &*name {
            "node.id" => node.node_id.map(|id| id.to_string()),
            "cluster.id" => node.cluster_id.clone(),
            "kafka.version" => node.version.clone(),
            "kafka.release" => node.release().map(|release| release.to_string()),
            "node.broker" => Some(node.broker.to_string()),
            "node.controller" => Some(node.controller.to_string()),
            "node.kraft" => Some(node.kraft.to_string()),
            "node.tiered" => Some(node.tiered.to_string()),
            _ => None,
        })
    }

    fn topic_setting(&mut self, topic: String, key: String) -> Result<Option<String>> {
        self.view()?;
        let value = TOPICS.with(|topics| topics.get(&topic)?.get(&key).cloned());
        self.meter.call([&*topic, &key, value.as_deref().unwrap_or_default()])?;
        Ok(value)
    }

    fn topic_settings(&mut self, key: String) -> Result<Pairs> {
        self.view()?;
        TOPICS.with(|topics| {
            self.meter.copy(key.len() + topics.len() * 64)?;
            let values = topics.iter().filter_map(|(topic, all)| Some((topic, all.get(&key)?)));
            self.sent(values.map(|(topic, value)| (topic.clone(), value.clone())).collect())
        })
    }

    fn state(&mut self) -> Result<Vec<u8>> {
        let state = self.round()?.1.state_before.clone();
        self.meter.copy(state.len())?;
        Ok(state)
    }

    fn alerts(&mut self, rule: String) -> Result<Vec<Resource<wit::Alert>>> {
        let view = self.view()?;
        let rule = view.declared_rule(&rule)?;
        let chosen = view.alerts.iter().map(|alert| alert.rule == rule).collect();
        self.handles(chosen)
    }

    fn throttle_floor(&mut self, client: Pairs) -> Result<Option<f64>> {
        let client = text::labels(self.sent(client)?)?;
        self.view()?;
        REMEDY.with(|remedy| {
            self.meter.charge(VISIT * remedy.throttleable.len() as u64)?;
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

impl wit::HostQuery for Session {
    fn new(&mut self, name: String) -> Result<Resource<Query>> {
        let declared = self.view()?.manifest.inputs.iter().map(|input| &*input.name);
        ensure!(
            declared.clone().any(|each| each == name),
            "it did not declare that it reads {name:?}{}",
            suggestion(&name, declared)
        );
        let query = Query { name, ..Query::default() };
        self.meter.hold(query_size(&query))?;
        Ok(self.table.push(query)?)
    }

    fn matching(&mut self, query: Resource<Query>, labels: Pairs) -> Result<()> {
        let labels = text::labels(self.sent(labels)?)?;
        self.query(&query, |query| query.matching = labels)
    }

    fn reduce(&mut self, query: Resource<Query>, reduction: String, window: u64) -> Result<()> {
        let reduced =
            (reduction.parse().map_err(Error::msg::<String>)?, Duration::from_millis(window));
        self.query(&query, |query| (query.reduction, query.window) = reduced)
    }

    fn sum_by(&mut self, query: Resource<Query>, keys: Vec<String>) -> Result<()> {
        ensure!(keys.len() <= limits::LABELS, "it gave more than {} labels", limits::LABELS);
        self.query(&query, |query| query.sum_by = Some(keys))
    }

    fn above(&mut self, query: Resource<Query>, threshold: f64) -> Result<()> {
        // Nothing is above NaN, so the rule would look healthy.
        ensure!(!threshold.is_nan(), "it asked for values above NaN");
        self.query(&query, |query| query.above = Some(threshold))
    }

    fn top(&mut self, query: Resource<Query>, count: u32) -> Result<()> {
        self.query(&query, |query| query.top = Some(count as usize))
    }

    fn run(&mut self, query: Resource<Query>) -> Result<Resource<Answer>> {
        let query = self.table.get(&query)?;
        let (mut answer, work) = STORE.with(|store| store.answer(query));
        if let Answer::Values { rows, .. } = &mut answer {
            rows.shrink_to_fit();
        }
        self.meter.call([])?;
        self.meter.charge(VISIT * work as u64)?;
        self.meter.hold(answer_size(&answer))?;
        Ok(self.table.push(answer)?)
    }

    fn drop(&mut self, query: Resource<Query>) -> Result<()> {
        self.meter.release(query_size(&self.table.delete(query)?));
        Ok(())
    }
}

impl wit::HostAnswer for Session {
    fn presence(&mut self, answer: Resource<Answer>) -> Result<wit::Presence> {
        self.meter.call([])?;
        Ok(match self.table.get(&answer)? {
            Answer::Values { .. } => wit::Presence::Present,
            Answer::Absent => wit::Presence::Absent,
            Answer::Unreadable => wit::Presence::Unreadable,
        })
    }

    fn partial(&mut self, answer: Resource<Answer>) -> Result<bool> {
        self.meter.call([])?;
        let answer = self.table.get(&answer)?;
        Ok(matches!(answer, Answer::Values { partial: true, .. } | Answer::Unreadable))
    }

    fn labels(&mut self, answer: Resource<Answer>) -> Result<Vec<Pairs>> {
        let rows = rows_of(self.table.get(&answer)?);
        let labels = rows.iter().flat_map(|row| row.labels.iter());
        self.meter.copy(rows.len() * 8)?;
        self.meter.call(labels.flat_map(|(key, value)| [&**key, &**value]))?;
        Ok(rows.iter().map(|row| text::pairs(&row.labels)).collect())
    }

    fn values(&mut self, answer: Resource<Answer>) -> Result<Vec<f64>> {
        Ok(self.rows(&answer)?.iter().map(|row| row.value).collect())
    }

    fn spans(&mut self, answer: Resource<Answer>) -> Result<Vec<u64>> {
        Ok(self.rows(&answer)?.iter().map(|row| millis(row.span)).collect())
    }

    fn points(&mut self, answer: Resource<Answer>, row: u32) -> Result<Vec<(u64, f64)>> {
        let Some(row) = rows_of(self.table.get(&answer)?).get(row as usize) else {
            bail!("it asked for the points of row {row}, which the answer does not have");
        };
        self.meter.copy(size_of::<Point>() * row.points.len())?;
        Ok(row.points.iter().map(|point| (point.at.as_millis(), point.value)).collect())
    }

    fn drop(&mut self, answer: Resource<Answer>) -> Result<()> {
        self.meter.release(answer_size(&self.table.delete(answer)?));
        Ok(())
    }
}

impl wit::HostAlert for Session {
    fn labels(&mut self, alert: Resource<wit::Alert>) -> Result<Pairs> {
        let pairs = text::pairs(&self.alert(alert)?.labels);
        self.sent(pairs)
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
        self.meter.call([])
    }
}

impl wit::HostAction for Session {
    fn kind(&mut self, action: Resource<wit::Action>) -> Result<String> {
        Ok(self.action_state(action)?.kind.to_string())
    }

    fn target(&mut self, action: Resource<wit::Action>) -> Result<Pairs> {
        let pairs = text::pairs(&self.action_state(action)?.target);
        self.sent(pairs)
    }

    fn state(&mut self, action: Resource<wit::Action>) -> Result<String> {
        Ok(self.action_state(action)?.state.to_string())
    }

    fn value(&mut self, action: Resource<wit::Action>) -> Result<Option<f64>> {
        Ok(self.action_state(action)?.value)
    }

    fn drop(&mut self, _: Resource<wit::Action>) -> Result<()> {
        self.meter.call([])
    }
}
