//! The command line: one file per command.

mod account;
mod arguments;
mod bench;
mod compare;
mod db;
mod demo;
mod dry_run;
mod export;
mod failure;
mod migrate;
mod psql;
mod report;
mod rollback;
mod signals;
mod status;
mod sync;
mod target;
mod verify;

use std::{env, path::Path, process::ExitCode};

use clap::ArgMatches;

use crate::{
    config::Settings,
    handler::{Handler, Routine},
    observe::{Console, LogFormat},
};
use failure::Failure;

type Result<T> = std::result::Result<T, Failure>;

/// Parses the process's arguments and runs the command.
pub fn main() -> ExitCode {
    main_with(Vec::new())
}

/// The whole of `blockhaul`, with your handlers. Each runs on every chain that has the tables it reads.
pub fn main_with(handlers: Vec<Box<dyn Handler>>) -> ExitCode {
    let matches = match arguments::parse() {
        Ok(matches) => matches,
        Err(code) => return code,
    };
    let Some((command, arguments)) = matches.subcommand() else { return ExitCode::from(2) };
    // Shells run this at their start, in whatever folder, so it reads no settings.
    if command == "completions" {
        say(arguments::completions(arguments));
        return ExitCode::SUCCESS;
    }
    let prepared = load_settings(arguments::flags(arguments)).and_then(|settings| Ok((settings.logging()?, settings)));
    let ((format, level), settings) = match prepared {
        Ok(prepared) => prepared,
        Err(failure) => return failure.report(LogFormat::Pretty),
    };
    let replayed = arguments.try_get_many::<String>("replay").ok().flatten().into_iter().flatten().cloned().collect();
    let settings =
        settings.with_handlers(handlers.into_iter().map(|handler| Routine::of(handler.into())).collect(), replayed);
    let console = Console::install(format, level);
    settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

    let runtime = tokio::runtime::Runtime::new().expect("the system allows threads");
    let outcome = runtime.block_on(dispatch(command, arguments, &settings, &console));
    // Lets an embedded server that was still starting stop again, without waiting for a hung name lookup.
    runtime.shutdown_timeout(std::time::Duration::from_secs(5));
    outcome.unwrap_or_else(|failure| failure.report(format))
}

async fn dispatch(command: &str, arguments: &ArgMatches, settings: &Settings, console: &Console) -> Result<ExitCode> {
    match command {
        "sync" if arguments.get_flag("dry-run") => dry_run::run(arguments, settings).await,
        "sync" => sync::run(settings, console, &signals::Stop::on_signals()?, sync::lease(arguments)).await,
        "demo" => demo::run(arguments, settings, console).await,
        "status" => status::run(arguments, settings).await,
        "bench" => bench::run(arguments, settings, console).await,
        "verify" => verify::run(arguments, settings, console).await,
        "compare" => compare::run(arguments, settings, console).await,
        "account" => account::run(arguments, settings, console).await,
        "export" => export::run(arguments, settings).await,
        "rollback" => rollback::run(arguments, settings).await,
        "migrate" => migrate::run(settings).await,
        "psql" => psql::run(arguments, settings).await,
        "db" => db::run(settings).await,
        _ => unreachable!("the parser admits no other command"),
    }
}

fn load_settings(flags: Vec<(String, String)>) -> Result<Settings> {
    let environment = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Ok(Settings::load(flags, environment.collect(), Path::new("."))?)
}

/// Prints a result. A reader that has gone, such as `head`, is no failure.
fn say(text: impl std::fmt::Display) {
    use std::io::Write;
    let _reader_gone = writeln!(std::io::stdout(), "{text}");
}

/// Prints a result as one line of JSON.
fn say_json(result: &impl serde::Serialize) {
    say(serde_json::to_string(result).expect("results have only text keys"));
}
