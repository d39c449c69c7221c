//! The places that settings come from, each reduced to variables and their text.

use std::{collections::BTreeMap, fmt, fs, io, path::Path};

use super::{ConfigError, catalog, values};

pub(super) const TOML_FILE: &str = "blockhaul.toml";
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Flag,
    Environment,
    File(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "the command line",
            Self::Environment => "the environment",
            Self::File(name) => name,
        })
    }
}

pub(super) struct Layer {
    pub(super) origin: Origin,
    pub(super) values: BTreeMap<String, String>,
    /// The `[chains.NAME]` sections.
    pub(super) sections: Vec<String>,
    /// Of `blockhaul.toml`, whose contracts are read only by the commands that need them.
    pub(super) text: String,
}

impl Layer {
    pub(super) fn new(origin: Origin, values: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { origin, values: values.into_iter().collect(), sections: Vec::new(), text: String::new() }
    }

    /// Other programs' variables may share the file, so unknown names are no error.
    pub(super) fn from_env_file(folder: &Path, name: &'static str) -> Result<Self, ConfigError> {
        let text = read(folder, name)?;
        let mut layer = Self::new(Origin::File(name), []);
        for entry in dotenvy::from_read_iter(text.as_bytes()) {
            // The parser's own message quotes the line, which may hold a key.
            let (key, value) = entry.map_err(|error| {
                let quoted =
                    if let dotenvy::Error::LineParse(quoted, _) = &error { quoted.lines().next() } else { None };
                let line = quoted.and_then(|quoted| text.lines().position(|line| line.contains(quoted.trim())));
                let place = line.map_or(name.into(), |line| format!("{name}, line {}", line + 1));
                ConfigError(format!(
                    "{place}: expected NAME=value, with single quotes around a value that has spaces or `$`"
                ))
            })?;
            let key = key.to_uppercase();
            if is_setting(&key) && loses_a_dollar(&text, &key, &layer) {
                return Err(ConfigError(format!(
                    "{name}: {key} has a `$` that would be dropped. Put the value in single quotes, \
                     or write ${{NAME}} for a variable that is set above it or in the environment."
                )));
            }
            if is_setting(&key) && layer.values.get(&key).is_some_and(|earlier| *earlier != value) {
                return Err(ConfigError(format!("{name} sets {key} twice, to different values; remove one")));
            }
            layer.values.insert(key, value);
        }
        Ok(layer)
    }

    pub(super) fn from_toml(folder: &Path) -> Result<Self, ConfigError> {
        let text = read(folder, TOML_FILE)?;
        let table: toml::Table = toml::from_str(&text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let hint = if text[at..].starts_with("0x") { "; an address goes in quotes" } else { "" };
            ConfigError(format!("{}: {}{hint}", place_of(&text, at), error.message()))
        })?;
        let mut layer = Self { text, ..Self::new(Origin::File(TOML_FILE), []) };
        for (key, value) in table {
            match value {
                toml::Value::Table(chains) if key.eq_ignore_ascii_case("chains") => {
                    for (name, section) in chains {
                        layer.add_section(&name, section)?;
                    }
                }
                value => layer.add_key("", &key, &value, catalog::ALL)?,
            }
        }
        Ok(layer)
    }

    fn add_section(&mut self, name: &str, section: toml::Value) -> Result<(), ConfigError> {
        let name = values::chain_name(name).map_err(|reason| ConfigError(format!("{TOML_FILE}: {reason}")))?;
        let toml::Value::Table(keys) = section else {
            return Err(ConfigError(format!(
                "{TOML_FILE}: expected a section such as [chains.mainnet], not chains.{name}"
            )));
        };
        let allowed = [catalog::PER_CHAIN, &[catalog::CHAIN_ID]].concat();
        keys.iter()
            .filter(|(key, _)| !is_list(key))
            .try_for_each(|(key, value)| self.add_key(&name, key, value, &allowed))?;
        self.sections.push(name);
        Ok(())
    }

    fn add_key(
        &mut self,
        chain: &str,
        key: &str,
        value: &toml::Value,
        allowed: &[&catalog::Setting],
    ) -> Result<(), ConfigError> {
        let line =
            super::entry::offset_of_key(&self.text, chain, key).map_or(TOML_FILE.into(), |at| place_of(&self.text, at));
        let place = if chain.is_empty() { line } else { format!("{line}, [chains.{chain}]") };
        let name = key.to_uppercase().replace('-', "_");
        if allowed.iter().all(|setting| setting.name != name) {
            let hint = match similar_setting(&name) {
                _ if is_setting(&name) && !chain.is_empty() => "; it belongs above the sections".into(),
                _ if is_list(key) => format!("; write it as [[chains.mainnet.{key}]], with your chain's name"),
                Some(setting) => format!("; did you mean {}?", setting.to_lowercase()),
                None => String::new(),
            };
            return Err(ConfigError(format!("{place}: unknown key {key:.40?}{hint}")));
        }
        let text = plain_text(value)
            .ok_or_else(|| ConfigError(format!("{place}: {key} takes a string, number or boolean")))?;
        let variable = if chain.is_empty() { name } else { format!("{}_{name}", chain.to_uppercase()) };
        match self.values.insert(variable, text) {
            Some(_) => Err(ConfigError(format!("{place}: {key} is set twice"))),
            None => Ok(()),
        }
    }

    /// Names that are nearly a setting's, with that setting.
    pub(super) fn near_misses(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.values.keys().filter(|key| !is_setting(key)).filter_map(|key| Some((key.as_str(), similar_setting(key)?)))
    }
}

pub(super) fn place_of(text: &str, offset: usize) -> String {
    format!("{TOML_FILE}, line {}", text.as_bytes()[..offset].split(|&byte| byte == b'\n').count())
}

/// A key of a chain's section that is no setting.
fn is_list(key: &str) -> bool {
    ["contracts", "handlers"].iter().any(|list| list.eq_ignore_ascii_case(key))
}

/// The parser replaces an unknown variable with nothing, which would silently cut a password or empty a URL.
fn loses_a_dollar(text: &str, key: &str, earlier: &Layer) -> bool {
    let sets_key = |(name, _): &(&str, &str)| name.trim().trim_start_matches("export").trim().eq_ignore_ascii_case(key);
    let is_known = |after_dollar: &str| {
        let name = after_dollar.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        name.is_some_and(|(name, _)| {
            std::env::var_os(name).is_some() || earlier.values.contains_key(&name.to_uppercase())
        })
    };
    text.lines().filter_map(|line| line.split_once('=')).filter(sets_key).any(|(_, value)| {
        let value = value.split(" #").next().unwrap_or_default().trim().replace("\\$", "");
        !value.starts_with('\'') && !value.split('$').skip(1).all(is_known)
    })
}

fn is_setting(name: &str) -> bool {
    catalog::ALL.iter().any(|setting| name == setting.name || name.ends_with(&format!("_{}", setting.name)))
}

fn similar_setting(name: &str) -> Option<&'static str> {
    let distances = catalog::ALL.iter().map(|setting| (strsim::damerau_levenshtein(name, setting.name), setting.name));
    distances.min().filter(|&(distance, setting)| distance <= 1 + setting.len() / 12).map(|(_, setting)| setting)
}

fn plain_text(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Float(number) => Some(number.to_string()),
        toml::Value::Boolean(truth) => Some(truth.to_string()),
        toml::Value::Array(items) => Some(items.iter().map(plain_text).collect::<Option<Vec<_>>>()?.join(",")),
        _ => None,
    }
}

/// A missing file is an empty one, and so is a folder of that name, such as a Python environment.
fn read(folder: &Path, name: &str) -> Result<String, ConfigError> {
    match read_text(&folder.join(name)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::IsADirectory) => {
            Ok(String::new())
        }
        text => text.map_err(|error| ConfigError(format!("cannot read {name}: {error}"))),
    }
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    if path.metadata()?.len() > LARGEST_FILE {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    Ok(fs::read_to_string(path)?.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
