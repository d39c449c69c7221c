use std::{process::ExitCode, time::Duration};

use chrono::NaiveDate;
use clap::{Arg, ArgAction, ArgMatches, builder::PossibleValuesParser};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Failure, Result,
    arguments::{number, switch},
    report::Report,
    say, say_json,
    signals::Stop,
    target,
};
use crate::{
    chain::{Profile, Span},
    config::{self, Settings},
    export::{ExportError, Exporter, Format, Job, Summary, TableSummary},
    monitor::Alerts,
    observe::units,
    runtime::{Halt, cpu},
};

/// At most this much of a deadline is kept for giving up unfinished files and releasing the lock.
const WINDING_DOWN: Duration = Duration::from_secs(10);

pub(super) fn arguments() -> Vec<Arg> {
    let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    vec![
        option("to", "URL", "A folder, s3://bucket/prefix or gs://bucket/prefix").required(true),
        option("format", "FORMAT", "The files' format")
            .value_parser(PossibleValuesParser::new(Format::ALL.map(Format::name)))
            .ignore_case(true)
            .default_value(Format::Parquet.name()),
        option("tables", "NAMES", "The tables to write, comma-separated [default: all but handlers']")
            .value_delimiter(',')
            .action(ArgAction::Append),
        option("from-date", "DATE", "The first day to write, in UTC [default: the earliest]")
            .value_parser(config::date),
        option("to-date", "DATE", "The last day to write [default: the latest]").value_parser(config::date),
        option("deadline", "TIME", "Stop cleanly before this much time has passed, such as 55m")
            .value_parser(config::duration),
        switch("follow", "Keep exporting new blocks as they become final").conflicts_with("to-date"),
        option("interval", "TIME", "The pause between the passes of --follow")
            .value_parser(config::duration)
            .requires("follow")
            .default_value("5m"),
        number("confirmations", "Count a block as final with this many above it [default: by chain and age]"),
        switch("rewrite", "Replace what the destination has of these tables and days"),
        number("writers", "Files to write at once [default: twice the cores, at most 8]")
            .value_parser(config::between(1, 64)),
        switch("json", "Print one JSON object for each pass"),
    ]
}

struct Run<'a> {
    arguments: &'a ArgMatches,
    settings: &'a Settings,
    halt: Halt,
    alerts: Alerts,
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings) -> Result<ExitCode> {
    let (started, stop) = (Instant::now(), Stop::on_signals()?);
    let run = Run { arguments, settings, halt: Halt::default(), alerts: Alerts::new(&settings.monitoring()?) };
    let limit = arguments.get_one::<Duration>("deadline").copied();
    // Until this many quarters of the time for winding down are left.
    let until = async |quarters: u32| match limit {
        Some(limit) => sleep_until(started + limit - WINDING_DOWN.min(limit / 5) * quarters / 4).await,
        None => std::future::pending().await,
    };
    let halting = async {
        stop.unless_requested(until(4)).await;
        run.halt.request();
        until(1).await;
    };

    let mut chain = None;
    let outcome = tokio::select! {
        outcome = run.export(&mut chain) => outcome,
        () = halting => Err(Failure::new("the database or the destination did not answer before the deadline")),
    };
    if let Err(failure) = &outcome {
        run.alerts.export_failed(chain.as_deref(), &failure.message);
    }
    run.alerts.flush().await;
    if let Some(way_on) = outcome.map_err(|failure| Failure { chain, ..failure })?
        && stop.is_requested()
        && !arguments.get_flag("follow")
    {
        return Err(Failure::new(format!("interrupted; {way_on}")));
    }
    Ok(ExitCode::SUCCESS)
}

impl Run<'_> {
    /// Returns how to go on, if anything is left to write. Names the `chain` as soon as it is known.
    async fn export(&self, chain: &mut Option<String>) -> Result<Option<&'static str>> {
        let Self { arguments, settings, .. } = self;
        let to = arguments.get_one::<String>("to").expect("the flag is required");
        let location = config::destination(to).map_err(|reason| Failure::usage(format!("--to: {reason}")))?;
        let (job, access) = (self.job()?, settings.export_access()?);
        let opening = async {
            let database = target::open_existing(settings).await?;
            let (view, held) = target::view(settings, &database).await?;
            let chain = chain.insert(Profile::of(held.chain.id).name.into());
            Ok::<_, Failure>(Exporter::open(job, database, view.schema().clone(), &location, &access, chain).await?)
        };
        let opened = self.halt.unless_requested(opening).await;
        let mut exporter = opened.ok_or_else(|| match chain {
            Some(_) => Failure::new(
                "stopped while waiting for the destination's lock; a killed export's lapses within a minute",
            ),
            None => ExportError::NotBegun.into(),
        })??;
        let outcome = self.make_passes(&mut exporter, chain.as_deref()).await;
        let way_on = self.way_on(&exporter);
        exporter.close().await;
        Ok((!outcome?).then_some(way_on))
    }

    fn way_on(&self, exporter: &Exporter) -> &'static str {
        match self.arguments.get_flag("rewrite") && !exporter.has_yet_to_rewrite() {
            true => "the same command without --rewrite goes on from here",
            false => "the same command goes on from here",
        }
    }

    fn job(&self) -> Result<Job> {
        let arguments = self.arguments;
        let [first_day, last_day] = ["from-date", "to-date"].map(|flag| arguments.get_one::<NaiveDate>(flag).copied());
        if let Some((first, last)) = first_day.zip(last_day).filter(|(first, last)| first > last) {
            return Err(Failure::usage(format!("--from-date {first} is after --to-date {last}")));
        }
        let format = arguments.get_one::<String>("format").and_then(|name| Format::named(&name.to_lowercase()));
        let tables = arguments.get_many::<String>("tables").into_iter().flatten();
        Ok(Job {
            format: format.expect("the parser admits no other format"),
            tables: tables.map(|name| name.trim().to_owned()).collect(),
            overrides: self.settings.export_types()?,
            first_day,
            last_day,
            confirmations: arguments.get_one("confirmations").copied(),
            rewrites: arguments.get_flag("rewrite"),
            time_limit: arguments.get_one("deadline").copied(),
            writers: arguments.get_one::<u64>("writers").map_or((2 * cpu::cores()).min(8), |&count| count as usize),
        })
    }

    async fn make_passes(
        &self,
        exporter: &mut Exporter,
        chain: Option<&str>,
    ) -> std::result::Result<bool, ExportError> {
        let follows = self.arguments.get_flag("follow");
        let interval = *self.arguments.get_one::<Duration>("interval").expect("the flag has a default");
        let (mut is_first, mut is_failing) = (true, false);
        loop {
            match exporter.pass(&self.halt).await {
                Ok(summary) => {
                    if is_first || !summary.is_complete || summary.tables.iter().any(has_changed) {
                        self.print(&summary, self.way_on(exporter));
                    }
                    if !follows {
                        return Ok(summary.is_complete);
                    }
                    is_failing = false;
                }
                Err(ExportError::NotBegun) if follows => return Ok(true),
                // The next pass deletes whatever else that unwind has made stale.
                Err(ExportError::Overtaken(table)) if follows => tracing::info!("{table} changed while it was read"),
                Err(error) if follows && !is_first && error.is_passing() => {
                    tracing::warn!("{error}; trying again in {}", units::duration(interval));
                    if !std::mem::replace(&mut is_failing, true) {
                        self.alerts.export_stalled(chain, &error.to_string());
                    }
                }
                Err(error) => return Err(error),
            }
            is_first = false;
            if self.halt.unless_requested(sleep(interval)).await.is_none() {
                return Ok(true);
            }
        }
    }

    fn print(&self, summary: &Summary, way_on: &str) {
        if self.arguments.get_flag("json") {
            return say_json(summary);
        }
        let mut report = Report::new(summary.destination.clone());
        summary.tables.iter().for_each(|table| report.line(&table.table, describe(table)));
        say(report);
        let most = |count: fn(&TableSummary) -> u64| summary.tables.iter().map(count).max().filter(|&most| most > 0);
        if let Some(count) = most(|table| table.unconfirmed_blocks) {
            let count = units::count(count);
            say(format_args!("The last {count} blocks may not be final yet; --confirmations 0 would export them."));
        }
        for table in summary.tables.iter().filter(|table| table.unready_blocks > 0) {
            let (count, table) = (units::count(table.unready_blocks), &table.table);
            say(format_args!(
                "{count} stored blocks of {table} wait for the sync to fill a gap, to index or to derive."
            ));
        }
        if !summary.is_complete {
            say(format_args!("Stopped before the end; {way_on}."));
        }
    }
}

fn has_changed(table: &TableSummary) -> bool {
    table.files > 0 || table.removed_files + table.merged_files > 0
}

fn describe(table: &TableSummary) -> String {
    let mut text = match table.blocks.zip(table.days) {
        Some(([first, last], [first_day, last_day])) => format!(
            "{} ({}): {}, {} in {}",
            Span(&(first..last + 1)),
            if first_day == last_day { first_day.to_string() } else { format!("{first_day} to {last_day}") },
            units::counted(table.rows, "row"),
            units::bytes(table.bytes),
            units::counted(table.files, "file"),
        ),
        None => "nothing new".into(),
    };
    for (count, fate) in [(table.removed_files, "removed as stale"), (table.merged_files, "merged")] {
        if count > 0 {
            text += &format!("; {} {fate}", units::counted(count as u64, "file"));
        }
    }
    format!("{text}; resumes at block {}", table.next_block)
}
