//! Bounds how many Kafka nodes run on the machine at once, so that none starves.

use std::{
    cell::RefCell,
    env,
    fs::File,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use crate::{cache, progress};

const NODES_PER_CORE: usize = 3;

thread_local! {
    static HELD: RefCell<Weak<Permit>> = const { RefCell::new(Weak::new()) };
}

pub(crate) struct Permit {
    _slots: Vec<File>,
}

impl Permit {
    /// This cannot deadlock: only the head of the queue gathers slots, and a test that already
    /// holds a permit never waits for a second.
    pub(crate) fn take(nodes: usize) -> Arc<Self> {
        HELD.with_borrow_mut(|held| {
            let permit = held.upgrade().unwrap_or_else(|| Arc::new(Self::queue_for(nodes)));
            *held = Arc::downgrade(&permit);
            permit
        })
    }

    fn queue_for(nodes: usize) -> Self {
        let (_head_of_queue, capacity) = (cache::lock("queue"), capacity());
        let wanted = nodes.min(capacity);
        let free_slots = || {
            let slots = (0..capacity).map(|slot| cache::lock_file(&format!("slot-{slot}")));
            slots.filter(|slot| slot.try_lock().is_ok()).take(wanted).collect::<Vec<_>>()
        };
        if free_slots().len() < wanted {
            progress("waiting for other tests' Kafka nodes to stop");
        }
        loop {
            match free_slots() {
                slots if slots.len() == wanted => return Self { _slots: slots },
                _ => thread::sleep(Duration::from_millis(200)),
            }
        }
    }
}

fn capacity() -> usize {
    let chosen = env::var("BROKERGUARD_LAB_NODES").ok().and_then(|nodes| nodes.parse().ok());
    chosen
        .unwrap_or_else(|| NODES_PER_CORE * thread::available_parallelism().map_or(1, usize::from))
}
