use std::{process::ExitCode, time::Duration};

use clap::{Arg, ArgMatches};
use serde::Serialize;
use tokio_postgres::Client;

use super::{Failure, Result, arguments::switch, report::Report, say, say_json, signals::Stop, sync, target};
use crate::{
    chain::Span,
    config::{ChainSettings, DatabaseChoice, Settings},
    observe::units,
    store::embedded::EmbeddedServer,
    sync::{Estimate, Limit, Share},
};

pub(super) fn arguments() -> Vec<Arg> {
    vec![
        switch("dry-run", "Print the blocks, calls, disk and time that the sync will take, and write nothing"),
        switch("json", "Print the dry run's estimate as JSON").requires("dry-run"),
    ]
}

#[derive(Serialize)]
struct Plan {
    chains: Vec<ChainPlan>,
    disk_bytes: u64,
    /// Known only for the embedded server.
    free_disk_bytes: Option<u64>,
}

#[derive(Serialize)]
struct ChainPlan {
    chain: String,
    chain_id: u64,
    schema: String,
    /// It goes on past the blocks that the node has now.
    follows_tip: bool,
    #[serde(flatten)]
    estimate: Estimate,
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings) -> Result<ExitCode> {
    let plan =
        Stop::on_signals()?.unless_requested(plan(settings)).await.ok_or_else(|| Failure::new("interrupted"))??;
    if arguments.get_flag("json") {
        say_json(&plan);
    } else {
        plan.chains.iter().for_each(|chain| say(format_args!("{}\n", chain.report())));
        say(plan.conclusion());
    }
    Ok(ExitCode::SUCCESS)
}

async fn plan(settings: &Settings) -> Result<Plan> {
    let chains = settings.chains()?;
    let (exists, free_disk_bytes) = match settings.database()? {
        DatabaseChoice::Server(_) => (true, None),
        DatabaseChoice::Embedded(folder) => {
            (EmbeddedServer::exists_in(&folder), EmbeddedServer::free_bytes_in(&folder))
        }
    };
    let database = if exists { Some(target::open(settings).await?) } else { None };
    let client = match &database {
        Some(database) => Some(database.connect_reader().await?),
        None => None,
    };
    // One at a time, since each measures the processor.
    let mut plans = Vec::new();
    for chain in chains {
        let prefix = chain.name().map(|name| format!("{name}: ")).unwrap_or_default();
        let named = |failure: Failure| Failure { message: prefix + &failure.message, ..failure };
        plans.push(ChainPlan::make(chain, client.as_ref()).await.map_err(named)?);
    }
    let disk_bytes = plans.iter().map(|plan| plan.estimate.total.disk_bytes()).sum();
    Ok(Plan { chains: plans, disk_bytes, free_disk_bytes })
}

impl Plan {
    fn conclusion(&self) -> String {
        let needed = units::bytes(self.disk_bytes);
        let disk = match self.free_disk_bytes {
            None => format!("The sync needs {needed} of disk; how much the server has free is not known."),
            Some(free) if free >= self.disk_bytes => {
                format!("The sync needs {needed} of disk, and {} is free.", units::bytes(free))
            }
            Some(free) => format!(
                "The sync will not fit: it needs {needed} of disk, and {} is free. \
                 Choose another DATA_DIR, or raise START_BLOCK.",
                units::bytes(free)
            ),
        };
        format!("{disk} Nothing was written.")
    }
}

impl ChainPlan {
    async fn make(mut chain: ChainSettings<'_>, database: Option<&Client>) -> Result<Self> {
        let (source, job) = sync::connect(&mut chain).await?;
        let (urls, ceilings) = chain.endpoints()?;
        let name = chain.name().unwrap_or_default().to_owned();
        tracing::info!(chain = name, "sampling {}", source.name());
        let most_calls_per_second = ceilings.calls_per_second.map(|each| each * urls.len() as f64);
        let estimate = Estimate::of(&job, &source, most_calls_per_second, database).await?;
        Ok(Self {
            chain: name,
            chain_id: source.profile().id,
            schema: job.schema.as_str().into(),
            follows_tip: !job.is_fast_sync_only() && job.end_block.is_none_or(|end| end > estimate.tip),
            estimate,
        })
    }

    fn report(&self) -> Report {
        let Self { chain, schema, estimate, .. } = self;
        let (total, mut report) = (&estimate.total, Report::new(format!("{chain}: dry run, for schema {schema}")));
        let [blocks, stored] = [total.blocks, estimate.stored_blocks].map(units::count);
        report.line("Blocks", format_args!("{blocks} to load, {stored} stored already; the tip is {}", estimate.tip));
        if estimate.start_is_pruned {
            let start = estimate.start_block;
            report.line(
                "Incomplete",
                format_args!("the node or the archive is pruned: the data starts at block {start}"),
            );
        }
        for (label, share) in [("Fast sync", &estimate.fast_sync), ("Maintenance", &estimate.maintenance)] {
            if let Some(share) = share {
                report.line(label, describe(share));
            }
        }
        if let Some(limit) = estimate.limited_by {
            let (calls, json) = (units::count(total.rpc_calls), units::bytes(total.json_bytes));
            let why =
                if estimate.has_block_receipts { "" } else { "; one per receipt, for lack of eth_getBlockReceipts" };
            match total.rpc_calls {
                0 => report.line("RPC calls", "none; the blocks are in ERA_SOURCE"),
                _ => report.line("RPC calls", format_args!("{calls}, for {json} of JSON{why}")),
            }
            let [disk, tables, indexes] = [total.disk_bytes(), total.table_bytes, total.index_bytes].map(units::bytes);
            report.line("Disk", format_args!("{disk}: {tables} of tables and {indexes} of indexes"));
            let limit = match limit {
                Limit::Node => "the node",
                Limit::Processor => "decoding and verifying",
                Limit::Database => "PostgreSQL",
            };
            report.line("Time", format_args!("about {}, limited by {limit}", time(total.seconds)));
        }
        if self.follows_tip {
            report.line("Then", "it follows the tip; blocks yet to come are not counted");
        }
        for (position, assumption) in estimate.assumptions.iter().enumerate() {
            report.line(if position == 0 { "Assumptions" } else { "" }, assumption);
        }
        report
    }
}

fn describe(Share { first_block, last_block, cost }: &Share) -> String {
    let span = *first_block..last_block + 1;
    let part =
        if cost.blocks < span.end - span.start { format!("{} of ", units::count(cost.blocks)) } else { String::new() };
    format!("{part}{}: {} rows in about {}", Span(&span), units::count(cost.rows), time(cost.seconds))
}

fn time(seconds: f64) -> String {
    units::duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
