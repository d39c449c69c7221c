//! Numbers as people read them.

use std::time::Duration;

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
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
    let per_second = |amount: u64| amount as f64 / time.as_secs_f64().max(1e-3);
    let blocks = match per_second(blocks) {
        few @ ..10.0 => format!("{few:.1}"),
        many => count(many as u64),
    };
    format!("{blocks} blocks/s, {:.1} MB/s", per_second(json_bytes) / 1e6)
}
