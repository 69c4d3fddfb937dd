//! Labels as numbers, since a round compares the same few texts many thousand times.

use std::{collections::HashMap, rc::Rc};

use crate::expression::Grouping;

pub(super) type Symbol = u32;
/// It is sorted by key. As in Prometheus, an empty value is no label.
pub(crate) type LabelSet = Rc<[(Symbol, Symbol)]>;

#[derive(Default)]
pub(super) struct Symbols {
    by_text: HashMap<Rc<str>, Symbol>,
    texts: Vec<Rc<str>>,
}

pub(super) struct KeyFilter {
    listed: Vec<Symbol>,
    keeps_listed: bool,
}

impl Symbols {
    pub(super) fn of(&mut self, text: &str) -> Symbol {
        if let Some(&known) = self.by_text.get(text) {
            return known;
        }
        let (symbol, text) = (self.texts.len() as Symbol, Rc::<str>::from(text));
        self.by_text.insert(text.clone(), symbol);
        self.texts.push(text);
        symbol
    }

    pub(super) fn text(&self, symbol: Symbol) -> &str {
        &self.texts[symbol as usize]
    }

    pub(super) fn value(&self, labels: &LabelSet, key: &str) -> Option<&str> {
        Some(self.text(get(labels, *self.by_text.get(key)?)?))
    }

    /// Adds or replaces labels. An empty value removes one.
    pub(super) fn with<'a>(
        &mut self,
        labels: &LabelSet,
        changes: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> LabelSet {
        let mut changed = labels.to_vec();
        for (key, value) in changes {
            let value = (!value.is_empty()).then(|| self.of(value));
            set(&mut changed, self.of(key), value);
        }
        changed.into()
    }

    pub(super) fn key_filter(&mut self, grouping: &Grouping) -> KeyFilter {
        let (Grouping::Only(keys) | Grouping::AllBut(keys)) = grouping;
        let listed = keys.iter().map(|key| self.of(key)).collect();
        KeyFilter { listed, keeps_listed: matches!(grouping, Grouping::Only(_)) }
    }
}

impl KeyFilter {
    pub(super) fn apply(&self, labels: &LabelSet) -> LabelSet {
        if self.listed.is_empty() && !self.keeps_listed {
            return labels.clone();
        }
        let kept = labels.iter().filter(|(key, _)| self.listed.contains(key) == self.keeps_listed);
        kept.copied().collect()
    }
}

pub(super) fn get(labels: &[(Symbol, Symbol)], key: Symbol) -> Option<Symbol> {
    labels.iter().find(|(own, _)| *own == key).map(|&(_, value)| value)
}

pub(super) fn set(labels: &mut Vec<(Symbol, Symbol)>, key: Symbol, value: Option<Symbol>) {
    match (labels.binary_search_by_key(&key, |&(own, _)| own), value) {
        (Ok(place), Some(value)) => labels[place].1 = value,
        (Ok(place), None) => drop(labels.remove(place)),
        (Err(place), Some(value)) => labels.insert(place, (key, value)),
        (Err(_), None) => {}
    }
}
