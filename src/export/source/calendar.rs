//! Which blocks belong to which day, in UTC.

use chrono::{DateTime, NaiveDate, NaiveTime};
use tokio::sync::Mutex;

use super::{Source, Table, table::Rows};
use crate::{
    chain::Blocks,
    export::{ExportError, Result},
    store::{Query, number_at},
};

const DAY: i64 = 86_400;
/// A day's weight is judged by this share of its blocks.
const SAMPLE: u64 = 100;

pub(in crate::export) struct Calendar<'a> {
    source: &'a Source,
    /// The last answer. The tables take turns at each day, and most share one clock.
    known: Mutex<Option<KnownDay>>,
}

struct KnownDay {
    clock: Rows,
    day: NaiveDate,
    blocks: Blocks,
    /// The next block is of another day.
    is_over: bool,
}

impl<'a> Calendar<'a> {
    pub(in crate::export) fn new(source: &'a Source) -> Self {
        Self { source, known: Mutex::default() }
    }

    /// The day of the table's first row in `blocks`, and the blocks from that row to the day's end.
    pub(in crate::export) async fn first_day(
        &self,
        table: &Table,
        blocks: &Blocks,
    ) -> Result<Option<(NaiveDate, Blocks)>> {
        let Some(first) = self.first_block(&table.rows, blocks, "true").await? else { return Ok(None) };
        let (clock, time) = &table.clock;
        let mut last = self.known.lock().await;
        if let Some(known) = &*last
            && known.clock == *clock
            && known.blocks.contains(&first)
            && (known.is_over || blocks.end <= known.blocks.end)
        {
            return Ok(Some((known.day, first..known.blocks.end.min(blocks.end))));
        }
        let Some((dated, day)) = self.first_dated(table, &(first..blocks.end)).await? else {
            return Err(ExportError::Unfit {
                table: table.name.clone(),
                column: table.rows.block.into(),
                block: first.cast_signed(),
                reason: "the block has no time. Run `blockhaul verify`.".into(),
            });
        };
        // Earlier times end it too, since a few chains have let their clocks run backwards.
        let midnight = day.and_time(NaiveTime::MIN).and_utc().timestamp();
        let is_outside = format!("NOT {time} <@ tstzrange(to_timestamp({midnight}), to_timestamp({}))", midnight + DAY);
        let end = self.first_block(clock, &(dated + 1..blocks.end), &is_outside).await?;
        let blocks = first..end.unwrap_or(blocks.end);
        *last = Some(KnownDay { clock: clock.clone(), day, blocks: blocks.clone(), is_over: end.is_some() });
        Ok(Some((day, blocks)))
    }

    /// Those of `blocks` that are of these days and the ones between them.
    pub(in crate::export) async fn between(
        &self,
        table: &Table,
        blocks: &Blocks,
        first_day: Option<NaiveDate>,
        last_day: Option<NaiveDate>,
    ) -> Result<Blocks> {
        let start = match first_day {
            Some(first) => self.bisect(table, blocks.clone(), |day| day < first).await?,
            None => blocks.start,
        };
        Ok(match last_day {
            Some(last) => start..self.bisect(table, start..blocks.end, |day| day <= last).await?,
            None => start..blocks.end,
        })
    }

    /// About how many bytes the table's rows in `blocks` take.
    pub(in crate::export) async fn weigh(&self, table: &Table, blocks: &Blocks) -> Result<u64> {
        let width = blocks.end - blocks.start;
        let (middle, sampled) = (blocks.start + width / 2, width.div_ceil(SAMPLE));
        let sample = table.rows.within(&(middle..middle + sampled));
        let query = format!("SELECT coalesce(sum(pg_column_size(ROW({}))), 0)::int8 {sample}", table.selection);
        Ok((number_at(&self.source.client.row(&query, &[]).await?, 0) / sampled).saturating_mul(width))
    }

    /// The block from which on no day `is_before`.
    async fn bisect(&self, table: &Table, mut blocks: Blocks, is_before: impl Fn(NaiveDate) -> bool) -> Result<u64> {
        while !blocks.is_empty() {
            let middle = blocks.start.midpoint(blocks.end);
            match self.first_dated(table, &(middle..blocks.end)).await? {
                Some((block, day)) if is_before(day) => blocks.start = block + 1,
                _ => blocks.end = middle,
            }
        }
        Ok(blocks.start)
    }

    async fn first_block(&self, rows: &Rows, blocks: &Blocks, condition: &str) -> Result<Option<u64>> {
        let query = first_row(rows, blocks, condition, "");
        Ok(self.source.client.rows(&query, &[]).await?.first().map(|row| number_at(row, 0)))
    }

    /// The first of `blocks` whose time is known. Skipped heights have none, nor have most blocks where `blocks` is empty.
    async fn first_dated(&self, table: &Table, blocks: &Blocks) -> Result<Option<(u64, NaiveDate)>> {
        let (clock, time) = &table.clock;
        let query = first_row(clock, blocks, "true", &format!(", floor(extract(epoch FROM {time}))::int8"));
        let rows = self.source.client.rows(&query, &[]).await?;
        let dated = |row: &tokio_postgres::Row| {
            Some((number_at(row, 0), DateTime::from_timestamp(row.get::<_, Option<_>>(1)?, 0)?.date_naive()))
        };
        Ok(rows.first().and_then(dated))
    }
}

/// Selects the block of the first row that meets `condition`, and then `more_columns`.
fn first_row(rows: &Rows, blocks: &Blocks, condition: &str, more_columns: &str) -> String {
    let (block, within) = (rows.block, rows.within(blocks));
    // Without the alias, ORDER BY would mean the cast, by which no index of an `integer` column is ordered.
    format!("SELECT {block}::int8 AS widened{more_columns} {within} AND {condition} ORDER BY {block} LIMIT 1")
}
