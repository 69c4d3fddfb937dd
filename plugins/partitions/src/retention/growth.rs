//! Suspects a topic by its size alone, where the age of its first record is unknown or means nothing.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::limits::Limits;
use crate::TOPIC_SIZE;

/// This many of the longest names fit in the state.
const MOST_TOPICS: usize = 200;
/// A topic that has had no turn for this many windows is forgotten.
const MEMORY: u32 = 48;

/// The topics that have not shrunk between their turns.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Growth(BTreeMap<String, Rise>);

#[derive(Serialize, Deserialize)]
struct Rise {
    first: Sample,
    last: Sample,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sample {
    at: u64,
    size: u64,
}

impl Growth {
    /// Returns whether the topic has only grown for longer than its retention allows. It is then
    /// watched anew. The result is `None` if its size could not be read.
    pub(super) fn is_suspicious(
        &mut self,
        round: &Round,
        topic: &str,
        limits: &Limits,
    ) -> Option<bool> {
        let size = round.query(TOPIC_SIZE).matching("topic", topic).answer().sum()?;
        let now = Sample { at: round.now().as_secs(), size: size as u64 };
        self.0.retain(|_, rise| now.at < rise.last.at + (round.window() * MEMORY).as_secs());
        let Rise { first, last } = self.0.remove(topic).unwrap_or(Rise { first: now, last: now });
        if now.size < last.size {
            return Some(false);
        }
        if now.at as f64 > first.at as f64 + limits.retention + limits.slack {
            return Some(size > first.size as f64 * 1.25 + limits.segment_bytes);
        }
        if self.0.len() < MOST_TOPICS {
            self.0.insert(topic.into(), Rise { first, last: now });
        }
        Some(false)
    }
}
