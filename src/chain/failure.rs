//! The checks that a block can fail.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Number,
    /// The node has the header, but not the transactions or receipts that belong to it.
    Completeness,
    ReceiptIdentity,
    BlockHash,
    Uncles,
    TransactionHash,
    TransactionsRoot,
    ReceiptsRoot,
    LogsBloom,
    Withdrawals,
    DerivedFields,
    Sender,
    /// An answer to `eth_getLogs` is not one to the question, or contradicts a header.
    LogFilter,
    /// Traces are not those of the block's transactions.
    Traces,
    /// A hash cannot be computed, as after a fork that adds a field or a transaction type.
    KnownFormat,
}

impl Check {
    pub const ALL: [Self; 15] = [
        Self::Number,
        Self::Completeness,
        Self::ReceiptIdentity,
        Self::BlockHash,
        Self::Uncles,
        Self::TransactionHash,
        Self::TransactionsRoot,
        Self::ReceiptsRoot,
        Self::LogsBloom,
        Self::Withdrawals,
        Self::DerivedFields,
        Self::Sender,
        Self::LogFilter,
        Self::Traces,
        Self::KnownFormat,
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number => "block number",
            Self::Completeness => "completeness",
            Self::ReceiptIdentity => "receipt identity",
            Self::BlockHash => "block hash",
            Self::Uncles => "uncles",
            Self::TransactionHash => "transaction hash",
            Self::TransactionsRoot => "transactions root",
            Self::ReceiptsRoot => "receipts root",
            Self::LogsBloom => "logs bloom",
            Self::Withdrawals => "withdrawals",
            Self::DerivedFields => "derived fields",
            Self::Sender => "sender",
            Self::LogFilter => "log filter",
            Self::Traces => "traces",
            Self::KnownFormat => "known format",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {check} check failed: {detail}")]
pub struct Failure {
    pub check: Check,
    pub detail: String,
}

macro_rules! ensure {
    ($holds:expr, $check:ident, $($detail:tt)*) => {
        if !$holds {
            return Err($crate::chain::Failure { check: $crate::chain::Check::$check, detail: format!($($detail)*) });
        }
    };
}
pub(super) use ensure;
