use std::sync::Arc;

use super::{DerivedColumn, DerivedRows, DerivedTable, Emitters, Rule};
use crate::{
    chain::trace::{Call, Traced},
    dataset::{EncodeError, Rows, columns, copy::*},
};

columns! {
    only fn write_row(call: &Call<'_>) {
        block_number: BigInt = call.block_number,
        block_timestamp: Timestamp = call.timestamp,
        trace_index: Integer = call.index,
        transaction_index: Integer = call.transaction_index,
        is_reverted: Boolean = call.is_reverted,
        transaction_hash: Fixed<32> = &call.transaction_hash[..],
        r#type: Text = call.frame.kind.name(),
        from_address: Fixed<20> = &call.frame.from[..],
        to_address: Nullable<Fixed<20>> = call.frame.to.as_ref().map(AsRef::as_ref),
        value: Uint256 = call.frame.value,
        gas: Nullable<Uint64> = call.frame.gas,
        gas_used: Nullable<Uint64> = call.frame.gas_used,
        error: Nullable<Text> = call.frame.error.as_deref(),
        trace_address: Integers = call.path,
        input: Bytea = &call.frame.input,
        output: Nullable<Bytea> = call.frame.output.as_deref(),
    }
}

impl DerivedTable {
    pub const TRACES: &str = "traces";

    pub fn traces() -> Self {
        Self {
            name: Self::TRACES.into(),
            start_block: 0,
            emitters: Emitters::Any,
            columns: COLUMNS.iter().map(DerivedColumn::of).collect(),
            primary_key: &["block_number", "trace_index"],
            indexed: ["from_address", "to_address"].map(String::from).into(),
            rule: Rule::Traces,
        }
    }

    /// Its rows come from the node's tracer, where the others' come from logs.
    pub fn is_traces(&self) -> bool {
        matches!(self.rule, Rule::Traces)
    }
}

impl DerivedRows {
    pub fn of_traces(table: Arc<DerivedTable>, blocks: &[Traced]) -> Result<Self, EncodeError> {
        let mut out = RowWriter::with_capacity(blocks.iter().map(Traced::path_bytes).sum());
        for block in blocks {
            block.try_for_each(|call| write_row(&mut out, call)).map_err(|Unfit { column }| EncodeError {
                block: block.number(),
                table: table.name.clone(),
                column,
            })?;
        }
        Ok(Self { table, rows: out.finish(), undecoded: Rows::default() })
    }
}
