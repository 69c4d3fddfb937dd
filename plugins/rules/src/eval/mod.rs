//! Evaluates an expression at the time of the round.
//!
//! Unlike Prometheus, it knows when data is missing. A result then has a gap, and holds only the
//! samples that are in it whatever the missing data is.

mod aggregate;
mod binary;
mod labels;
mod math;
mod range;
mod select;
mod vector;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use brokerguard_sdk::{Round, Unknown};
pub(crate) use labels::LabelSet;
use labels::{Symbol, Symbols};
use regex_lite::Regex;
use vector::{Sample, Vector};

use crate::expression::{Expression, Relabel, Selector, whole_match};

/// The usual keys by which a scrape job tells the brokers apart.
pub(crate) const NODE_KEYS: [&str; 10] = [
    "broker",
    "broker_id",
    "host",
    "hostname",
    "instance",
    "kafka_node_id",
    "kubernetes_pod_name",
    "node",
    "pod",
    "pod_name",
];
pub(crate) const DEFAULT_JOB: &str = "kafka";

/// The fuel that all rules may use in a round, by the estimates here. The rest of the default
/// `max_fuel` is a margin, so that a large rule is undecided and does not fail the others.
const FUEL: usize = 200_000_000;
const FUEL_TO_FILTER: usize = 100;
const FUEL_TO_COMBINE: usize = 1_500;
/// A step on so few series is always allowed.
const FEW_SERIES: usize = 20;

/// All rules of one round share it.
pub(crate) struct Evaluator {
    symbols: Symbols,
    /// What every series has besides its own labels.
    target: LabelSet,
    /// Those of the target's labels that the operator has not set.
    identity: LabelSet,
    answers: Vec<(Selector, Vector)>,
    /// Each pattern remembers the values that it has seen.
    patterns: HashMap<String, (Regex, HashMap<Symbol, bool>)>,
    fuel_used: usize,
}

impl Evaluator {
    pub(crate) fn of(round: &Round, own: &BTreeMap<String, String>) -> Rc<RefCell<Self>> {
        let shared = round.shared::<OnceCell<Rc<RefCell<Self>>>>();
        shared.get_or_init(|| Rc::new(Self::new(round, own).into())).clone()
    }

    fn new(round: &Round, own: &BTreeMap<String, String>) -> Self {
        let node = round.node();
        let id = node.id.map(|id| id.to_string()).unwrap_or_default();
        let cluster = node.cluster_id.unwrap_or_default();
        let mut usual = vec![
            ("job", DEFAULT_JOB),
            ("instance", &id),
            ("kafka_node_id", &id),
            ("kafka_cluster", &cluster),
            ("kafka_cluster_id", &cluster),
        ];
        usual.retain(|(key, _)| !own.contains_key(*key));
        let mut symbols = Symbols::default();
        let identity = symbols.with(&LabelSet::default(), usual);
        let target = symbols.with(&identity, own.iter().map(|(key, value)| (&**key, &**value)));
        Self {
            symbols,
            target,
            identity,
            answers: Vec::new(),
            patterns: HashMap::new(),
            fuel_used: 0,
        }
    }

    pub(crate) fn label(&self, labels: &LabelSet, key: &str) -> Option<&str> {
        self.symbols.value(labels, key)
    }

    pub(crate) fn target_label(&self, key: &str) -> Option<&str> {
        self.label(&self.target, key)
    }

    pub(crate) fn without_identity(&self, labels: &LabelSet) -> Vec<(&str, String)> {
        let kept = labels.iter().filter(|pair| !self.identity.contains(pair));
        kept.map(|&(key, value)| (self.symbols.text(key), self.symbols.text(value).into()))
            .collect()
    }

    pub(crate) fn evaluate(
        &mut self,
        round: &Round,
        expression: &Expression,
    ) -> Result<Vector, Unknown> {
        Ok(match expression {
            Expression::Number(number) => Vector::scalar(*number),
            Expression::Time => Vector::scalar(round.now().as_secs_f64()),
            Expression::Nothing => Vector::default(),
            Expression::Select(selector, matchers) => {
                let all = self.select(round, selector)?;
                self.filter(all, matchers)?
            }
            Expression::Recorded(inner, labels, matchers) => {
                let mut vector = self.operand(round, inner)?;
                for sample in &mut vector.samples {
                    let added = labels.iter().map(|(key, value)| (&**key, &**value));
                    sample.labels = self.symbols.with(&sample.labels, added);
                }
                self.filter(vector, matchers)?
            }
            Expression::Math(function, inner) => {
                math::apply(*function, self.operand(round, inner)?)
            }
            Expression::Scalar(inner) => self.operand(round, inner)?.into_scalar(),
            Expression::Absent(inner, labels) => {
                let vector = self.operand(round, inner)?;
                let labels = labels.iter().map(|(key, value)| (&**key, &**value));
                vector.absence(self.symbols.with(&LabelSet::default(), labels))
            }
            Expression::Relabel(inner, relabel) => {
                let vector = self.operand(round, inner)?;
                self.relabel(vector, relabel)?
            }
            Expression::Aggregate(aggregator, grouping, inner) => {
                let vector = self.operand(round, inner)?;
                aggregate::apply(*aggregator, &self.symbols.key_filter(grouping), vector)
            }
            Expression::Binary(binary) => {
                let left = self.evaluate(round, &binary.left)?;
                let right = self.evaluate(round, &binary.right)?;
                self.spend(left.samples.len() + right.samples.len(), binary::fuel(binary))?;
                binary::apply(binary, left, right, &mut self.symbols)?
            }
        })
    }

    /// Evaluates what a function then works on.
    fn operand(&mut self, round: &Round, expression: &Expression) -> Result<Vector, Unknown> {
        let vector = self.evaluate(round, expression)?;
        self.spend(vector.samples.len(), FUEL_TO_COMBINE)?;
        Ok(Vector { refuted: Vec::new(), ..vector })
    }

    fn affordable_series(&self, fuel_for_each: usize) -> usize {
        (FUEL.saturating_sub(self.fuel_used) / fuel_for_each).max(FEW_SERIES)
    }

    fn spend(&mut self, series: usize, fuel_for_each: usize) -> Result<(), Unknown> {
        if series > self.affordable_series(fuel_for_each) {
            return Err(Unknown::new(
                "the rules have more series than one round can judge; narrow the largest with a label, or use series that are already summed",
            ));
        }
        self.fuel_used += series * fuel_for_each;
        Ok(())
    }

    fn pattern(
        &mut self,
        text: &str,
    ) -> Result<(&Regex, &mut HashMap<Symbol, bool>, &mut Symbols), Unknown> {
        if !self.patterns.contains_key(text) {
            let regex = whole_match(text).map_err(|error| Unknown::new(error.to_string()))?;
            self.patterns.insert(text.into(), (regex, HashMap::new()));
        }
        let (regex, seen) = self.patterns.get_mut(text).expect("it was just added");
        Ok((regex, seen, &mut self.symbols))
    }

    fn relabel(&mut self, mut vector: Vector, relabel: &Relabel) -> Result<Vector, Unknown> {
        let Relabel { target, sources, pattern, text } = relabel;
        if pattern.is_some() {
            self.spend(vector.samples.len(), select::FUEL_TO_MATCH)?;
        }
        for Sample { labels, .. } in &mut vector.samples {
            let values = sources.iter().map(|key| self.label(labels, key).unwrap_or_default());
            let mut value = Vec::from_iter(values).join(text);
            if let Some(pattern) = pattern {
                let source = std::mem::take(&mut value);
                let Some(found) = self.pattern(pattern)?.0.captures(&source) else { continue };
                found.expand(text, &mut value);
            }
            *labels = self.symbols.with(labels, [(&**target, &*value)]);
        }
        vector.check_unique()
    }
}
