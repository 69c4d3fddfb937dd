//! One bean, read for one series.

use std::{sync::Arc, time::Instant};

use brokerguard_jmx::{ObjectName, Read, Value};
use percent_encoding::percent_decode_str;

use super::take::{Memory, Taken};
use crate::{
    collect::catalog::{BeanSource, Label, Take},
    series::{Kind, Labels},
};

pub(super) struct Tap {
    pub labels: Labels,
    pub memory: Memory,
    /// Encoded on first use, since a budget may leave most beans unread.
    read: Option<Read>,
}

/// The bean gave something that is not a usable number.
pub(super) struct Invalid;

impl Tap {
    pub(super) fn new(source: &BeanSource, bean: &ObjectName, memory: Memory) -> Self {
        let labels = source.labels.iter().filter_map(|(key, label)| {
            let value: Arc<str> = match label {
                Label::Fixed(text) => text.clone(),
                Label::Key(name) => bean.property(name)?.into(),
                Label::EncodedKey(name) => {
                    percent_decode_str(&bean.property(name)?).decode_utf8_lossy().into()
                }
                Label::Attribute(_) => None?,
            };
            Some((key.clone(), value))
        });
        Self { labels: Labels::new(labels), memory, read: None }
    }

    /// Asks for the value, then the attributes that are labels, then a histogram's count.
    pub(super) fn request(&mut self, source: &BeanSource, bean: &ObjectName) -> &Read {
        self.read.get_or_insert_with(|| {
            let mut attributes = vec![&*source.attribute];
            attributes.extend(label_attributes(source).map(|(_, attribute)| attribute));
            attributes.extend(needs_count(source).then_some("Count"));
            Read::new(bean, &attributes)
        })
    }

    pub(super) fn take(
        &mut self,
        source: &BeanSource,
        kind: Kind,
        values: &[Option<Value>],
        now: Instant,
    ) -> Result<Taken, Invalid> {
        let mut values = values.iter().map(|value| value.as_ref().ok_or(Invalid));
        let mut next = || values.next().unwrap_or(Err(Invalid));
        let value = next()?;
        for (key, _) in label_attributes(source) {
            let text: Arc<str> = next()?.as_text().ok_or(Invalid)?.to_lowercase().into();
            if self.labels.get(key) != Some(&text) {
                let others = self.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
                self.labels = Labels::new(others.chain([(key.clone(), text)]));
            }
        }
        let count = if needs_count(source) { next()?.as_number().ok_or(Invalid)? } else { 0.0 };

        let value = match &source.member {
            Some(member) if *value != Value::Null => value.member(member).ok_or(Invalid)?,
            _ => value,
        };
        let taken = match value.as_number().filter(|number| number.is_finite()) {
            None | Some(..0.0) if source.blank => Taken::Nothing,
            None => return Err(Invalid),
            Some(..0.0) if kind == Kind::Counter => return Err(Invalid),
            Some(total) if kind == Kind::Counter => Taken::Value(self.memory.increase(total)),
            Some(number) => self.memory.take(source.take, number, count, now),
        };
        match taken {
            Taken::Value(value) => Some(value * source.scale + source.offset)
                .filter(|value| value.is_finite())
                .map(|value| Taken::Value(value.clamp(source.min, source.max)))
                .ok_or(Invalid),
            other => Ok(other),
        }
    }
}

fn label_attributes(source: &BeanSource) -> impl Iterator<Item = (&Arc<str>, &str)> {
    source.labels.iter().filter_map(|(key, label)| match label {
        Label::Attribute(attribute) => Some((key, attribute.as_str())),
        _ => None,
    })
}

fn needs_count(source: &BeanSource) -> bool {
    matches!(source.take, Take::IntervalMean | Take::WhileActive)
}
