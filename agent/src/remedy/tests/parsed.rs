//! Parses each record of the lease topic once. Every simulated agent reads it several times.

use std::{cell::RefCell, collections::HashMap};

use crate::remedy::lease::LeaseRecord;

/// This is more than the agents leave in the simulated topic.
const KEPT: usize = 256;

thread_local!(static PARSED: RefCell<HashMap<Vec<u8>, LeaseRecord>> = RefCell::default());

pub(crate) fn parse(bytes: &[u8]) -> serde_json::Result<LeaseRecord> {
    PARSED.with_borrow_mut(|parsed| {
        if let Some(record) = parsed.get(bytes) {
            return Ok(record.clone());
        }
        if parsed.len() >= KEPT {
            parsed.clear();
        }
        let record: LeaseRecord = serde_json::from_slice(bytes)?;
        parsed.insert(bytes.into(), record.clone());
        Ok(record)
    })
}
