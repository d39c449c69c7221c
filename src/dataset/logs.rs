use super::{Table, columns, copy::*, parse::Cell};
use crate::chain::{Block, Header, Log, Receipt};

pub(super) static TABLE: Table = Table {
    name: "logs",
    block_column: "block_number",
    position_column: Some("log_index"),
    columns: COLUMNS,
    write_rows,
    read_row,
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
        transaction_hash: Fixed<32> = &receipt.transaction_hash[..],
        address: Fixed<20> = &log.address[..],
        topic0: Nullable<Fixed<32>> = log.topics.first().map(AsRef::as_ref),
        topic1: Nullable<Fixed<32>> = log.topics.get(1).map(AsRef::as_ref),
        topic2: Nullable<Fixed<32>> = log.topics.get(2).map(AsRef::as_ref),
        topic3: Nullable<Fixed<32>> = log.topics.get(3).map(AsRef::as_ref),
        data: Bytea = &log.data,
    }
}

fn read_row(cells: &[Cell<'_>], block: &mut Block) -> Result<(), Unfit> {
    let row = Row::parse(cells)?;
    let receipt = block.receipts.get_mut(row.transaction_index).ok_or(Unfit { column: "transaction_index" })?;
    let topics = [row.topic0, row.topic1, row.topic2, row.topic3].into_iter().flatten().collect();
    receipt.logs.push(Log { address: row.address.into(), topics, data: row.data.to_vec() });
    Ok(())
}
