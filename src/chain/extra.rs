//! Fields that Ethereum does not have.

use std::str::FromStr;

use alloy_primitives::U256;

/// Kept as the node sent them.
pub type Extra = Vec<ExtraField>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraField {
    pub name: String,
    /// JSON text that `jsonb` accepts.
    pub json: String,
}

/// `None` if the field is absent, or is no `T`.
pub(super) fn field<T: FromStr>(extra: &Extra, name: &str) -> Option<T> {
    extra.iter().find(|field| field.name == name)?.json.trim_matches('"').parse().ok()
}

/// What a rollup's transaction paid for its data on Ethereum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct L1Fee {
    pub fee: Option<U256>,
    pub gas_used: Option<U256>,
    pub gas_price: Option<U256>,
    /// In millionths.
    pub fee_scalar: Option<u64>,
    pub base_fee_scalar: Option<U256>,
    pub blob_base_fee: Option<U256>,
    pub blob_base_fee_scalar: Option<U256>,
    /// Arbitrum charges it as part of the transaction's own gas.
    pub gas_used_for_l1: Option<U256>,
}

impl L1Fee {
    /// Moves the fee out of a receipt's unknown fields. One that is spelled in some other way stays there.
    pub fn take_from(extra: &mut Extra) -> Option<Box<Self>> {
        if extra.is_empty() {
            return None;
        }
        let fee_scalar = take(extra, "l1FeeScalar", millionths);
        let mut amount = |name| take(extra, name, |text| text.parse().ok().filter(|_| !text.is_empty()));
        Self {
            fee: amount("l1Fee"),
            gas_used: amount("l1GasUsed"),
            gas_price: amount("l1GasPrice"),
            fee_scalar,
            base_fee_scalar: amount("l1BaseFeeScalar"),
            blob_base_fee: amount("l1BlobBaseFee"),
            blob_base_fee_scalar: amount("l1BlobBaseFeeScalar"),
            gas_used_for_l1: amount("gasUsedForL1"),
        }
        .if_any()
    }

    /// Boxed, so that Ethereum's receipts stay small.
    pub fn if_any(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

fn take<T>(extra: &mut Extra, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let index = extra.iter().position(|field| field.name == name)?;
    parse(extra[index].json.trim_matches('"')).inspect(|_| drop(extra.remove(index)))
}

/// From a decimal such as `0.684`.
fn millionths(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    (!whole.is_empty() && fraction.len() <= 6).then(|| format!("{whole}{fraction:0<6}").parse().ok())?
}
