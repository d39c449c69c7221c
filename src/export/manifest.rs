//! What the names of a table's files do not say: how they were encoded, and which history they come from.

use serde::{Deserialize, Serialize};

use super::{Format, source::Unwind};
use crate::chain::{Blocks, RangeSet};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub(super) format: Format,
    /// Each column's name and type, as the files have them.
    pub(super) columns: Vec<String>,
    /// All that decides the rows of a derived table or of a handler's.
    pub(super) definition: String,
    /// When the schema was created, in microseconds. One that is dropped and loaded again gets another.
    pub(super) schema_created: i64,
    /// No file has a block that this unwind, or an earlier one, removed after it was read.
    pub(super) last_unwind: Option<Unwind>,
    /// A block at or above all those in the files, whose hash therefore vouches for them.
    pub(super) anchor: Option<Anchor>,
    /// The blocks of files that were deleted to be replaced. They are written again, whatever dates are asked for.
    pub(super) owed: Vec<Blocks>,
}

impl Manifest {
    pub(super) fn owe<'a>(&mut self, blocks: impl IntoIterator<Item = &'a Blocks>) {
        let owed: RangeSet = blocks.into_iter().cloned().chain(self.owed.drain(..)).collect();
        self.owed = owed.runs().collect();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub(super) block: u64,
    pub(super) hash: String,
}
