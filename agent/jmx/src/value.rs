//! What an attribute can hold.

use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// A string, an enum constant or an MBean name.
    Text(Arc<str>),
    /// An array, a list, a set, or the rows of tabular data.
    List(Vec<Value>),
    /// Composite data, or a map whose keys are text.
    Composite(BTreeMap<Arc<str>, Value>),
    /// An object of any other class, by class name.
    Opaque(Arc<str>),
}

impl Value {
    /// A number, or a boolean as 0 or 1. It may be NaN or infinite.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Bool(flag) => Some(f64::from(flag)),
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// About how many bytes it holds, counting shared text each time.
    pub(crate) fn size_in_bytes(&self) -> usize {
        let held = match self {
            Self::Text(text) | Self::Opaque(text) => text.len(),
            Self::List(values) => values.iter().map(Self::size_in_bytes).sum(),
            Self::Composite(members) => {
                members.iter().map(|(key, value)| key.len() + value.size_in_bytes()).sum()
            }
            _ => 0,
        };
        size_of::<Self>() + held
    }

    pub fn member(&self, key: &str) -> Option<&Value> {
        match self {
            Self::Composite(members) => members.get(key),
            _ => None,
        }
    }
}
