use std::process::ExitCode;

use clap::{Arg, ArgMatches};

use super::{Failure, Result};
use crate::{config::Settings, observe::Console};

pub(super) fn arguments() -> Vec<Arg> {
    Vec::new()
}

pub(super) async fn run(_arguments: &ArgMatches, _settings: &Settings, _console: &Console) -> Result<ExitCode> {
    std::future::ready(Err(Failure::new("not written yet"))).await
}
