use std::sync::Arc;

use crate::{
    dataset::{Selection, derived::DerivedTable},
    handler::Routine,
    source::rpc::NodeUrl,
    store::{IndexDdl, SchemaName},
};

/// What to do for one chain. Heights are inclusive.
#[derive(Clone, Debug)]
pub struct Job {
    pub schema: SchemaName,
    /// Where the chain would be if it were synced alone, or else if it were one of several.
    pub former_schema: Option<SchemaName>,
    pub subscription: Option<NodeUrl>,
    pub start_block: Option<u64>,
    pub end_block: Option<u64>,
    /// `None` builds the indexes first, and loads everything in maintenance mode.
    pub fast_sync: Option<FastSync>,
    pub buffer_bytes: usize,
    pub partition_blocks: Option<u64>,
    pub index_ddl: IndexDdl,
    /// How many COPY statements run at once, and how many index builds.
    pub writers: usize,
    pub handles_reorgs: bool,
    pub max_reorg_depth: u64,
    pub selection: Selection,
    /// Parents come before their children.
    pub derived: Vec<Arc<DerivedTable>>,
    pub handlers: Vec<Routine>,
    /// The handlers that start over.
    pub replayed: Vec<String>,
    /// The most blocks to backfill for each new one at the tip.
    pub backfill_step: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FastSync {
    pub end_height: Option<u64>,
    pub is_only: bool,
    pub is_unlogged: bool,
}

impl Job {
    pub fn has_traces(&self) -> bool {
        self.derived.iter().any(|table| table.is_traces())
    }

    pub fn is_fast_sync_only(&self) -> bool {
        self.fast_sync.is_some_and(|fast| fast.is_only)
    }

    pub fn derived_names(&self) -> Vec<&str> {
        self.derived.iter().map(|table| table.name.as_str()).collect()
    }

    /// Whether it ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.end_block.is_some() || self.is_fast_sync_only()
    }
}
