//! Where verified blocks come from. Knows nothing of SQL.

pub mod rpc;
