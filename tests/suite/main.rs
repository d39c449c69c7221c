//! The whole suite is one binary, which links once. Most tests run the real `blockhaul` against the synthetic node
//! and a real PostgreSQL server.

mod anvil;
mod bad_input;
mod chaos;
mod corpus;
mod crashes;
mod decoding;
mod embedded;
mod encoders;
mod fast_sync;
mod maintenance;
mod managed;
mod providers;
mod reorgs;
mod settings;
mod support;
mod wrong_answers;
