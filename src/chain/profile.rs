//! What is known about each chain. `docs/chains.md` has the same table in words.

use std::borrow::Cow;

use super::{Family, Level, Probe, Rule::*, Rules};
use Oddity::*;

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
    /// Whose transaction types it has beside Ethereum's.
    pub(super) families: &'static [Family],
    oddities: &'static [Oddity],
    rules: Schedule,
}

/// Normal on some chains, and a fault on all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity {
    /// A header may hash a step and a signature in place of `mixHash` and `nonce`.
    AuraSeals,
    /// A last transaction, outside the roots, carries the logs that were bridged from Ethereum.
    StateSync,
    /// A last receipt, under the block's own hash, carries the logs of system calls.
    BlockReceipt,
    /// A block without transactions may have logs, which only `eth_getLogs` lists.
    LogsWithoutTransaction,
    /// One transaction that ran over the block's gas limit is listed, but has no receipt.
    MissingReceipts,
    /// The header's gas counts messages that are not the EVM's, and that no node lists.
    GasWithoutTransactions,
    SkippedHeights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Schedule {
    /// The rules that hold from each height on, in rising order. None hold below the first.
    From(&'static [(u64, Rules)]),
    Probed(Probe),
}

const fn chain(id: u64, name: &'static str, reorg_depth: u64, rules: Schedule) -> Profile {
    let name = Cow::Borrowed(name);
    Profile { id, name, reorg_depth, byzantium: None, is_ethereum: false, families: &[], oddities: &[], rules }
}

const fn ethereum(id: u64, name: &'static str, byzantium: u64) -> Profile {
    let mut profile = chain(id, name, 100, Schedule::From(&[(0, Rules::ALL)]));
    (profile.byzantium, profile.is_ethereum) = (Some(byzantium), true);
    profile
}

impl Profile {
    const fn types(mut self, families: &'static [Family]) -> Self {
        self.families = families;
        self
    }

    const fn odd(mut self, oddities: &'static [Oddity]) -> Self {
        self.oddities = oddities;
        self
    }
}

const PROBED: Schedule = Schedule::Probed(Probe { proved: Rules::NONE, refuted: Rules::NONE });
const BODIES: Rules = Rules::all_but(&[DerivedFields, BlockHash]);

const BEDROCK: u64 = 105_235_063;
const NITRO: u64 = 22_207_817;
/// No later than the fork that made state syncs a transaction type.
const MADHUGIRI: u64 = 80_006_032;
const CELO_L2: u64 = 31_056_500;

static KNOWN: &[Profile] = &[
    ethereum(1, "mainnet", 4_370_000),
    ethereum(11_155_111, "sepolia", 0),
    ethereum(560_048, "hoodi", 0),
    chain(100, "gnosis", 100, Schedule::From(&[(0, Rules::HASHES)])).odd(&[AuraSeals]),
    chain(10, "optimism", 1000, Schedule::From(&[(0, Rules::HASHES), (BEDROCK, Rules::ALL)]))
        .types(&[Family::Optimism]),
    chain(8453, "base", 1000, Schedule::From(&[(0, Rules::ALL)])).types(&[Family::Optimism]),
    chain(42_161, "arbitrum", 4000, Schedule::From(&[(NITRO, Rules::HASHES)])).types(&[Family::Arbitrum]),
    chain(137, "polygon", 500, Schedule::From(&[(0, Rules::ALL), (MADHUGIRI, Rules::all_but(&[KnownTypes]))]))
        .odd(&[StateSync]),
    chain(56, "bsc", 256, Schedule::From(&[(0, Rules::HASHES)])),
    chain(43_114, "avalanche", 100, Schedule::From(&[(0, BODIES)])),
    chain(324, "zksync", 1000, Schedule::From(&[])).odd(&[LogsWithoutTransaction]),
    chain(
        42_220,
        "celo",
        1000,
        Schedule::From(&[(CELO_L2, Rules::all_but(&[DerivedFields, KnownTypes, PlainReceipts]))]),
    )
    .types(&[Family::Optimism])
    .odd(&[BlockReceipt]),
    chain(59_144, "linea", 256, PROBED),
    chain(534_352, "scroll", 256, Schedule::From(&[(0, BODIES)])).types(&[Family::Scroll]),
    chain(25, "cronos", 100, Schedule::From(&[(0, Rules::of(&[TransactionHashes]))]))
        .odd(&[MissingReceipts, GasWithoutTransactions]),
    chain(314, "filecoin", 900, Schedule::From(&[])).odd(&[SkippedHeights, GasWithoutTransactions]),
];

impl Profile {
    pub fn of(id: u64) -> Self {
        KNOWN.iter().find(|profile| profile.id == id).cloned().unwrap_or_else(|| {
            // Only what a hash or a parent link bears out is taken from a chain that nobody has vouched for.
            let unknown = chain(id, "", 256, PROBED).types(&Family::ALL).odd(&[AuraSeals, SkippedHeights]);
            Self { name: format!("chain_{id}").into(), ..unknown }
        })
    }

    pub fn named(name: &str) -> Option<Self> {
        let by_id = || name.strip_prefix("chain_")?.parse().ok().map(Self::of);
        KNOWN.iter().find(|profile| profile.name == name).cloned().or_else(by_id)
    }

    pub fn is_probed(&self) -> bool {
        matches!(self.rules, Schedule::Probed(_))
    }

    /// A chain whose rules are in the table keeps them.
    pub fn after(self, probe: Probe) -> Self {
        if self.is_probed() { Self { rules: Schedule::Probed(probe), ..self } } else { self }
    }

    pub fn rules_at(&self, number: u64) -> Rules {
        match self.rules {
            Schedule::From(eras) => eras.iter().rfind(|(first, _)| *first <= number).map_or(Rules::NONE, |era| era.1),
            Schedule::Probed(probe) => Rules::ALL.without(probe.refuted),
        }
    }

    /// The most that a block can reach at this height.
    pub fn highest_level_at(&self, number: u64) -> Level {
        Some(Level::proved_by(self.rules_at(number))).filter(|&level| level < Level::Roots).unwrap_or(Level::Senders)
    }

    pub fn has(&self, oddity: Oddity) -> bool {
        self.oddities.contains(&oddity)
    }
}
