//! Plain chain data, and the rules that prove it. Knows nothing of sockets or SQL.

mod block;
pub mod consensus;
mod logs;
mod profile;
mod ranges;
pub mod signature;
pub mod trace;
pub mod transfer;
mod verify;
mod weights;

pub use block::*;
pub use logs::{LogFilter, Place, PlacedLog};
pub use profile::Profile;
pub use ranges::{Blocks, RangeSet, Span};
pub use verify::{Check, Failure, Level, Verified, Verifier};
pub use weights::Weights;
