//! Settings' values from text. Each error completes "NAME (from where): …".

use std::{path::PathBuf, time::Duration};

use chrono::NaiveDate;
use tracing::level_filters::LevelFilter;

use crate::{
    chain::Level,
    dataset::{Selection, TABLES, derived::DerivedTable},
    export,
    monitor::Listen,
    observe::LogFormat,
    source::{era::Location, rpc::NodeUrl},
};

/// A value in the wrong place may be a secret, so only short plain words are repeated.
fn expected(what: &str, text: &str) -> String {
    let is_plain = text.len() <= 24 && text.chars().all(|c| c.is_alphanumeric() || " _.,-+".contains(c));
    if is_plain { format!("expected {what}, not {text:?}") } else { format!("expected {what}") }
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(expected("true or false", text)),
    }
}

/// Decimal or `0x` hexadecimal, with optional underscores. Bounded well within `bigint`, so sums cannot overflow.
pub fn number(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "").to_lowercase();
    let parsed = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.ok().filter(|&number| number < 1 << 60).ok_or_else(|| expected("a whole number such as 700000", text))
}

pub fn between(least: u64, most: u64) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| {
        let within = number(text).ok().filter(|number| (least..=most).contains(number));
        within.ok_or_else(|| expected(&format!("a whole number from {least} to {most}"), text))
    }
}

/// `90s`, `55m` or `1.5h`. A bare number could mean any of them.
pub fn duration(text: &str) -> Result<Duration, String> {
    let in_unit = |(unit, seconds): (&str, f64)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds);
    let seconds = [("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)].into_iter().find_map(in_unit);
    let seconds = seconds.filter(|seconds| (0.01..1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| expected("a time such as 90s, 55m or 2h", text))
}

/// With a year of four digits, so that `01-02-03` is not taken for a day of the year 1.
pub fn date(text: &str) -> Result<NaiveDate, String> {
    let date = text.parse().ok().filter(|_| text.find('-') == Some(4));
    date.ok_or_else(|| expected("a date such as 2024-01-31", text))
}

pub(super) fn rate(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate)).ok_or_else(|| expected("a positive number", text))
}

/// `700000`, or `mainnet:700000,gnosis:50000`.
pub(super) enum Heights {
    Every(u64),
    Each(Vec<(String, u64)>),
}

pub(super) fn heights(text: &str) -> Result<Heights, String> {
    if !text.contains(':') {
        return number(text).map(Heights::Every);
    }
    let mut each: Vec<(String, u64)> = Vec::new();
    for pair in list(text) {
        let (chain, height) = pair.split_once(':').ok_or_else(|| expected("chain:height", pair))?;
        let (height, chain) = (number(height.trim())?, chain_name(chain.trim())?);
        if each.iter().any(|(other, _)| *other == chain) {
            return Err(format!("it names {chain} twice"));
        }
        each.push((chain, height));
    }
    Ok(Heights::Each(each))
}

pub(super) fn chain_name(text: &str) -> Result<String, String> {
    let name = text.to_lowercase().replace('-', "_");
    let is_valid = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_valid.then_some(name).ok_or_else(|| expected("a chain name of letters, digits and underscores", text))
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn http_urls(text: &str) -> Result<Vec<NodeUrl>, String> {
    let parse = |url: &str| {
        let hint = if url.starts_with("ws") { "; a WebSocket belongs in WS_RPC_URL" } else { "" };
        NodeUrl::parse(url, ["http", "https"]).map_err(|reason| format!("{reason}{hint}"))
    };
    let urls: Vec<_> = list(text).map(parse).collect::<Result<_, _>>()?;
    if urls.is_empty() { Err("expected at least one URL".into()) } else { Ok(urls) }
}

/// A folder's name is printed, so what may be a mistyped URL with a key is not taken for one.
pub(super) fn archive(text: &str) -> Result<Location, String> {
    if text.contains(":/") {
        return NodeUrl::parse(text, ["http", "https"]).map(Location::Mirror);
    }
    let folder = Some(path(text)?).filter(|folder| folder.is_dir());
    folder.map(Location::Folder).ok_or_else(|| expected("a folder that exists, or an http:// or https:// URL", text))
}

pub fn destination(text: &str) -> Result<export::Location, String> {
    match export::Location::parse(text)? {
        export::Location::Folder(_) if !text.contains("://") => path(text).map(export::Location::Folder),
        other => Ok(other),
    }
}

pub(super) fn socket_url(text: &str) -> Result<NodeUrl, String> {
    NodeUrl::parse(text, ["ws", "wss"])
}

pub(super) struct Datasets {
    /// The chain's own tables.
    pub(super) selection: Selection,
    pub(super) has_token_transfers: bool,
    pub(super) has_traces: bool,
}

impl Default for Datasets {
    fn default() -> Self {
        Self { selection: Selection::ALL, has_token_transfers: false, has_traces: false }
    }
}

pub(super) fn datasets(text: &str) -> Result<Datasets, String> {
    let names: Vec<_> = list(text).map(|name| name.to_lowercase().replace('-', "_")).collect();
    let known = [&TABLES.map(|table| table.name)[..], &[DerivedTable::TRACES, DerivedTable::TOKEN_TRANSFERS, "events"]]
        .concat();
    match names.iter().find(|name| !known.contains(&name.as_str())) {
        None if !names.is_empty() => {
            let is_named = |table: &str| names.iter().any(|name| name == table);
            let [has_token_transfers, has_traces] = [DerivedTable::TOKEN_TRANSFERS, DerivedTable::TRACES].map(is_named);
            if has_traces && !is_named("transactions") {
                return Err("traces are checked against the stored transactions, so add transactions to it".into());
            }
            Ok(Datasets { selection: Selection::of(is_named), has_token_transfers, has_traces })
        }
        unknown => Err(expected(&format!("some of {}", known.join(", ")), unknown.map_or(text, String::as_str))),
    }
}

pub(super) fn webhook_url(text: &str) -> Result<NodeUrl, String> {
    NodeUrl::parse(text, ["http", "https"])
}

/// A port alone is on loopback.
pub(super) fn listen(text: &str) -> Result<Listen, String> {
    match text.rsplit_once(':') {
        _ if text.eq_ignore_ascii_case("off") => Ok(Listen::Off),
        None if text.parse::<u16>().is_ok() => Ok(Listen::At(format!("127.0.0.1:{text}"))),
        Some((host, port)) if !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok() => {
            Ok(Listen::At(text.into()))
        }
        _ => Err(expected("a host and port such as 127.0.0.1:9464 or 0.0.0.0:9464, or off", text)),
    }
}

pub(super) fn level(text: &str) -> Result<Level, String> {
    let level = text.parse().ok().filter(|&level| Level::can_be_asked_for(level));
    level.ok_or_else(|| expected("structure, lenient, roots or senders", text))
}

pub(super) fn log_level(text: &str) -> Result<LevelFilter, String> {
    text.to_lowercase()
        .replace("warning", "warn")
        .parse()
        .map_err(|_| expected("error, warn, info, debug or trace", text))
}

pub(super) fn log_format(text: &str) -> Result<LogFormat, String> {
    match text.to_lowercase().as_str() {
        "pretty" => Ok(LogFormat::Pretty),
        "json" => Ok(LogFormat::Json),
        _ => Err(expected("pretty or json", text)),
    }
}

/// No shell has expanded `~` in a file's line.
pub(super) fn path(text: &str) -> Result<PathBuf, String> {
    match text.strip_prefix("~/") {
        Some(rest) => Ok(std::env::home_dir().ok_or("there is no home directory for `~`")?.join(rest)),
        None => Ok(text.into()),
    }
}
