use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    config::ConfigError,
    export::ExportError,
    inspect::view::ReadError,
    observe::LogFormat,
    source::{SourceError, era::ArchiveError, rpc::RpcError},
    store::{StoreError, embedded::EmbeddedError},
    sync::SyncError,
};

/// Why a command ends with exit code 1, or with 2 for bad usage or settings.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) message: String,
    pub(super) is_usage: bool,
    pub(super) chain: Option<String>,
}

impl Failure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_usage: false, chain: None }
    }

    pub(super) fn usage(message: impl Into<String>) -> Self {
        Self { is_usage: true, ..Self::new(message) }
    }

    pub(super) fn report(&self, format: LogFormat) -> ExitCode {
        match format {
            LogFormat::Pretty => drop(writeln!(io::stderr(), "error: {}", self.message)),
            LogFormat::Json => tracing::error!(chain = self.chain, "{}", self.message),
        }
        ExitCode::from(1 + u8::from(self.is_usage))
    }
}

impl From<SyncError> for Failure {
    fn from(error: SyncError) -> Self {
        Self { is_usage: error.is_usage(), ..Self::new(error.to_string()) }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        SyncError::from(error).into()
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        StoreError::from(error).into()
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<ExportError> for Failure {
    fn from(error: ExportError) -> Self {
        Self { is_usage: error.is_usage(), ..Self::new(error.to_string()) }
    }
}

impl From<EmbeddedError> for Failure {
    fn from(error: EmbeddedError) -> Self {
        StoreError::from(error).into()
    }
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        SyncError::from(error).into()
    }
}

impl From<ArchiveError> for Failure {
    fn from(error: ArchiveError) -> Self {
        SyncError::from(error).into()
    }
}

impl From<SourceError> for Failure {
    fn from(error: SourceError) -> Self {
        SyncError::from(error).into()
    }
}

impl From<ConfigError> for Failure {
    fn from(ConfigError(message): ConfigError) -> Self {
        Self::usage(message)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}
