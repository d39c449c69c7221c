//! A worker hears of its node's outage one lease at a time, and in all is as patient as any other sync.

use std::time::Duration;

use crate::{observe::Snapshot, source::rpc::OUTAGE};

#[derive(Default)]
pub(super) struct Outage {
    waited: Duration,
    /// How many blocks this process had stored when the wait began.
    stored: u64,
}

impl Outage {
    /// After the node has been away for `more`.
    pub(super) fn is_worth_waiting_out(&mut self, more: Duration, snapshot: &Snapshot) -> bool {
        let stored = snapshot.fast.blocks + snapshot.maintenance.blocks;
        let before = if stored == self.stored { self.waited } else { Duration::ZERO };
        *self = Self { waited: before + more, stored };
        self.waited < OUTAGE || snapshot.since_at_tip.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::Progress;

    #[test]
    fn only_the_waits_since_the_last_stored_block_add_up() {
        let (mut outage, mut snapshot) = (Outage::default(), Progress::default().snapshot());
        for _ in 0..2 {
            assert!(outage.is_worth_waiting_out(OUTAGE / 2, &snapshot));
            assert!(!outage.is_worth_waiting_out(OUTAGE / 2, &snapshot));
            snapshot.maintenance.blocks += 1;
        }
        snapshot.since_at_tip = Some(OUTAGE);
        assert!(outage.is_worth_waiting_out(OUTAGE, &snapshot));
    }
}
