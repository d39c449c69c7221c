//! From a range of blocks that both sides hold down to the blocks that differ.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::{Difference, Sides, digests, rows, tables::Table};
use crate::{
    chain::Blocks,
    inspect::view::{Result, View},
    store::quote,
};

/// How many parts one query cuts a range into.
const PARTS: u64 = 64;

pub(super) struct Descent {
    /// In order.
    pub(super) differences: Vec<Difference>,
    /// The first block that was not examined.
    pub(super) end: u64,
    /// How many rows the fuller side has in the whole range.
    pub(super) rows: u64,
}

/// A range, and the tables that may differ in it.
struct Suspect<'a> {
    blocks: Blocks,
    tables: Vec<&'a Table>,
}

/// Finds the first `most` blocks that differ.
pub(super) async fn descend(views: &Sides<View>, tables: &[Table], blocks: &Blocks, most: usize) -> Result<Descent> {
    let (mut stack, rows) = split(views, &Suspect { blocks: blocks.clone(), tables: tables.iter().collect() }).await?;
    let mut differences = Vec::new();
    while differences.len() < most
        && let Some(suspect) = stack.pop()
    {
        let block = suspect.blocks.start;
        if suspect.blocks.end > block + 1 {
            stack.extend(split(views, &suspect).await?.0);
            continue;
        }
        let mut tables = Vec::new();
        for table in suspect.tables {
            tables.push(rows::differing(views, table, block).await?);
        }
        differences.push(Difference::Rows { block, tables });
    }
    Ok(Descent { differences, end: stack.last().map_or(blocks.end, |next| next.blocks.start), rows })
}

/// The parts that differ, highest first, and the number of rows in all parts.
async fn split<'a>(views: &Sides<View>, Suspect { blocks, tables }: &Suspect<'a>) -> Result<(Vec<Suspect<'a>>, u64)> {
    let width = (blocks.end - blocks.start).div_ceil(PARTS);
    let (mut parts, mut rows) = (BTreeMap::<u64, Vec<&Table>>::new(), 0);
    let digest = async |table: &&Table| {
        let part = format!("({} - $1) / {width}", quote(&table.block_column));
        digests::by_group::<i64>(views, table, blocks, &part).await
    };
    for (&table, digested) in tables.iter().zip(try_join_all(tables.iter().map(&digest)).await?) {
        for (part, digests) in digested {
            rows += digests.this.rows.max(digests.other.rows);
            if digests.differ() {
                parts.entry(blocks.start + part.unsigned_abs() * width).or_default().push(table);
            }
        }
    }
    let suspect = |(start, tables)| Suspect { blocks: start..blocks.end.min(start + width), tables };
    Ok((parts.into_iter().rev().map(suspect).collect(), rows))
}
