//! Before anything is added to a table's folder, holds it against the database and deletes what is stale.
//!
//! The manifest is saved on both sides of the deletions: first to say what is owed, and then to say that the unwinds are
//! dealt with. A kill in between therefore only repeats them.

use super::{
    ExportError, Job, Result,
    folder::Folder,
    manifest::{Anchor, Manifest},
    part::Part,
    source::{History, Source, Table},
};
use crate::chain::{Blocks, RangeSet};

const EVERYTHING: Blocks = 0..u64::MAX;

/// Returns the manifest that now holds, and how many files were deleted. Nothing from `final_end` on will be written.
pub(super) async fn reconcile(
    job: &Job,
    source: &Source,
    history: &History,
    table: &Table,
    folder: &mut Folder<'_>,
    final_end: u64,
) -> Result<(Manifest, usize)> {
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
    let has_dates = job.first_day.or(job.last_day).is_some();
    let stale = match stale {
        Ok(stale) => stale,
        Err(_) if job.rewrites && !has_dates => RangeSet::from_iter([EVERYTHING]),
        Err(conflict) => {
            return Err(ExportError::Unsuitable(format!(
                "{} {conflict}. Export to another place, or replace all of its files with --rewrite and no dates.",
                folder.url()
            )));
        }
    };

    let (mut doomed, mut kept_end) = (Vec::new(), 0);
    for part in folder.files.iter().map(|file| &file.part) {
        // Only a copy by hand, or an exporter that outlived its lock, can have left such a file.
        let is_intruder = part.format != job.format || part.blocks.start < kept_end;
        if is_intruder || stale.count_within(&part.blocks) > 0 || job.rewrites && is_asked_for(job, part) {
            doomed.push(part.clone());
        } else {
            kept_end = part.blocks.end;
        }
    }
    let earlier = saved.iter().flat_map(|saved| saved.owed.iter().cloned());
    let owed: RangeSet = earlier.chain(doomed.iter().map(|part| part.blocks.clone())).collect();
    manifest.owed = owed.runs().collect();
    if let Some(saved) = &saved
        && !doomed.is_empty()
    {
        folder.save(&Manifest { owed: manifest.owed.clone(), ..saved.clone() }).await?;
    }
    folder.remove(&doomed).await?;

    if let Some(block) = kept_end.max(final_end).checked_sub(1) {
        manifest.anchor = source.anchor_from(block).await?;
    }
    folder.describe(table, job.format, &history.profile.name).await?;
    if saved.as_ref() != Some(&manifest) || !doomed.is_empty() {
        folder.save(&manifest).await?;
    }
    Ok((manifest, doomed.len()))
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
