//! What a backfill of traces reads from the database: the transactions that it holds them to.

use alloy_primitives::{Address, B256};
use futures::TryStreamExt;
use tokio_postgres::Row;

use crate::{
    chain::{Block, Blocks, Header, Receipt, Span, Transaction, TransactionType},
    store::{Result, Session, StoreError, number_at, to_sql},
};

impl Session {
    /// Every one of the blocks, with only the fields that traces are checked against or repeat.
    pub async fn blocks_to_trace(&self, wanted: &Blocks) -> Result<Vec<Block>> {
        // A reorg that has removed some has then changed the epoch too, which tells that from damage.
        let (_shared, client) = (self.turnstile.read().await, self.worker().await?);
        let bounds = [wanted.start, wanted.end].map(to_sql);
        let mut rows = Box::pin(client.query_raw(include_str!("sql/transactions.sql"), bounds).await?);
        let damaged = || {
            let advice = "Run `blockhaul verify --repair`.";
            StoreError::Unsuitable(format!(
                "the rows of {} are damaged, so they cannot be traced. {advice}",
                Span(wanted)
            ))
        };
        let (mut blocks, mut counts) = (Vec::<Block>::new(), Vec::new());
        while let Some(row) = rows.try_next().await? {
            let number = number_at(&row, 0);
            if blocks.last().is_none_or(|block| block.header.number != number) {
                let header = Header { number, timestamp: number_at(&row, 2), ..Header::default() };
                let hash = B256::try_from(row.get::<_, &[u8]>("block_hash")).map_err(|_| damaged())?;
                blocks.push(Block { hash, header, ..Block::default() });
                counts.push(usize::try_from(row.get::<_, i32>("transaction_count")).ok());
            }
            if let (Some(block), Some(hash)) = (blocks.last_mut(), row.get("hash")) {
                let (tx, receipt) = transaction(hash, &row).ok_or_else(damaged)?;
                block.transactions.push(tx);
                block.receipts.push(receipt);
            }
        }
        let is_whole = blocks.iter().map(|block| block.header.number).eq(wanted.clone())
            && blocks.iter().map(|block| Some(block.transactions.len())).eq(counts);
        if is_whole { Ok(blocks) } else { Err(damaged()) }
    }
}

/// `None` for a value that a sync cannot have stored.
fn transaction(hash: &[u8], row: &Row) -> Option<(Transaction, Receipt)> {
    let address = |column| row.get::<_, Option<&[u8]>>(column).map(Address::try_from).transpose().ok();
    let tx = Transaction {
        hash: hash.try_into().ok()?,
        kind: TransactionType(row.get::<_, i16>("type").try_into().ok()?),
        from: address("from_address")??,
        to: address("to_address")?,
        value: row.get::<_, &str>("value").parse().ok()?,
        input: row.get("input"),
        gas_limit: row.get::<_, &str>("gas_limit").parse().ok()?,
        ..Transaction::default()
    };
    let receipt = Receipt {
        status: row.get::<_, Option<i16>>("status").map(|status| status != 0),
        gas_used: row.get::<_, Option<i64>>("gas_used").map(u64::try_from).transpose().ok()?,
        contract_address: address("contract_address")?,
        ..Receipt::default()
    };
    Some((tx, receipt))
}
