//! One transaction or log of an account's history. Bytes are `0x` hexadecimal, and amounts are decimal text.

use alloy_primitives::{Address, B256, hex};
use serde::Serialize;
use tokio_postgres::Row;

use super::Position;
use crate::{
    chain::{Log, transfer},
    store::number_at,
};

/// What [`Entry::of_transaction`] reads.
pub(super) const TRANSACTION_COLUMNS: &str = "block_number, to_json(block_timestamp) #>> '{}', transaction_index, \
    hash, from_address, to_address, contract_address, value::text, status";
/// What [`Entry::of_log`] reads.
pub(super) const LOG_COLUMNS: &str = "block_number, to_json(block_timestamp) #>> '{}', transaction_index, \
    transaction_hash, log_index, address, array_remove(ARRAY[topic0, topic1, topic2, topic3], NULL), data";

#[derive(Debug, Serialize)]
pub struct Entry {
    pub block_number: u64,
    /// RFC 3339, in UTC.
    pub block_timestamp: String,
    pub transaction_index: i32,
    pub transaction_hash: String,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Activity {
    Transaction {
        from: String,
        to: Option<String>,
        contract_address: Option<String>,
        value: String,
        status: Option<i16>,
    },
    /// A log in which the account sends or receives tokens.
    Transfer {
        log_index: i32,
        transfers: Vec<Transfer>,
    },
    Event {
        log_index: i32,
        address: String,
        topics: Vec<String>,
        data: String,
    },
}

#[derive(Debug, Serialize)]
pub struct Transfer {
    pub standard: &'static str,
    pub token_address: String,
    pub from: String,
    pub to: String,
    pub token_id: Option<String>,
    pub amount: String,
    pub batch_index: usize,
}

impl Entry {
    pub(super) fn of_transaction(row: &Row) -> Self {
        let address = |column| row.get::<_, Option<&[u8]>>(column).map(hex::encode_prefixed);
        let (from, to, contract_address) = (hex_at(row, 4), address(5), address(6));
        Self::of(row, Activity::Transaction { from, to, contract_address, value: row.get(7), status: row.get(8) })
    }

    /// A transfer if `party` sends or receives tokens in it, and otherwise an event.
    pub(super) fn of_log(row: &Row, party: Option<Address>) -> Self {
        let (log_index, topics) = (row.get(4), row.get::<_, Vec<&[u8]>>(6));
        let decoded = party.and_then(|_| log(row.get(5), &topics, row.get(7))).map(|log| transfer::decode(&log));
        let is_own = |transfer: &transfer::Transfer| party == Some(transfer.from) || party == Some(transfer.to);
        let transfers: Vec<_> = decoded.into_iter().flatten().filter(is_own).map(Transfer::from).collect();
        if !transfers.is_empty() {
            return Self::of(row, Activity::Transfer { log_index, transfers });
        }
        let topics = topics.iter().map(hex::encode_prefixed).collect();
        Self::of(row, Activity::Event { log_index, address: hex_at(row, 5), topics, data: hex_at(row, 7) })
    }

    fn of(row: &Row, activity: Activity) -> Self {
        Self {
            block_number: number_at(row, 0),
            block_timestamp: row.get::<_, &str>(1).replace("+00:00", "Z"),
            transaction_index: row.get(2),
            transaction_hash: hex_at(row, 3),
            activity,
        }
    }

    pub fn position(&self) -> Position {
        let log = match self.activity {
            Activity::Transaction { .. } => None,
            Activity::Transfer { log_index, .. } | Activity::Event { log_index, .. } => Some(log_index),
        };
        Position { block: self.block_number, transaction: Some(self.transaction_index), log }
    }
}

impl From<transfer::Transfer> for Transfer {
    fn from(transfer: transfer::Transfer) -> Self {
        Self {
            standard: transfer.standard.name(),
            token_address: hex::encode_prefixed(transfer.token_address),
            from: hex::encode_prefixed(transfer.from),
            to: hex::encode_prefixed(transfer.to),
            token_id: transfer.token_id.map(|id| id.to_string()),
            amount: transfer.amount.to_string(),
            batch_index: transfer.batch_index,
        }
    }
}

fn hex_at(row: &Row, column: usize) -> String {
    hex::encode_prefixed(row.get::<_, &[u8]>(column))
}

/// `None` for a row that was mangled by hand.
fn log(address: &[u8], topics: &[&[u8]], data: &[u8]) -> Option<Log> {
    let topics = topics.iter().map(|&topic| B256::try_from(topic).ok()).collect::<Option<_>>()?;
    Some(Log { address: address.try_into().ok()?, topics, data: data.into() })
}
