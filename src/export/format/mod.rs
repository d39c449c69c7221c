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

/// Gives the file's next bytes, and must be called in its turn.
pub(super) type Batch = Box<dyn FnOnce() -> Result<Vec<u8>> + Send>;

/// Makes one file, and holds only a bounded batch of its rows.
pub(super) trait Encoder: Sink + Send {
    /// Here, so that a row costs one dynamic call and not one for each cell. `text` is only scratch space.
    fn add(&mut self, table: &Table, row: &[u8], text: &mut Vec<u8>) -> Result<()> {
        table.decode(row, text, self)
    }

    fn is_full(&self) -> bool;
    /// The rows so far, to be encoded while the next are added.
    fn take_batch(&mut self, is_last: bool) -> Batch;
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
