//! Parent links between runs of blocks that were fetched apart. A self-consistent orphan passes every other check.

use std::collections::{HashMap, hash_map::Entry};

use alloy_primitives::B256;

use super::{Context, SyncError};
use crate::{chain::Blocks, source::Source, store::Ledger};

/// The seams with only one side so far: for the block above each, the hash that its parent must have.
#[derive(Default)]
pub(super) struct Seams(HashMap<u64, B256>);

/// This block's parent is not the block below it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Broken(pub(super) u64);

impl Broken {
    pub(super) fn blaming(self, source: &Source) -> SyncError {
        SyncError::BrokenLink { block: self.0, endpoint: source.name() }
    }
}

impl Seams {
    /// Fails if two of the stored runs meet and do not link.
    pub(super) fn of_ledger(context: &Context<'_>, ledger: &Ledger) -> Result<Self, SyncError> {
        let mut seams = Self::default();
        for entry in &ledger.entries {
            let ends = [(entry.blocks.start, entry.parent_hash), (entry.blocks.end, entry.last_hash)];
            // Without `blocks`, the hash at which a rollback cut an entry may not be known.
            for (block, hash) in
                ends.into_iter().filter(|(_, hash)| !hash.is_zero() || context.job.selection.has_blocks())
            {
                seams.claim(block, hash).map_err(|seam| seam.blaming(context.source))?;
            }
        }
        Ok(seams)
    }

    pub(super) fn join(&mut self, blocks: &Blocks, parent_hash: B256, last_hash: B256) -> Result<(), Broken> {
        self.claim(blocks.start, parent_hash)?;
        self.claim(blocks.end, last_hash)
    }

    pub(super) fn claim(&mut self, block: u64, parent_hash: B256) -> Result<(), Broken> {
        match self.0.entry(block) {
            Entry::Vacant(open) => drop(open.insert(parent_hash)),
            Entry::Occupied(met) if *met.get() == parent_hash => drop(met.remove()),
            Entry::Occupied(_) => return Err(Broken(block)),
        }
        Ok(())
    }

    /// Known only for the last block of a run.
    pub(super) fn hash_of(&self, block: u64) -> Option<B256> {
        self.0.get(&(block + 1)).copied()
    }
}
