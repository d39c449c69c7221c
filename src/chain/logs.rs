//! Logs apart from their blocks, and the filters that select them.

use alloy_primitives::{Address, B256};

use super::{Block, Log};

/// Where a log stands in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub block_number: u64,
    pub timestamp: u64,
    pub log_index: usize,
    pub transaction_hash: B256,
}

pub type PlacedLog = (Place, Log);

impl Block {
    pub fn logs(&self) -> impl Iterator<Item = (Place, &Log)> {
        let (block_number, timestamp) = (self.header.number, self.header.timestamp);
        let logs =
            self.receipts.iter().flat_map(|receipt| receipt.logs.iter().map(|log| (receipt.transaction_hash, log)));
        logs.enumerate().map(move |(log_index, (transaction_hash, log))| {
            (Place { block_number, timestamp, log_index, transaction_hash }, log)
        })
    }
}

/// Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFilter {
    /// Empty for any.
    pub addresses: Vec<Address>,
    /// First topics.
    pub topics: Vec<B256>,
}

impl LogFilter {
    pub fn matches(&self, log: &Log) -> bool {
        log.topics.first().is_some_and(|topic| self.topics.binary_search(topic).is_ok())
            && (self.addresses.is_empty() || self.addresses.binary_search(&log.address).is_ok())
    }
}
