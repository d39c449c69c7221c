//! Logs that belong to an event's table, and do not decode.

use crate::{
    chain::{Log, Place},
    dataset::{Column, columns, copy::*},
};

pub const UNDECODED: (&str, &[Column]) = ("blockhaul_undecoded", COLUMNS);

columns! {
    only fn write_row(table: &str, place: &Place, log: &Log, reason: &str) {
        block_number: BigInt = place.block_number,
        log_index: Integer = place.log_index,
        table_name: Text = table,
        transaction_hash: Fixed<32> = &place.transaction_hash[..],
        contract_address: Fixed<20> = &log.address[..],
        topics: Hashes = &log.topics,
        data: Bytea = &log.data,
        reason: Text = reason,
    }
}

pub(super) fn write(out: &mut RowWriter, table: &str, place: &Place, log: &Log, reason: &str) -> Result<(), Unfit> {
    write_row(out, table, place, log, reason)
}
