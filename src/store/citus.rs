//! Chain tables that Citus distributes.
