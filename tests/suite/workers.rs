//! `sync --worker`.
