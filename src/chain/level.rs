//! How much of a block was proved.

use std::str::FromStr;

use super::{Rule, Rules};

/// In rising order, though one partial level need not include another: see [`Level::meet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Logs that the node selected. No root covers a selection, so one that it left out goes unnoticed.
    FilteredLogs,
    Structure,
    /// Reached, never asked for: the chain hashes the other parts by rules of its own.
    Partial(Parts),
    /// Reached, never asked for: the node left out the state roots that receipts hashed before Byzantium.
    RootsExceptReceipts,
    /// Asked for, never reached: as `Roots`, but a hash that unknown fields or types put out of reach is let go.
    Lenient,
    Roots,
    Senders,
}

/// Some of the header, the transactions and the receipts; never none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parts(u8);

const HEADER: u8 = 1;
const TRANSACTIONS: u8 = 2;
const RECEIPTS: u8 = 4;
const ALL: u8 = HEADER | TRANSACTIONS | RECEIPTS;

impl Level {
    /// What a block reaches that has passed these rules.
    pub(super) fn proved_by(rules: Rules) -> Self {
        use Rule::*;
        let part = |part, needs: &[Rule]| if needs.iter().all(|&rule| rules.has(rule)) { part } else { 0 };
        let parts = part(HEADER, &[BlockHash])
            | part(TRANSACTIONS, &[TransactionHashes, TransactionsRoot, KnownTypes])
            | part(RECEIPTS, &[ReceiptsRoot, PlainReceipts]);
        if parts == ALL && rules.has(WithdrawalsRoot) { Self::Roots } else { Self::of_parts(parts) }
    }

    fn of_parts(parts: u8) -> Self {
        if parts == 0 { Self::Structure } else { Self::Partial(Parts(parts)) }
    }

    fn parts(self) -> u8 {
        match self {
            Self::FilteredLogs | Self::Structure => 0,
            Self::Partial(Parts(parts)) => parts,
            Self::RootsExceptReceipts => HEADER | TRANSACTIONS,
            Self::Lenient | Self::Roots | Self::Senders => ALL,
        }
    }

    /// What holds of two runs of blocks together.
    pub fn meet(self, other: Self) -> Self {
        match self.min(other) {
            Self::Partial(_) => Self::of_parts(self.parts() & other.parts()),
            lower => lower,
        }
    }

    /// The block's hash was recomputed, and so vouches for its parent.
    pub fn proves_header(self) -> bool {
        self.parts() & HEADER != 0
    }

    /// What a [`super::Verifier`] is set to, to reach this level.
    pub fn as_goal(self) -> Self {
        match self {
            Self::Partial(_) => Self::Lenient,
            Self::RootsExceptReceipts => Self::Roots,
            goal => goal,
        }
    }

    pub fn can_be_asked_for(self) -> bool {
        self != Self::FilteredLogs && self.as_goal() == self
    }

    pub fn name(self) -> &'static str {
        const PARTIAL: [&str; ALL as usize] = [
            "header",
            "transactions",
            "header+transactions",
            "receipts",
            "header+receipts",
            "transactions+receipts",
            "header+transactions+receipts",
        ];
        match self {
            Self::FilteredLogs => "filtered_logs",
            Self::Structure => "structure",
            Self::Partial(Parts(parts)) => PARTIAL[usize::from(parts) - 1],
            Self::RootsExceptReceipts => "roots_except_receipts",
            Self::Lenient => "lenient",
            Self::Roots => "roots",
            Self::Senders => "senders",
        }
    }
}

impl FromStr for Level {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let others = [Self::FilteredLogs, Self::RootsExceptReceipts, Self::Lenient, Self::Roots, Self::Senders];
        (0..=ALL).map(Self::of_parts).chain(others).find(|level| level.name().eq_ignore_ascii_case(name)).ok_or(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_claims_only_what_all_its_blocks_reached() {
        for (one, other, both) in [
            ("header+receipts", "transactions+receipts", "receipts"),
            ("header", "receipts", "structure"),
            ("header+receipts", "roots_except_receipts", "header"),
            ("senders", "transactions", "transactions"),
            ("senders", "roots", "roots"),
        ] {
            assert_eq!(one.parse::<Level>().unwrap().meet(other.parse().unwrap()).name(), both);
        }
    }
}
