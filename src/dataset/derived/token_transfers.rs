use super::{DerivedColumn, DerivedTable, Emitters, Rule};
use crate::{
    chain::{
        Log, Place,
        transfer::{self, Transfer},
    },
    dataset::{columns, copy::*},
};

columns! {
    only fn write_row(place: &Place, transfer: &Transfer) {
        block_number: BigInt = place.block_number,
        block_timestamp: Timestamp = place.timestamp,
        log_index: Integer = place.log_index,
        batch_index: Integer = transfer.batch_index,
        transaction_hash: Fixed<32> = &place.transaction_hash[..],
        standard: Text = transfer.standard.name(),
        token_address: Fixed<20> = &transfer.token_address[..],
        from_address: Fixed<20> = &transfer.from[..],
        to_address: Fixed<20> = &transfer.to[..],
        token_id: Nullable<Uint256> = transfer.token_id,
        amount: Uint256 = transfer.amount,
    }
}

pub(super) fn write_rows(out: &mut RowWriter, place: &Place, log: &Log) -> Result<(), Unfit> {
    transfer::decode(log).iter().try_for_each(|transfer| write_row(out, place, transfer))
}

impl DerivedTable {
    pub const TOKEN_TRANSFERS: &str = "token_transfers";

    pub fn token_transfers() -> Self {
        Self {
            name: Self::TOKEN_TRANSFERS.into(),
            start_block: 0,
            emitters: Emitters::Any,
            columns: COLUMNS.iter().map(DerivedColumn::of).collect(),
            primary_key: &["block_number", "log_index", "batch_index"],
            indexed: ["token_address", "from_address", "to_address"].map(String::from).into(),
            rule: Rule::TokenTransfers,
        }
    }
}
