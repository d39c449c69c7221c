use super::{Table, columns, copy::*, json, parse::Cell};
use crate::chain::{Block, Header};

pub(super) static TABLE: Table = Table {
    name: "blocks",
    block_column: "number",
    position_column: None,
    columns: COLUMNS,
    write_rows: |block, out| if block.is_skipped { Ok(()) } else { write_row(out, block, &block.header) },
    read_row,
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
        hash: Fixed<32> = &block.hash[..],
        parent_hash: Fixed<32> = &header.parent_hash[..],
        miner: Fixed<20> = &header.miner[..],
        gas_limit: Uint64 = header.gas_limit,
        base_fee_per_gas: Nullable<Uint256> = header.base_fee_per_gas,
        excess_blob_gas: Nullable<Uint64> = header.excess_blob_gas,
        difficulty: Uint256 = header.difficulty,
        total_difficulty: Nullable<Uint256> = block.total_difficulty,
        state_root: Fixed<32> = &header.state_root[..],
        transactions_root: Fixed<32> = &header.transactions_root[..],
        receipts_root: Fixed<32> = &header.receipts_root[..],
        withdrawals_root: Nullable<Fixed<32>> = header.withdrawals_root.as_ref().map(AsRef::as_ref),
        parent_beacon_block_root: Nullable<Fixed<32>> = header.parent_beacon_block_root.as_ref().map(AsRef::as_ref),
        requests_hash: Nullable<Fixed<32>> = header.requests_hash.as_ref().map(AsRef::as_ref),
        block_access_list_hash: Nullable<Fixed<32>> = header.block_access_list_hash.as_ref().map(AsRef::as_ref),
        uncles_hash: Fixed<32> = &header.uncles_hash[..],
        uncles: Hashes = &block.uncles,
        mix_hash: Nullable<Fixed<32>> = header.mix_hash.as_ref().map(AsRef::as_ref),
        nonce: Nullable<Fixed<8>> = header.nonce.as_ref().map(AsRef::as_ref),
        extra_data: Bytea = &header.extra_data,
        logs_bloom: Fixed<256> = &header.logs_bloom[..],
        extra: Nullable<Jsonb> = json::extra(&block.extra).as_deref(),
    }
}

fn read_row(cells: &[Cell<'_>], block: &mut Block) -> Result<(), Unfit> {
    let row = Row::parse(cells)?;
    block.header = Header {
        parent_hash: row.parent_hash,
        uncles_hash: row.uncles_hash,
        miner: row.miner.into(),
        state_root: row.state_root,
        transactions_root: row.transactions_root,
        receipts_root: row.receipts_root,
        logs_bloom: row.logs_bloom.into(),
        difficulty: row.difficulty,
        number: row.number,
        gas_limit: row.gas_limit,
        gas_used: row.gas_used,
        timestamp: row.timestamp,
        extra_data: row.extra_data.to_vec(),
        mix_hash: row.mix_hash,
        nonce: row.nonce,
        base_fee_per_gas: row.base_fee_per_gas,
        withdrawals_root: row.withdrawals_root,
        blob_gas_used: row.blob_gas_used,
        excess_blob_gas: row.excess_blob_gas,
        parent_beacon_block_root: row.parent_beacon_block_root,
        requests_hash: row.requests_hash,
        block_access_list_hash: row.block_access_list_hash,
        slot_number: row.slot_number,
    };
    (block.hash, block.size, block.total_difficulty) = (row.hash, row.size, row.total_difficulty);
    block.uncles = row.uncles;
    block.extra = json::read("extra", row.extra, json::parse_extra)?.unwrap_or_default();
    Ok(())
}
