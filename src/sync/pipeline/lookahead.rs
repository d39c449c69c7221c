//! How many fetches may be under way: enough to hide the node's latency, and no more than would only take memory.

use crate::runtime::cpu;

/// What a fetch finds as it ends.
#[derive(Clone, Copy)]
pub(super) enum Backlog {
    /// The cores and the server are waiting for the node.
    None,
    Some,
    /// Replies are waiting for the cores.
    Excessive,
}

pub(super) struct Lookahead {
    fetches: usize,
    least: usize,
    most: usize,
    /// How many fetches in a row have found a backlog.
    streak: usize,
}

impl Lookahead {
    pub(super) fn new(most: usize) -> Self {
        let least = most.min(8 + 2 * cpu::cores());
        Self { fetches: least, least, most, streak: 0 }
    }

    pub(super) fn fetches(&self) -> usize {
        self.fetches
    }

    /// A distant node's replies come in waves, so only a backlog that outlasts a whole round of them counts.
    pub(super) fn observe(&mut self, backlog: Backlog) {
        self.streak += 1;
        match backlog {
            Backlog::None => (self.fetches, self.streak) = (self.most.min(self.fetches + 1), 0),
            Backlog::Excessive if self.streak > self.fetches => self.fetches = self.least.max(self.fetches - 1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_of_replies_let_it_grow_and_a_lasting_backlog_shrinks_it() {
        let mut lookahead = Lookahead { fetches: 10, least: 10, most: 40, streak: 0 };
        let wave = [[Backlog::None; 2].as_slice(), &[Backlog::Excessive; 8]].concat();
        wave.repeat(20).into_iter().for_each(|backlog| lookahead.observe(backlog));
        assert_eq!(lookahead.fetches(), 40);
        (0..100).for_each(|_| lookahead.observe(Backlog::Excessive));
        assert_eq!(lookahead.fetches(), 10);
    }
}
