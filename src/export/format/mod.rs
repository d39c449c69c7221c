//! The file formats.

mod jsonl;
mod parquet;

use serde::{Deserialize, Serialize};

use super::{Result, shape::Sink, source::Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Jsonl,
}

/// Makes one file, and holds only a bounded batch of its rows.
pub(super) trait Encoder: Sink + Send {
    fn is_full(&self) -> bool;
    /// The file's next bytes.
    fn flush(&mut self) -> Result<Vec<u8>>;
    /// The file's last bytes.
    fn finish(&mut self) -> Result<Vec<u8>>;
}

impl Format {
    pub const ALL: [Self; 2] = [Self::Parquet, Self::Jsonl];

    /// Also the files' extension.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Jsonl => "jsonl",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    pub(super) fn encoder(self, table: &Table) -> Result<Box<dyn Encoder>> {
        Ok(match self {
            Self::Parquet => Box::new(parquet::Parquet::new(&table.columns)?),
            Self::Jsonl => Box::new(jsonl::Jsonl::new(&table.columns)),
        })
    }
}
