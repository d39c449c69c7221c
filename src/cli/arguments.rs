//! Commands and flags. Values stay text here, because `config` parses them wherever they come from.

use std::{ffi::OsString, process::ExitCode};

use clap::{
    Arg, ArgAction, ArgMatches, Command,
    error::{ContextKind, ContextValue},
};
use clap_complete::Shell;

use super::{account, bench, compare, dry_run, export, status, sync, verify};
use crate::config::{
    self,
    catalog::{self, DATABASE, EXPORT, LOGGING, MONITORING, PER_CHAIN, RESOURCES, Setting},
};

const SETTINGS_NOTE: &str = "Each setting is also a variable (RPC_URL), a line in .env.local or .env, and a key in \
    blockhaul.toml (rpc_url), in that order of precedence after the flag.";

fn command() -> Command {
    let with = |name, about, settings: &[&[&Setting]]| {
        Command::new(name).about(about).after_help(SETTINGS_NOTE).args(settings.concat().into_iter().map(flag))
    };
    let for_psql = Arg::new("psql").value_name("PSQL ARGUMENTS").help("Passed on to psql").num_args(0..);
    Command::new("blockhaul")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .subcommands([
            with(
                "sync",
                "Fast sync, build the indexes, then follow the tip",
                &[PER_CHAIN, DATABASE, RESOURCES, MONITORING, LOGGING],
            )
            .args(dry_run::arguments())
            .args(sync::worker_arguments())
            .arg(
                Arg::new("replay")
                    .long("replay")
                    .value_name("HANDLER")
                    .action(ArgAction::Append)
                    .help("Unwind this handler, and run it again from the start"),
            ),
            with(
                "demo",
                "Sync a built-in synthetic chain; needs no node and no database",
                &[DATABASE, RESOURCES, LOGGING],
            )
            .arg(number("blocks", "How many mainnet-sized blocks; 1,000 take 350 MB of memory").default_value("1000")),
            with("status", "Show what each schema holds, and what its sync is doing", &[DATABASE, LOGGING])
                .args(status::arguments()),
            with(
                "bench",
                "Measure this hardware and database, and name the bottleneck",
                &[&[catalog::RPC_URL, catalog::RPC_RATE_LIMIT], DATABASE, RESOURCES, LOGGING],
            )
            .args(bench::arguments()),
            with(
                "verify",
                "Audit the stored rows, and mend them with --repair",
                &[&[catalog::RPC_URL, catalog::ERA_SOURCE, catalog::VERIFY], DATABASE, RESOURCES, LOGGING],
            )
            .args(verify::arguments()),
            with("compare", "Find the blocks and rows in which two databases differ", &[DATABASE, LOGGING])
                .args(compare::arguments()),
            with("account", "Show an account's transactions, transfers and events", &[DATABASE, LOGGING])
                .args(account::arguments()),
            with(
                "export",
                "Write tables as date-partitioned Parquet or JSONL, to a folder, S3 or GCS",
                &[EXPORT, &[catalog::ALERT_WEBHOOK_URL], DATABASE, LOGGING],
            )
            .args(export::arguments()),
            with("rollback", "Make a block the last stored one", &[DATABASE, LOGGING])
                .arg(number("block", "The last block to keep").required(true))
                .arg(switch("yes", "Do not ask first").short('y')),
            with(
                "migrate",
                "Create or upgrade the schema; sync does so too",
                &[&[catalog::RPC_URL], DATABASE, LOGGING],
            ),
            with("psql", "Open psql on the configured or embedded database", &[DATABASE, LOGGING]).arg(
                for_psql.trailing_var_arg(true).allow_hyphen_values(true).value_parser(clap::value_parser!(OsString)),
            ),
            with(
                "db",
                "Keep the embedded server running for other clients, and print its URL",
                &[&[catalog::DATA_DIR], LOGGING],
            ),
            Command::new("completions")
                .about("Print the completion script for a shell")
                .arg(Arg::new("shell").value_name("SHELL").required(true).value_parser(clap::value_parser!(Shell))),
        ])
}

pub(super) fn completions(arguments: &ArgMatches) -> String {
    let (shell, mut script) = (*arguments.get_one::<Shell>("shell").expect("the argument is required"), Vec::new());
    clap_complete::generate(shell, &mut command(), "blockhaul", &mut script);
    String::from_utf8(script).expect("the script is text")
}

pub(super) fn number(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name("N").help(help).value_parser(config::number)
}

pub(super) fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

fn flag(setting: &Setting) -> Arg {
    let flag = Arg::new(setting.name).long(setting.flag()).value_name(setting.value).help(setting.help);
    if setting.value == "BOOL" {
        flag.num_args(0..=1).default_missing_value("true")
    } else {
        flag.allow_negative_numbers(true)
    }
}

pub(super) fn parse() -> Result<ArgMatches, ExitCode> {
    command().try_get_matches().map_err(|mut error| {
        // A URL in the wrong place would be repeated, key and all.
        for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
            if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains(['/', '@'])) {
                error.insert(kind, ContextValue::String("(a URL or path)".into()));
                error.remove(ContextKind::Suggested);
            }
        }
        let _reader_gone = error.print();
        ExitCode::from(if error.use_stderr() { 2 } else { 0 })
    })
}

/// The settings that were given as flags, under their variables' names.
pub(super) fn flags(arguments: &ArgMatches) -> Vec<(String, String)> {
    let given = |setting: &&Setting| {
        Some((setting.name.to_owned(), arguments.try_get_one::<String>(setting.name).ok()??.clone()))
    };
    catalog::ALL.iter().filter_map(given).collect()
}
