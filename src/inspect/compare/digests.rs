//! Hashes groups of rows inside both servers, so that only digests cross the network.

use std::collections::BTreeMap;

use tokio_postgres::types::FromSqlOwned;

use super::{
    Sides,
    tables::{Table, hash_sql},
};
use crate::{
    chain::Blocks,
    inspect::view::{Result, View},
    store::{number_at, quote, to_sql},
};

/// The default is that of no rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) rows: u64,
    sum: String,
}

/// The digests of `table`'s rows in `blocks`, for each value that the SQL expression `group` takes on either side.
pub(super) async fn by_group<G: FromSqlOwned + Ord>(
    views: &Sides<View>,
    table: &Table,
    blocks: &Blocks,
    group: &str,
) -> Result<BTreeMap<G, Sides<Digest>>> {
    let ask = async |view: &View| {
        let sql = format!(
            include_str!("sql/digests.sql"),
            group = group,
            hash = hash_sql(&table.columns),
            table = view.schema().qualify(&table.name),
            block = quote(&table.block_column),
        );
        view.rows(&sql, &[&to_sql(blocks.start), &to_sql(blocks.end)]).await
    };
    let Sides { this, other } = views.both(ask).await?;
    let digest = |row| Digest { rows: number_at(row, 1), sum: row.get(2) };
    let mut groups = BTreeMap::<G, Sides<Digest>>::new();
    this.iter().for_each(|row| groups.entry(row.get(0)).or_default().this = digest(row));
    other.iter().for_each(|row| groups.entry(row.get(0)).or_default().other = digest(row));
    Ok(groups)
}
