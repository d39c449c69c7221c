//! Reaching a server, the user's or the embedded one.

mod certificate;
mod tls;
mod url;

use std::{error::Error, fmt, io, path::Path, sync::Arc, time::Duration};

use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, config};
use tokio_postgres_rustls::MakeRustlsConnect;
pub use url::DatabaseUrl;

use super::{Result, StoreError, embedded::EmbeddedServer};
use tls::SslMode;

/// Cheap to clone. An embedded server stops when its last user, in any process, has gone.
#[derive(Clone)]
pub struct Database {
    url: DatabaseUrl,
    tls: MakeRustlsConnect,
    embedded: Option<Arc<EmbeddedServer>>,
}

impl Database {
    pub fn at(url: DatabaseUrl) -> Result<Self> {
        let tls = tls::connector(&url).map_err(|reason| StoreError::Unsuitable(format!("DATABASE_URL: {reason}")))?;
        Ok(Self { url, tls, embedded: None })
    }

    pub async fn embedded(data_dir: &Path) -> Result<Self> {
        let server = EmbeddedServer::open(data_dir).await?;
        let url = DatabaseUrl::parse(&server.url()).map_err(StoreError::Unsuitable)?;
        Ok(Self { embedded: Some(server), ..Self::at(url)? })
    }

    /// Reaches the same server, but does not keep an embedded one running.
    pub fn without_keeping_alive(&self) -> Self {
        Self { embedded: None, ..self.clone() }
    }

    pub fn url(&self) -> &DatabaseUrl {
        &self.url
    }

    pub fn embedded_server(&self) -> Option<&Arc<EmbeddedServer>> {
        self.embedded.as_ref()
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(self.connect_watched().await?.0)
    }

    /// For commands that only read, beside a running sync and with any role. A role's timeouts would end long scans.
    pub async fn connect_reader(&self) -> Result<Client> {
        let client = self.connect().await?;
        client
            .batch_execute("SET statement_timeout = 0; SET jit = off; SET default_transaction_read_only = on")
            .await?;
        Ok(client)
    }

    /// The task ends when the connection does.
    pub(super) async fn connect_watched(&self) -> Result<(Client, JoinHandle<()>)> {
        let failure = match tokio::time::timeout(self.connect_timeout(), self.try_connect()).await {
            Ok(Ok(connected)) => return Ok(connected),
            Ok(Err(error)) => {
                let is_away = error.code().is_none() && error.source().is_some_and(|cause| cause.is::<io::Error>());
                StoreError::Connect { address: self.to_string(), advice: self.advice(is_away), error }
            }
            Err(_) => StoreError::NoAnswer { address: self.to_string(), advice: self.advice(true) },
        };
        self.check_disk()?;
        Err(failure)
    }

    /// For when the server has gone. One whose disk is full may crash without a word to its clients.
    pub fn check_disk(&self) -> Result<()> {
        Ok(self.embedded.as_ref().map_or(Ok(()), |server| server.check_disk())?)
    }

    fn advice(&self, may_be_down: bool) -> String {
        match &self.embedded {
            Some(server) => format!("Its log is {}.", server.log().display()),
            None if may_be_down => "Check DATABASE_URL, and that the server is running.".into(),
            None => "Check DATABASE_URL, and PGPASSWORD if the URL has no password.".into(),
        }
    }

    /// The driver's own limit covers the socket only, not a server that accepts and then says nothing.
    pub(super) fn connect_timeout(&self) -> Duration {
        let each_host = self.url.config.get_connect_timeout().copied().unwrap_or_default();
        each_host * self.url.config.get_hosts().len().max(1) as u32
    }

    pub(super) async fn try_connect(&self) -> std::result::Result<(Client, JoinHandle<()>), tokio_postgres::Error> {
        let mut config = self.config();
        let mut connected = config.connect(self.tls.clone()).await;
        if connected.as_ref().is_err_and(|error| error.code().is_none()) && self.url.ssl_mode == SslMode::Prefer {
            // libpq too goes on unencrypted when the handshake fails.
            if let Ok(plain) = config.ssl_mode(config::SslMode::Disable).connect(self.tls.clone()).await {
                connected = Ok(plain);
            }
        }
        let (client, connection) = connected?;
        // A failure reaches the caller through the client.
        Ok((client, tokio::spawn(async { connection.await.unwrap_or_default() })))
    }

    fn config(&self) -> Config {
        let mut config = self.url.config.clone();
        config.application_name(process_name()).ssl_mode(match self.url.ssl_mode {
            _ if self.url.is_socket() => config::SslMode::Disable,
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Prefer => config::SslMode::Prefer,
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => config::SslMode::Require,
        });
        config
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.embedded {
            Some(server) => write!(f, "the embedded server in {}", server.data_dir().display()),
            None => self.url.fmt(f),
        }
    }
}

/// What `pg_stat_activity` shows, and a refused second instance prints.
fn process_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("blockhaul pid {} on {}", std::process::id(), host.to_string_lossy())
}
