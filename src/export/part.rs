//! One data file, and its name.

use chrono::NaiveDate;

use super::Format;
use crate::chain::Blocks;

/// Has all of a table's rows in `blocks`, of which there is at least one, and all of which are of `day`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) day: NaiveDate,
    pub(super) blocks: Blocks,
    pub(super) format: Format,
}

impl Part {
    /// Within the table's folder. Padded, so that names sort in block order.
    pub(super) fn name(&self) -> String {
        let Self { day, blocks, format } = self;
        format!("dt={day}/{:012}-{:012}.{}", blocks.start, blocks.end - 1, format.name())
    }

    /// `None` for any file that an export cannot have written.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (day, file) = name.strip_prefix("dt=")?.split_once('/')?;
        let (range, extension) = file.split_once('.')?;
        let (first, last) = range.split_once('-')?;
        let blocks = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
        let part = Self { day: day.parse().ok()?, blocks, format: Format::named(extension)? };
        (!part.blocks.is_empty() && part.name() == name).then_some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_name_is_taken_for_a_part() {
        let name = "dt=2024-02-29/000000000007-000000000019.parquet";
        assert_eq!(Part::named(name).map(|part| part.blocks), Some(7..20));
        for (ours, theirs) in [("000000000007", "7"), ("19", "06"), ("parquet", "parquet.bak"), ("02-29", "2-29")] {
            assert_eq!(Part::named(&name.replace(ours, theirs)), None);
        }
    }
}
