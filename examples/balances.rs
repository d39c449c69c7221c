//! ERC-20 balances, kept by a handler in Rust. This is the whole of `blockhaul`, with that handler built in:
//!
//! ```sh
//! cargo run --release --example balances -- sync --rpc-url URL --datasets token_transfers
//! ```

use std::{ops::RangeInclusive, process::ExitCode};

use blockhaul::handler::{Address, Event, Handler, Result, Transaction, async_trait};

struct Balances;

/// `balance_changes` is the journal by which blocks are undone.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS balance_changes (
        block_number bigint, token bytea, holder bytea, change numeric NOT NULL, PRIMARY KEY (block_number, token, holder));
    CREATE TABLE IF NOT EXISTS balances (token bytea, holder bytea, balance numeric NOT NULL, PRIMARY KEY (token, holder))";

/// Follows a `WITH changes AS (...)`.
const ADD_TO_BALANCES: &str = "
    INSERT INTO balances SELECT token, holder, sum(change) FROM changes GROUP BY 1, 2
    ON CONFLICT (token, holder) DO UPDATE SET balance = balances.balance + excluded.balance";

#[async_trait]
impl Handler for Balances {
    fn name(&self) -> &str {
        "balances"
    }

    fn reads(&self) -> &[&str] {
        &["token_transfers"]
    }

    fn tables(&self) -> &[&str] {
        &["balance_changes"]
    }

    async fn apply(&self, transaction: &Transaction<'_>, _: RangeInclusive<u64>, events: &[Event]) -> Result<()> {
        let (mut blocks, mut tokens, mut holders, mut changes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for event in events.iter().filter(|event| event.get::<&str>("standard").is_ok_and(|name| name == "erc20")) {
            for (side, sign) in [("from_address", "-"), ("to_address", "")] {
                // Tokens are minted from the zero address, and burnt to it.
                let holder = event.address(side)?;
                if holder != Address::ZERO {
                    blocks.push(i64::try_from(event.block_number())?);
                    tokens.push(event.address("token_address")?.to_vec());
                    holders.push(holder.to_vec());
                    changes.push(format!("{sign}{}", event.uint("amount")?));
                }
            }
        }
        // One statement for the whole range: one for each event would be a hundred times slower.
        let record = format!(
            "WITH changes AS (
                 INSERT INTO balance_changes
                 SELECT block, token, holder, sum(change::numeric)
                 FROM unnest($1::int8[], $2::bytea[], $3::bytea[], $4::text[]) AS given (block, token, holder, change)
                 GROUP BY 1, 2, 3 RETURNING *
             ) {ADD_TO_BALANCES}"
        );
        transaction.batch_execute(TABLES).await?;
        transaction.execute(&record, &[&blocks, &tokens, &holders, &changes]).await?;
        Ok(())
    }

    async fn unwind(&self, transaction: &Transaction<'_>, first_block: u64) -> Result<()> {
        let undo = format!(
            "WITH changes AS (DELETE FROM balance_changes WHERE block_number >= $1 RETURNING token, holder, -change AS change)
             {ADD_TO_BALANCES}"
        );
        transaction.execute(&undo, &[&i64::try_from(first_block)?]).await?;
        Ok(())
    }
}

fn main() -> ExitCode {
    blockhaul::cli::main_with(vec![Box::new(Balances)])
}
