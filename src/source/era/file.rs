//! An open file, of which any run of blocks can be read.

use std::{ops::Range, sync::Arc};

use alloy_primitives::B256;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::sync::OnceCell;

use super::{
    Flaw,
    entry::{self, Parts},
    index::{self, Index},
    listing::Listed,
    store::{Content, Store},
};
use crate::chain::{Blocks, RangeSet};

pub(super) struct EraFile {
    content: Content,
    length: u64,
    index: Index,
    /// Those that blocks are made of. The first has the headers.
    columns: Vec<usize>,
    checksum: Option<B256>,
    /// The SHA-256 of the content, once known.
    digest: OnceCell<Option<B256>>,
}

impl EraFile {
    pub(super) async fn open(store: &Store, listed: &Listed) -> Result<Self, Flaw> {
        let (content, length) = store.open(&listed.name).await?;
        let tail = content.read(length.saturating_sub(index::LARGEST)..length).await?;
        let index = Index::parse(listed.format, &tail, length)?;

        // Only the entries' own types tell which of the optional columns are there.
        let starts = (0..index.columns).map(|column| index.extent(index.blocks.start, column).start);
        let kinds = try_join_all([0].into_iter().chain(starts).map(|start| content.read(start..start + 2))).await?;
        let (version, kinds) = (&kinds[0], &kinds[1..]);
        if version[..] != entry::VERSION || kinds[0][..] != entry::HEADER {
            return Err(Flaw::corrupt("it does not begin with a version and a header"));
        }
        if index.columns > 1 && kinds.iter().all(|kind| kind[..] != entry::SLIM_RECEIPTS) {
            return Err(Flaw::NoReceipts);
        }
        let is_needed = |&column: &usize| entry::PARTS.iter().any(|part| kinds[column][..] == *part);
        let columns = (0..index.columns).filter(is_needed).collect();
        Ok(Self { content, length, index, columns, checksum: listed.checksum, digest: OnceCell::new() })
    }

    pub(super) fn blocks(&self) -> Blocks {
        self.index.blocks.clone()
    }

    /// Reads the file through the first time, if it has a checksum and is at hand as a whole.
    pub(super) async fn check_sum(&self) -> Result<(), Flaw> {
        let Some(listed) = self.checksum else { return Ok(()) };
        match self.digest.get_or_try_init(|| self.content.sha256(self.length)).await? {
            Some(found) if *found != listed => {
                Err(Flaw::corrupt(format_args!("its SHA-256 is {found:x}, but its listed checksum is {listed:x}")))
            }
            _ => Ok(()),
        }
    }

    /// The bytes that [`Self::read`] takes.
    pub(super) fn size_of(&self, blocks: &Blocks) -> usize {
        self.extents(blocks.clone(), self.columns.len()).map(|extent| (extent.end - extent.start) as usize).sum()
    }

    pub(super) async fn read(self: Arc<Self>, blocks: Blocks) -> Result<Excerpt, Flaw> {
        let columns = self.columns.len();
        self.read_columns(blocks, columns).await
    }

    pub(super) async fn read_header(self: Arc<Self>, number: u64) -> Result<Excerpt, Flaw> {
        self.read_columns(number..number + 1, 1).await
    }

    /// Neighbouring entries are read together, which makes one read for each column.
    async fn read_columns(self: Arc<Self>, blocks: Blocks, columns: usize) -> Result<Excerpt, Flaw> {
        let runs: Vec<_> = self.extents(blocks.clone(), columns).collect::<RangeSet>().runs().collect();
        let content = &self.content;
        let reads = stream::iter(runs).map(|run| async move { Ok::<_, Flaw>((run.start, content.read(run).await?)) });
        let pieces = reads.buffered(columns).try_collect().await?;
        Ok(Excerpt { file: self, blocks, columns, pieces })
    }

    /// In the first so many `columns`.
    fn extents(&self, blocks: Blocks, columns: usize) -> impl Iterator<Item = Range<u64>> {
        let of_column = move |&column: &usize| blocks.clone().map(move |block| self.index.extent(block, column));
        self.columns[..columns].iter().flat_map(of_column)
    }
}

/// The bytes of a run of blocks.
pub(super) struct Excerpt {
    file: Arc<EraFile>,
    blocks: Blocks,
    columns: usize,
    /// With their offsets, in order.
    pieces: Vec<(u64, Bytes)>,
}

impl Excerpt {
    pub(super) fn blocks(&self) -> Blocks {
        self.blocks.clone()
    }

    pub(super) fn parts(&self, number: u64) -> Result<Parts<'_>, Flaw> {
        let mut parts = Parts::default();
        for Range { start, end } in self.file.extents(number..number + 1, self.columns) {
            let (offset, piece) = &self.pieces[self.pieces.partition_point(|(offset, _)| *offset <= start) - 1];
            parts.add(&piece[(start - offset) as usize..(end - offset) as usize])?;
        }
        Ok(parts)
    }
}
