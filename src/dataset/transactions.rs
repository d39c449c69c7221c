use super::{Table, columns, copy::*, json, parse::Cell};
use crate::chain::{Block, Header, L1Fee, Receipt, Signature, Transaction, TransactionType};

pub(super) static TABLE: Table = Table {
    name: "transactions",
    block_column: "block_number",
    position_column: Some("transaction_index"),
    columns: COLUMNS,
    write_rows,
    read_row,
    size_hint,
};

fn write_rows(block: &Block, out: &mut RowWriter) -> Result<(), Unfit> {
    let mut rows = block.transactions.iter().zip(&block.receipts).enumerate();
    rows.try_for_each(|(index, (tx, receipt))| write_row(out, &block.header, index, tx, receipt))
}

fn size_hint(block: &Block) -> usize {
    let accessed = |tx: &Transaction| -> usize {
        tx.access_list.iter().flatten().map(|access| 80 + 69 * access.storage_keys.len()).sum()
    };
    block.transactions.iter().map(|tx| 492 + tx.input.len() + accessed(tx)).sum()
}

columns! {
    fn write_row(header: &Header, index: usize, tx: &Transaction, receipt: &Receipt) {
        block_number: BigInt = header.number,
        block_timestamp: Timestamp = header.timestamp,
        gas_used: Nullable<BigInt> = receipt.gas_used,
        cumulative_gas_used: Nullable<BigInt> = (!receipt.is_absent).then_some(receipt.cumulative_gas_used),
        blob_gas_used: Nullable<BigInt> = receipt.blob_gas_used,
        transaction_index: Integer = index,
        r#type: SmallInt = tx.kind.0,
        status: Nullable<SmallInt> = receipt.status.map(u8::from),
        hash: Fixed<32> = &tx.hash[..],
        from_address: Fixed<20> = &tx.from[..],
        to_address: Nullable<Fixed<20>> = tx.to.as_ref().map(AsRef::as_ref),
        contract_address: Nullable<Fixed<20>> = receipt.contract_address.as_ref().map(AsRef::as_ref),
        value: Uint256 = tx.value,
        nonce: Uint256 = tx.nonce,
        gas_limit: Uint64 = tx.gas_limit,
        gas_price: Nullable<Uint256> = tx.gas_price,
        effective_gas_price: Nullable<Uint256> = receipt.effective_gas_price,
        max_fee_per_gas: Nullable<Uint256> = tx.max_fee_per_gas,
        max_priority_fee_per_gas: Nullable<Uint256> = tx.max_priority_fee_per_gas,
        max_fee_per_blob_gas: Nullable<Uint256> = tx.max_fee_per_blob_gas,
        blob_gas_price: Nullable<Uint256> = receipt.blob_gas_price,
        chain_id: Nullable<Uint256> = tx.chain_id,
        v: Nullable<Uint256> = tx.signature.map(|signature| signature.v),
        r: Nullable<Word> = tx.signature.map(|signature| signature.r),
        s: Nullable<Word> = tx.signature.map(|signature| signature.s),
        state_root: Nullable<Fixed<32>> = receipt.state_root.as_ref().map(AsRef::as_ref),
        input: Bytea = &tx.input,
        blob_versioned_hashes: Nullable<Hashes> = tx.blob_versioned_hashes.as_deref(),
        access_list: Nullable<Jsonb> = tx.access_list.as_deref().map(json::access_list).as_deref(),
        authorization_list: Nullable<Jsonb> = tx.authorization_list.as_deref().map(json::authorization_list).as_deref(),
        l1_fee: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.fee),
        l1_gas_used: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.gas_used),
        l1_gas_price: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.gas_price),
        l1_fee_scalar: Nullable<Millionths> = receipt.l1_fee.as_ref().and_then(|l1| l1.fee_scalar),
        l1_base_fee_scalar: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.base_fee_scalar),
        l1_blob_base_fee: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.blob_base_fee),
        l1_blob_base_fee_scalar: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.blob_base_fee_scalar),
        gas_used_for_l1: Nullable<Uint256> = receipt.l1_fee.as_ref().and_then(|l1| l1.gas_used_for_l1),
        extra: Nullable<Jsonb> = json::extra(tx.extra.iter().chain(&receipt.extra)).as_deref(),
    }
}

fn read_row(cells: &[Cell<'_>], block: &mut Block) -> Result<(), Unfit> {
    let row = Row::parse(cells)?;
    block.transactions.push(Transaction {
        hash: row.hash,
        kind: TransactionType(row.r#type),
        chain_id: row.chain_id,
        from: row.from_address.into(),
        to: row.to_address.map(Into::into),
        nonce: row.nonce,
        value: row.value,
        input: row.input.to_vec(),
        gas_limit: row.gas_limit,
        gas_price: row.gas_price,
        max_fee_per_gas: row.max_fee_per_gas,
        max_priority_fee_per_gas: row.max_priority_fee_per_gas,
        max_fee_per_blob_gas: row.max_fee_per_blob_gas,
        access_list: json::read("access_list", row.access_list, json::parse_access_list)?,
        blob_versioned_hashes: row.blob_versioned_hashes,
        authorization_list: json::read("authorization_list", row.authorization_list, json::parse_authorization_list)?,
        signature: row.v.zip(row.r).zip(row.s).map(|((v, r), s)| Signature { v, r, s }),
        extra: json::read("extra", row.extra, json::parse_extra)?.unwrap_or_default(),
    });
    let l1_fee = L1Fee {
        fee: row.l1_fee,
        gas_used: row.l1_gas_used,
        gas_price: row.l1_gas_price,
        fee_scalar: row.l1_fee_scalar,
        base_fee_scalar: row.l1_base_fee_scalar,
        blob_base_fee: row.l1_blob_base_fee,
        blob_base_fee_scalar: row.l1_blob_base_fee_scalar,
        gas_used_for_l1: row.gas_used_for_l1,
    };
    block.receipts.push(Receipt {
        transaction_hash: row.hash,
        block_hash: block.hash,
        status: row.status.map(|status| status != 0),
        state_root: row.state_root,
        cumulative_gas_used: row.cumulative_gas_used.unwrap_or_default(),
        gas_used: row.gas_used,
        effective_gas_price: row.effective_gas_price,
        blob_gas_used: row.blob_gas_used,
        blob_gas_price: row.blob_gas_price,
        contract_address: row.contract_address.map(Into::into),
        l1_fee: l1_fee.if_any(),
        is_absent: row.cumulative_gas_used.is_none(),
        ..Receipt::default()
    });
    Ok(())
}
