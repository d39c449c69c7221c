//! The database and schema that a command is about.

use tokio_postgres::Client;

use super::{Failure, Result, demo};
use crate::{
    config::{DatabaseChoice, Origin, Settings, catalog},
    inspect::view::View,
    store::{self, Inventory, SchemaName, connection::Database, embedded::EmbeddedServer},
};

const MOST_NAMED: usize = 20;

pub(super) async fn open(settings: &Settings) -> Result<Database> {
    Ok(match settings.database()? {
        DatabaseChoice::Server(url) => Database::at(*url)?,
        DatabaseChoice::Embedded(folder) => Database::embedded(&folder).await?,
    })
}

/// For commands that would find nothing in a new embedded database.
pub(super) async fn open_existing(settings: &Settings) -> Result<Database> {
    match settings.database()? {
        DatabaseChoice::Embedded(folder) if !EmbeddedServer::exists_in(&folder) => Err(Failure::usage(format!(
            "there is no embedded database in {}. Set DATA_DIR or DATABASE_URL as for the sync.",
            folder.display()
        ))),
        _ => open(settings).await,
    }
}

/// `DATABASE_SCHEMA`, else the schemas that have it as their prefix; without it, all that blockhaul made.
pub(super) async fn schemas(settings: &Settings, client: &Client) -> Result<Vec<SchemaName>> {
    let mut schemas = store::blockhaul_schemas(client).await?;
    if let Some(chosen) = settings.schema()? {
        let prefix = format!("{}_", chosen.as_str().trim_end_matches('_'));
        let is_exact = schemas.contains(&chosen);
        schemas.retain(|schema| if is_exact { *schema == chosen } else { schema.as_str().starts_with(&prefix) });
    }
    Ok(schemas)
}

/// For commands that work on one chain. The demo's is meant only if it is named, or there is no other.
pub(super) async fn one_schema(settings: &Settings, database: &Database, client: &Client) -> Result<SchemaName> {
    let mut schemas = schemas(settings, client).await?;
    if schemas.len() > 1 {
        schemas.retain(|schema| schema.as_str() != demo::SCHEMA);
    }
    only(schemas, settings, database, client).await
}

/// For deleting, where nothing is guessed.
pub(super) async fn unmistakable_schema(
    settings: &Settings,
    database: &Database,
    client: &Client,
) -> Result<SchemaName> {
    only(schemas(settings, client).await?, settings, database, client).await
}

/// A name that is only a prefix is not exact enough.
async fn only(
    schemas: Vec<SchemaName>,
    settings: &Settings,
    database: &Database,
    client: &Client,
) -> Result<SchemaName> {
    match schemas.as_slice() {
        [] => Err(no_schema(settings, database, client).await),
        [schema] if settings.schema()?.is_none_or(|chosen| chosen == *schema) => Ok(schema.clone()),
        several => Err(Failure::usage(format!("choose one of the schemas {} with --database-schema", list(several)))),
    }
}

/// Names those that there are, in case one was mistyped.
pub(super) async fn no_schema(settings: &Settings, database: &Database, client: &Client) -> Failure {
    let failure = nothing_synced(settings, database);
    match store::blockhaul_schemas(client).await {
        Ok(all) if !all.is_empty() => {
            Failure::new(format!("{}, which has the schemas {}", failure.message, list(&all)))
        }
        _ => failure,
    }
}

fn list(schemas: &[SchemaName]) -> String {
    let names: Vec<_> = schemas.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    names.join(", ") + if schemas.len() > MOST_NAMED { " and more" } else { "" }
}

/// The one chain that a command reads, and what it holds.
pub(super) async fn view(settings: &Settings, database: &Database) -> Result<(View, Inventory)> {
    let client = database.connect_reader().await?;
    let schema = one_schema(settings, database, &client).await?;
    let view = View::new(database, client, schema).await?;
    let held = view.inventory().await?.ok_or_else(|| nothing_synced(settings, database))?;
    Ok((view, held))
}

pub(super) fn nothing_synced(settings: &Settings, database: &Database) -> Failure {
    let place = settings.schema().ok().flatten().map_or(String::new(), |schema| format!("schema {schema} of "));
    Failure::new(format!("nothing has been synced into {place}{database}"))
}

/// A command line that reaches the same schema, ready to paste.
pub(super) fn command_line(command: &str, settings: &Settings, database: &Database, schema: &SchemaName) -> String {
    // A variable may have been set for this one command, so only what a file says can be left out.
    let is_passing = |setting| matches!(settings.origin(setting), Some(Origin::Flag | Origin::Environment));
    let mut location = String::new();
    match database.embedded_server() {
        Some(server) => {
            if settings.is_blanked(catalog::DATABASE_URL) {
                location += " --database-url=";
            }
            if is_passing(catalog::DATA_DIR) {
                location += &format!(" --data-dir {}", shell_word(&server.data_dir().to_string_lossy()));
            }
        }
        None if is_passing(catalog::DATABASE_URL) => {
            location += &format!(" --database-url {}", shell_word(&database.to_string()));
        }
        None => {}
    }
    let program = std::env::args().next().unwrap_or_else(|| "blockhaul".into());
    format!("{} {command}{location} --database-schema {}", shell_word(&program), shell_word(schema.as_str()))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
