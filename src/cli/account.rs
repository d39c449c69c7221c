use std::process::ExitCode;

use alloy_primitives::hex;
use clap::{
    Arg, ArgMatches,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde::Serialize;

use super::{
    Failure, Result,
    arguments::{number, switch},
    report::Report,
    say, say_json,
    signals::Stop,
    target,
};
use crate::{
    config::{self, Settings},
    inspect::account::{self, Activity, Entry, Kind, Page, Position, Search, Transfer},
    observe::{Console, units},
};

/// Of one ERC-1155 batch. The JSON has them all.
const MOST_TRANSFERS: usize = 10;

pub(super) fn arguments() -> Vec<Arg> {
    let kind = PossibleValuesParser::new(["transactions", "transfers", "events"]).map(|name| match name.as_str() {
        "transactions" => Kind::Transactions,
        "transfers" => Kind::Transfers,
        _ => Kind::Events,
    });
    vec![
        Arg::new("ADDRESS").help("40 hexadecimal digits, with or without 0x").required(true),
        Arg::new("only").long("only").value_name("KIND").help("Show one kind of entry").value_parser(kind),
        number("limit", "How many entries to show").value_parser(config::between(1, 10_000)).default_value("25"),
        number("to", "The newest block to show [default: the tip]").conflicts_with("before"),
        Arg::new("before")
            .long("before")
            .value_name("POSITION")
            .help("Show what is older than a block, or than the position at which a page ended")
            .value_parser(str::parse::<Position>),
        switch("json", "Print one JSON object"),
    ]
}

#[derive(Serialize)]
struct Outcome {
    address: String,
    chain_id: u64,
    schema: String,
    #[serde(flatten)]
    page: Page,
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings, _console: &Console) -> Result<ExitCode> {
    let search = search(arguments)?;
    let outcome = Stop::on_signals()?.unless_requested(look_up(&search, settings)).await;
    let outcome = outcome.ok_or_else(|| Failure::new("interrupted"))??;
    if arguments.get_flag("json") {
        say_json(&outcome);
    } else {
        print(&search, &outcome);
    }
    Ok(ExitCode::SUCCESS)
}

fn search(arguments: &ArgMatches) -> Result<Search> {
    let address = arguments.get_one::<String>("ADDRESS").expect("the argument is required");
    let after_to = arguments.get_one::<u64>("to").map(|to| Position::of_block(to + 1));
    Ok(Search {
        address: account::parse_address(address).map_err(Failure::usage)?,
        only: arguments.get_one("only").copied(),
        before: arguments.get_one("before").copied().or(after_to),
        limit: *arguments.get_one::<u64>("limit").expect("the flag has a default") as usize,
    })
}

async fn look_up(search: &Search, settings: &Settings) -> Result<Outcome> {
    let database = target::open_existing(settings).await?;
    let (view, held) = target::view(settings, &database).await?;
    if ["transactions", "logs"].iter().any(|table| !held.chain.selection.names().contains(table)) {
        let (schema, selection) = (view.schema(), held.chain.selection);
        return Err(Failure::usage(format!(
            "an account's history needs transactions and logs, and schema {schema} has DATASETS={selection}"
        )));
    }
    Ok(Outcome {
        address: hex::encode_prefixed(search.address),
        chain_id: held.chain.id,
        schema: view.schema().as_str().into(),
        page: account::history(&view, search).await?,
    })
}

fn print(search: &Search, Outcome { address, chain_id, schema, page }: &Outcome) {
    let mut report = Report::new(format!("account {}, schema {schema}, chain id {chain_id}", search.address));
    report.line("Stored", page.stored.map_or("no blocks".into(), |blocks| blocks.to_string()));
    if page.searchable != page.stored {
        let blocks = page.searchable.map_or("no blocks".into(), |blocks| blocks.to_string());
        report.line("Searchable", format_args!("{blocks}; the sync has yet to index the others"));
    }
    if page.stored.is_some_and(|blocks| blocks.count <= blocks.last) {
        report.line("Incomplete", "the schema lacks earlier blocks, so this may not be the whole history");
    }
    say(report);

    for entries in page.entries.chunk_by(|left, right| place(left) == place(right)) {
        let Entry { block_number, block_timestamp, transaction_index, transaction_hash, .. } = &entries[0];
        let heading = format!("\nblock {block_number}, {block_timestamp}, transaction {transaction_index}");
        let mut report = Report::new(format!("{heading}, {transaction_hash}"));
        entries.iter().for_each(|entry| describe(&mut report, &entry.activity, address));
        say(report);
    }
    match page.next_before {
        Some(next) => say(format_args!("\nThere is more; go on with --before {next}.")),
        None if page.entries.is_empty() => say("\nNothing was found."),
        None => {}
    }
}

fn place(entry: &Entry) -> (u64, i32) {
    (entry.block_number, entry.transaction_index)
}

fn describe(report: &mut Report, activity: &Activity, account: &str) {
    match activity {
        Activity::Transaction { from, to, contract_address, value, status } => {
            let deed = match (to, contract_address) {
                (Some(to), _) => movement(&format!("{value} wei"), from, to, account),
                (None, Some(contract)) => format!("created contract {contract} with {value} wei"),
                (None, None) => format!("created a contract with {value} wei"),
            };
            report.line("Transaction", if *status == Some(0) { format!("failed: {deed}") } else { deed });
        }
        Activity::Transfer { transfers, .. } => {
            for Transfer { standard, token_address, from, to, token_id, amount, .. } in
                transfers.iter().take(MOST_TRANSFERS)
            {
                let id = token_id.as_ref().map_or(String::new(), |id| format!(" #{id}"));
                report.line(
                    "Transfer",
                    movement(&format!("{amount} of {standard} {token_address}{id}"), from, to, account),
                );
            }
            if let Some(more @ 1..) = transfers.len().checked_sub(MOST_TRANSFERS) {
                report.line("Transfer", format_args!("{} more in the same batch", units::count(more as u64)));
            }
        }
        Activity::Event { address, topics, .. } => {
            let event = topics.first().map_or("without topics", String::as_str);
            let emitter = if address == account { "this account" } else { address };
            report.line("Event", format_args!("{event} emitted by {emitter}"));
        }
    }
}

fn movement(what: &str, from: &str, to: &str, account: &str) -> String {
    match (from == account, to == account) {
        (true, true) => format!("sent {what} to itself"),
        (true, false) => format!("sent {what} to {to}"),
        (false, _) => format!("received {what} from {from}"),
    }
}
