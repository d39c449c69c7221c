use super::{Table, columns, copy::*, parse::Cell};
use crate::chain::{Block, Header, Withdrawal};

pub(super) static TABLE: Table = Table {
    name: "withdrawals",
    block_column: "block_number",
    position_column: Some("position"),
    columns: COLUMNS,
    write_rows,
    read_row,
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
        address: Fixed<20> = &withdrawal.address[..],
        amount: Uint64 = withdrawal.amount,
    }
}

fn read_row(cells: &[Cell<'_>], block: &mut Block) -> Result<(), Unfit> {
    let Row { withdrawal_index: index, validator_index, address, amount, .. } = Row::parse(cells)?;
    block.withdrawals.push(Withdrawal { index, validator_index, address: address.into(), amount });
    Ok(())
}
