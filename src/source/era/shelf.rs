//! The files of an archive, each opened when one of its blocks is first wanted.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{ArchiveError, BLOCKS_PER_FILE, Flaw, decode::Decoder, file::EraFile, listing::Listed, store::Store};
use crate::{
    chain::{Head, Span},
    runtime::cpu,
};

/// Fetches move through the files in order, so few are in use at once.
const FILES_KEPT_OPEN: usize = 8;

pub(super) struct Shelf {
    pub(super) store: Store,
    /// One for each era, in order, and at least one.
    listed: Vec<Listed>,
    /// By era, the most recently used first.
    open: Mutex<VecDeque<(u64, Slot)>>,
}

/// Lets the fetches that want a file wait for one of them to open it.
type Slot = Arc<OnceCell<Arc<EraFile>>>;

impl Shelf {
    pub(super) fn new(store: Store, listed: Vec<Listed>) -> Self {
        Self { store, listed, open: Mutex::default() }
    }

    pub(super) fn first(&self) -> &Listed {
        &self.listed[0]
    }

    pub(super) fn last(&self) -> &Listed {
        &self.listed[self.listed.len() - 1]
    }

    pub(super) fn listing_of(&self, block: u64) -> &Listed {
        &self.listed[(block / BLOCKS_PER_FILE - self.first().era) as usize]
    }

    pub(super) fn blame(&self, block: u64, flaw: Flaw) -> ArchiveError {
        self.store.blame(&self.listing_of(block).name, flaw)
    }

    pub(super) async fn head(&self, number: u64) -> Result<Head, ArchiveError> {
        let reading = async {
            let excerpt = self.open(number).await?.read_header(number).await?;
            let head = cpu::run(move || Decoder::default().head(&excerpt.parts(number)?)).await;
            match head.map_err(|flaw| flaw.at(number))? {
                head if head.number == number => Ok(head),
                head => Err(Flaw::corrupt(format_args!("the header is that of block {}", head.number)).at(number)),
            }
        };
        reading.await.map_err(|flaw| self.blame(number, flaw))
    }

    /// The file that holds `block`.
    pub(super) async fn open(&self, block: u64) -> Result<Arc<EraFile>, Flaw> {
        let listed = self.listing_of(block);
        let opening = async || {
            let file = EraFile::open(&self.store, listed).await?;
            let (held, first) = (file.blocks(), listed.first_block());
            let is_short = held.end < first + BLOCKS_PER_FILE && listed.era < self.last().era;
            if held.start != first || is_short {
                let due = first..first + BLOCKS_PER_FILE;
                return Err(Flaw::corrupt(format_args!("it holds {}, in the place of {}", Span(&held), Span(&due))));
            }
            Ok(Arc::new(file))
        };
        self.slot(listed.era).get_or_try_init(opening).await.cloned()
    }

    fn slot(&self, era: u64) -> Slot {
        let mut open = self.open.lock();
        let known = open.iter().position(|(other, _)| *other == era).and_then(|position| open.remove(position));
        let slot = known.map_or_else(Slot::default, |(_, slot)| slot);
        open.push_front((era, Arc::clone(&slot)));
        open.truncate(FILES_KEPT_OPEN);
        slot
    }
}
