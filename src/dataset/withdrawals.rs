use super::{Table, columns, copy::*};
use crate::chain::{Block, Header, Withdrawal};

pub(super) static TABLE: Table = Table {
    name: "withdrawals",
    block_column: "block_number",
    columns: COLUMNS,
    write_rows,
    size_hint: |block| 120 * block.withdrawals.len(),
};

fn write_rows(block: &Block, out: &mut RowWriter) -> Result<(), Unfit> {
    let mut rows = block.withdrawals.iter().enumerate();
    rows.try_for_each(|(position, withdrawal)| write_row(out, &block.header, position, withdrawal))
}

columns! {
    fn write_row(header: &Header, position: usize, withdrawal: &Withdrawal) {
        block_number: BigInt = header.number,
        block_timestamp: Timestamp = header.timestamp,
        position: Integer = position,
        withdrawal_index: Uint64 = withdrawal.index,
        validator_index: Uint64 = withdrawal.validator_index,
        address: Bytea = &withdrawal.address[..],
        amount: Uint64 = withdrawal.amount,
    }
}
