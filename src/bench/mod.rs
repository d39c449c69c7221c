//! Measures this hardware and database.
