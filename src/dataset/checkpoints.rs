//! The block hashes by which a schema without `blocks` notices reorgs.

use super::{Column, EncodeError, Segment, columns, copy::*};
use crate::chain::Head;

pub const CHECKPOINTS: (&str, &[Column]) = ("blockhaul_checkpoints", COLUMNS);

columns! {
    only fn write_row(head: &Head) {
        number: BigInt = head.number,
        hash: Fixed<32> = &head.hash[..],
        parent_hash: Fixed<32> = &head.parent_hash[..],
    }
}

impl Segment {
    /// The blocks from the first of `heads` to the last.
    ///
    /// # Panics
    /// If there are none.
    pub fn between(heads: &[Head]) -> Result<Self, EncodeError> {
        let (mut out, first, last) = (RowWriter::default(), heads[0], heads[heads.len() - 1]);
        for head in heads {
            write_row(&mut out, head).map_err(|Unfit { column }| EncodeError {
                block: head.number,
                table: CHECKPOINTS.0.into(),
                column,
            })?;
        }
        let (parent_hash, last_hash) = (first.parent_hash, last.hash);
        Ok(Self { parent_hash, last_hash, checkpoints: out.finish(), ..Self::empty(first.number..last.number + 1) })
    }
}
