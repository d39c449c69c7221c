//! A made-up chain shaped like mainnet, and a node that serves it over HTTP. Behind `demo`, `bench` and the tests.

pub mod archive;
mod blocks;
pub mod json;
mod node;
mod recording;
mod traces;
mod transactions;

pub use blocks::SyntheticChain;
pub use node::{Node, serve};
pub use recording::Recording;
pub use transactions::contract_address;

pub const CHAIN_ID: u64 = 7_357_001;
/// About as many as mainnet's blocks have.
pub const MAINNET_TRANSACTIONS: usize = 150;
