use std::{process::ExitCode, sync::Arc};

use super::{Failure, Result, say, sync, target};
use crate::{
    config::Settings,
    store::{self, Claim, FORMAT_VERSION, WriterLock},
};

pub(super) async fn run(settings: &Settings) -> Result<ExitCode> {
    let mut schemas = Vec::new();
    match settings.schema()? {
        Some(schema) if !settings.has_several_chains() => schemas.push(schema),
        // A schema is named after its chain, which only the node can tell.
        _ if settings.has_endpoints() => {
            for mut chain in settings.chains()? {
                schemas.push(sync::connect(&mut chain).await?.1.schema);
            }
        }
        _ => {}
    }
    let database = target::open(settings).await?;
    if schemas.is_empty() {
        schemas = store::blockhaul_schemas(&database.connect().await?).await?;
    }
    if schemas.is_empty() {
        return Err(Failure::usage("there is no schema to upgrade; to create one, set DATABASE_SCHEMA or RPC_URL"));
    }
    for schema in schemas {
        let claim = Claim::take(&database, &Arc::new(WriterLock::new(schema.clone()))).await?;
        say(match claim.migrate().await? {
            0 => format!("Created schema {schema} at version {FORMAT_VERSION}."),
            FORMAT_VERSION => format!("Schema {schema} is already at version {FORMAT_VERSION}."),
            before => format!("Upgraded schema {schema} from version {before} to {FORMAT_VERSION}."),
        });
    }
    Ok(ExitCode::SUCCESS)
}
