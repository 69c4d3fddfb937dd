//! Finds the series that a selector names, and checks that its matchers can match here.

use std::{slice, time::Duration};

use brokerguard_sdk::Series;
use promql_parser::{
    label::MatchOp,
    parser::{MatrixSelector, Offset, VectorSelector, value::ValueType},
};

use super::{
    file::WrittenRule,
    lowering::{Lowered, Lowering, words},
    refusal::Refusal,
};
use crate::{
    eval::DEFAULT_JOB,
    expression::{
        Binary, Expression, Grouping, Matcher, Operator, Pairing, RangeFunction, Selector, Window,
        whole_match,
    },
};

const NAME: &str = "__name__";
/// The ids are not known when a rule is loaded, so its matchers are tried on these.
const NODE_IDS: [&str; 11] = ["0", "1", "2", "3", "4", "5", "6", "9", "11", "101", "1001"];
const CLUSTER_ID: &str = "anyClusterIdOf22Chars0";

impl Lowering<'_> {
    pub(super) fn instant(&mut self, selector: &VectorSelector) -> Lowered {
        let offset = offset(selector)?;
        let window = Window { function: RangeFunction::Last, range: None, offset };
        self.select(selector, (!offset.is_zero()).then_some(window))
    }

    pub(super) fn range(
        &mut self,
        MatrixSelector { vs, range }: &MatrixSelector,
        function: RangeFunction,
    ) -> Lowered {
        self.select(vs, Some(Window { function, range: Some(*range), offset: offset(vs)? }))
    }

    fn select(&mut self, selector: &VectorSelector, window: Option<Window>) -> Lowered {
        let (name, mut matchers) = self.name_and_matchers(selector)?;
        let recordings = self.surroundings.recordings.iter().filter(|rule| rule.name == name);
        let recordings = Vec::from_iter(recordings.copied());
        if !recordings.is_empty() {
            if window.is_some() {
                return Err(Refusal::Unsupported(format!("the past of the recording rule {name}")));
            }
            let known = self.keys.len();
            let recorded = self.recorded(&recordings)?;
            for matcher in matchers.iter().filter(|it| !recorded.sets_label(&it.key)) {
                self.check_matcher(&name, matcher, &self.keys[known..])?;
            }
            return Ok(Expression::Recorded(recorded.into(), Vec::new(), matchers));
        }

        let series = self.series(&name)?;
        for matcher in &matchers {
            self.check_matcher(&name, matcher, slice::from_ref(&series.labels))?;
        }
        self.keys.push(series.labels.clone());
        let own_key = |key: &str| series.labels.iter().flatten().find(|own| is_key(own, key));
        // The host applies one exact value for each key, so that the others are never copied.
        let mut matching = Vec::<(String, String)>::new();
        matchers.retain(|Matcher { key, text, is_pattern, is_negated }| {
            let is_exact = !is_pattern && !is_negated && !text.is_empty();
            let key = own_key(key)
                .filter(|&key| is_exact && matching.iter().all(|(other, _)| other != key));
            matching.extend(key.map(|key| (key.clone(), text.clone())));
            key.is_none()
        });
        Ok(Expression::Select(Selector { series: series.name, matching, window }, matchers))
    }

    fn name_and_matchers(
        &self,
        selector: &VectorSelector,
    ) -> Result<(String, Vec<Matcher>), Refusal> {
        if !selector.matchers.or_matchers.is_empty() {
            return Err(Refusal::Syntax("`or` cannot stand between two matchers".into()));
        }
        let (mut name, mut matchers) = (selector.name.clone(), Vec::new());
        for written in &selector.matchers.matchers {
            let is_pattern = matches!(written.op, MatchOp::Re(_) | MatchOp::NotRe(_));
            let is_negated = matches!(written.op, MatchOp::NotEqual | MatchOp::NotRe(_));
            let pattern =
                written.value.parse().ok().and_then(|index: usize| self.patterns.get(index));
            let text = pattern.filter(|_| is_pattern).unwrap_or(&written.value).clone();
            if written.name != NAME {
                matchers.push(Matcher {
                    key: written.name.replace('.', "_"),
                    text,
                    is_pattern,
                    is_negated,
                });
            } else if written.op != MatchOp::Equal || name.replace(text).is_some() {
                name = None;
                break;
            }
        }
        let name =
            name.ok_or_else(|| Refusal::Unsupported("a selector without one exact name".into()))?;
        Ok((name, matchers))
    }

    /// Several recording rules may share a name, and differ in their labels.
    fn recorded(&mut self, rules: &[&WrittenRule]) -> Lowered {
        let mut all = Expression::Nothing;
        if rules.len() > 16 {
            return Err(Refusal::TooLarge);
        }
        for rule in rules {
            let body = rule.body.as_ref().map_err(Refusal::clone)?;
            let inner = self.text(&body.expression, &[ValueType::Vector, ValueType::Scalar])?;
            let right = Expression::Recorded(
                inner.into(),
                body.labels.clone().into_iter().collect(),
                Vec::new(),
            );
            all = match all {
                Expression::Nothing => right,
                left => {
                    let (pairing, grouping) = (Pairing::OneToOne, Grouping::AllBut(Vec::new()));
                    Expression::Binary(
                        Binary { operator: Operator::Or, left, right, pairing, grouping }.into(),
                    )
                }
            };
        }
        Ok(all)
    }

    /// A few names are both the agent's and jmx_exporter's. The rest of the rule shows which is meant.
    fn series(&self, name: &str) -> Result<Series, Refusal> {
        let loading = self.surroundings.loading;
        let asked = if name == "up" { "kafka_broker_up" } else { name };
        let mut found = loading
            .prometheus_series(asked)
            .map_err(|text| Refusal::UnknownSeries(name.into(), text))?;
        if let [own, _] = &found[..] {
            let is_own = |word: &str| {
                let is_label = own.labels.iter().flatten().any(|key| is_key(key, word));
                let other =
                    word.contains('_').then(|| loading.prometheus_series(word).ok()).flatten();
                is_label || other.is_some_and(|it| it.len() == 1 && it[0].name.contains('.'))
            };
            if words(&self.source).any(is_own) {
                found.pop();
            }
        }
        found.pop().ok_or_else(|| {
            Refusal::UnknownSeries(name.into(), format!("there is no series {name}"))
        })
    }

    /// A matcher that needs a label which nothing sets would keep the rule from ever firing.
    fn check_matcher(
        &self,
        name: &str,
        Matcher { key, text, is_pattern, is_negated }: &Matcher,
        series_keys: &[Option<Vec<String>>],
    ) -> Result<(), Refusal> {
        let may_have_it = |keys: &Option<Vec<String>>| {
            keys.as_ref().is_none_or(|keys| keys.iter().any(|own| is_key(own, key)))
        };
        if series_keys.iter().any(may_have_it) || self.surroundings.labels.contains_key(key) {
            return Ok(());
        }
        let (examples, value): (&[&str], _) = match &**key {
            "kafka_node_id" | "kafka_cluster_id" => return Ok(()),
            "instance" if text.parse::<u32>().is_ok() => return Ok(()),
            "kafka_cluster" if text.len() == CLUSTER_ID.len() => return Ok(()),
            "job" => (&[DEFAULT_JOB], Some(DEFAULT_JOB)),
            "instance" => (&NODE_IDS, Some("the node id")),
            "kafka_cluster" => (&[CLUSTER_ID], Some("the cluster id")),
            _ => (&[""], None),
        };
        let pattern = is_pattern.then(|| whole_match(text).ok()).flatten();
        let matches =
            |value: &&str| pattern.as_ref().map_or(text == value, |it| it.is_match(value));
        if examples.iter().any(|value| matches(value) != *is_negated) {
            return Ok(());
        }
        Err(match value {
            Some(value) => Refusal::OtherValue { key: key.clone(), value },
            None => Refusal::UnknownLabel { series: name.into(), key: key.clone() },
        })
    }
}

/// A rule writes the dots of the host's keys as `_`.
fn is_key(of_host: &str, written: &str) -> bool {
    of_host.replace('.', "_") == written
}

fn offset(selector: &VectorSelector) -> Result<Duration, Refusal> {
    match selector.offset {
        None => Ok(Duration::ZERO),
        Some(Offset::Pos(offset)) => Ok(offset),
        Some(Offset::Neg(_)) => Err(Refusal::Unsupported("an offset into the future".into())),
    }
}
