//! Which chain the files are of. Only their names say so, and so their blocks are held to that.

use alloy_primitives::{B256, U256, b256};

use super::{Flaw, listing::Listed};
use crate::chain::{Block, Profile};

const GENESIS: [(&str, B256); 3] = [
    ("mainnet", b256!("d4e56740f876aef8c010b86a40d5f56745a118d0906a34e69aec8c0db1cb8fa3")),
    ("sepolia", b256!("25a5cc106eea7138acab33231d7160d69cb777ee0c2c553fcddf5138993e6dd9")),
    ("hoodi", b256!("bbe312868b376a3001692a646dd2d7d1e4406380dfd86b98aa8a34d1557c971b")),
];

/// Of at least one file. A network's name that means nothing here is taken for the `expected` chain's.
pub(super) fn identify(files: &[Listed], expected: Option<u64>) -> Result<Profile, (&str, Flaw)> {
    let is_expected = |file: &&Listed| Profile::named(&file.network).map(|named| named.id) == expected;
    let model = files.iter().find(is_expected).filter(|_| expected.is_some()).unwrap_or(&files[0]);
    let foreign = |file: &Listed, due: &str| Flaw::Foreign(format!("it is of {}, not {due}", file.network));
    if let Some(other) = files.iter().find(|file| file.network != model.network) {
        return Err((&other.name, foreign(other, &model.network)));
    }
    match (Profile::named(&model.network), expected.map(Profile::of)) {
        (Some(named), Some(expected)) if named.id != expected.id => Err((&model.name, foreign(model, &expected.name))),
        (named, expected) => named.or(expected).ok_or((&model.name, Flaw::UnknownNetwork)),
    }
}

pub(super) fn genesis(profile: &Profile) -> Option<B256> {
    GENESIS.iter().find(|(name, _)| *name == profile.name).map(|(_, hash)| *hash)
}

/// Finds a file under another network's name, by its genesis or by the chain that its transactions were signed for.
pub(super) fn check(profile: &Profile, block: &Block) -> Result<(), Flaw> {
    let Some(genesis) = genesis(profile) else { return Ok(()) };
    let (name, number) = (&profile.name, block.header.number);
    if number == 0 && block.hash != genesis {
        return Err(Flaw::Foreign(format!("its block 0 is not the genesis of {name}")));
    }
    match block.transactions.iter().filter_map(|tx| tx.chain_id).find(|id| *id != U256::from(profile.id)) {
        Some(id) => Err(Flaw::Foreign(format!("its block {number} has a transaction for chain id {id}, not {name}"))),
        None => Ok(()),
    }
}
