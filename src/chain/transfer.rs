//! Token transfers, as logs announce them. Any contract can emit any log, so one that bears a transfer's signature
//! without its exact shape is simply no transfer.

use alloy_primitives::{Address, B256, U256, b256};

use super::Log;

/// Shared by ERC-20 and ERC-721, which differ in whether the third parameter is indexed.
const TRANSFER: B256 = b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
const TRANSFER_SINGLE: B256 = b256!("c3d58168c5ae7397731d063d5bbf3d657854427343f4c083240f7aacaa2d0f62");
const TRANSFER_BATCH: B256 = b256!("4a39dc06d4c0dbc64b70af90fd698a233a518aa5d07e595d983b8c0526c8f7fb");

/// A log holds transfers only if its first topic is one of these.
pub const SIGNATURES: [B256; 3] = [TRANSFER, TRANSFER_SINGLE, TRANSFER_BATCH];

const WORD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    Erc20,
    Erc721,
    Erc1155,
}

impl Standard {
    pub fn name(self) -> &'static str {
        match self {
            Self::Erc20 => "erc20",
            Self::Erc721 => "erc721",
            Self::Erc1155 => "erc1155",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub standard: Standard,
    pub token_address: Address,
    pub from: Address,
    pub to: Address,
    /// `None` for ERC-20.
    pub token_id: Option<U256>,
    /// One for ERC-721.
    pub amount: U256,
    /// The position in an ERC-1155 batch, and otherwise zero.
    pub batch_index: usize,
}

/// The transfers that a log announces, in order: at most one for each word of its data, or one if it has none.
pub fn decode(log: &Log) -> Vec<Transfer> {
    try_decode(log).unwrap_or_default()
}

fn try_decode(log: &Log) -> Option<Vec<Transfer>> {
    let (standard, from, to, moved) = match (log.topics.as_slice(), log.data.as_chunks::<WORD>()) {
        (&[TRANSFER, from, to], ([amount], [])) => (Standard::Erc20, from, to, vec![(None, number(amount))]),
        (&[TRANSFER, from, to, id], ([], [])) => (Standard::Erc721, from, to, vec![(Some(number(&id)), U256::ONE)]),
        (&[TRANSFER_SINGLE, _operator, from, to], ([id, amount], [])) => {
            (Standard::Erc1155, from, to, vec![(Some(number(id)), number(amount))])
        }
        (&[TRANSFER_BATCH, _operator, from, to], ([ids, amounts, ..], _)) => {
            let (ids, amounts) = (array_at(&log.data, ids)?, array_at(&log.data, amounts)?);
            let moved = ids.iter().zip(amounts).map(|(id, amount)| (Some(number(id)), number(amount)));
            (Standard::Erc1155, from, to, (ids.len() == amounts.len()).then(|| moved.collect())?)
        }
        _ => return None,
    };
    let (token_address, from, to) = (log.address, address(from)?, address(to)?);
    let transfer = |(batch_index, (token_id, amount))| Transfer {
        standard,
        token_address,
        from,
        to,
        token_id,
        amount,
        batch_index,
    };
    Some(moved.into_iter().enumerate().map(transfer).collect())
}

/// An ABI array: its length at `offset`, and then its elements.
fn array_at<'a>(data: &'a [u8], offset: &[u8; WORD]) -> Option<&'a [[u8; WORD]]> {
    let size = |word| usize::try_from(number(word)).ok();
    let (length, elements) = data.get(size(offset)?..)?.as_chunks().0.split_first()?;
    elements.get(..size(length)?)
}

fn number(word: &[u8; WORD]) -> U256 {
    U256::from_be_bytes(*word)
}

fn address(topic: B256) -> Option<Address> {
    Some(Address::from_word(topic)).filter(|address| address.into_word() == topic)
}

#[cfg(test)]
mod tests {
    use alloy_primitives::keccak256;

    use super::*;

    const FROM: B256 = B256::with_last_byte(1);
    const TO: B256 = B256::with_last_byte(2);
    const OPERATOR: B256 = B256::with_last_byte(3);
    const BATCH: [B256; 4] = [TRANSFER_BATCH, OPERATOR, FROM, TO];

    fn log(topics: &[B256], words: &[u64]) -> Log {
        let data = words.iter().flat_map(|&word| U256::from(word).to_be_bytes::<WORD>()).collect();
        Log { address: Address::with_last_byte(9), topics: topics.iter().copied().collect(), data }
    }

    fn transfer(standard: Standard, token_id: Option<u64>, amount: u64, batch_index: usize) -> Transfer {
        let [token_address, from, to] = [9, 1, 2].map(Address::with_last_byte);
        let (token_id, amount) = (token_id.map(U256::from), U256::from(amount));
        Transfer { standard, token_address, from, to, token_id, amount, batch_index }
    }

    #[test]
    fn the_signatures_are_those_of_the_standards() {
        let events = [
            "Transfer(address,address,uint256)",
            "TransferSingle(address,address,address,uint256,uint256)",
            "TransferBatch(address,address,address,uint256[],uint256[])",
        ];
        assert_eq!(SIGNATURES, events.map(keccak256));
    }

    #[test]
    fn each_standard_is_decoded() {
        assert_eq!(decode(&log(&[TRANSFER, FROM, TO], &[50])), [transfer(Standard::Erc20, None, 50, 0)]);
        let id = B256::with_last_byte(7);
        assert_eq!(decode(&log(&[TRANSFER, FROM, TO, id], &[])), [transfer(Standard::Erc721, Some(7), 1, 0)]);
        let single = log(&[TRANSFER_SINGLE, OPERATOR, FROM, TO], &[7, 50]);
        assert_eq!(decode(&single), [transfer(Standard::Erc1155, Some(7), 50, 0)]);
        let both = [transfer(Standard::Erc1155, Some(7), 50, 0), transfer(Standard::Erc1155, Some(8), 60, 1)];
        assert_eq!(decode(&log(&BATCH, &[64, 160, 2, 7, 8, 2, 50, 60])), both);
        assert_eq!(decode(&log(&BATCH, &[160, 64, 2, 50, 60, 2, 7, 8])), both, "the offsets decide the order");
    }

    #[test]
    fn a_log_of_another_shape_is_no_transfer() {
        for log in [
            log(&[], &[]),
            log(&[TRANSFER], &[1, 2, 50]),
            log(&[TRANSFER, FROM, TO], &[]),
            log(&[TRANSFER, FROM, TO], &[50, 60]),
            log(&[TRANSFER, FROM, TO, TO], &[50]),
            log(&[TRANSFER, B256::repeat_byte(1), TO], &[50]),
            log(&[TRANSFER_SINGLE, OPERATOR, FROM, TO], &[7]),
            log(&BATCH, &[64, 96, 0, 0]),
            log(&BATCH, &[64, 160, 2, 7, 8, 1, 50]),
            log(&BATCH, &[64, 160, 2, 7, 8, 2, 50]),
            log(&BATCH, &[64, 64, u64::MAX]),
            log(&BATCH, &[u64::MAX, 64, 0]),
        ] {
            assert_eq!(decode(&log), [], "{log:?}");
        }
    }

    #[test]
    fn no_data_yields_more_transfers_than_it_has_words() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut decoded = 0;
        for _ in 0..20_000 {
            let mut log = log(&BATCH, &[(); 8].map(|()| rng.choice([0, 1, 2, 33, 64, 96, 160, u64::MAX]).unwrap()));
            let at = rng.usize(..log.data.len());
            log.data[at] = rng.u8(..);
            log.data.truncate(rng.usize(..400));
            let count = decode(&log).len();
            assert!(count <= log.data.len() / WORD);
            decoded += count;
        }
        assert!(decoded > 0);
    }
}
