//! The tables: their columns, and verified blocks as rows in PostgreSQL's binary COPY format and back.

mod blocks;
mod checkpoints;
pub mod copy;
pub mod derived;
pub(crate) mod json;
mod logs;
mod parse;
mod stored;
mod transactions;
mod withdrawals;

use alloy_primitives::B256;
use bytes::Bytes;

use crate::chain::{Block, Blocks, Level, Verified};
pub use checkpoints::CHECKPOINTS;
use copy::{RowWriter, Unfit};
use derived::DerivedRows;
pub use logs::placed_logs;
pub(crate) use parse::{Cell, take_cell};
pub use stored::{Flaw, StoredBlock, StoredRows};

pub struct Table {
    pub name: &'static str,
    /// The column that holds the block number, by which the table is partitioned.
    pub block_column: &'static str,
    /// The column that numbers a block's rows from zero, where it can have several.
    position_column: Option<&'static str>,
    pub columns: &'static [Column],
    write_rows: fn(&Block, &mut RowWriter) -> Result<(), Unfit>,
    /// Adds one row to a block that has the rows before it, and those of the tables before.
    read_row: fn(&[Cell<'_>], &mut Block) -> Result<(), Unfit>,
    /// About how many bytes a block's rows take, to size the buffer once.
    size_hint: fn(&Block) -> usize,
}

pub struct Column {
    pub name: &'static str,
    /// As `format_type` spells it.
    pub sql_type: &'static str,
    pub nullable: bool,
}

/// Every table, each after those it references.
pub static TABLES: [&Table; 4] = [&blocks::TABLE, &transactions::TABLE, &logs::TABLE, &withdrawals::TABLE];

/// One value for each of [`TABLES`].
pub type PerTable<T> = [T; TABLES.len()];

/// Which of [`TABLES`] a schema fills. With none, its logs come through `eth_getLogs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selection(PerTable<bool>);

impl Selection {
    pub const ALL: Self = Self([true; TABLES.len()]);

    /// The others refer to `blocks`, so any of them brings it along.
    pub fn of(is_named: impl Fn(&str) -> bool) -> Self {
        let mut chosen = TABLES.map(|table| is_named(table.name));
        chosen[0] = chosen.contains(&true);
        Self(chosen)
    }

    pub fn names(self) -> Vec<&'static str> {
        TABLES.iter().zip(self.0).filter(|(_, is_chosen)| *is_chosen).map(|(table, _)| table.name).collect()
    }

    pub fn has_blocks(self) -> bool {
        self.0[0]
    }

    pub fn has_logs(self) -> bool {
        self.names().contains(&logs::TABLE.name)
    }
}

/// As `DATASETS` spells it.
impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.has_blocks() { f.write_str(&self.names().join(",")) } else { f.write_str("events") }
    }
}

/// Declares a table's columns once, as `COLUMNS`, as the function `write_row` that fills them, and as the `Row` that
/// reads them back; with `only`, without that.
macro_rules! columns {
    (only fn write_row($($argument:ident: $argument_type:ty),*) { $($name:ident: $field:ty = $value:expr,)* }) => {
        const COLUMNS: &[$crate::dataset::Column] = &[$($crate::dataset::Column {
            name: $crate::dataset::column_name(stringify!($name)),
            sql_type: <$field as $crate::dataset::copy::Field>::SQL_TYPE,
            nullable: <$field as $crate::dataset::copy::Field>::NULLABLE,
        }),*];

        fn write_row(out: &mut RowWriter, $($argument: $argument_type),*) -> Result<(), Unfit> {
            out.start_row(COLUMNS.len());
            $(out.put::<$field>(const { $crate::dataset::column_name(stringify!($name)) }, $value)?;)*
            Ok(())
        }
    };
    (fn write_row($($argument:ident: $argument_type:ty),*) { $($name:ident: $field:ty = $value:expr,)* }) => {
        columns!(only fn write_row($($argument: $argument_type),*) { $($name: $field = $value,)* });

        #[allow(dead_code, reason = "a column that repeats another is checked by encoding the block again")]
        struct Row<'a> {
            $($name: <$field as $crate::dataset::parse::Parse<'a>>::Parsed,)*
        }

        impl<'a> Row<'a> {
            fn parse(cells: &[$crate::dataset::parse::Cell<'a>]) -> Result<Self, Unfit> {
                let mut cells = COLUMNS.iter().zip(cells.iter().copied());
                Ok(Self { $($name: $crate::dataset::parse::next::<$field>(&mut cells)?,)* })
            }
        }
    };
}
use columns;

/// Without the `r#` that a keyword needs.
const fn column_name(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        _ => identifier,
    }
}

/// One table's rows, without COPY's header and trailer, so that they can be sent back to back.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub bytes: Bytes,
    pub count: u64,
}

/// Consecutive blocks, ready for COPY.
#[derive(Clone, Debug)]
pub struct Segment {
    pub blocks: Blocks,
    pub parent_hash: B256,
    pub last_hash: B256,
    /// What all of the blocks reached.
    pub level: Level,
    pub rows: PerTable<Rows>,
    /// The rows of [`CHECKPOINTS`], where `blocks` gets none.
    pub checkpoints: Rows,
    /// For each derived table that is being loaded, in the same order in every segment.
    pub derived: Vec<DerivedRows>,
}

#[derive(Debug, thiserror::Error)]
#[error("block {block} cannot be stored: a value does not fit the column {table}.{column}")]
pub struct EncodeError {
    block: u64,
    table: String,
    column: &'static str,
}

impl Segment {
    /// # Panics
    /// If there are no blocks.
    pub fn encode(verified: &[Verified]) -> Result<Self, EncodeError> {
        Self::encode_only(Selection::ALL, verified)
    }

    /// # Panics
    /// If there are no blocks.
    pub fn encode_only(selection: Selection, verified: &[Verified]) -> Result<Self, EncodeError> {
        let blocks = || verified.iter().map(Verified::block);
        let mut rows = PerTable::<Rows>::default();
        for ((table, rows), _) in TABLES.iter().zip(&mut rows).zip(selection.0).filter(|(_, is_chosen)| *is_chosen) {
            let mut out = RowWriter::with_capacity(blocks().map(table.size_hint).sum());
            for block in blocks() {
                (table.write_rows)(block, &mut out).map_err(|Unfit { column }| EncodeError {
                    block: block.header.number,
                    table: table.name.into(),
                    column,
                })?;
            }
            *rows = out.finish();
        }
        let (first, last) = (verified[0].block(), verified[verified.len() - 1].block());
        Ok(Self {
            blocks: first.header.number..last.header.number + 1,
            parent_hash: first.header.parent_hash,
            last_hash: last.hash,
            level: verified.iter().map(Verified::level).fold(Level::Senders, Level::meet),
            rows,
            checkpoints: checkpoints::encode(blocks().filter(|block| block.is_skipped).map(Block::head))?,
            ..Self::empty(0..0)
        })
    }

    /// For derived tables alone.
    pub fn empty(blocks: Blocks) -> Self {
        let (parent_hash, last_hash, level) = (B256::ZERO, B256::ZERO, Level::FilteredLogs);
        let (rows, checkpoints, derived) = Default::default();
        Self { blocks, parent_hash, last_hash, level, rows, checkpoints, derived }
    }

    pub fn size(&self) -> usize {
        let derived = self.derived.iter().flat_map(|table| [&table.rows, &table.undecoded]);
        self.rows.iter().chain(derived).chain([&self.checkpoints]).map(|rows| rows.bytes.len()).sum()
    }
}
