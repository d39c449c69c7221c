//! The fields that no root covers, but that follow from fields that are covered.

use alloy_primitives::Address;

use super::{Block, Failure, Profile, consensus, failure::ensure};

/// What a derived value does to the one a node claims.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    FillsGaps,
    MustAgree,
    Overrides,
}

impl Policy {
    fn apply<T: PartialEq>(
        self,
        claimed: &mut Option<T>,
        derived: Option<T>,
        field: &str,
        index: usize,
    ) -> Result<(), Failure> {
        if claimed.is_none() || self == Self::Overrides {
            *claimed = derived;
        } else if self == Self::MustAgree {
            ensure!(*claimed == derived, DerivedFields, "{field} of receipt {index} does not follow from the block");
        }
        Ok(())
    }
}

/// Of the first `count` transactions.
pub(super) fn apply(profile: &Profile, policy: Policy, block: &mut Block, count: usize) -> Result<(), Failure> {
    // There a receipt's `blobGasUsed` is its share of the block's data.
    let has_own_blob_gas = profile.is_op_stack(block);
    let mut gas_before = 0;
    let pairs = block.transactions.iter_mut().zip(&mut block.receipts).take(count).enumerate();
    for (index, (tx, receipt)) in pairs.filter(|(_, (_, receipt))| !receipt.is_absent) {
        let gas_used = receipt.cumulative_gas_used.checked_sub(gas_before);
        gas_before = receipt.cumulative_gas_used;
        // Some nodes write this for none.
        receipt.contract_address.take_if(|address| *address == Address::ZERO);
        if !tx.kind.is_ethereum() {
            receipt.gas_used = receipt.gas_used.or(gas_used);
            continue;
        }
        let price = consensus::effective_gas_price(tx, block.header.base_fee_per_gas);
        let blob_gas = tx.blob_versioned_hashes.as_ref().map(|blobs| blobs.len() as u64 * consensus::GAS_PER_BLOB);
        policy.apply(&mut receipt.gas_used, gas_used, "gasUsed", index)?;
        policy.apply(&mut receipt.effective_gas_price, price, "effectiveGasPrice", index)?;
        policy.apply(&mut receipt.contract_address, consensus::contract_address(tx), "contractAddress", index)?;
        if blob_gas.is_some() {
            policy.apply(&mut receipt.blob_gas_used, blob_gas, "blobGasUsed", index)?;
        } else if policy != Policy::FillsGaps && !has_own_blob_gas {
            // Some nodes quote the block's blob price on every receipt.
            (receipt.blob_gas_used, receipt.blob_gas_price) = (None, None);
        }
        if tx.kind.has_fee_caps() && (policy != Policy::FillsGaps || profile.is_ethereum || tx.gas_price.is_none()) {
            tx.gas_price = receipt.effective_gas_price;
        }
    }
    Ok(())
}
