use std::process::ExitCode;

use super::{Failure, Result, say, signals::Stop};
use crate::{
    config::{DatabaseChoice, Settings},
    store::embedded::EmbeddedServer,
};

pub(super) async fn run(settings: &Settings) -> Result<ExitCode> {
    let DatabaseChoice::Embedded(folder) = settings.database()? else {
        return Err(Failure::usage(
            "DATABASE_URL is set, so there is no embedded server to run; try `DATABASE_URL= blockhaul db`",
        ));
    };
    let stop = Stop::on_signals()?;
    let server = EmbeddedServer::open(&folder).await?;
    say(server.url());
    tracing::info!("the embedded server in {} runs until Ctrl-C", server.data_dir().display());
    stop.requested().await;
    Ok(ExitCode::SUCCESS)
}
