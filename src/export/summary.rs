//! What a pass did, and where the next will begin.

use chrono::NaiveDate;
use serde::Serialize;

use super::part::Part;

#[derive(Debug, Serialize)]
pub struct Summary {
    /// The chain's folder.
    pub destination: String,
    /// False after a halt that left final blocks unwritten.
    pub is_complete: bool,
    pub tables: Vec<TableSummary>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableSummary {
    pub table: String,
    /// The lowest and highest of the blocks and days that were newly written.
    pub blocks: Option<[u64; 2]>,
    pub days: Option<[NaiveDate; 2]>,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    /// Files that were deleted as stale.
    pub removed_files: usize,
    /// Small files whose rows were moved into larger ones.
    pub merged_files: usize,
    pub next_block: u64,
    /// Stored blocks from the table's start on that are held back, for not being final yet.
    pub unconfirmed_blocks: u64,
    /// And for lying beyond a gap, or not being indexed or derived yet.
    pub unready_blocks: u64,
}

impl TableSummary {
    /// Parts come in block order.
    pub(super) fn add(&mut self, part: &Part, rows: u64, bytes: u64) {
        self.blocks = Some([self.blocks.map_or(part.blocks.start, |[first, _]| first), part.blocks.end - 1]);
        self.days = Some([self.days.map_or(part.day, |[first, _]| first), part.day]);
        (self.files, self.rows, self.bytes) = (self.files + 1, self.rows + rows, self.bytes + bytes);
    }
}
