//! The indexes through which an account is found, and the query for each.

use super::{
    Entry, Kind, Position, Search,
    entry::{LOG_COLUMNS, TRANSACTION_COLUMNS},
};
use crate::{
    chain::transfer,
    inspect::view::{Result, View},
    store::{Parameters, SchemaName, to_sql},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Sender,
    Recipient,
    Emitter,
    Topic1,
    Topic2,
}

impl Lookup {
    /// Those that can find entries of the kind, or of any.
    pub fn all_for(kind: Option<Kind>) -> &'static [Self] {
        match kind {
            None => &[Self::Sender, Self::Recipient, Self::Emitter, Self::Topic1, Self::Topic2],
            Some(Kind::Transactions) => &[Self::Sender, Self::Recipient],
            Some(Kind::Transfers) => &[Self::Topic1, Self::Topic2],
            Some(Kind::Events) => &[Self::Emitter, Self::Topic1, Self::Topic2],
        }
    }

    pub fn sql(self, schema: &SchemaName) -> String {
        let by_address = |columns, table, column, log_index, order| {
            format!(
                include_str!("sql/by_address.sql"),
                columns = columns,
                table = schema.qualify(table),
                column = column,
                log_index = log_index,
                order = order,
            )
        };
        let transactions = |column| by_address(TRANSACTION_COLUMNS, "transactions", column, "-1", "transaction_index");
        let by_topic = |column| {
            let table = schema.qualify("logs");
            format!(include_str!("sql/by_topic.sql"), columns = LOG_COLUMNS, table = table, column = column)
        };
        match self {
            Self::Sender => transactions("from_address"),
            Self::Recipient => transactions("to_address"),
            Self::Emitter => by_address(LOG_COLUMNS, "logs", "address", "log_index", "log_index"),
            Self::Topic1 => by_topic("topic1"),
            Self::Topic2 => by_topic("topic2"),
        }
    }

    /// The newest `most` entries from block `first` on that come before a position in the same partition, or at its end.
    pub(super) async fn newest(
        self,
        view: &View,
        search: &Search,
        (first, before): (u64, Position),
        most: usize,
    ) -> Result<Vec<Entry>> {
        let (last, transaction, log) = match before {
            Position { block, transaction: Some(transaction), log } => (block, transaction, log.unwrap_or(-1)),
            // Naming the next block would draw in the next partition.
            Position { block, .. } => (block.saturating_sub(1), i32::MAX, i32::MAX),
        };
        let word = search.address.into_word();
        let value = if matches!(self, Self::Topic1 | Self::Topic2) { &word[..] } else { &search.address[..] };
        let events = (search.only == Some(Kind::Transfers))
            .then(|| transfer::SIGNATURES.iter().map(|topic| topic.as_slice()).collect::<Vec<_>>());
        let parameters: &Parameters =
            &[&value, &to_sql(first), &to_sql(last), &transaction, &log, &to_sql(most as u64), &events];
        let party = (search.only != Some(Kind::Events)).then_some(search.address);
        let entry = |row| match self {
            Self::Sender | Self::Recipient => Entry::of_transaction(row),
            Self::Emitter | Self::Topic1 | Self::Topic2 => Entry::of_log(row, party),
        };
        let rows = view.rows(&self.sql(view.schema()), parameters).await?;
        Ok(rows.iter().map(entry).collect())
    }
}
