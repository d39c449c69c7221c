//! The whole suite is one binary, which links once. Most tests run the real `blockhaul` against the synthetic node
//! and a real PostgreSQL server.

mod account;
mod anvil;
mod archives;
mod bad_input;
mod bench;
mod chains;
mod chaos;
mod citus;
mod compare;
mod corpus;
mod crashes;
mod decoding;
mod deployment;
mod embedded;
mod encoders;
mod events;
mod export;
mod fast_sync;
mod maintenance;
mod managed;
mod monitoring;
mod providers;
mod reorgs;
mod settings;
mod support;
mod traces;
mod verify;
mod workers;
mod wrong_answers;
