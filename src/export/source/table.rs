//! A table as it is exported, and how its rows are read.

use crate::{
    chain::Blocks,
    dataset::take_cell,
    export::{
        ExportError, Result,
        shape::{Column, Sink, integer},
    },
    store::to_sql,
};

pub(in crate::export) struct Table {
    pub(in crate::export) name: String,
    pub(in crate::export) columns: Vec<Column>,
    /// All that decides its rows, beside the chain.
    pub(in crate::export) definition: String,
    pub(super) maker: Maker,
    /// Its rows depend on all earlier blocks, so an unwind takes the later ones too.
    pub(super) is_cumulative: bool,
    pub(super) rows: Rows,
    /// The columns, as a select list.
    pub(super) selection: String,
    /// Of the block number, among the columns.
    pub(super) block_index: usize,
    /// The table that says when each block was, and its column of times.
    pub(super) clock: (Rows, &'static str),
}

pub(super) enum Maker {
    Chain,
    Decoder,
    /// All that may write the table.
    Handlers(Vec<String>),
}

/// A relation whose rows bear block numbers.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Rows {
    pub(super) relation: String,
    pub(super) block: &'static str,
}

impl Rows {
    /// With the bounds in the text, so that only their partitions are planned and locked.
    pub(super) fn within(&self, blocks: &Blocks) -> String {
        let (Self { relation, block }, start, end) = (self, to_sql(blocks.start), to_sql(blocks.end));
        format!("FROM {relation} WHERE {block} >= {start} AND {block} < {end}")
    }
}

impl Table {
    pub(in crate::export) fn copy_sql(&self, blocks: &Blocks) -> String {
        let Self { selection, rows, .. } = self;
        format!("COPY (SELECT {selection} {} ORDER BY {}) TO STDOUT (FORMAT binary)", rows.within(blocks), rows.block)
    }

    /// `row` is one of those that [`Self::copy_sql`] gives. `text` is only scratch space.
    pub(in crate::export) fn decode(
        &self,
        row: &[u8],
        text: &mut Vec<u8>,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<()> {
        let mut cells = cells(row);
        for (index, column) in self.columns.iter().enumerate() {
            let cell = cells.next().ok_or_else(|| ExportError::Malformed(self.name.clone()))?;
            column.decode(index, cell, text, sink).map_err(|reason| self.unfit(row, column, reason))?;
        }
        sink.end_row();
        Ok(())
    }

    fn unfit(&self, row: &[u8], column: &Column, reason: String) -> ExportError {
        let block = cells(row).nth(self.block_index).flatten().and_then(integer).unwrap_or_default();
        ExportError::Unfit { table: self.name.clone(), column: column.name.clone(), block, reason }
    }
}

fn cells(row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut after_count = row.get(2..).unwrap_or_default();
    std::iter::from_fn(move || take_cell(&mut after_count))
}
