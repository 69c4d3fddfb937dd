//! Stores what a policy remembers as the host's state: one line of key and JSON for each value.

use std::collections::BTreeMap;

/// The host keeps no larger state than this.
const STATE_BYTES: usize = 256 << 10;

pub(crate) type Memory = BTreeMap<String, String>;

pub(crate) fn decode(state: &str) -> Memory {
    // Compact JSON has no raw tab or line break.
    let entries = state.lines().filter_map(|line| line.rsplit_once('\t'));
    entries.map(|(key, json)| (key.into(), json.into())).collect()
}

pub(crate) fn encode(memory: &Memory) -> String {
    memory.iter().map(|(key, json)| format!("{key}\t{json}\n")).collect()
}

/// Forgets the largest values until the rest fits. If any were lost, it returns a message.
pub(crate) fn shrink_to_fit(memory: &mut Memory) -> Option<String> {
    let mut reason = None;
    while memory.iter().map(|(key, json)| key.len() + json.len() + 2).sum::<usize>() > STATE_BYTES {
        let largest = memory.iter().max_by_key(|(_, json)| json.len())?.0.clone();
        memory.remove(&largest);
        if reason.is_none() {
            let size = format!("larger than {} KiB", STATE_BYTES >> 10);
            reason = Some(format!("the policy's state is {size}, so {largest:?} was forgotten"));
        }
    }
    reason
}
