//! A place in the chain's history, which is also where a page ends.

use std::{fmt, str::FromStr};

use crate::config;

/// In the order of events: a block comes before its transactions, and a transaction before its logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub block: u64,
    pub transaction: Option<i32>,
    pub log: Option<i32>,
}

impl Position {
    pub const fn of_block(block: u64) -> Self {
        Self { block, transaction: None, log: None }
    }
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "expected a block such as 700000, or a position such as 700000:12:40".to_owned();
        let mut parts = text.splitn(3, ':').map(|part| config::number(part).ok());
        let block = parts.next().flatten().ok_or_else(malformed)?;
        let mut index = || parts.next().map(|part| part.and_then(|n| n.try_into().ok()).ok_or_else(malformed));
        Ok(Self { block, transaction: index().transpose()?, log: index().transpose()? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.block)?;
        [self.transaction, self.log].into_iter().flatten().try_for_each(|index| write!(f, ":{index}"))
    }
}

impl serde::Serialize for Position {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
