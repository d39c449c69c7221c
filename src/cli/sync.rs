use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::{Arg, ArgMatches};
use futures::future::join_all;
use tokio::sync::OnceCell;
use tracing::Instrument;

use super::{Failure, Result, arguments::switch, report::Report, say, signals::Stop, target};
use crate::{
    chain::{Level, Span},
    config::{self, ChainSettings, Settings},
    monitor::{Alerts, Monitor, Watched},
    observe::{Console, Progress, Stage, units},
    source::{
        Source,
        era::{Archive, Location},
        rpc::RpcSource,
    },
    store::connection::Database,
    sync::{Job, Outcome, Supervisor, SyncError},
};

/// What the chains of one process share.
struct Shared<'a> {
    settings: &'a Settings,
    console: &'a Console,
    stop: &'a Stop,
    monitor: &'a Monitor,
    alerts: Alerts,
    /// Opened by the first chain whose node passes its checks.
    database: OnceCell<Result<Database>>,
    began: Instant,
    lease: Option<Duration>,
}

pub(super) fn worker_arguments() -> [Arg; 2] {
    [
        switch("worker", "Share the fast sync with other processes that have this flag")
            .conflicts_with_all(["dry-run", "replay"]),
        Arg::new("lease")
            .long("lease")
            .value_name("SECONDS")
            .help("How long a worker may be silent, or store nothing, before others take its work")
            .value_parser(config::between(1, 3600))
            .default_value("30")
            .requires("worker"),
    ]
}

/// Only a worker has one.
pub(super) fn lease(arguments: &ArgMatches) -> Option<Duration> {
    arguments.get_one("lease").copied().filter(|_| arguments.get_flag("worker")).map(Duration::from_secs)
}

pub(super) async fn run(
    settings: &Settings,
    console: &Console,
    stop: &Stop,
    lease: Option<Duration>,
) -> Result<ExitCode> {
    let chains = settings.chains()?;
    settings.database()?;
    let started = Monitor::start(settings.monitoring()?, chains.len()).await;
    let (monitor, _server) = started.map_err(|error| Failure::usage(error.to_string()))?;
    let (alerts, database, began) = (Alerts::new(&settings.monitoring()?), OnceCell::new(), Instant::now());
    let shared = Shared { settings, console, stop, monitor: &monitor, alerts, database, began, lease };

    let is_alone = chains.len() == 1;
    let outcomes = join_all(chains.into_iter().map(|chain| async {
        let failure = shared.sync(chain).await.err()?;
        if is_alone {
            return Some(failure);
        }
        let name = failure.chain.unwrap_or_default();
        tracing::error!(chain = name, "this chain has stopped: {}", failure.message);
        Some(Failure { message: format!("{name}: {}", failure.message), is_usage: failure.is_usage, chain: None })
    }));
    let all = outcomes.await.into_iter().flatten().reduce(|all, one| Failure {
        message: format!("{}\n{}", all.message, one.message),
        is_usage: all.is_usage && one.is_usage,
        chain: None,
    });
    shared.alerts.flush().await;
    all.map_or(Ok(ExitCode::SUCCESS), Err)
}

/// Reaches the chain's nodes and its archive, and settles its name and job.
pub(super) async fn connect(chain: &mut ChainSettings<'_>) -> Result<(Source, Job)> {
    let (urls, ceilings) = chain.endpoints()?;
    let (source, job) = match chain.archive()? {
        Some(location) if urls.is_empty() => without_node(chain, &location).await?,
        _ => with_node(chain, RpcSource::connect(&urls, ceilings).await?).await?,
    };
    // Without `blocks`, a whole one only stands in for a search, and another chain's would fail Ethereum's roots.
    let level =
        if job.selection.has_blocks() || source.profile().is_ethereum { chain.level()? } else { Level::Structure };
    Ok((source.verifying(level), job))
}

async fn with_node(chain: &mut ChainSettings<'_>, node: RpcSource) -> Result<(Source, Job)> {
    chain.identify(node.profile())?;
    let job = chain.job(node.profile())?;
    // Only now that the chain has its name can its own ERA_SOURCE be found.
    let source = match chain.archive()? {
        Some(location) if job.selection.has_blocks() => {
            Source::joining(Archive::open(&location, Some(node.profile().id)).await?, node).await?
        }
        Some(_) => {
            tracing::warn!("ERA_SOURCE is not read: DATASETS=events takes only the logs that it needs, from the node");
            node.into()
        }
        None => node.into(),
    };
    Ok((source, job))
}

/// The job ends where the files do.
async fn without_node(chain: &mut ChainSettings<'_>, location: &Location) -> Result<(Source, Job)> {
    let source = Source::from(Archive::open(location, chain.expected_id()?).await?);
    chain.identify(source.profile())?;
    let (job, archived) = (chain.job(source.profile())?, source.archived());
    if !job.selection.has_blocks() {
        source.node("DATASETS=events, which is read with eth_getLogs,")?;
    }
    if job.has_traces() {
        source.node("the traces in DATASETS")?;
    }
    for (setting, height) in [
        ("START_BLOCK", job.start_block),
        ("FAST_SYNC_END_HEIGHT", job.fast_sync.and_then(|fast| fast.end_height)),
        ("END_BLOCK", job.end_block),
    ] {
        if let Some(height) = height.filter(|&height| height >= archived.end) {
            let held = Span(&archived);
            return Err(Failure::usage(format!(
                "{setting} is {height}, but ERA_SOURCE holds {held}. Lower it, or set RPC_URL for the rest."
            )));
        }
    }
    Ok((source, Job { end_block: job.end_block.or(Some(archived.end - 1)), ..job }))
}

impl Shared<'_> {
    async fn sync(&self, mut chain: ChainSettings<'_>) -> Result<()> {
        let connected = self.stop.unless_requested(connect(&mut chain)).await.unwrap_or_else(|| Err(interrupted()));
        let schema = connected.as_ref().ok().map(|(_, job)| job.schema.clone());
        let watched = self.monitor.add(chain.name().unwrap_or_default(), schema);
        let ended = match connected {
            Ok((source, job)) => self.sync_job(source, &job, &watched).await,
            Err(failure) => Err(failure),
        };
        match &ended {
            _ if self.stop.is_requested() => {}
            Ok(()) => self.alerts.finished(&watched),
            Err(failure) => {
                watched.progress.enter(Stage::Failed);
                self.alerts.failed(chain.name(), &failure.message);
            }
        }
        ended.map_err(|failure| Failure { chain: chain.name().map(str::to_owned), ..failure })
    }

    async fn sync_job(&self, source: Source, job: &Job, watched: &Watched) -> Result<()> {
        let Watched { name, progress, .. } = watched;
        if self.lease.is_some() && job.fast_sync.is_none() {
            return Err(Failure::usage(
                "--worker shares a fast sync, and ENABLE_FAST_SYNC is false. Drop one of them.",
            ));
        }
        let ends_with_files = source.node_if_any().is_none() && job.end_block == Some(source.archived().end - 1);
        let work = async {
            let prepare = async {
                let supervisor = Supervisor::new(job, source, progress).await?.with_lease(self.lease);
                let database = self.database.get_or_init(|| target::open(self.settings)).await;
                Ok::<_, Failure>((supervisor, database.as_ref().map_err(Failure::clone)?))
            };
            let (supervisor, database) = self.stop.unless_requested(prepare).await.ok_or_else(interrupted)??;
            self.monitor.set_database(database);
            let outcome = supervisor.run(database, self.stop.requested()).await;
            Ok::<_, Failure>((outcome.map_err(|error| self.explain(error, job, database))?, database))
        };
        let shown = async {
            tokio::select! {
                ended = work => ended,
                never = self.console.show(name, progress) => never,
                never = self.alerts.watch(watched) => never,
            }
        };
        let (outcome, database) = shown.instrument(tracing::error_span!("sync", chain = %name)).await?;
        let mut summary = self.summary(name, job, database, progress, &outcome);
        if ends_with_files && !outcome.was_interrupted {
            summary.line("Next", "the files in ERA_SOURCE end here; set RPC_URL to go on to the tip");
        }
        if outcome.was_relieved {
            summary.line("Next", "another process follows the tip");
        }
        say(summary);
        // A sync that follows the tip has no other way to end.
        if outcome.was_interrupted && job.is_bounded() { Err(interrupted()) } else { Ok(()) }
    }

    fn explain(&self, error: SyncError, job: &Job, database: &Database) -> Failure {
        let SyncError::ReorgRefused { ancestor, .. } = error else { return error.into() };
        let command =
            target::command_line(&format!("rollback --block {ancestor}"), self.settings, database, &job.schema);
        Failure::new(format!("{error} If the node is right, run this, then sync again:\n  {command}"))
    }

    fn summary(&self, name: &str, job: &Job, database: &Database, progress: &Progress, outcome: &Outcome) -> Report {
        let (verb, time) = (if outcome.was_interrupted { "stopped after" } else { "synced in" }, self.began.elapsed());
        let mut report = Report::new(format!("{name}: {verb} {}", units::duration(time)));
        report.throughput(&progress.snapshot());
        if let Some((start, ledger)) = &outcome.held {
            report.holdings(*start, ledger);
        }
        if !job.derived.is_empty() {
            report.line("Derived", job.derived_names().join(", "));
        }
        report.line("Data", format_args!("schema {} of {database}", job.schema));
        report.line("Query it", target::command_line("psql", self.settings, database, &job.schema));
        report
    }
}

fn interrupted() -> Failure {
    Failure::new("interrupted before the end; the same command goes on from here")
}
