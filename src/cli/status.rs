use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use clap::{Arg, ArgMatches};

use super::{Result, arguments::switch, report::Report, say, say_json, signals::Stop, target};
use crate::{
    config::Settings,
    inspect::status::{Overview, Running, Status, TableSize},
    observe::{Stage, units},
    store::{Heartbeat, connection::Database},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(super) fn arguments() -> Vec<Arg> {
    vec![switch("json", "Print one line of JSON"), switch("watch", "Print again every two seconds, until Ctrl-C")]
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings) -> Result<ExitCode> {
    let (is_json, is_watched) = (arguments.get_flag("json"), arguments.get_flag("watch"));
    let stop = Stop::on_signals()?;
    let database = target::open_existing(settings).await?;
    let show = |overview: Overview| {
        let clear = if is_watched && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        let reports: Vec<_> = overview.chains.iter().map(|status| report(status).to_string()).collect();
        if is_json { say_json(&overview) } else { say(format_args!("{clear}{}", reports.join("\n\n"))) }
    };
    let showing = async {
        if !is_watched {
            return read(settings, &database).await.map(show);
        }
        // The sync may be yet to begin, or the server restarting; but wrong settings should not look like that.
        database.connect().await?;
        while has_reader() {
            read(settings, &database).await.map_or_else(|failure| tracing::warn!("{}", failure.message), show);
            tokio::time::sleep(Heartbeat::INTERVAL).await;
        }
        Ok(())
    };
    stop.unless_requested(showing).await.transpose()?;
    Ok(ExitCode::SUCCESS)
}

/// A pipe whose other end has closed, as after `| head`, polls as an error.
fn has_reader() -> bool {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, poll};
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], 0u8) != Ok(1)
}

async fn read(settings: &Settings, database: &Database) -> Result<Overview> {
    let client = database.connect_reader().await?;
    let overview = Overview::read(&client, &target::schemas(settings, &client).await?).await?;
    if overview.chains.is_empty() { Err(target::no_schema(settings, database, &client).await) } else { Ok(overview) }
}

fn report(status: &Status) -> Report {
    let mut report = Report::new(format!("schema {}, chain id {}", status.schema, status.chain_id));
    match &status.sync {
        Some(running) => activity(&mut report, running),
        None => report.line("Phase", format_args!("{}; no sync is running", status.state)),
    }
    report.holdings(status.held.chain.start, &status.held.ledger);
    if !status.invalid_indexes.is_empty() {
        report.line("Invalid", format_args!("indexes {:?}", status.invalid_indexes));
    }
    if status.reorgs > 0 {
        report.line("Reorgs", format_args!("{}, listed in blockhaul_reorgs", units::count(status.reorgs)));
    }
    for TableSize { name, estimated_rows, table_bytes, index_bytes } in &status.tables {
        let [table, indexes] = [*table_bytes, *index_bytes].map(units::bytes);
        report
            .line(name, format_args!("about {} rows, {table} and {indexes} of indexes", units::count(*estimated_rows)));
    }
    derivations(&mut report, status);
    report
}

fn derivations(report: &mut Report, status: &Status) {
    for table in &status.derived {
        table.pending().into_iter().for_each(|pending| report.line("Pending", pending));
        if !table.is_configured {
            let missing = units::count(table.missing_blocks);
            report.line(
                "Retired",
                format_args!("table {} is no longer configured, and lacks {missing} stored blocks", table.name),
            );
        }
        if table.is_filtered && !status.datasets.is_empty() {
            report.line("Unproved", format_args!("table {} was backfilled by eth_getLogs", table.name));
        }
        if table.undecoded_logs > 0 {
            let count = units::count(table.undecoded_logs);
            report.line("Undecoded", format_args!("{count} log(s) of {}, kept in blockhaul_undecoded", table.name));
        }
    }
    for handler in &status.handlers {
        let place = handler.last_block.map_or("has had no block".into(), |block| format!("is at block {block}"));
        let remark = if handler.is_configured { "" } else { ", and no longer configured" };
        report.line("Handler", format_args!("{} {place}{remark}", handler.name));
        handler.error.iter().for_each(|error| report.line("Failed", error.escape_debug()));
    }
}

fn activity(report: &mut Report, running: &Running) {
    let Running { phase, head_height, lag_blocks, rates, eta_seconds } = *running;
    let eta = eta_seconds.map_or("unknown".into(), |seconds| units::duration(Duration::from_secs(seconds)));
    match phase {
        Stage::Loading(_) => report.line("Phase", format_args!("{}, {rates}, ETA {eta}", phase.name())),
        Stage::AtTip => report.line("Phase", format_args!("{}, {rates}", phase.name())),
        _ => report.line("Phase", phase.name()),
    }
    if let Some((head, lag)) = head_height.zip(lag_blocks) {
        report.line("Head", format_args!("block {head}, {} to go", units::count(lag)));
    }
}
