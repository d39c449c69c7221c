use crate::{
    dataset::EncodeError,
    source::{SourceError, era::ArchiveError, rpc::RpcError},
    store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// The settings do not fit the node or the schema.
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Pruned(String),
    #[error(
        "block {block} from {endpoint}: the parent link check failed: its parent is not the block that came as {}. \
         The node may be serving two forks; check it, or use another.",
        block.saturating_sub(1)
    )]
    BrokenLink { block: u64, endpoint: String },
    #[error(
        "{endpoint} has another block {block} than the one in hand, so its logs or traces were not taken. Sync again."
    )]
    Forked { block: u64, endpoint: String },
    /// The caller adds the `rollback` command for `ancestor`.
    #[error(
        "the chain has forked after block {ancestor}, orphaning {depth} stored block(s), and {reason}. Nothing was deleted."
    )]
    ReorgRefused { ancestor: u64, depth: u64, reason: String },
}

impl From<SourceError> for SyncError {
    fn from(error: SourceError) -> Self {
        match error {
            SourceError::Rpc(error) => error.into(),
            SourceError::Archive(error) => error.into(),
            SourceError::NeedsNode(_) => Self::Unfit(error.to_string()),
        }
    }
}

impl SyncError {
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Unfit(_) | Self::Rpc(RpcError::ChainsDiffer(..)) => true,
            Self::Archive(error) => error.is_usage(),
            Self::Store(error) => error.is_usage(),
            _ => false,
        }
    }

    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_passing())
    }
}
