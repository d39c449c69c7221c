use std::process::ExitCode;

use clap::{Arg, ArgMatches};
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
    chain::{Blocks, Span},
    config::{self, Settings},
    inspect::{
        compare::{self, Comparison, Difference, RowDifference, SchemaDifference, Side, Sides, TableDifference},
        view::View,
    },
    observe::{Console, units},
    store::{
        self, SchemaName, StoreError,
        connection::{Database, DatabaseUrl},
    },
};

const OTHER_URL: &str = "OTHER_URL";
/// Not `PGPASSWORD`, which is meant for another server.
const OTHER_PASSWORD: &str = "OTHER_PGPASSWORD";

pub(super) fn arguments() -> Vec<Arg> {
    vec![
        Arg::new(OTHER_URL).help("The other database; OTHER_PGPASSWORD may hold its password [default: this one]"),
        Arg::new("other-schema")
            .long("other-schema")
            .value_name("NAME")
            .help("The other database's schema [default: the same name]")
            .value_parser(schema_name),
        number("from", "The first block to compare [default: the lowest]"),
        number("to", "The last block to compare [default: the highest]"),
        number("limit", "Stop after this many differing blocks or holes")
            .value_parser(config::between(1, 10_000))
            .default_value("20"),
        switch("json", "Print one JSON object"),
    ]
}

#[derive(Serialize)]
struct Outcome {
    equal: bool,
    chain_id: u64,
    sides: Sides<String>,
    #[serde(flatten)]
    comparison: Comparison,
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings, _console: &Console) -> Result<ExitCode> {
    let outcome = Stop::on_signals()?.unless_requested(examine(arguments, settings)).await;
    let outcome = outcome.ok_or_else(|| Failure::new("interrupted before the comparison was complete"))??;
    if arguments.get_flag("json") {
        say_json(&outcome);
    } else {
        print(&outcome);
    }
    Ok(if outcome.equal { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(arguments: &ArgMatches, settings: &Settings) -> Result<Outcome> {
    let (blocks, other_database) = (blocks(arguments)?, other_database(arguments)?);
    let other_schema = arguments.get_one::<SchemaName>("other-schema");
    let against_itself =
        || Failure::usage("name what to compare with: another database's URL, or another schema with --other-schema");
    if other_database.is_none() && other_schema.is_none() {
        return Err(against_itself());
    }
    let database = target::open_existing(settings).await?;
    let (this, held) = target::view(settings, &database).await?;
    let other_schema = other_schema.unwrap_or(this.schema());
    if other_database.is_none() && other_schema == this.schema() {
        return Err(against_itself());
    }
    let (other, other_chain_id) = open_other(other_database.as_ref().unwrap_or(&database), other_schema).await?;
    let chain_id = held.chain.id;
    if chain_id != other_chain_id {
        return Err(Failure::usage(format!(
            "these are different chains: {this} holds chain id {chain_id}, and {other} holds chain id \
             {other_chain_id}. Choose the schemas with --database-schema and --other-schema."
        )));
    }

    let views = Sides { this, other };
    let limit = *arguments.get_one::<u64>("limit").expect("the flag has a default");
    let comparison = compare::compare(&views, &blocks, limit as usize).await?;
    let equal = comparison.found_nothing() && comparison.compared.is_some();
    Ok(Outcome { equal, chain_id, sides: views.map(ToString::to_string), comparison })
}

fn blocks(arguments: &ArgMatches) -> Result<Blocks> {
    match ["from", "to"].map(|flag| arguments.get_one::<u64>(flag).copied()) {
        [Some(from), Some(to)] if from > to => Err(Failure::usage(format!("--from {from} is above --to {to}"))),
        [from, to] => Ok(from.unwrap_or(0)..to.map_or(u64::MAX, |to| to + 1)),
    }
}

/// A URL would make a valid name, and be printed with its password.
fn schema_name(text: &str) -> std::result::Result<SchemaName, String> {
    if text.contains("://") {
        Err("expected a schema's name; the URL needs no flag".into())
    } else {
        SchemaName::parse(text)
    }
}

fn other_database(arguments: &ArgMatches) -> Result<Option<Database>> {
    let Some(url) = arguments.get_one::<String>(OTHER_URL) else { return Ok(None) };
    let url = DatabaseUrl::parse(url).map_err(|reason| Failure::usage(format!("{OTHER_URL}: {reason}")))?;
    Database::at(url.or_password(std::env::var(OTHER_PASSWORD).ok())).map(Some).map_err(about_other_url)
}

/// Returns the chain's id too.
async fn open_other(database: &Database, schema: &SchemaName) -> Result<(View, u64)> {
    let client = database.connect_reader().await.map_err(about_other_url)?;
    let schemas = store::blockhaul_schemas(&client).await?;
    if !schemas.contains(schema) && !schemas.is_empty() {
        let names: Vec<_> = schemas.iter().map(ToString::to_string).collect();
        return Err(Failure::usage(format!(
            "nothing has been synced into schema {schema} of {database}. Choose one of {} with --other-schema.",
            names.join(", ")
        )));
    }
    let view = View::new(database, client, schema.clone()).await?;
    let held = view.inventory().await?.ok_or_else(|| Failure::new(format!("nothing has been synced into {view}")))?;
    Ok((view, held.chain.id))
}

/// The store's advice names the setting from which it usually has its URL.
fn about_other_url(error: StoreError) -> Failure {
    let failure = Failure::from(error);
    Failure { message: failure.message.replace(config::catalog::DATABASE_URL.name, OTHER_URL), ..failure }
}

fn print(Outcome { equal, chain_id, sides, comparison }: &Outcome) {
    let mut report = Report::new(format!("chain id {chain_id}"));
    report.line("This", &sides.this);
    report.line("Other", &sides.other);
    report.line("Tables", printable(&comparison.tables.join(", ")));
    report.line("Compared", comparison.compared.map_or("no blocks".into(), |blocks| blocks.to_string()));
    for (side, blocks) in [(Side::This, comparison.only_in.this), (Side::Other, comparison.only_in.other)] {
        if let Some(blocks) = blocks {
            report.line("Not compared", format_args!("{blocks}, which only {} holds", name(side)));
        }
    }
    say(format_args!("{report}\n"));

    let schema_lines = comparison.schema_differences.iter().map(describe_schema);
    let lines = schema_lines.chain(comparison.differences.iter().flat_map(describe));
    lines.for_each(|line| say(printable(&line)));
    match comparison.next_from {
        _ if *equal => say("The compared blocks are equal."),
        _ if comparison.found_nothing() => say("The two sides have no block in common, so nothing was compared."),
        Some(next) => say(format_args!("\nThe two sides differ. Stopped at the limit; go on with --from {next}.")),
        None => say("\nThe two sides differ."),
    }
}

fn name(side: Side) -> &'static str {
    match side {
        Side::This => "this side",
        Side::Other => "the other side",
    }
}

fn describe_schema(difference: &SchemaDifference) -> String {
    match difference {
        SchemaDifference::Table { table, only_in } => format!("table {table}: only on {}", name(*only_in)),
        SchemaDifference::Column { table, column, types } => {
            let Sides { this, other } = types.map(|sql_type| sql_type.as_deref().unwrap_or("absent"));
            format!("column {table}.{column}: {this} on this side, {other} on the other")
        }
    }
}

fn describe(difference: &Difference) -> Vec<String> {
    match difference {
        &Difference::Hole { first, last, missing_from } => {
            vec![format!("{}: missing from {}", Span(&(first..last + 1)), name(missing_from))]
        }
        Difference::Rows { block, tables } => {
            let mut lines = vec![format!("block {block}")];
            for TableDifference { table, count, rows } in tables {
                lines.extend(rows.iter().flat_map(|row| describe_row(table, row)));
                if *count > rows.len() {
                    lines.push(format!("  {table}: {} more", units::count((count - rows.len()) as u64)));
                }
            }
            lines
        }
    }
}

fn describe_row(table: &str, RowDifference { key, copies, columns }: &RowDifference) -> Vec<String> {
    let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "NULL".into());
    let key: String = key.iter().map(|(column, value)| format!(", {column} {}", shown(value))).collect();
    let finding = match *copies {
        Sides { this: 1, other: 1 } => "differs".into(),
        Sides { this: 1, other: 0 } => format!("only on {}", name(Side::This)),
        Sides { this: 0, other: 1 } => format!("only on {}", name(Side::Other)),
        Sides { this, other } => format!("duplicated: {this} on this side, {other} on the other"),
    };
    let mut lines = vec![format!("  {table}{key}: {finding}")];
    let width = columns.iter().map(|difference| difference.column.chars().count()).max().unwrap_or(0);
    for difference in columns {
        let Sides { this, other } = difference.values.map(shown);
        lines.push(format!("    {:width$}  this   {this}", difference.column));
        lines.push(format!("    {:width$}  other  {other}", ""));
    }
    lines
}

/// Names and values come from a database, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_graphic() { c.to_string() } else { c.escape_debug().to_string() }).collect()
}
