//! The closing summary, and the part of it that `status` shares.

use std::fmt;

use crate::{
    chain::{Level, Span},
    observe::{Snapshot, Tally, units},
    store::{Ledger, Start},
};

/// An interrupted fast sync leaves many short runs.
const MOST_RUNS: usize = 6;
const LEAST_LABEL_WIDTH: usize = 12;

/// Labelled lines under a heading.
pub(super) struct Report {
    heading: String,
    lines: Vec<(String, String)>,
}

impl Report {
    pub(super) fn new(heading: String) -> Self {
        Self { heading, lines: Vec::new() }
    }

    pub(super) fn line(&mut self, label: &str, text: impl fmt::Display) {
        self.lines.push((label.into(), text.to_string()));
    }

    pub(super) fn holdings(&mut self, start: Start, ledger: &Ledger) {
        let runs = ledger.levels();
        for (blocks, level) in runs.iter().take(MOST_RUNS) {
            self.line("Stored", format_args!("{}, verified: {}", Span(blocks), level.name()));
        }
        match runs.len() {
            0 => self.line("Stored", "no blocks"),
            count if count > MOST_RUNS => self.line("Stored", format_args!("{} more ranges", count - MOST_RUNS)),
            _ => {}
        }
        let gaps = ledger.gaps_from(start.block);
        if let Some(first) = gaps.first() {
            self.line("Gaps", format_args!("{}, the first being {}; a sync fills them", gaps.len(), Span(first)));
        }
        if runs.iter().any(|(_, level)| *level == Level::FilteredLogs) {
            self.line("Unproved", "logs came by eth_getLogs, so one that the node left out would go unnoticed");
        }
        if start.is_pruned {
            let start = start.block;
            self.line(
                "Incomplete",
                format_args!("the data starts at block {start}, not at genesis: the node or the archive was pruned"),
            );
        }
    }

    pub(super) fn throughput(&mut self, snapshot: &Snapshot) {
        if snapshot.fast.blocks > 0 {
            self.tally("Fast sync", &snapshot.fast);
            self.line("Indexes", format_args!("{} more", units::duration(snapshot.indexing)));
        }
        if snapshot.maintenance.blocks > 0 {
            self.tally("Maintenance", &snapshot.maintenance);
        }
    }

    fn tally(&mut self, label: &str, tally: &Tally) {
        let counts = [
            (tally.blocks, "block"),
            (tally.transactions, "transaction"),
            (tally.logs, "log"),
            (tally.events, "derived row"),
        ];
        let counts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|&(count, what)| units::counted(count, what)).collect();
        let (time, rates) = (units::duration(tally.time), units::rates(tally.blocks, tally.json_bytes, tally.time));
        self.line(label, format_args!("{} in {time} ({rates})", counts.join(", ")));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.lines.iter().map(|(label, _)| label.chars().count()).fold(LEAST_LABEL_WIDTH, usize::max);
        f.write_str(&self.heading)?;
        self.lines.iter().try_for_each(|(label, text)| write!(f, "\n  {label:<width$} {text}"))
    }
}
