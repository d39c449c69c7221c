//! Logs and progress on stderr: bars on a terminal, periodic lines elsewhere.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{Progress, Snapshot, Stage, units};

const REDRAW: Duration = Duration::from_millis(200);
const RATE_WINDOW: Duration = Duration::from_secs(20);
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
        let lines = fmt::layer().with_target(false).with_writer(move || writer.clone());
        let lines = match format {
            LogFormat::Pretty => lines.with_ansi(is_terminal && std::env::var_os("NO_COLOR").is_none()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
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
        let mut meter = Meter::default();
        let mut last_line = Instant::now();
        loop {
            let snapshot = progress.snapshot();
            let (text, stalled_for) = (meter.describe(&snapshot), meter.stalled_for(&snapshot));
            if stalled_for > STALL && last_line.elapsed() > STALL {
                tracing::warn!("no block has been stored for {}", units::duration(stalled_for));
                last_line = Instant::now();
            }
            if !self.bars.is_hidden() {
                bar.set_prefix(format!("{chain}: {}", snapshot.stage.name()));
                bar.set_length(snapshot.wanted.max(1));
                bar.set_position(snapshot.wanted.saturating_sub(snapshot.missing));
                bar.set_message(text);
                bar.tick();
            } else if stalled_for <= STALL
                && last_line.elapsed() > if meter.is_following() { LINE_AT_TIP } else { LINE_WHILE_BUSY }
            {
                tracing::info!(block = snapshot.highest, "{}: {text}", snapshot.stage.name());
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

/// Rates over the last seconds, since blocks grow a thousandfold along a chain.
#[derive(Default)]
struct Meter {
    samples: VecDeque<Sample>,
    unchanged_since: Option<(u64, Instant)>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    stage: Stage,
    blocks: u64,
    json_bytes: u64,
}

impl Meter {
    fn describe(&mut self, snapshot: &Snapshot) -> String {
        let Snapshot { stage, fast, maintenance, wanted, missing, highest, .. } = *snapshot;
        let (blocks, json_bytes) = (fast.blocks + maintenance.blocks, fast.json_bytes + maintenance.json_bytes);
        let now = Sample { at: Instant::now(), stage, blocks, json_bytes };
        self.samples
            .retain(|old| now.at - old.at < RATE_WINDOW && matches!(old.stage, Stage::Loading(_) | Stage::AtTip));
        self.samples.push_back(now);
        let then = self.samples[0];
        let (blocks, time) = (now.blocks - then.blocks, now.at - then.at);
        let rates = units::rates(blocks, now.json_bytes - then.json_bytes, time);
        match stage {
            Stage::Loading(_) if !self.is_following() => {
                let eta =
                    (blocks > 0).then(|| units::duration(time.mul_f64((missing as f64 / blocks as f64).min(1e9))));
                let done = units::count(wanted.saturating_sub(missing));
                format!("{done}/{}, {rates}, ETA {}", units::count(wanted), eta.as_deref().unwrap_or("unknown"))
            }
            Stage::Loading(_) | Stage::AtTip => format!("block {}, {rates}", highest.unwrap_or_default()),
            Stage::Indexing => format!("keys, indexes and statistics, for {}", units::duration(snapshot.indexing)),
            Stage::Starting | Stage::Reconnecting | Stage::Done => "waiting for the node and the database".into(),
        }
    }

    fn is_following(&self) -> bool {
        self.samples.iter().any(|sample| sample.stage == Stage::AtTip)
    }

    fn stalled_for(&mut self, snapshot: &Snapshot) -> Duration {
        let blocks = snapshot.fast.blocks + snapshot.maintenance.blocks;
        let is_loading = matches!(snapshot.stage, Stage::Loading(_));
        self.unchanged_since = self.unchanged_since.filter(|&(before, _)| is_loading && before == blocks);
        self.unchanged_since.get_or_insert((blocks, Instant::now())).1.elapsed()
    }
}
