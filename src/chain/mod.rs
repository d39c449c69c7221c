//! Plain chain data, and the rules that prove it. Knows nothing of sockets or SQL.

mod block;
pub mod consensus;
mod derived;
mod evidence;
mod extra;
mod failure;
mod family;
mod hashes;
mod keccak;
mod level;
mod logs;
mod profile;
mod ranges;
mod rules;
pub mod signature;
mod structure;
pub mod trace;
pub mod transfer;
mod trie;
mod verify;
mod weights;

pub use block::*;
pub use extra::{Extra, ExtraField, L1Fee};
pub use failure::{Check, Failure};
use family::Family;
pub use level::{Level, Parts};
pub use logs::{LogFilter, Place, PlacedLog};
pub use profile::{Oddity, Profile};
pub use ranges::{Blocks, RangeSet, Span};
pub use rules::{Probe, Rule, Rules};
pub use verify::{Verified, Verifier};
pub use weights::Weights;
