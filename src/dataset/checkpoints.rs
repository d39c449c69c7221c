//! The block hashes by which a schema without `blocks` notices reorgs, and those that stand in for skipped heights.

use super::{Column, EncodeError, Rows, Segment, columns, copy::*};
use crate::chain::Head;

pub const CHECKPOINTS: (&str, &[Column]) = ("blockhaul_checkpoints", COLUMNS);

columns! {
    only fn write_row(head: &Head) {
        number: BigInt = head.number,
        hash: Fixed<32> = &head.hash[..],
        parent_hash: Fixed<32> = &head.parent_hash[..],
    }
}

pub(super) fn encode(heads: impl Iterator<Item = Head>) -> Result<Rows, EncodeError> {
    let mut out = RowWriter::default();
    for head in heads {
        write_row(&mut out, &head).map_err(|Unfit { column }| EncodeError {
            block: head.number,
            table: CHECKPOINTS.0.into(),
            column,
        })?;
    }
    Ok(out.finish())
}

impl Segment {
    /// The blocks from the first of `heads` to the last.
    ///
    /// # Panics
    /// If there are none.
    pub fn between(heads: &[Head]) -> Result<Self, EncodeError> {
        let (checkpoints, first, last) = (encode(heads.iter().copied())?, heads[0], heads[heads.len() - 1]);
        let (parent_hash, last_hash) = (first.parent_hash, last.hash);
        Ok(Self { parent_hash, last_hash, checkpoints, ..Self::empty(first.number..last.number + 1) })
    }
}
