//! Contracts' events, token transfers and handlers.

mod backfill;
mod configuration;
mod factories;
mod handlers;
mod only_logs;
mod oracle;
mod types;

use alloy_dyn_abi::{DynSolValue, Specifier};
use alloy_primitives::{Address, B256, keccak256};
use blockhaul::{chain::Log, synthetic::SyntheticChain};

use crate::support::*;

const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";
const SWAP: &str = "Swap(address indexed sender, uint256 a, uint256 b, uint256 c, uint256 d, address indexed to)";

/// An entry of `blockhaul.toml`.
pub(crate) fn contract(name: &str, event: &str, more: &str) -> String {
    format!("[[chains.{CHAIN}.contracts]]\nname = '{name}'\nevents = ['{event}']\n{more}\n")
}

fn tokens() -> String {
    contract("erc20", TRANSFER, "")
}

pub(crate) trait Configured {
    fn configured(self, toml: &str) -> Self;
    fn only_events(self) -> Self;
}

impl Configured for Blockhaul {
    fn configured(self, toml: &str) -> Self {
        self.with_file("blockhaul.toml", toml)
    }

    fn only_events(self) -> Self {
        self.with("DATASETS", "events")
    }
}

fn address(number: u64) -> Address {
    Address::left_padding_from(&number.to_be_bytes())
}

/// The log of an event whose arguments are written as in Solidity.
fn emit(emitter: Address, signature: &str, arguments: &[&str]) -> Log {
    let event = alloy_json_abi::Event::parse(signature).unwrap();
    let (mut topics, mut body) = (vec![event.selector()], Vec::new());
    for (input, text) in event.inputs.iter().zip(arguments) {
        let value = input.resolve().unwrap().coerce_str(text).unwrap();
        match input.indexed {
            true => topics.push(value.as_word().unwrap_or_else(|| keccak256(value.abi_encode_packed()))),
            false => body.push(value),
        }
    }
    Log { address: emitter, topics: topics.into_iter().collect(), data: DynSolValue::Tuple(body).abi_encode_params() }
}

/// Genesis, and then a block for each list.
fn chain_of(logs_by_block: impl IntoIterator<Item = Vec<Log>>) -> SyntheticChain {
    chain().truncated(1).emitting(logs_by_block, 0)
}

/// Holds `erc20_transfer` to the chain's own logs, row for row.
async fn assert_has_transfers(db: &Db, chain: &SyntheticChain, is_wanted: impl Fn(u64, &Log) -> bool) {
    let topic = keccak256("Transfer(address,address,uint256)");
    let logs = chain.blocks().flat_map(|block| block.logs());
    let wanted = logs.filter(|(place, log)| log.topics.first() == Some(&topic) && is_wanted(place.block_number, log));
    let row = |(place, log): (blockhaul::chain::Place, &Log)| {
        let ([from, to], value) = ([1, 2].map(|at| Address::from_word(log.topics[at])), B256::from_slice(&log.data));
        let value = alloy_primitives::U256::from_be_bytes(value.0);
        format!(
            "{}|{}|{}|\\x{:x}|\\x{:x}|\\x{from:x}|\\x{to:x}|{value}",
            place.block_number, place.log_index, place.timestamp, place.transaction_hash, log.address
        )
    };
    let expected: Vec<_> = wanted.map(row).collect();
    assert!(!expected.is_empty());
    let columns = "block_number, log_index, extract(epoch FROM block_timestamp)::int8, transaction_hash, contract_address, from_, to_, value";
    assert_eq!(db.rows(&format!("SELECT {columns} FROM erc20_transfer ORDER BY 1, 2")).await, expected);
}

/// The rows of the tables, in an order of their own.
pub(crate) async fn contents(db: &Db, tables: &[&str]) -> Vec<String> {
    db.rows(
        &tables.iter().map(|table| format!("SELECT '{table}', t::text FROM {table} t ORDER BY 2;")).collect::<String>(),
    )
    .await
}

/// Until the last block is stored, and every table follows the chain.
async fn wait_until_derived(db: &Db, chain: &SyntheticChain) {
    let tip = chain.blocks().next_back().unwrap();
    let query = format!(
        "SELECT FROM blockhaul_ledger WHERE last_hash = '\\x{:x}'
         AND NOT EXISTS (SELECT FROM blockhaul_tables WHERE is_configured AND (loaded IS NOT NULL OR NOT is_indexed))
         AND NOT EXISTS (SELECT FROM blockhaul_handlers WHERE is_configured AND next_block <> {})",
        tip.hash,
        chain.length()
    );
    eventually("everything is derived", async || db.try_rows(&query).await.is_ok_and(|rows| !rows.is_empty())).await;
}

fn fork(chain: &SyntheticChain, first: u64, length: u64) -> SyntheticChain {
    chain.truncated(first).extended(length, TRANSACTIONS, 7)
}
