//! Before anything is added to a table's folder, holds it against the database and deletes what is stale.
//!
//! The manifest is saved on both sides of the deletions: first to say what is owed, and then to say that the unwinds are
//! dealt with. A kill or a halt in between therefore only repeats them.

use super::{
    ExportError, Halt, Job, Result,
    folder::{File, Folder},
    manifest::{Anchor, Manifest},
    part::Part,
    source::{History, Source, Table},
};
use crate::chain::{Blocks, RangeSet, Span};

const EVERYTHING: Blocks = 0..u64::MAX;

/// What must change in a folder before anything is added to it.
pub(super) struct Cleanup {
    saved: Option<Manifest>,
    doomed: Vec<Part>,
}

/// Changes nothing in the destination, but `folder` forgets the files that must go. Returns the manifest that holds once
/// they have. Only the blocks in `exportable` can be written.
pub(super) async fn survey(
    job: &Job,
    source: &Source,
    history: &History,
    table: &Table,
    folder: &mut Folder<'_>,
    exportable: &Blocks,
) -> Result<(Manifest, Cleanup)> {
    let saved = folder.manifest().await?;
    let mut manifest = Manifest {
        format: job.format,
        columns: table.columns.iter().map(ToString::to_string).collect(),
        definition: table.definition.clone(),
        schema_created: history.schema_created,
        last_unwind: history.last_unwind.clone(),
        anchor: None,
        owed: Vec::new(),
    };
    let stale = match &saved {
        _ if folder.files.is_empty() => Ok(RangeSet::default()),
        Some(saved) => stale_blocks(source, table, saved, &manifest).await?,
        None => Err("has files but no manifest, so what they hold is unknown".into()),
    };
    let is_stale = |part: &Part| stale.as_ref().is_ok_and(|stale| stale.count_within(&part.blocks) > 0);
    let is_rewritten = |part: &Part| stale.is_err() || job.rewrites && is_asked_for(job, part);
    let parts = folder.files.iter().map(|file| &file.part);
    let rewritten = parts.filter(|part| is_rewritten(part) && !is_stale(part)).map(|part| part.blocks.clone());
    if let Some(refusal) = refusal(job, stale.as_ref().err(), &rewritten.collect(), exportable) {
        return Err(ExportError::Unsuitable(format!("{} {refusal}", folder.url())));
    }

    let (mut doomed, mut kept_end) = (Vec::new(), 0);
    folder.files.retain(|File { part, .. }| {
        // Only a copy by hand, or an exporter that outlived its lock, can have left such a file.
        let is_intruder = part.format != job.format || part.blocks.start < kept_end;
        let is_doomed = is_intruder || is_stale(part) || is_rewritten(part);
        if is_doomed {
            doomed.push(part.clone());
        } else {
            kept_end = part.blocks.end;
        }
        !is_doomed
    });
    manifest.owe(saved.iter().flat_map(|saved| &saved.owed).chain(doomed.iter().map(|part| &part.blocks)));
    if let Some(block) = kept_end.max(exportable.end).checked_sub(1) {
        manifest.anchor = source.anchor_from(block).await?;
    }
    Ok((manifest, Cleanup { saved, doomed }))
}

impl Cleanup {
    /// Counts the files in `removed`. Returns false after a halt, when `manifest` does not hold yet.
    pub(super) async fn carry_out(
        &self,
        folder: &Folder<'_>,
        manifest: &Manifest,
        removed: &mut usize,
        halt: &Halt,
    ) -> Result<bool> {
        let Self { saved, doomed } = self;
        if let Some(saved) = saved
            && !doomed.is_empty()
        {
            folder.save(&Manifest { owed: manifest.owed.clone(), ..saved.clone() }).await?;
        }
        *removed = folder.delete(doomed, halt).await?;
        if *removed < doomed.len() {
            return Ok(false);
        }
        if saved.as_ref() != Some(manifest) || !doomed.is_empty() {
            folder.save(manifest).await?;
        }
        Ok(true)
    }
}

/// Why the folder must be left as it is. `rewritten` are the blocks that `--rewrite` deletes, or would have to.
fn refusal(job: &Job, conflict: Option<&String>, rewritten: &RangeSet, exportable: &Blocks) -> Option<String> {
    const NAMED: usize = 3;
    let writable = RangeSet::from_iter([exportable.clone()]);
    let lost: Vec<_> = rewritten.runs().flat_map(|run| writable.missing(&run)).collect();
    if lost.is_empty() {
        let replaces_all = job.rewrites && job.first_day.or(job.last_day).is_none();
        let advice = "Export to another place, or replace all of its files with --rewrite and no dates.";
        return conflict.filter(|_| !replaces_all).map(|conflict| format!("{conflict}. {advice}"));
    }
    let names: Vec<_> = lost.iter().take(NAMED).map(|run| Span(run).to_string()).collect();
    Some(format!(
        "{}has {}{}, which could not be written again: the schema has {} ready and final. \
         Wait for the sync if it will bring them, export to another place, or delete those files yourself.",
        conflict.map_or(String::new(), |conflict| format!("{conflict}. It also ")),
        names.join(", "),
        if lost.len() > NAMED { " and more" } else { "" },
        Span(exportable),
    ))
}

fn is_asked_for(job: &Job, part: &Part) -> bool {
    job.first_day.is_none_or(|first| first <= part.day) && job.last_day.is_none_or(|last| part.day <= last)
}

/// The blocks whose rows have changed since `saved`, or why its files cannot be continued at all.
async fn stale_blocks(
    source: &Source,
    table: &Table,
    saved: &Manifest,
    wanted: &Manifest,
) -> Result<std::result::Result<RangeSet, String>> {
    if saved.format != wanted.format {
        return Ok(Err(format!("holds {}, not {}", saved.format.name(), wanted.format.name())));
    }
    let unwound = match saved.schema_created == wanted.schema_created {
        true => source.unwound_since(saved.last_unwind.as_ref(), table).await?,
        false => None,
    };
    if saved.definition != wanted.definition {
        // Within one schema, the sync has loaded the table anew, and the files follow it.
        let conflict = || "was exported from another schema, which defined the table differently".into();
        return Ok(unwound.map(|_| RangeSet::from_iter([EVERYTHING])).ok_or_else(conflict));
    }
    if saved.columns != wanted.columns {
        let only_in = |these: &[String], those: &[String]| {
            these.iter().find(|column| !those.contains(column)).map_or("none".into(), |column| format!("{column:?}"))
        };
        let (old, new) = (only_in(&saved.columns, &wanted.columns), only_in(&wanted.columns, &saved.columns));
        return Ok(Err(format!("has other columns: {old} where this export, with its EXPORT_TYPES, has {new}")));
    }

    let anchor = saved.anchor.as_ref().filter(|anchor| !unwound.as_ref().is_some_and(|set| set.contains(anchor.block)));
    let stored = match anchor {
        Some(anchor) => source.anchor_from(anchor.block).await?.filter(|stored| stored.block == anchor.block),
        None => None,
    };
    Ok(match (unwound, anchor, stored) {
        (_, Some(Anchor { block, hash }), Some(stored)) if *hash != stored.hash => {
            Err(format!("was exported from a chain with another block {block} than this schema's"))
        }
        (Some(unwound), ..) => Ok(unwound),
        // Another load of the same blocks, such as the other half of a blue-green pair.
        (None, _, Some(_)) => Ok(RangeSet::default()),
        (None, anchor, None) => Err(format!(
            "was exported from another schema, and this one lacks the hash of {} to show that the chain is the same",
            anchor.map_or("its last block".into(), |anchor| format!("block {}", anchor.block))
        )),
    })
}
