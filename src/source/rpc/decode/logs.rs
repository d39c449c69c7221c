//! The answers to `eth_getLogs`, and as much of a header as they can be held to.

use std::fmt;

use alloy_primitives::{Address, B256, Bloom};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{
    block::Topics,
    hex::HexField,
    object::{Absent, Key, object},
};
use crate::chain::{Head, Log, Place};

#[derive(Clone, Copy)]
pub(in crate::source::rpc) struct Outline {
    pub(in crate::source::rpc) head: Head,
    pub(in crate::source::rpc) timestamp: u64,
    pub(in crate::source::rpc) bloom: Option<Bloom>,
}

pub(in crate::source::rpc) struct FoundLog {
    /// Its timestamp is zero where the node gave none.
    pub(in crate::source::rpc) place: Place,
    pub(in crate::source::rpc) block_hash: B256,
    pub(in crate::source::rpc) is_removed: bool,
    pub(in crate::source::rpc) log: Log,
}

object! {
    WireOutline(Outline) is "a header" {
        hex {
            number: u64 = "number",
            hash: B256 = "hash",
            parent_hash: B256 = "parentHash",
            timestamp: u64 = "timestamp",
            bloom: Option<Bloom> = "logsBloom",
        }
        build {
            let head = Head {
                number: number.ok_or(Absent("number"))?,
                hash: hash.ok_or(Absent("hash"))?,
                parent_hash: parent_hash.ok_or(Absent("parentHash"))?,
            };
            Outline { head, timestamp: timestamp.ok_or(Absent("timestamp"))?, bloom: bloom.flatten() }
        }
    }
}

object! {
    WireFoundLog(FoundLog) is "a log" {
        hex {
            address: Address = "address",
            data: Vec<u8> = "data",
            block_hash: B256 = "blockHash",
            block_number: u64 = "blockNumber",
            timestamp: u64 = "blockTimestamp",
            transaction_hash: B256 = "transactionHash",
            log_index: u64 = "logIndex",
        }
        nested {
            topics: Topics = "topics",
            is_removed: bool = "removed",
        }
        build {
            let place = Place {
                block_number: block_number.ok_or(Absent("blockNumber"))?,
                timestamp: timestamp.unwrap_or_default(),
                log_index: log_index.ok_or(Absent("logIndex"))? as usize,
                transaction_hash: transaction_hash.ok_or(Absent("transactionHash"))?,
            };
            let log = Log {
                address: address.ok_or(Absent("address"))?,
                topics: topics.ok_or(Absent("topics"))?.0,
                data: data.ok_or(Absent("data"))?,
            };
            FoundLog { place, block_hash: block_hash.ok_or(Absent("blockHash"))?, is_removed: is_removed == Some(true), log }
        }
    }
}
