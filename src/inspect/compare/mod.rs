//! Finds the blocks and rows in which two schemas differ.
//!
//! The blocks that both hold are taken one window at a time. Each server hashes the window in parts, and only a part
//! whose digests differ is looked at again.

mod descent;
mod digests;
mod rows;
mod sides;
mod tables;

pub use rows::{ColumnDifference, RowDifference, TableDifference};
use serde::Serialize;
pub use sides::{Side, Sides};
pub use tables::SchemaDifference;

use super::view::{Coverage, Extent, Result, Standing, View};
use crate::{
    chain::{Blocks, RangeSet},
    runtime::Throttled,
};
use tables::Table;

/// Keeps each statement short, since a sync cannot seal a partition that is being read.
const ROWS_PER_WINDOW: u64 = 1_000_000;
const FIRST_WIDTH: u64 = 1 << 10;
const GREATEST_WIDTH: u64 = 1 << 16;

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The tables that both sides have.
    pub tables: Vec<String>,
    pub compared: Option<Extent>,
    /// Blocks that one side holds and the other is not expected to. They are no difference.
    pub only_in: Sides<Option<Extent>>,
    pub schema_differences: Vec<SchemaDifference>,
    /// In the order of their blocks.
    pub differences: Vec<Difference>,
    /// Where to go on, if the limit on differences ended the comparison early.
    pub next_from: Option<u64>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Difference {
    /// Blocks that one side holds, and that are a hole in the other.
    Hole {
        first: u64,
        last: u64,
        missing_from: Side,
    },
    Rows {
        block: u64,
        tables: Vec<TableDifference>,
    },
}

impl Comparison {
    pub fn found_nothing(&self) -> bool {
        self.schema_differences.is_empty() && self.differences.is_empty()
    }
}

/// Compares `blocks`, up to the higher of the tips at the start, and stops at the `limit`th difference.
pub async fn compare(views: &Sides<View>, blocks: &Blocks, limit: usize) -> Result<Comparison> {
    let coverage = views.both(View::coverage).await?;
    let (tables, schema_differences) = tables::in_common(views).await?;
    let end = blocks.end.min(coverage.this.end().max(coverage.other.end()));
    let mut walk = Walk {
        views,
        tables,
        coverage,
        limit,
        width: FIRST_WIDTH,
        compared: RangeSet::default(),
        only_in: Sides::default(),
        differences: Vec::new(),
    };
    let (mut next, progress) = (blocks.start, Throttled::default());
    while next < end && walk.differences.len() < limit {
        if progress.is_due() && next > blocks.start {
            tracing::info!(block = next, "comparing up to block {}", end - 1);
        }
        next = walk.step(next..end).await?;
    }
    Ok(Comparison {
        tables: walk.tables.into_iter().map(|table| table.name).collect(),
        compared: Extent::of(&walk.compared),
        only_in: walk.only_in.map(Extent::of),
        schema_differences,
        differences: walk.differences,
        next_from: (next < end).then_some(next),
    })
}

struct Walk<'a> {
    views: &'a Sides<View>,
    tables: Vec<Table>,
    coverage: Sides<Coverage>,
    limit: usize,
    /// Of the next window, in blocks.
    width: u64,
    compared: RangeSet,
    only_in: Sides<RangeSet>,
    differences: Vec<Difference>,
}

impl Walk<'_> {
    /// Deals with the first of the blocks that are `left`, and returns where to go on.
    async fn step(&mut self, left: Blocks) -> Result<u64> {
        let Sides { this: (this, this_end), other: (other, other_end) } =
            self.coverage.map(|coverage| coverage.standing(left.start));
        let run = left.start..left.end.min(this_end).min(other_end);
        let hole = |missing_from| Difference::Hole { first: run.start, last: run.end - 1, missing_from };
        match (this, other) {
            (Standing::Readable, Standing::Readable) => return self.compare_window(run).await,
            (Standing::Readable, Standing::Missing) => self.differences.push(hole(Side::Other)),
            (Standing::Missing, Standing::Readable) => self.differences.push(hole(Side::This)),
            (Standing::Readable, Standing::Absent) => self.only_in.this.insert(run.clone()),
            (Standing::Absent, Standing::Readable) => self.only_in.other.insert(run.clone()),
            _ => {}
        }
        Ok(run.end)
    }

    async fn compare_window(&mut self, run: Blocks) -> Result<u64> {
        let width = self.width.min(run.end - run.start);
        let most = self.limit - self.differences.len();
        let found = descent::descend(self.views, &self.tables, &(run.start..run.start + width), most).await?;

        let before = std::mem::replace(&mut self.coverage, self.views.both(View::coverage).await?);
        if !(self.coverage.this.upholds(&before.this) && self.coverage.other.upholds(&before.other)) {
            // A reorg or a rollback came between. A narrower window is likelier to fit before the next one.
            self.width = width.div_ceil(2);
            return Ok(run.start);
        }
        self.width = (width * ROWS_PER_WINDOW / found.rows.max(1)).clamp(1, GREATEST_WIDTH.min(2 * self.width));
        self.compared.insert(run.start..found.end);
        self.differences.extend(found.differences);
        Ok(found.end)
    }
}
