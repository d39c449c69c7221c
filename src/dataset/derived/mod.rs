//! Tables that can come and go: one for each contract event and `token_transfers`, decoded from logs; and `traces`.

pub mod abi;
mod decoder;
mod event;
pub mod names;
mod shape;
mod token_transfers;
mod traces;
mod undecoded;

use std::{collections::BTreeSet, sync::Arc};

use alloy_primitives::{Address, hex, keccak256};
pub use decoder::{Children, Decoder};
pub use event::Event;
pub use undecoded::UNDECODED;

use super::Rows;

#[derive(Debug)]
pub struct DerivedTable {
    pub name: String,
    pub start_block: u64,
    pub emitters: Emitters,
    pub columns: Vec<DerivedColumn>,
    pub primary_key: &'static [&'static str],
    /// The columns that are searched by.
    pub indexed: Vec<String>,
    rule: Rule,
}

#[derive(Clone, Debug)]
pub struct DerivedColumn {
    pub name: String,
    pub sql_type: String,
    pub nullable: bool,
}

/// Whose logs count.
#[derive(Clone, Debug)]
pub enum Emitters {
    Any,
    Listed(BTreeSet<Address>),
    /// Each from the block that announces it.
    Children(Factory),
}

/// A column of another table, in which contracts are announced.
#[derive(Clone, Debug)]
pub struct Factory {
    pub parent: Arc<DerivedTable>,
    pub column: String,
}

#[derive(Debug)]
enum Rule {
    Event(Box<Event>),
    TokenTransfers,
    Traces,
}

/// What one table gets from some blocks.
#[derive(Clone, Debug)]
pub struct DerivedRows {
    pub table: Arc<DerivedTable>,
    pub rows: Rows,
    /// Rows of [`UNDECODED`].
    pub undecoded: Rows,
}

impl DerivedTable {
    pub fn of_event(name: String, event: Event, emitters: Emitters, start_block: u64, indexed: Vec<String>) -> Self {
        let (columns, primary_key) = (event.columns(), &["block_number", "log_index"]);
        Self { name, start_block, emitters, columns, primary_key, indexed, rule: Rule::Event(Box::new(event)) }
    }

    pub fn factory(&self) -> Option<&Factory> {
        if let Emitters::Children(factory) = &self.emitters { Some(factory) } else { None }
    }

    /// All that decides its rows, in a schema that starts at `schema_start`. Rows stored under other words are stale.
    pub fn definition(&self, schema_start: u64) -> String {
        let rule = match &self.rule {
            Rule::Event(event) => event.declaration.as_str(),
            Rule::TokenTransfers => "token transfers",
            Rule::Traces => "calls",
        };
        let emitters = match &self.emitters {
            Emitters::Any => "any address".into(),
            Emitters::Listed(addresses) => {
                let digest = keccak256(addresses.iter().flat_map(|address| address.0.0).collect::<Vec<_>>());
                format!("{} address(es) with the digest {}", addresses.len(), hex::encode(digest))
            }
            // An earlier start finds more children, whose logs in the later blocks were passed over.
            Emitters::Children(Factory { parent, column }) => {
                let first = schema_start.max(parent.start_block);
                format!("{column} since block {first} of ({})", parent.definition(schema_start))
            }
        };
        format!("{rule} from block {}, of {emitters}", self.start_block)
    }
}

impl DerivedColumn {
    fn of(column: &super::Column) -> Self {
        Self { name: column.name.into(), sql_type: column.sql_type.into(), nullable: column.nullable }
    }

    /// Its values can outgrow a btree entry.
    pub fn is_unbounded(&self, table: &DerivedTable) -> bool {
        matches!(&table.rule, Rule::Event(event) if event.is_unbounded(&self.name))
    }
}
