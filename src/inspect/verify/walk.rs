//! Blocks in relation to each other and to the ledger: gaps, orphans and parent links.

use super::{Kind, Outcome, Problem, block::Sound};
use crate::{
    chain::{Blocks, Head, RangeSet},
    dataset::PerTable,
    store::Ledger,
};

/// A block number that has rows.
pub(super) struct Checked {
    pub(super) number: u64,
    pub(super) rows: PerTable<u64>,
    /// `None` if the ledger does not list it.
    pub(super) verdict: Option<Result<Sound, Problem>>,
}

/// Takes one snapshot's blocks in order.
pub(super) struct Walk<'a> {
    blocks: Blocks,
    ledger: &'a Ledger,
    listed: RangeSet,
    gaps: &'a RangeSet,
    next: u64,
    last_sound: Option<Head>,
    outcome: &'a mut Outcome,
}

impl<'a> Walk<'a> {
    pub(super) fn new(blocks: Blocks, ledger: &'a Ledger, gaps: &'a RangeSet, outcome: &'a mut Outcome) -> Self {
        Self { next: blocks.start, blocks, ledger, listed: ledger.stored(), gaps, last_sound: None, outcome }
    }

    /// Returns the block if nothing is wrong with it. One below the range serves only as a parent.
    pub(super) fn step(&mut self, Checked { number, rows, verdict }: Checked) -> Option<Sound> {
        let verdict =
            verdict.unwrap_or_else(|| Err(Problem::new(Kind::Orphan, "it has rows, but the ledger does not list it")));
        let before = std::mem::replace(&mut self.last_sound, verdict.as_ref().ok().map(|sound| sound.head));
        if number < self.blocks.start {
            return None;
        }
        self.skip_to(number);
        self.next = number + 1;
        self.outcome.count_rows(rows);
        let parent = before.filter(|before| before.number + 1 == number);
        match verdict.and_then(|sound| self.check_links(sound.head, parent).map(|()| sound)) {
            Ok(sound) => {
                *self.outcome.sound_by_level.entry(sound.level).or_default() += 1;
                Some(sound)
            }
            Err(problem) => {
                self.outcome.findings.add(number..number + 1, problem);
                None
            }
        }
    }

    pub(super) fn finish(mut self) {
        self.skip_to(self.blocks.end);
    }

    /// Accounts for the blocks up to `end`, which have no rows.
    fn skip_to(&mut self, end: u64) {
        if self.next == end {
            return;
        }
        let empty = self.next..end;
        for lost in self.listed.within(&empty) {
            self.outcome.findings.add(lost, Problem::new(Kind::Gap, "the ledger lists it, but it has no rows"));
        }
        for gap in self.listed.missing(&empty).iter().flat_map(|unlisted| self.gaps.within(unlisted)) {
            self.outcome.findings.add(gap, Problem::new(Kind::Gap, "it is neither stored nor in the ledger"));
        }
    }

    /// A parent that is damaged is a finding of its own. One in other tables is known by the ledger's word for it.
    fn check_links(&self, head: Head, parent: Option<Head>) -> Result<(), Problem> {
        let entry_ending_at =
            |end: u64| self.ledger.entry_of(end.checked_sub(1)?).filter(|entry| entry.blocks.end == end);
        let expected = parent.map(|parent| parent.hash).or_else(|| Some(entry_ending_at(head.number)?.last_hash));
        if let Some(expected) = expected.filter(|&expected| expected != head.parent_hash) {
            let detail = format!("its parent is {}, but the block below is {expected}", head.parent_hash);
            return Err(Problem::new(Kind::Link, detail));
        }
        let entry_starting_here = self.ledger.entry_of(head.number).filter(|entry| entry.blocks.start == head.number);
        if entry_starting_here.is_some_and(|entry| entry.parent_hash != head.parent_hash) {
            return Err(Problem::new(Kind::Ledger, "the ledger has another parent_hash for it"));
        }
        if entry_ending_at(head.number + 1).is_some_and(|entry| entry.last_hash != head.hash) {
            return Err(Problem::new(Kind::Ledger, "the ledger has another last_hash for it"));
        }
        Ok(())
    }
}
