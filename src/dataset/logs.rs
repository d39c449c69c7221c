use super::{Table, columns, copy::*, parse::Cell, stored::Framing};
use crate::chain::{Block, Header, Log, Place, PlacedLog, Receipt};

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
    let (transaction_hash, is_after_the_last) = (row.transaction_hash, row.transaction_index == block.receipts.len());
    if is_after_the_last && block.oddity_of_receipt(transaction_hash).is_some() {
        block.receipts.push(Receipt { transaction_hash, block_hash: block.hash, ..Receipt::default() });
    }
    let receipt = block.receipts.get_mut(row.transaction_index).ok_or(Unfit { column: "transaction_index" })?;
    receipt.logs.push(row.log());
    Ok(())
}

impl Row<'_> {
    fn log(&self) -> Log {
        let topics = [self.topic0, self.topic1, self.topic2, self.topic3].into_iter().flatten().collect();
        Log { address: self.address.into(), topics, data: self.data.to_vec() }
    }
}

/// Reads the table's own rows back, in binary COPY's form without its header and trailer.
pub fn placed_logs(rows: &[u8]) -> Result<Vec<PlacedLog>, Unfit> {
    let placed = |cells| {
        let row = Row::parse(cells)?;
        let Row { block_number, block_timestamp: timestamp, log_index, transaction_hash, .. } = row;
        Ok((Place { block_number, timestamp, log_index, transaction_hash }, row.log()))
    };
    TABLE.cells(rows, Framing::COPY).chunks(COLUMNS.len()).map(placed).collect()
}
