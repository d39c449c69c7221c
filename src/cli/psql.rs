use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    process::ExitCode,
};

use clap::ArgMatches;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::{Result, demo, signals::Stop, target};
use crate::{config::Settings, store::embedded::find_psql};

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings) -> Result<ExitCode> {
    // Ctrl-C is psql's, to cancel a query; this process must outlive it to stop the embedded server.
    let (_ignored, stop) = (signal(SignalKind::interrupt())?, Stop::on([SignalKind::terminate()])?);
    let database = target::open(settings).await?;
    let mut psql = Command::new(find_psql()?);
    // The password goes by the environment, since other users can read a command line.
    psql.arg("--dbname")
        .arg(database.url().to_string())
        .args(arguments.get_many::<OsString>("psql").into_iter().flatten());
    if let Some(password) = database.url().password() {
        psql.env("PGPASSWORD", OsStr::from_bytes(password));
    }

    // Without a password psql can still ask for one, or read ~/.pgpass.
    let mut schemas = match database.connect().await {
        Ok(client) => {
            let schemas = target::schemas(settings, &client).await?;
            if schemas.is_empty() && settings.schema()?.is_some() {
                tracing::warn!("{}", target::no_schema(settings, &database, &client).await.message);
            }
            schemas
        }
        Err(_) => settings.schema()?.into_iter().collect(),
    };
    schemas.sort_by_key(|schema| schema.as_str() == demo::SCHEMA);
    if let Some(schema) = schemas.first() {
        let escaped = schema.quoted().replace('\\', r"\\").replace(' ', r"\ ");
        psql.env("PGOPTIONS", format!("-c search_path={escaped},public {}", env::var("PGOPTIONS").unwrap_or_default()));
        if schemas.len() > 1 {
            tracing::info!("unqualified names refer to schema {schema}; choose another with --database-schema");
        }
    }
    let mut psql = psql.kill_on_drop(true).spawn()?;
    let status = stop.unless_requested(psql.wait()).await.transpose()?;
    Ok(ExitCode::from(status.and_then(|status| status.code()).map_or(1, |code| code as u8)))
}
