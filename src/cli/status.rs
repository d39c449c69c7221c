use std::process::ExitCode;

use super::{Result, report::Report, say, target};
use crate::{config::Settings, store};

pub(super) async fn run(settings: &Settings) -> Result<ExitCode> {
    let database = target::open_existing(settings).await?;
    let client = database.connect().await?;
    let mut found = false;
    for schema in target::schemas(settings, &client).await? {
        let Some(held) = store::inventory(&client, &schema).await? else { continue };
        let mut report = Report::new(format!("schema {schema}, chain id {}", held.chain.id));
        report.line("Phase", held.chain.phase.name());
        report.holdings(held.chain.start, &held.ledger);
        say(report);
        found = true;
    }
    if found { Ok(ExitCode::SUCCESS) } else { Err(target::nothing_synced(settings, &database)) }
}
