//! A Citus coordinator with workers.
