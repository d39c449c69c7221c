use std::{fmt, io};

/// What is wrong with a file, or with the place. Each message follows its name.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("cannot be read: {0}. Check ERA_SOURCE, and run again.")]
    Unreadable(String),
    #[error("is truncated or corrupt: {0}. Get it again, or from another mirror.")]
    Corrupt(String),
    #[error(
        "belongs to another chain: {0}. ERA_SOURCE must hold the files of the chain that is synced, and no others."
    )]
    Foreign(String),
    #[error(
        "is of an unknown network. Set RPC_URL to a node on that chain, or begin the files' names with chain_<id>."
    )]
    UnknownNetwork,
    #[error(
        "holds {0}, and {1} has none of them and neither neighbour, so nothing shows that they are of its chain. \
         Add files or a node so that the two meet, or load the files without RPC_URL."
    )]
    Untied(String, String),
    #[error("has no receipts, without which no block can be stored. Get the file of a profile other than noreceipts.")]
    NoReceipts,
    #[error("is missing, between {0} and {1}. Add it, or remove the files on one side of the gap.")]
    Missing(String, String),
    #[error("holds no era1 or ere files, which have names such as mainnet-00000-5ec1ffb8.era1. Check ERA_SOURCE.")]
    Empty,
    #[error("has {0}, which this version cannot decode. Upgrade blockhaul, or remove it and the files after it.")]
    Unsupported(String),
}

impl Flaw {
    pub(super) fn corrupt(reason: impl fmt::Display) -> Self {
        Self::Corrupt(reason.to_string())
    }

    pub(super) fn at(self, block: u64) -> Self {
        match self {
            Self::Corrupt(reason) => Self::Corrupt(format!("in block {block}, {reason}")),
            Self::Unsupported(what) => Self::Unsupported(format!("{what} in block {block}")),
            other => other,
        }
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<alloy_rlp::Error> for Flaw {
    fn from(error: alloy_rlp::Error) -> Self {
        Self::corrupt(format_args!("the RLP is malformed ({error})"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{subject} {flaw}")]
pub struct ArchiveError {
    pub(super) subject: String,
    pub(super) flaw: Flaw,
}

impl ArchiveError {
    /// The setting leads to the wrong files, as opposed to damaged ones.
    pub fn is_usage(&self) -> bool {
        matches!(self.flaw, Flaw::Foreign(_) | Flaw::UnknownNetwork | Flaw::Untied(..) | Flaw::Empty)
    }
}
