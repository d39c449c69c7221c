use std::process::ExitCode;

use clap::{Arg, ArgMatches};

use super::{Failure, Result, arguments::switch};
use crate::config::Settings;

pub(super) fn arguments() -> Vec<Arg> {
    vec![switch("dry-run", "Print the blocks, calls, disk and time that the sync will take, and write nothing")]
}

pub(super) async fn run(_arguments: &ArgMatches, _settings: &Settings) -> Result<ExitCode> {
    std::future::ready(Err(Failure::new("not written yet"))).await
}
