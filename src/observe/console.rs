//! Logs and progress on stderr: bars on a terminal, periodic lines elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{Progress, Snapshot, Stage, json_lines::JsonLines, units};

const REDRAW: Duration = Duration::from_millis(200);
const LINE_WHILE_BUSY: Duration = Duration::from_secs(5);
const LINE_AT_TIP: Duration = Duration::from_secs(60);
const STALL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Pretty,
    Json,
}

#[derive(Clone)]
pub struct Console {
    bars: MultiProgress,
}

impl Console {
    /// Becomes the process's logger.
    pub fn install(format: LogFormat, level: LevelFilter) -> Self {
        let is_terminal = io::stderr().is_terminal() && format == LogFormat::Pretty;
        let target = if is_terminal { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let console = Self { bars: MultiProgress::with_draw_target(target) };
        let writer = console.clone();
        let lines = match format {
            LogFormat::Pretty => {
                let is_coloured = is_terminal && std::env::var_os("NO_COLOR").is_none();
                fmt::layer().with_target(false).with_writer(move || writer.clone()).with_ansi(is_coloured).boxed()
            }
            LogFormat::Json => JsonLines(writer).boxed(),
        };
        // Libraries stay silent at every level, because they log URLs and query parameters.
        tracing_subscriber::registry().with(lines.with_filter(Targets::new().with_target("blockhaul", level))).init();
        console
    }

    /// Shows one chain's progress until dropped.
    pub async fn show(&self, chain: &str, progress: &Progress) -> ! {
        let template = "{spinner} {prefix} {bar:24} {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("█▌░");
        let bar = self.bars.add(ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear));
        let mut last_line = Instant::now();
        loop {
            let snapshot = progress.snapshot();
            let phase = snapshot.phase();
            let is_stalled = matches!(snapshot.stage, Stage::Loading(_)) && snapshot.idle > STALL;
            if is_stalled && last_line.elapsed() > STALL {
                tracing::warn!(
                    block = snapshot.highest,
                    "no block has been stored for {}",
                    units::duration(snapshot.idle)
                );
                last_line = Instant::now();
            }
            if !self.bars.is_hidden() {
                bar.set_prefix(format!("{chain}: {}", phase.name()));
                bar.set_length(snapshot.wanted.max(1));
                bar.set_position(snapshot.wanted.saturating_sub(snapshot.missing));
                bar.set_message(describe(&snapshot));
                bar.tick();
            } else if !is_stalled
                && last_line.elapsed() > if phase == Stage::AtTip { LINE_AT_TIP } else { LINE_WHILE_BUSY }
            {
                tracing::info!(block = snapshot.highest, "{}: {}", phase.name(), describe(&snapshot));
                last_line = Instant::now();
            }
            tokio::time::sleep(REDRAW).await;
        }
    }
}

impl Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A terminal or pipe that has closed is no reason to stop halfway.
        let _reader_gone = self.bars.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn describe(snapshot: &Snapshot) -> String {
    let Snapshot { wanted, missing, highest, rates, eta, .. } = *snapshot;
    match snapshot.phase() {
        Stage::Loading(_) => {
            let [done, wanted] = [wanted.saturating_sub(missing), wanted].map(units::count);
            format!("{done}/{wanted}, {rates}, ETA {}", eta.map_or("unknown".into(), units::duration))
        }
        Stage::AtTip => format!("block {}, {rates}", highest.unwrap_or_default()),
        Stage::Indexing => format!("keys, indexes and statistics, for {}", units::duration(snapshot.indexing)),
        _ => "waiting for the node and the database".into(),
    }
}
