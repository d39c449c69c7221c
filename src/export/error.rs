use crate::{inspect::view::ReadError, store::StoreError};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// The options do not fit each other, the schema, or what the destination holds.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("cannot {action} {place}: {reason}")]
    Destination { action: &'static str, place: String, reason: String },
    #[error("another export is writing to {0}. Wait for it to end, or stop it.")]
    Busy(String),
    #[error("the lock on {0} has passed to another export, or was deleted. Run the command again.")]
    LockLost(String),
    #[error("blocks of table {0} were removed or replaced while they were read. Run the command again.")]
    Overtaken(String),
    #[error("stopped before the export could begin")]
    NotBegun,
    #[error("cannot export {table}.{column} of block {block}: {reason}")]
    Unfit { table: String, column: String, block: i64, reason: String },
    #[error("cannot export table {0}: PostgreSQL sent a row that does not match its columns")]
    Malformed(String),
    #[error("cannot encode Parquet: {0}")]
    Parquet(#[from] parquet::errors::ParquetError),
}

impl ExportError {
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Unsuitable(_))
    }

    /// Whether a later pass is likely to get further.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Store(error) => error.is_passing(),
            Self::Read(ReadError::Failed { error, .. }) => error.is_passing(),
            Self::Destination { .. } | Self::Overtaken(_) => true,
            _ => false,
        }
    }
}

impl From<tokio_postgres::Error> for ExportError {
    fn from(error: tokio_postgres::Error) -> Self {
        StoreError::from(error).into()
    }
}
