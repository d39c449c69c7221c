//! A block as the tables hold it: read back into a [`Block`], and held against what that block encodes to.

use std::fmt;

use super::{
    PerTable, Segment, TABLES, Table,
    copy::{Field, Integer, Jsonb, Unfit},
    json,
    parse::{Cell, Parse, take_cell},
};
use crate::chain::Block;

/// Far above any chain's blocks. Without a bound, rows inserted by mistake could exhaust memory.
const LARGEST_BLOCK: usize = 512_000_000;

/// Why rows are not those of a block.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it has rows in {0}, but none in blocks")]
    NoHeader(&'static str),
    #[error("{0} is there more than once")]
    Duplicate(RowName),
    #[error("{0} is missing")]
    Missing(RowName),
    #[error("{1} of {0} has an impossible value")]
    Malformed(RowName, &'static str),
    #[error("{1} of {0} contradicts the rest of the block")]
    Contradicts(RowName, &'static str),
    #[error("its rows take more than {} MB", LARGEST_BLOCK / 1_000_000)]
    Oversized,
}

/// One row of a block.
#[derive(Debug, PartialEq, Eq)]
pub struct RowName {
    table: &'static str,
    position: Option<(&'static str, usize)>,
}

impl fmt::Display for RowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the row in {}", self.table)?;
        self.position.map_or(Ok(()), |(column, position)| write!(f, " with {column} {position}"))
    }
}

/// Every row that bears one block number, in any order.
pub struct StoredBlock {
    pub number: u64,
    pub counts: PerTable<u64>,
    size: usize,
    records: PerTable<Vec<u8>>,
}

impl StoredBlock {
    pub fn new(number: u64) -> Self {
        Self { number, counts: PerTable::default(), size: 0, records: PerTable::default() }
    }

    /// `record` has the columns of `TABLES[table]`, as PostgreSQL's `record_send` gives them.
    pub fn push(&mut self, table: usize, record: &[u8]) {
        self.counts[table] += 1;
        self.size += record.len();
        if self.size <= LARGEST_BLOCK {
            self.records[table].extend_from_slice(record);
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Puts the rows in order, which takes one header and positions that count up from zero.
    pub fn rows(&self) -> Result<StoredRows<'_>, Flaw> {
        if self.size > LARGEST_BLOCK {
            return Err(Flaw::Oversized);
        }
        if let Some(table) = self.counts.iter().position(|&count| count > 0).filter(|&table| table > 0) {
            return Err(Flaw::NoHeader(TABLES[table].name));
        }
        let mut cells = PerTable::<Vec<Cell<'_>>>::default();
        for ((table, records), cells) in TABLES.iter().zip(&self.records).zip(&mut cells) {
            *cells = table.in_order(table.cells(records, Framing::RECORD))?;
        }
        Ok(StoredRows(cells))
    }
}

/// Each table's cells, row after row.
pub struct StoredRows<'a>(PerTable<Vec<Cell<'a>>>);

impl StoredRows<'_> {
    /// The block that the rows describe, not yet verified.
    pub fn block(&self) -> Result<Block, Flaw> {
        let mut block = Block::default();
        for (table, cells) in TABLES.iter().zip(&self.0) {
            for (position, row) in cells.chunks(table.columns.len()).enumerate() {
                (table.read_row)(row, &mut block)
                    .map_err(|Unfit { column }| Flaw::Malformed(table.row_name(position), column))?;
            }
        }
        Ok(block)
    }

    /// Holds every cell to what a sync would store for [`Self::block`]. That covers the columns that repeat or follow
    /// from others, with no rule of its own.
    pub fn compare(&self, encoded: &Segment) -> Result<(), Flaw> {
        for ((table, stored), rows) in TABLES.iter().zip(&self.0).zip(&encoded.rows) {
            let expected = table.cells(&rows.bytes, Framing::COPY);
            for (index, (&stored, expected)) in stored.iter().zip(expected).enumerate().filter(|(_, (a, b))| *a != b) {
                let column = &table.columns[index % table.columns.len()];
                let texts = Jsonb::parse(stored).zip(Jsonb::parse(expected));
                if column.sql_type != Jsonb::SQL_TYPE || !texts.is_some_and(|(left, right)| json::is_same(left, right))
                {
                    return Err(Flaw::Contradicts(table.row_name(index / table.columns.len()), column.name));
                }
            }
        }
        Ok(())
    }
}

/// How many bytes come before each row, and before each cell's length.
#[derive(Clone, Copy)]
pub(super) struct Framing {
    row: usize,
    cell: usize,
}

impl Framing {
    pub(super) const COPY: Self = Self { row: 2, cell: 0 };
    const RECORD: Self = Self { row: 4, cell: 4 };
}

impl Table {
    fn row_name(&self, position: usize) -> RowName {
        RowName { table: self.name, position: self.position_column.map(|column| (column, position)) }
    }

    pub(super) fn cells<'a>(&self, mut bytes: &'a [u8], framing: Framing) -> Vec<Cell<'a>> {
        let mut cells = Vec::with_capacity(bytes.len() / 24);
        while bytes.split_off(..framing.row).is_some() {
            let cell = |_| bytes.split_off(..framing.cell).and_then(|_| take_cell(&mut bytes)).flatten();
            cells.extend(self.columns.iter().map(cell));
        }
        cells
    }

    fn in_order<'a>(&self, cells: Vec<Cell<'a>>) -> Result<Vec<Cell<'a>>, Flaw> {
        let column = self.columns.iter().position(|column| Some(column.name) == self.position_column);
        let position = |row: &[Cell<'_>]| column.map_or(Some(0), |column| Integer::parse(row[column]));
        let mut rows: Vec<_> = cells.chunks(self.columns.len()).map(|row| (position(row), row)).collect();
        let was_sorted = rows.is_sorted_by_key(|&(position, _)| position);
        rows.sort_unstable_by_key(|&(position, _)| position);
        match rows.iter().zip(0..).find(|&(&(position, _), expected)| position != Some(expected)) {
            None if was_sorted => Ok(cells),
            None => Ok(rows.into_iter().flat_map(|(_, row)| row).copied().collect()),
            Some((&(Some(found), _), expected)) if found < expected => Err(Flaw::Duplicate(self.row_name(found))),
            Some(((Some(_), _), expected)) => Err(Flaw::Missing(self.row_name(expected))),
            Some(_) => {
                let row = RowName { table: self.name, position: None };
                Err(Flaw::Malformed(row, self.position_column.unwrap_or_default()))
            }
        }
    }
}
