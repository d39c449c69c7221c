use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    sync::Arc,
};

use clap::ArgMatches;

use super::{Failure, Result, say, signals::Stop, target};
use crate::{
    chain::Span,
    config::Settings,
    observe::units,
    store::{Claim, HandlerState, WriterLock},
};

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings) -> Result<ExitCode> {
    let last_kept = *arguments.get_one::<u64>("block").expect("the flag is required");
    let stop = Stop::on_signals()?;
    let database = target::open_existing(settings).await?;
    let schema = target::unmistakable_schema(settings, &database, &database.connect().await?).await?;
    let claim = Claim::take(&database, &Arc::new(WriterLock::new(schema.clone()))).await?;
    let held = claim.inventory().await?.ok_or_else(|| target::nothing_synced(settings, &database))?;
    let stored = held.ledger.stored();
    let Some(tip) = stored.last().filter(|&tip| tip > last_kept) else {
        say(format_args!("Schema {schema} has no block above {last_kept}; there is nothing to roll back."));
        return Ok(ExitCode::SUCCESS);
    };
    let doomed = (last_kept + 1).max(stored.first().unwrap_or_default())..tip + 1;
    let count = units::count(stored.count_within(&doomed));
    say(format_args!(
        "This removes {} ({count} in all) from schema {schema}, with their rows in every table.",
        Span(&doomed)
    ));
    if !arguments.get_flag("yes") && !stop.unless_requested(confirm()).await.transpose()?.unwrap_or_default() {
        return Err(Failure::new("nothing was removed"));
    }

    let session = claim.into_session(held.chain.id, held.chain.selection, held.chain.start, 1).await?;
    let in_sql = session.handler_states().await?.into_iter().filter_map(HandlerState::for_unwinding);
    let session = session.with_handlers(in_sql.chain(settings.compiled_handlers().iter().cloned()).collect());
    let removal = stop.unless_requested(session.roll_back(&doomed)).await;
    session.close().await;
    removal.ok_or_else(|| Failure::new("interrupted; the same command goes on from here"))??;
    say(format_args!("Done. The next sync goes on from block {}.", doomed.start));
    Ok(ExitCode::SUCCESS)
}

async fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage("there is no terminal to ask on; add --yes to go ahead"));
    }
    eprint!("Go ahead? [y/N] ");
    let (answered, answer) = tokio::sync::oneshot::channel();
    // Not the runtime's thread, which would hold up the exit until a line came.
    std::thread::spawn(move || answered.send(io::stdin().lines().next()));
    let line = answer.await.ok().flatten().transpose()?.unwrap_or_default();
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
