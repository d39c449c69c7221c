use std::{process::ExitCode, sync::Arc};

use clap::{Arg, ArgMatches};

use super::{
    Failure, Result,
    arguments::{number, switch},
    say, say_json,
    signals::Stop,
    sync, target,
};
use crate::{
    bench::{self, Advice, Bench, Findings, Outcome, Scratch, Step, Task},
    config::{ChainSettings, Settings, catalog},
    observe::{Console, units},
    synthetic::{self, Recording},
};

const MOST_BLOCKS: u64 = 20_000;

pub(super) fn arguments() -> Vec<Arg> {
    vec![
        number("blocks", "How many mainnet-sized blocks; 1,000 take about 1 GB of memory").default_value("1000"),
        switch("json", "Print the results as JSON"),
    ]
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings, console: &Console) -> Result<ExitCode> {
    let blocks = arguments.get_one::<u64>("blocks").copied().filter(|blocks| (2..=MOST_BLOCKS).contains(blocks));
    let blocks = blocks.ok_or_else(|| Failure::usage(format!("--blocks takes a number from 2 to {MOST_BLOCKS}")))?;
    let chains = if settings.has_endpoints() { settings.chains()? } else { Vec::new() };
    settings.database()?;

    let stop = Stop::on_signals()?;
    let interrupted = || Failure::new("interrupted");
    let reserve = async { Ok::<_, Failure>(Scratch::reserve(&target::open(settings).await?).await?) };
    let scratch = stop.unless_requested(reserve).await.ok_or_else(interrupted)??;
    let measured = stop.unless_requested(measure(settings, chains, &scratch, blocks, console)).await;
    if let Err(error) = scratch.remove().await {
        tracing::warn!("schema {} may be left, until the next bench removes it: {error}", scratch.schema());
    }

    let findings = measured.ok_or_else(interrupted)??;
    if arguments.get_flag("json") {
        say_json(&findings);
    } else {
        say(report(&findings));
    }
    Ok(ExitCode::SUCCESS)
}

async fn measure(
    settings: &Settings,
    chains: Vec<ChainSettings<'_>>,
    scratch: &Scratch,
    blocks: u64,
    console: &Console,
) -> Result<Findings> {
    // A role that may not do this should learn so before the node is called.
    scratch.renew().await?;
    let mut steps = Vec::new();
    for mut chain in chains {
        if let Some(node) = sync::connect(&mut chain).await?.0.into_node() {
            steps.push(bench::measure_node(chain.name().unwrap_or_default(), &node.into()).await);
        }
    }

    tracing::info!("generating {} mainnet-sized blocks", units::count(blocks));
    // Not a task of the runtime's, which an interruption would have to wait for.
    let (generated, recording) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || drop(generated.send(Recording::generate(blocks, synthetic::MAINNET_TRANSACTIONS))));
    let recording = Arc::new(recording.await.expect("generating does not panic"));
    let (url, _node) = synthetic::serve(recording.router()).await?;

    let chosen = [(catalog::RPC_URL, url), (catalog::DATABASE_SCHEMA, scratch.schema().as_str().into())];
    let settings = settings.for_other_chain("bench", &chosen);
    let mut chain = settings.chains()?.remove(0);
    let ((_, job), (node, _)) = (sync::connect(&mut chain).await?, chain.endpoints()?);
    Ok(Bench { scratch, node: &node, blocks, job, console }.run(steps).await?)
}

fn report(findings: &Findings) -> String {
    let Findings { database, server_version, cores, writers, volume, steps, bottleneck, settings } = findings;
    let ([blocks, rows], json) = ([volume.blocks, volume.rows].map(units::count), units::bytes(volume.json_bytes));
    let mut lines = vec![
        format!("{blocks} mainnet-sized blocks: {rows} rows from {json} of JSON"),
        format!("{cores} core(s), {writers} writer(s), PostgreSQL {server_version} at {database}\n"),
        row("", ["time", "blocks/s", "rows/s", "MB/s"].map(String::from)),
    ];
    lines.extend(steps.iter().map(describe));
    lines.push("\nMB/s are of JSON at every step. Fast sync includes its index building.".into());
    lines.push(format!("\nThe bottleneck is {}", remedy(*bottleneck)));
    lines.push(match settings.as_slice() {
        [] => "\nNo PostgreSQL setting needs changing.".into(),
        _ => "\nPostgreSQL settings worth changing:".into(),
    });
    lines.extend(settings.iter().map(|Advice { name, current, suggested, needs_restart, reason }| {
        let restart = if *needs_restart { " (needs a restart)" } else { "" };
        format!("  {name} is {current}; try {suggested}{restart}\n      {reason}")
    }));
    lines.join("\n")
}

fn describe(Step { task, chain, outcome }: &Step) -> String {
    let label = chain.as_ref().map_or_else(|| task.name().into(), |chain| format!("{} of {chain}", task.name()));
    match outcome {
        Outcome::Skipped { skipped } => format!("  {label:<22} skipped: {skipped}"),
        Outcome::Measured(rate) => {
            let figure = |rate: f64| if rate < 100.0 { format!("{rate:.1}") } else { units::count(rate as u64) };
            let [blocks, rows, megabytes] =
                [rate.blocks_per_second, rate.rows_per_second, rate.megabytes_per_second].map(figure);
            row(&label, [format!("{:.2} s", rate.seconds), blocks, rows, megabytes])
        }
    }
}

fn row(label: &str, [time, blocks, rows, megabytes]: [String; 4]) -> String {
    format!("  {label:<22} {time:>9} {blocks:>10} {rows:>11} {megabytes:>9}")
}

fn remedy(bottleneck: Task) -> String {
    let remedy = match bottleneck {
        Task::Node => {
            return "the node, which is slower than fast sync. Add endpoints to RPC_URL, or use a nearer node or a \
                    higher rate limit."
                .into();
        }
        Task::DecodeAndVerify => "Give blockhaul more cores; VERIFY=structure is cheaper, but proves less.",
        Task::Copy => "Raise DATABASE_WRITERS if the server has idle cores; else look at its disk and the link to it.",
        _ => "Raise DATABASE_WRITERS if the server has idle cores, or build fewer indexes with INDEX_DDL_DIR.",
    };
    format!("{}, the slowest stage. {remedy}", bottleneck.name())
}
