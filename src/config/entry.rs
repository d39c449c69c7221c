//! A value of `blockhaul.toml` that knows its line, for the parts that are more than settings.

use std::path::Path;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    ConfigError, Result,
    layers::{place_of, read_text},
    values,
};

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    text: &'a str,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// The whole file.
pub(super) struct Document<'a> {
    text: &'a str,
    root: Spanned<DeValue<'a>>,
}

impl<'a> Document<'a> {
    /// `text` has been parsed before, and its errors reported.
    pub(super) fn parse(text: &'a str) -> Self {
        let (root, _errors) = DeTable::parse_recoverable(text);
        Self { text, root: Spanned::new(root.span(), DeValue::Table(root.into_inner())) }
    }

    /// With no name, the top of the file.
    pub(super) fn section(&'a self, chain: &str) -> Option<Entry<'a>> {
        let root = Entry { text: self.text, key: "", value: &self.root };
        if chain.is_empty() { Some(root) } else { root.get("chains")?.get(chain) }
    }
}

pub(super) fn offset_of_key(text: &str, chain: &str, key: &str) -> Option<usize> {
    Some(Document::parse(text).section(chain)?.get(&normal(key))?.value.span().start)
}

fn normal(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

impl<'a> Entry<'a> {
    pub(super) fn error(self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("{}: {message}", place_of(self.text, self.value.span().start)))
    }

    pub(super) fn get(self, key: &str) -> Option<Self> {
        self.members().find(|member| normal(member.key) == key)
    }

    pub(super) fn require(self, key: &str, example: &str) -> Result<Self> {
        self.get(key).ok_or_else(|| self.error(format_args!("this entry needs a line such as {key} = {example}")))
    }

    /// Fails unless it is a table with only these keys.
    pub(super) fn allow(self, keys: &[&str]) -> Result<Self> {
        if !self.value.get_ref().is_table() {
            return Err(self.error(format_args!("{} takes a table with the keys {}", self.key, keys.join(", "))));
        }
        for member in self.members() {
            let key = normal(member.key);
            if !keys.contains(&key.as_str()) {
                return Err(member.error(format_args!("unknown key {:.40?}; {}", member.key, suggest(&key, keys))));
            }
            if self.members().filter(|other| normal(other.key) == key).count() > 1 {
                return Err(member.error(format_args!("{key} is set twice")));
            }
        }
        Ok(self)
    }

    /// A list's items, or else the value itself.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    pub(super) fn text(self) -> Result<&'a str> {
        let text = self.value.get_ref().as_str().map(str::trim);
        text.ok_or_else(|| self.error(format_args!("{} takes text in quotes", self.key)))
    }

    pub(super) fn number(self) -> Result<u64> {
        let written = self.value.get_ref().as_str().unwrap_or(&self.text[self.value.span()]);
        values::number(written.trim()).map_err(|reason| self.error(format_args!("{}: {reason}", self.key)))
    }

    /// The text of the file that it names.
    pub(super) fn file(self, folder: &Path) -> Result<String> {
        let name = self.text()?;
        let text = values::path(name).and_then(|path| read_text(&folder.join(path)).map_err(|error| error.to_string()));
        text.map_err(|reason| {
            self.error(format_args!(
                "cannot read {name:.200}: {reason}. Paths start from the folder of blockhaul.toml."
            ))
        })
    }

    fn members(self) -> impl Iterator<Item = Self> {
        let members = self.value.get_ref().as_table().into_iter().flatten();
        members.map(move |(key, value)| Self { text: self.text, key: key.get_ref(), value })
    }
}

/// The name that was probably meant, or else all that there are.
pub(super) fn suggest(given: &str, known: &[impl AsRef<str>]) -> String {
    const MOST_LISTED: usize = 40;
    let known: Vec<_> = known.iter().map(AsRef::as_ref).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        None => "there are none".into(),
        Some(nearest) if distance(nearest) <= 2 => format!("did you mean {nearest}?"),
        Some(_) => format!("there are {}", known[..known.len().min(MOST_LISTED)].join(", ")),
    }
}
