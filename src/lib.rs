//! Cold-starts EVM chains into PostgreSQL at bulk-load speed, and proves that what it stored is the chain.
//!
//! The supported interfaces are the command line, the tables, and [`handler`] with [`cli::main_with`]. The other
//! modules are public for the tests and benches, and change freely. Imports run one way, from [`cli`] down to
//! [`chain`]; `docs/architecture.md` has the map.

pub mod bench;
pub mod chain;
pub mod cli;
pub mod config;
pub mod dataset;
pub mod export;
pub mod handler;
pub mod inspect;
pub mod monitor;
pub mod observe;
pub mod runtime;
pub mod source;
pub mod store;
pub mod sync;
pub mod synthetic;
