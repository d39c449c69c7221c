//! Numbers as people read them.

use std::{fmt, time::Duration};

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `noun` is in the singular.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn rates(blocks: u64, json_bytes: u64, time: Duration) -> String {
    Rates::of(blocks, json_bytes, time).to_string()
}

/// Per second.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Rates {
    #[serde(rename = "blocks_per_second")]
    pub blocks: f64,
    #[serde(rename = "bytes_per_second")]
    pub json_bytes: f64,
}

impl Rates {
    pub(super) fn of(blocks: u64, json_bytes: u64, time: Duration) -> Self {
        let per_second = |amount: u64| amount as f64 / time.as_secs_f64().max(1e-3);
        Self { blocks: per_second(blocks), json_bytes: per_second(json_bytes) }
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks = if self.blocks < 10.0 { format!("{:.1}", self.blocks) } else { count(self.blocks as u64) };
        write!(f, "{blocks} blocks/s, {:.1} MB/s", self.json_bytes / 1e6)
    }
}
