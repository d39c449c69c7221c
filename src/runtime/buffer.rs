//! The bound on block data in flight, in bytes.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Work reserves what it expects to need, and grows or shrinks that as it learns.
///
/// Only the reservation with the lowest block may pass the bound. That rules out a deadlock among half-read replies,
/// and lets a block larger than the whole buffer through.
pub struct Buffer {
    capacity: usize,
    state: Mutex<State>,
    released: Notify,
}

#[derive(Default)]
struct State {
    used: usize,
    by_first_block: BTreeMap<u64, Held>,
}

impl State {
    fn is_lowest(&self, first_block: u64) -> bool {
        self.by_first_block.range(..first_block).next().is_none()
    }
}

struct Held {
    reserved: usize,
    /// The part of `reserved` that holds data.
    filled: usize,
}

impl Buffer {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default(), released: Notify::new() })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    /// Reserves for the work that starts at `first_block`, of which there is one at a time.
    pub fn try_reserve(self: &Arc<Self>, first_block: u64, bytes: usize) -> Option<Reservation> {
        let mut state = self.state.lock();
        if state.used + bytes > self.capacity && !state.is_lowest(first_block) {
            return None;
        }
        if let Entry::Vacant(entry) = state.by_first_block.entry(first_block) {
            entry.insert(Held { reserved: bytes, filled: 0 });
            state.used += bytes;
            return Some(Reservation { buffer: Arc::clone(self), first_block });
        }
        None
    }
}

/// A share of the buffer, given back on drop.
pub struct Reservation {
    buffer: Arc<Buffer>,
    first_block: u64,
}

impl Reservation {
    /// For small, one-off requests outside the pipeline.
    pub fn unbounded(first_block: u64) -> Self {
        Buffer::new(0).try_reserve(first_block, 0).expect("an empty buffer admits anything")
    }

    pub fn first_block(&self) -> u64 {
        self.first_block
    }

    /// Accounts for more data, waiting for room if it exceeds what was reserved.
    pub async fn fill(&self, bytes: usize) {
        loop {
            let released = self.buffer.released.notified();
            if self.try_fill(bytes) {
                return;
            }
            released.await;
        }
    }

    /// As [`Self::fill`], but tells whether there was room instead of waiting for it.
    pub fn try_fill(&self, bytes: usize) -> bool {
        let state = &mut *self.buffer.state.lock();
        let is_lowest = state.is_lowest(self.first_block);
        let held = state.by_first_block.get_mut(&self.first_block).expect("a live reservation is listed");
        let growth = (held.filled + bytes).saturating_sub(held.reserved);
        let allowed = growth == 0 || is_lowest || state.used + growth <= self.buffer.capacity;
        if allowed {
            held.filled += bytes;
            held.reserved += growth;
            state.used += growth;
        }
        allowed
    }

    /// Accounts for data that was thrown away. Its room stays reserved, for the retry.
    pub fn discard(&self, bytes: usize) {
        if let Some(held) = self.buffer.state.lock().by_first_block.get_mut(&self.first_block) {
            held.filled = held.filled.saturating_sub(bytes);
        }
    }

    pub fn filled(&self) -> usize {
        self.buffer.state.lock().by_first_block[&self.first_block].filled
    }

    /// From now on the work holds exactly this much.
    pub fn settle(&self, bytes: usize) {
        let mut state = self.buffer.state.lock();
        let before = state.by_first_block.insert(self.first_block, Held { reserved: bytes, filled: bytes });
        state.used = state.used + bytes - before.map_or(0, |held| held.reserved);
        self.buffer.released.notify_waiters();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.buffer.state.lock();
        state.used -= state.by_first_block.remove(&self.first_block).map_or(0, |held| held.reserved);
        self.buffer.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_the_lowest_reservation_may_pass_the_bound() {
        let buffer = Buffer::new(100);
        let (lowest, higher) = (buffer.try_reserve(10, 40).unwrap(), buffer.try_reserve(20, 40).unwrap());
        assert!(buffer.try_reserve(30, 40).is_none());
        assert!(buffer.try_reserve(5, 40).is_some(), "work that others wait for is never shut out");
        assert!(higher.try_fill(60));
        assert!(lowest.try_fill(500));

        let mut waiting = Box::pin(higher.fill(1));
        assert!((&mut waiting).now_or_never().is_none());
        drop(lowest);
        assert!(waiting.now_or_never().is_some());
        assert_eq!(buffer.used(), 61);
        higher.settle(7);
        assert_eq!(buffer.used(), 7);
        drop(higher);
        assert!(buffer.try_reserve(30, 1000).is_some(), "an empty buffer admits anything");
    }
}
