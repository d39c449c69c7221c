use super::{Table, columns, copy::*};
use crate::chain::{Block, Header, Log, Receipt};

pub(super) static TABLE: Table = Table {
    name: "logs",
    block_column: "block_number",
    columns: COLUMNS,
    write_rows,
    size_hint: |block| logs(block).map(|(_, _, log)| 122 + 32 * log.topics.len() + log.data.len()).sum(),
};

fn logs(block: &Block) -> impl Iterator<Item = (usize, &Receipt, &Log)> {
    let receipts = block.receipts.iter().enumerate();
    receipts.flat_map(|(index, receipt)| receipt.logs.iter().map(move |log| (index, receipt, log)))
}

fn write_rows(block: &Block, out: &mut RowWriter) -> Result<(), Unfit> {
    logs(block).enumerate().try_for_each(|(index, (transaction_index, receipt, log))| {
        write_row(out, &block.header, index, transaction_index, receipt, log)
    })
}

columns! {
    fn write_row(header: &Header, index: usize, transaction_index: usize, receipt: &Receipt, log: &Log) {
        block_number: BigInt = header.number,
        block_timestamp: Timestamp = header.timestamp,
        log_index: Integer = index,
        transaction_index: Integer = transaction_index,
        transaction_hash: Bytea = &receipt.transaction_hash[..],
        address: Bytea = &log.address[..],
        topic0: Nullable<Bytea> = log.topics.first().map(AsRef::as_ref),
        topic1: Nullable<Bytea> = log.topics.get(1).map(AsRef::as_ref),
        topic2: Nullable<Bytea> = log.topics.get(2).map(AsRef::as_ref),
        topic3: Nullable<Bytea> = log.topics.get(3).map(AsRef::as_ref),
        data: Bytea = &log.data,
    }
}
