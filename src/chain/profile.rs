//! What is known about each chain.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub id: u64,
    pub name: Cow<'static, str>,
    /// How far below the tip a block counts as final when the node has no `finalized` tag.
    pub reorg_depth: u64,
    /// The first block whose receipts hash a status in place of a state root, where that is known.
    pub byzantium: Option<u64>,
    /// The chain follows Ethereum's rules exactly, so what they derive overrides what a node claims.
    pub is_ethereum: bool,
}

const fn ethereum(id: u64, name: &'static str, byzantium: u64) -> Profile {
    Profile { id, name: Cow::Borrowed(name), reorg_depth: 100, byzantium: Some(byzantium), is_ethereum: true }
}

/// A chain known by name only: its blocks are held to Ethereum's rules, but nothing a node says is overridden.
const fn named(id: u64, name: &'static str, reorg_depth: u64) -> Profile {
    Profile { id, name: Cow::Borrowed(name), reorg_depth, byzantium: None, is_ethereum: false }
}

static KNOWN: [Profile; 14] = [
    ethereum(1, "mainnet", 4_370_000),
    ethereum(11_155_111, "sepolia", 0),
    ethereum(560_048, "hoodi", 0),
    named(100, "gnosis", 100),
    named(10, "optimism", 1000),
    named(8453, "base", 1000),
    named(42_161, "arbitrum", 4000),
    named(137, "polygon", 500),
    named(56, "bsc", 256),
    named(43_114, "avalanche", 100),
    named(324, "zksync", 1000),
    named(42_220, "celo", 1000),
    named(59_144, "linea", 256),
    named(534_352, "scroll", 256),
];

impl Profile {
    pub fn of(id: u64) -> Self {
        let known = KNOWN.iter().find(|profile| profile.id == id).cloned();
        known.unwrap_or_else(|| Self { name: format!("chain_{id}").into(), ..named(id, "", 256) })
    }

    pub fn named(name: &str) -> Option<Self> {
        let by_id = || name.strip_prefix("chain_")?.parse().ok().map(Self::of);
        KNOWN.iter().find(|profile| profile.name == name).cloned().or_else(by_id)
    }
}
