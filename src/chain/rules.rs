//! Ethereum's rules one by one, since other chains keep some and break others.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    BlockHash,
    /// Of the transactions whose type is known.
    TransactionHashes,
    /// Of the blocks in which every type is known.
    TransactionsRoot,
    ReceiptsRoot,
    WithdrawalsRoot,
    /// Every transaction has a type whose encoding is known.
    KnownTypes,
    /// The receipts of unknown types are hashed like any other.
    PlainReceipts,
    /// The gas used, the price paid and the contract address follow from the block.
    DerivedFields,
}

const NAMES: [(Rule, &str); 8] = [
    (Rule::BlockHash, "block_hash"),
    (Rule::TransactionHashes, "transaction_hashes"),
    (Rule::TransactionsRoot, "transactions_root"),
    (Rule::ReceiptsRoot, "receipts_root"),
    (Rule::WithdrawalsRoot, "withdrawals_root"),
    (Rule::KnownTypes, "known_types"),
    (Rule::PlainReceipts, "plain_receipts"),
    (Rule::DerivedFields, "derived_fields"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules(u8);

impl Rules {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u8::MAX);
    /// Every hash and root, where fees are the chain's own affair.
    pub const HASHES: Self = Self::all_but(&[Rule::DerivedFields]);

    pub const fn of(rules: &[Rule]) -> Self {
        match rules {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    pub const fn all_but(rules: &[Rule]) -> Self {
        Self::ALL.without(Self::of(rules))
    }

    pub fn named(names: &[&str]) -> Self {
        NAMES
            .iter()
            .filter(|(_, name)| names.contains(name))
            .fold(Self::NONE, |all, &(rule, _)| all.with(Self::of(&[rule])))
    }

    pub fn names(self) -> Vec<&'static str> {
        NAMES.iter().filter(|(rule, _)| self.has(*rule)).map(|(_, name)| *name).collect()
    }

    pub fn has(self, rule: Rule) -> bool {
        self.0 & 1 << rule as u8 != 0
    }

    pub const fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub const fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

/// What sampled blocks have shown of a chain. A rule that is neither proved nor refuted is demanded like a proved one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    pub proved: Rules,
    pub refuted: Rules,
}

/// Any block with a transaction puts these to the test.
const ESSENTIAL: Rules =
    Rules::of(&[Rule::BlockHash, Rule::TransactionHashes, Rule::TransactionsRoot, Rule::ReceiptsRoot]);

impl Probe {
    /// Adds another block's evidence. No hash matches by chance, so one match outweighs any number of mismatches.
    pub fn and(self, other: Self) -> Self {
        let proved = self.proved.with(other.proved);
        Self { proved, refuted: self.refuted.with(other.refuted).without(proved) }
    }

    /// Blocks were stored under the earlier verdicts, so a later probe decides only what they left open.
    pub fn completed_by(self, later: Self) -> Self {
        Self { proved: later.proved.without(self.refuted), ..later }.and(self)
    }

    /// More blocks would have nothing to prove.
    pub fn is_flawless(self) -> bool {
        ESSENTIAL.with(self.refuted).without(self.proved) == Rules::NONE
    }

    pub fn is_decided(self) -> bool {
        ESSENTIAL.without(self.proved).without(self.refuted) == Rules::NONE
    }
}
