//! Blocks from era1 and ere archives, in a folder or on an HTTP mirror.
//!
//! `listing` finds the files in a `store`, and the `shelf` opens them. A `file` is read in pieces by its `index`, and
//! `decode` makes blocks of the `entry`s in those.

mod blob_fee;
mod decode;
mod entry;
mod error;
mod file;
mod index;
mod listing;
mod mirror;
mod network;
mod shelf;
mod store;

use std::sync::Arc;

use alloy_primitives::B256;

pub use error::ArchiveError;
pub use store::Location;

use super::rpc::split_above;
use crate::{
    chain::{Blocks, Head, Level, Profile, Span, Verified, Verifier},
    observe::Metrics,
    runtime::{Reservation, cpu},
};
use decode::Decoder;
use error::Flaw;
use file::Excerpt;
use shelf::Shelf;
use store::Store;

pub const BLOCKS_PER_FILE: u64 = 8192;
/// Enough to hide a distant mirror's latency, and few enough to be polite to it.
const FETCHES_FROM_A_MIRROR: usize = 16;

/// Whether a local file is read through for its checksum before its blocks are used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checksums {
    Honoured,
    Skipped,
}

/// An unbroken sequence of one network's files.
pub struct Archive {
    files: Shelf,
    verifier: Arc<Verifier>,
    last: Head,
}

impl Archive {
    /// Lists the files, and reads the last block's header. `expected` is the chain's id, where something else tells it.
    pub async fn open(location: &Location, expected: Option<u64>) -> Result<Self, ArchiveError> {
        let store = Store::at(location)?;
        let listed = listing::read(&store).await?;
        let profile = network::identify(&listed, expected).map_err(|(name, flaw)| store.blame(name, flaw))?;
        let listed = listing::sequence(listed).map_err(|(name, flaw)| store.blame(&name, flaw))?;
        let files = Shelf::new(store, listed);
        let first_of_last = files.last().first_block();
        let end = files.open(first_of_last).await.map_err(|flaw| files.blame(first_of_last, flaw))?.blocks().end;
        let last = files.head(end - 1).await?;
        Ok(Self { files, verifier: Arc::new(Verifier { profile, level: Level::Roots }), last })
    }

    pub fn profile(&self) -> &Profile {
        &self.verifier.profile
    }

    pub fn blocks(&self) -> Blocks {
        self.files.first().first_block()..self.last.number + 1
    }

    pub(super) fn last(&self) -> Head {
        self.last
    }

    pub(super) fn name(&self) -> String {
        self.files.store.to_string()
    }

    pub(super) fn most_fetches(&self) -> usize {
        match self.files.store {
            Store::Folder(_) => 2 * cpu::cores(),
            Store::Mirror(_) => FETCHES_FROM_A_MIRROR,
        }
    }

    /// `theirs` is the node's hash of one of the blocks, or of the first one's parent.
    pub(super) async fn tie_to(&self, node: &str, theirs: Option<(u64, B256)>) -> Result<(), ArchiveError> {
        let blocks = self.blocks();
        let genesis = network::genesis(self.profile()).filter(|_| blocks.start == 0);
        let Some((number, hash)) = theirs.or(genesis.map(|hash| (0, hash))) else {
            return Err(self.files.store.blame("", Flaw::Untied(Span(&blocks).to_string(), node.into())));
        };
        let ours = self.head(number.max(blocks.start)).await?;
        if hash == if ours.number == number { ours.hash } else { ours.parent_hash } {
            return Ok(());
        }
        Err(self.files.blame(ours.number, Flaw::Foreign(format!("its block {number} is not that of {node}"))))
    }

    pub(super) async fn head(&self, number: u64) -> Result<Head, ArchiveError> {
        self.files.head(number).await
    }

    /// The `blocks`, which lie in one file; `None` if they are too large to fetch together. What they take up, as read
    /// and as decoded, stays filled in the reservation.
    pub(super) async fn fetch(
        &self,
        blocks: Blocks,
        reservation: &Reservation,
        checksums: Checksums,
        metrics: &Metrics,
    ) -> Result<Option<Vec<Verified>>, ArchiveError> {
        let first = blocks.start;
        let fetched = self.read(blocks, reservation, checksums, metrics).await;
        let verified = fetched.map_err(|flaw| self.files.blame(first, flaw))?;
        // The pipeline checks every link, but could not name the file.
        if let Some([child, ..]) = verified.as_deref()
            && first.is_multiple_of(BLOCKS_PER_FILE)
            && first > self.blocks().start
            && self.head(first - 1).await?.hash != child.block().header.parent_hash
        {
            let before = &self.files.listing_of(first - 1).name;
            return Err(self.files.blame(first, Flaw::Foreign(format!("it does not go on from {before}"))));
        }
        Ok(verified)
    }

    async fn read(
        &self,
        blocks: Blocks,
        reservation: &Reservation,
        checksums: Checksums,
        metrics: &Metrics,
    ) -> Result<Option<Vec<Verified>>, Flaw> {
        let file = self.files.open(blocks.start).await?;
        if checksums == Checksums::Honoured {
            file.check_sum().await?;
        }
        let most = split_above(blocks.clone().count());
        let size = file.size_of(&blocks);
        if size > most {
            return Ok(None);
        }
        reservation.fill(size).await;
        let (excerpt, verifier) = (file.read(blocks).await?, Arc::clone(&self.verifier));
        let Some((verified, weight)) = metrics.on_cpu(move || prove(&excerpt, &verifier, most)).await? else {
            return Ok(None);
        };
        reservation.fill(weight).await;
        Ok(Some(verified))
    }
}

/// The blocks and the memory that they take, unless that is over `most`.
fn prove(excerpt: &Excerpt, verifier: &Verifier, most: usize) -> Result<Option<(Vec<Verified>, usize)>, Flaw> {
    let mut verified: Vec<Verified> = Vec::with_capacity(excerpt.blocks().count());
    let (mut decoder, mut weight) = (Decoder::default(), 0);
    for number in excerpt.blocks() {
        let mut block =
            excerpt.parts(number).and_then(|parts| decoder.block(&parts)).map_err(|flaw| flaw.at(number))?;
        weight += decode::weight(&block);
        if weight > most {
            return Ok(None);
        }
        network::check(&verifier.profile, &block)?;
        if let Some(parent) = verified.last() {
            decode::check_succession(parent.block(), &block).map_err(|flaw| flaw.at(number))?;
        }
        blob_fee::apply(&verifier.profile, &mut block);
        verified.push(verifier.recover_and_verify(number, block).map_err(|failure| Flaw::corrupt(failure).at(number))?);
    }
    Ok(Some((verified, weight)))
}
