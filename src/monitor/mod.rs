//! Shows a running process to other programs: metrics, probes and status over HTTP, and alerts by webhook.

mod alerts;
mod http;
mod probes;
mod webhook;

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use alerts::Alerts;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{
    observe::Progress,
    source::rpc::NodeUrl,
    store::{SchemaName, connection::Database},
};

pub struct Options {
    pub listen: Listen,
    pub most_lag_blocks: u64,
    pub most_lag_time: Duration,
    pub webhook: Option<NodeUrl>,
    /// How long without a stored block is worth an alert.
    pub stall: Duration,
}

pub enum Listen {
    Off,
    /// Given up if it is taken.
    Default,
    At(String),
}

/// One chain of this process.
pub struct Watched {
    pub name: String,
    /// Known once its node has answered.
    pub schema: Option<SchemaName>,
    pub progress: Progress,
}

pub struct Monitor {
    options: Options,
    /// How many chains there will be, once all have names.
    expected: usize,
    chains: Mutex<Vec<Arc<Watched>>>,
    database: OnceLock<Database>,
}

impl Monitor {
    /// Serves until the returned tasks are dropped.
    pub async fn start(options: Options, expected: usize) -> io::Result<(Arc<Self>, JoinSet<()>)> {
        let monitor = Arc::new(Self { options, expected, chains: Mutex::default(), database: OnceLock::new() });
        let server = http::serve(&monitor).await?;
        Ok((monitor, server))
    }

    pub fn add(&self, name: &str, schema: Option<SchemaName>) -> Arc<Watched> {
        let chain = Arc::new(Watched { name: name.into(), schema, progress: Progress::of(name) });
        self.chains.lock().push(Arc::clone(&chain));
        chain
    }

    pub fn set_database(&self, database: &Database) {
        self.database.get_or_init(|| database.without_keeping_alive());
    }

    fn chains(&self) -> Vec<Arc<Watched>> {
        self.chains.lock().clone()
    }
}
