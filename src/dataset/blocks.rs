use super::{Table, columns, copy::*, json};
use crate::chain::{Block, Header};

pub(super) static TABLE: Table = Table {
    name: "blocks",
    block_column: "number",
    columns: COLUMNS,
    write_rows: |block, out| write_row(out, block, &block.header),
    size_hint: |block| 900 + block.header.extra_data.len(),
};

columns! {
    fn write_row(block: &Block, header: &Header) {
        number: BigInt = header.number,
        timestamp: Timestamp = header.timestamp,
        gas_used: BigInt = header.gas_used,
        size: Nullable<BigInt> = block.size,
        blob_gas_used: Nullable<BigInt> = header.blob_gas_used,
        slot_number: Nullable<BigInt> = header.slot_number,
        transaction_count: Integer = block.transactions.len(),
        hash: Bytea = &block.hash[..],
        parent_hash: Bytea = &header.parent_hash[..],
        miner: Bytea = &header.miner[..],
        gas_limit: Uint64 = header.gas_limit,
        base_fee_per_gas: Nullable<Uint256> = header.base_fee_per_gas,
        excess_blob_gas: Nullable<Uint64> = header.excess_blob_gas,
        difficulty: Uint256 = header.difficulty,
        total_difficulty: Nullable<Uint256> = block.total_difficulty,
        state_root: Bytea = &header.state_root[..],
        transactions_root: Bytea = &header.transactions_root[..],
        receipts_root: Bytea = &header.receipts_root[..],
        withdrawals_root: Nullable<Bytea> = header.withdrawals_root.as_ref().map(AsRef::as_ref),
        parent_beacon_block_root: Nullable<Bytea> = header.parent_beacon_block_root.as_ref().map(AsRef::as_ref),
        requests_hash: Nullable<Bytea> = header.requests_hash.as_ref().map(AsRef::as_ref),
        block_access_list_hash: Nullable<Bytea> = header.block_access_list_hash.as_ref().map(AsRef::as_ref),
        uncles_hash: Bytea = &header.uncles_hash[..],
        uncles: Hashes = &block.uncles,
        mix_hash: Nullable<Bytea> = header.mix_hash.as_ref().map(AsRef::as_ref),
        nonce: Nullable<Bytea> = header.nonce.as_ref().map(AsRef::as_ref),
        extra_data: Bytea = &header.extra_data,
        logs_bloom: Bytea = &header.logs_bloom[..],
        extra: Nullable<Jsonb> = json::extra(&block.extra).as_deref(),
    }
}
