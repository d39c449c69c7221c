//! Blocks in relation to each other and to the ledger: gaps, orphans and parent links.

use std::collections::VecDeque;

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
    /// The stand-ins for the skipped heights that are still ahead.
    skipped: VecDeque<Head>,
    gaps: &'a RangeSet,
    next: u64,
    last_sound: Option<Head>,
    outcome: &'a mut Outcome,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        blocks: Blocks,
        ledger: &'a Ledger,
        skipped: Vec<Head>,
        gaps: &'a RangeSet,
        outcome: &'a mut Outcome,
    ) -> Self {
        let (listed, skipped) = (ledger.stored(), skipped.into());
        Self { next: blocks.start, blocks, ledger, listed, skipped, gaps, last_sound: None, outcome }
    }

    /// Returns the block if nothing is wrong with it. One below the range serves only as a parent.
    pub(super) fn step(&mut self, Checked { number, rows, verdict }: Checked) -> Option<Sound> {
        let verdict =
            verdict.unwrap_or_else(|| Err(Problem::new(Kind::Orphan, "it has rows, but the ledger does not list it")));
        self.pass_skipped(number);
        let is_sound = self.visit(number, verdict.as_ref().map(|sound| sound.head).map_err(Problem::clone));
        if number >= self.blocks.start {
            self.outcome.count_rows(rows);
        }
        let sound = verdict.ok().filter(|_| is_sound)?;
        *self.outcome.sound_by_level.entry(sound.level).or_default() += 1;
        Some(sound)
    }

    pub(super) fn finish(mut self) {
        self.pass_skipped(self.blocks.end);
        self.skip_to(self.blocks.end);
    }

    /// The links through a skipped height prove that no block is missing there.
    fn pass_skipped(&mut self, end: u64) {
        while let Some(head) = self.skipped.pop_front_if(|head| head.number <= end) {
            if head.number < end && self.listed.contains(head.number) {
                self.visit(head.number, Ok(head));
            }
        }
    }

    /// Tells whether the height is in the range, and nothing is wrong with it.
    fn visit(&mut self, number: u64, verdict: Result<Head, Problem>) -> bool {
        let before = std::mem::replace(&mut self.last_sound, verdict.as_ref().ok().copied());
        if number < self.blocks.start {
            return false;
        }
        self.skip_to(number);
        self.next = number + 1;
        let parent = before.filter(|before| before.number + 1 == number);
        let linked = verdict.and_then(|head| self.check_links(head, parent));
        linked.map_err(|problem| self.outcome.findings.add(number..number + 1, problem)).is_ok()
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
            self.outcome.findings.add(gap, Problem::unlisted());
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
