use std::error::Error;

use tokio_postgres::error::SqlState;

use super::{
    FORMAT_VERSION, SchemaName,
    citus::failure::{is_full_worker, is_lost_worker},
    embedded::EmbeddedError,
};
use crate::{
    chain::{Blocks, Span},
    runtime::with_causes,
};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot connect to PostgreSQL at {address}: {}. {advice}", describe(.error))]
    Connect { address: String, error: tokio_postgres::Error, advice: String },
    #[error("PostgreSQL at {address} does not answer. {advice}")]
    NoAnswer { address: String, advice: String },
    #[error("PostgreSQL: {}{}", describe(.0), advice(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("the connection to PostgreSQL was lost")]
    ConnectionLost,
    #[error(
        "Citus cannot use its worker {address}: {reason}. Check that it is running, and that the role may connect to it."
    )]
    Worker { address: String, reason: String },
    #[error(transparent)]
    Embedded(#[from] EmbeddedError),
    #[error("schema {schema} is in use by {holder}. Stop that process, or choose another DATABASE_SCHEMA.")]
    Locked { schema: SchemaName, holder: String },
    /// The ledger or the epoch is not as this session left it.
    #[error("the stored state changed under this session")]
    Superseded,
    #[error("{0}")]
    Unsuitable(String),
    #[error(
        "schema {schema} holds tables that are not blockhaul's, such as {table:?}. \
         Choose an empty or new schema with DATABASE_SCHEMA."
    )]
    ForeignTables { schema: SchemaName, table: String },
    #[error(
        "schema {schema} has format version {version}, and this blockhaul knows only up to {FORMAT_VERSION}. \
         Nothing was changed; upgrade blockhaul."
    )]
    NewerFormat { schema: SchemaName, version: i32 },
    #[error(
        "{schema}.blockhaul_ledger has a row that blockhaul cannot have written, with blocks = '{blocks}'. \
         Delete that row, then run `blockhaul verify --repair`."
    )]
    MangledLedger { schema: SchemaName, blocks: String },
    #[error(
        "table {table} was dropped or detached, so its blocks cannot be stored again. \
         Attach it, or make a new one and repair again:\n  {creation}"
    )]
    LostPartition { table: String, creation: String },
    #[error(
        "handler {name} failed {step}: {reason}. It has skipped nothing. Fix it and sync again, \
         with `--replay {name}` if its earlier rows are wrong too."
    )]
    Handler { name: String, step: String, reason: String },
    #[error("logs.{column} has an impossible value in {}. Run `blockhaul verify --repair`.", Span(.blocks))]
    DamagedLogs { blocks: Blocks, column: &'static str },
    #[error("INDEX_DDL_DIR: {0}")]
    IndexDdl(String),
}

impl StoreError {
    /// Whether a new session is likely to get further.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::ConnectionLost | Self::NoAnswer { .. } | Self::Worker { .. } | Self::Superseded => true,
            Self::Connect { error, .. } => error.code().is_none_or(is_passing_code),
            Self::Postgres(error) => match error.code() {
                Some(code) => is_passing_code(code) && !is_disk_full(error) || is_lost_worker(error),
                None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()),
            },
            _ => false,
        }
    }

    /// Whether, for all that this says, the server may never have been there.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Connect { error, .. } => error.code() != Some(&SqlState::CANNOT_CONNECT_NOW),
            _ => matches!(self, Self::NoAnswer { .. }),
        }
    }

    /// Whether it is there, but may never have been fit for writing.
    pub fn is_unwritable(&self) -> bool {
        match self {
            Self::Worker { .. } => true,
            Self::Postgres(error) if is_lost_worker(error) => true,
            _ => self.has_code(&SqlState::READ_ONLY_SQL_TRANSACTION),
        }
    }

    pub fn is_out_of_connections(&self) -> bool {
        self.has_code(&SqlState::TOO_MANY_CONNECTIONS) || matches!(self, Self::Postgres(error) if is_full_worker(error))
    }

    /// Whether the operator's settings are at fault.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Unsuitable(_) | Self::ForeignTables { .. } | Self::IndexDdl(_))
    }

    pub(super) fn has_code(&self, code: &SqlState) -> bool {
        matches!(self, Self::Postgres(error) if error.code() == Some(code))
    }
}

fn is_passing_code(code: &SqlState) -> bool {
    // Broken connections, deadlocks, and cancellations or shutdowns; then a full server, a failover, and a stall of ours.
    ["08", "40", "57"].iter().any(|class| code.code().starts_with(class)) && *code != SqlState::DATABASE_DROPPED
        || [
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
        ]
        .contains(code)
}

fn is_disk_full(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::DISK_FULL)
}

pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => {
            [Some(error.message()), error.detail()].into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        (None, Some(cause)) => with_causes(cause),
        (None, None) => error.to_string(),
    }
}

fn advice(error: &tokio_postgres::Error) -> &'static str {
    match error.code() {
        _ if is_disk_full(error) => {
            ". The database's disk is full. Free some space and run the same command again: nothing stored is lost."
        }
        _ if is_lost_worker(error) => ". A Citus worker is down or out of reach.",
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            ". To write, the role needs TEMPORARY on the database, and either CREATE on it or to own the schema. \
             To read, it needs USAGE on the schema and SELECT on its tables."
        }
        Some(&SqlState::OUT_OF_MEMORY) => ". If it ran out of shared memory, raise max_locks_per_transaction to 1024.",
        _ => "",
    }
}
