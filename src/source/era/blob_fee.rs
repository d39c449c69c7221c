//! The price of blob gas, which follows from the header and from the network's schedule of forks.

use alloy_primitives::U256;

use crate::chain::{Block, Profile, TransactionType};

/// How slowly the price moves: under Cancun, Prague, BPO1 and BPO2.
const UPDATE_FRACTIONS: [u64; 4] = [3_338_477, 5_007_716, 8_346_193, 11_684_671];

/// The times at which each fraction after the first took effect.
const SCHEDULES: [(&str, [u64; 3]); 3] = [
    ("mainnet", [1_746_612_311, 1_765_290_071, 1_767_747_671]),
    ("sepolia", [1_741_159_776, 1_761_017_184, 1_761_607_008]),
    ("hoodi", [1_742_999_832, 1_762_365_720, 1_762_955_544]),
];

/// Sets the price on the receipts of blob transactions, where it can be known.
pub(super) fn apply(profile: &Profile, block: &mut Block) {
    let (excess, timestamp) = (block.header.excess_blob_gas, block.header.timestamp);
    let mut known = None;
    for (tx, receipt) in block.transactions.iter().zip(&mut block.receipts) {
        if tx.kind == TransactionType::BLOB {
            receipt.blob_gas_price = *known.get_or_insert_with(|| price(&profile.name, timestamp, excess?));
        }
    }
}

fn price(chain: &str, timestamp: u64, excess: u64) -> Option<U256> {
    match SCHEDULES.iter().find(|(name, _)| *name == chain) {
        Some((_, forks)) => exponential(excess, UPDATE_FRACTIONS[forks.partition_point(|&fork| fork <= timestamp)]),
        // Without an excess every schedule gives the least price. Gnosis has a least price of its own.
        None => (excess == 0 && chain != "gnosis").then_some(U256::ONE),
    }
}

/// EIP-4844's integer series for e^(excess / fraction); `None` if it overflows.
fn exponential(excess: u64, fraction: u64) -> Option<U256> {
    let (excess, fraction) = (U256::from(excess), U256::from(fraction));
    let (mut sum, mut term, mut divisor) = (U256::ZERO, fraction, fraction);
    while !term.is_zero() {
        sum = sum.checked_add(term)?;
        term = term.checked_mul(excess)? / divisor;
        divisor += fraction;
    }
    Some(sum / fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fork_changes_the_price_from_its_first_second() {
        // e^(50,000,000 / fraction), rounded down.
        let prices = [3_194_333, 21_689, 399, 72].map(|price| Some(U256::from(price)));
        for (chain, forks) in SCHEDULES {
            for (fork, pair) in forks.into_iter().zip(prices.array_windows::<2>()) {
                assert_eq!([fork - 1, fork].map(|time| price(chain, time, 50_000_000)), *pair);
            }
        }
    }

    #[test]
    fn a_price_that_cannot_be_known_is_left_out() {
        assert_eq!([0, 1 << 30].map(|excess| price("chain_5", 0, excess)), [Some(U256::ONE), None]);
        assert_eq!(price("mainnet", 0, u64::MAX), None);
    }
}
