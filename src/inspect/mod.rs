//! Reads what is stored: its status, its soundness, and how it differs from another copy.

pub mod account;
pub mod compare;
pub mod status;
pub mod verify;
pub mod view;
