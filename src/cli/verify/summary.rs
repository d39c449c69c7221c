//! What `verify` prints.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    chain::{Level, RangeSet, Span},
    cli::report::Report,
    dataset::{Selection, TABLES},
    inspect::verify::{Finding, Findings, Outcome, Stray},
    observe::units,
    store::SchemaName,
};

const MOST_LINES: usize = 20;
const MOST_IN_JSON: usize = 1000;

pub(super) struct Summary {
    pub(super) schema: SchemaName,
    pub(super) chain_id: u64,
    pub(super) is_against_node: bool,
    pub(super) selection: Selection,
    pub(super) outcome: Outcome,
    pub(super) strays: Vec<Stray>,
    pub(super) pending: RangeSet,
    pub(super) mended: Option<Mended>,
    pub(super) time: Duration,
}

#[derive(Default)]
pub(super) struct Mended {
    pub(super) refetched: u64,
    pub(super) removed: u64,
    /// What the audit after the repair found.
    pub(super) remaining: Findings,
}

impl Summary {
    /// As the command leaves it.
    pub(super) fn is_sound(&self) -> bool {
        self.has_sound_blocks() && self.strays.is_empty()
    }

    fn has_sound_blocks(&self) -> bool {
        self.mended.as_ref().map_or(&self.outcome.findings, |mended| &mended.remaining).damaged_blocks() == 0
    }

    fn pending_blocks(&self) -> u64 {
        self.pending.count()
    }

    pub(super) fn report(&self) -> Report {
        let Outcome { rows, sound_by_level, confirmed, findings } = &self.outcome;
        let verdict = match (findings.damaged_blocks(), &self.mended) {
            (0, _) if !self.strays.is_empty() => "rows have outlived their blocks".into(),
            (0, _) => "no damage found".into(),
            (count, Some(_)) if self.has_sound_blocks() => format!("{} repaired", blocks(count)),
            (count, _) => format!("{} damaged", blocks(count)),
        };
        let mut report = Report::new(format!("schema {}, chain id {}: {verdict}", self.schema, self.chain_id));
        let rows = TABLES.iter().zip(rows).map(|(table, &count)| format!("{} {}", units::count(count), table.name));
        report.line("Read", format_args!("{} in {}", rows.collect::<Vec<_>>().join(", "), units::duration(self.time)));
        for (&level, &count) in sound_by_level {
            match self.selection {
                Selection::ALL => report
                    .line("Passed", format_args!("{} at level {}{}", blocks(count), level.name(), blind_spot(level))),
                _ => report.line("Passed", format_args!("the headers of {}", blocks(count))),
            }
        }
        if self.selection != Selection::ALL {
            report.line(
                "Not audited",
                format_args!("the blocks' contents: with DATASETS={}, no root can be recomputed", self.selection),
            );
        }
        if self.is_against_node {
            let passed = sound_by_level.values().sum();
            report.line("Node", format_args!("confirms {} of {}", units::count(*confirmed), blocks(passed)));
        }
        if let Some(first) = self.pending.runs().next() {
            let count = blocks(self.pending_blocks());
            report.line("Not loaded", format_args!("{count} that the sync has yet to store, first {}", Span(&first)));
        }
        list(&mut report, "Found", findings);
        self.strays
            .iter()
            .for_each(|Stray { block, detail }| report.line("Found", format_args!("block {block} (stray): {detail}")));
        match &self.mended {
            Some(Mended { refetched, removed, remaining }) => {
                if *refetched > 0 {
                    report.line("Repaired", format_args!("{} fetched again, replaced and audited", blocks(*refetched)));
                }
                if *removed > 0 {
                    report.line("Removed", format_args!("the rows of {} outside the stored chain", blocks(*removed)));
                }
                list(&mut report, "Remains", remaining);
                if !self.has_sound_blocks() {
                    report.line("Next", "`sync` fills a gap; for anything else, look for a trigger that changes rows");
                }
            }
            None if !self.has_sound_blocks() && !self.selection.has_blocks() => {
                report.line("Next", "`sync` fills a gap");
            }
            None if !self.has_sound_blocks() => report.line("Next", "stop any sync, set RPC_URL, and add --repair"),
            None => {}
        }
        report
    }

    pub(super) fn json(&self) -> Value {
        let Outcome { rows, sound_by_level, confirmed, findings } = &self.outcome;
        let rows: BTreeMap<_, _> = TABLES.iter().map(|table| table.name).zip(rows).collect();
        let passed: BTreeMap<_, _> = sound_by_level.iter().map(|(level, count)| (level.name(), count)).collect();
        let repair = self.mended.as_ref().map(|Mended { refetched, removed, remaining }| {
            json!({"refetched_blocks": refetched, "removed_blocks": removed, "remaining": damage_json(remaining)})
        });
        json!({
            "schema": self.schema.as_str(),
            "chain_id": self.chain_id,
            "sound": self.is_sound(),
            "rows": rows,
            "passed_blocks": passed,
            "confirmed_blocks": self.is_against_node.then_some(confirmed),
            "pending_blocks": self.pending_blocks(),
            "damage": damage_json(findings),
            "strays": self.strays,
            "repair": repair,
            "seconds": self.time.as_millis() as f64 / 1e3,
        })
    }
}

fn blocks(count: u64) -> String {
    units::counted(count, "block")
}

/// A clean result must not be taken for more than it is.
fn blind_spot(level: Level) -> &'static str {
    match level {
        Level::Structure => ", which recomputes no hash; VERIFY=roots does, where the chain allows",
        Level::Partial(_) => ", which leaves the other parts unproved",
        Level::RootsExceptReceipts => ", which holds logs to the bloom only",
        Level::Roots => "; VERIFY=senders also checks from_address",
        Level::FilteredLogs | Level::Lenient | Level::Senders => "",
    }
}

fn list(report: &mut Report, label: &str, findings: &Findings) {
    for Finding { blocks, problem } in findings.listed().take(MOST_LINES) {
        report.line(label, format_args!("{} ({}): {}", Span(blocks), problem.kind.name(), problem.detail));
    }
    if findings.listed().nth(MOST_LINES).is_some() {
        let kinds = findings.blocks_by_kind.iter().map(|(kind, &count)| format!("{}: {}", kind.name(), blocks(count)));
        report.line(label, format_args!("more above these; in all, {}", kinds.collect::<Vec<_>>().join(", ")));
    }
}

fn damage_json(findings: &Findings) -> Value {
    let finding = |Finding { blocks, problem }: &Finding| json!({"first": blocks.start, "last": blocks.end - 1, "kind": problem.kind.name(), "detail": problem.detail});
    let by_kind: BTreeMap<_, _> = findings.blocks_by_kind.iter().map(|(kind, count)| (kind.name(), count)).collect();
    json!({
        "blocks": findings.damaged_blocks(),
        "blocks_by_kind": by_kind,
        "findings": findings.listed().take(MOST_IN_JSON).map(finding).collect::<Vec<_>>(),
        "truncated": findings.listed().nth(MOST_IN_JSON).is_some(),
    })
}
