//! SQL identifiers. Every name reaches SQL quoted.

use std::fmt;

use crate::dataset::Table;

/// PostgreSQL silently cuts longer identifiers.
pub(super) const LONGEST_IDENTIFIER: usize = 63;

pub(crate) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// For statements that take no parameters.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// The table that holds `table`'s rows in the partition that starts at `first_block`.
pub(super) fn leaf(table: &Table, first_block: u64) -> String {
    format!("{}_{first_block}", table.name)
}

/// Taken literally, letter case included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchemaName(String);

impl SchemaName {
    pub fn parse(name: &str) -> Result<Self, String> {
        if name.is_empty() || name.len() > LONGEST_IDENTIFIER {
            Err(format!("a schema name has 1 to {LONGEST_IDENTIFIER} bytes, and this one has {}", name.len()))
        } else if name.starts_with("pg_") || ["information_schema", "$user"].contains(&name) {
            Err(format!("PostgreSQL reserves the name {name:?}"))
        } else if name.contains(char::is_control) {
            Err("a schema name cannot contain control characters".into())
        } else {
            Ok(Self(name.into()))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn quoted(&self) -> String {
        quote(&self.0)
    }

    pub(crate) fn qualify(&self, relation: &str) -> String {
        format!("{}.{}", self.quoted(), quote(relation))
    }
}

/// As one would type it in SQL.
impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = self.0.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
            && !self.0.starts_with(|first: char| first.is_ascii_digit());
        if is_plain { f.write_str(&self.0) } else { f.write_str(&self.quoted()) }
    }
}
