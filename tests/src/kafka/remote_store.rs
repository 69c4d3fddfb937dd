//! The switches of `FaultyStore.java`, the tiered storage that a cluster's brokers share.

use std::{path::Path, sync::Mutex, time::Duration};

use crate::{Scratch, locked};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Copy,
    Fetch,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Fail,
    /// Until it is healed.
    Hang,
    Slow(Duration),
}

/// A target is a topic, or one partition as `topic-0`. The newest fault that applies wins.
pub struct RemoteStore {
    /// Each with its target, which is empty for all.
    faults: Mutex<Vec<(String, String)>>,
    folder: Scratch,
}

impl RemoteStore {
    pub(super) fn new() -> Self {
        let store = Self { faults: Mutex::default(), folder: Scratch::new("remote") };
        store.heal();
        store
    }

    /// Holds the file `faults`, and a folder for each partition with one for each segment.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn inject(&self, operation: Operation, effect: Effect) {
        self.inject_on("", operation, effect);
    }

    pub fn inject_on(&self, target: &str, operation: Operation, effect: Effect) {
        let fault = match effect {
            Effect::Slow(delay) => format!("{operation:?} slow={}", delay.as_millis()),
            _ => format!("{operation:?} {effect:?}"),
        };
        self.change(|faults| faults.insert(0, (fault.to_lowercase(), target.into())));
    }

    pub fn heal(&self) {
        self.change(Vec::clear);
    }

    pub fn heal_on(&self, target: &str) {
        self.change(|faults| faults.retain(|(_, own)| own != target));
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<(String, String)>)) {
        let mut faults = locked(&self.faults);
        edit(&mut faults);
        let lines = faults.iter().map(|(fault, target)| format!("{fault} {target}\n"));
        self.folder.write("faults", lines.collect::<String>());
    }
}
