//! Where verified blocks come from. Knows nothing of SQL.

pub mod era;
pub mod rpc;

use std::sync::OnceLock;

use alloy_primitives::B256;

use crate::{
    chain::{Blocks, Head, Level, LogFilter, Probe, Profile, Verified},
    observe::Metrics,
    runtime::Reservation,
};
use era::{Archive, ArchiveError, Checksums};
use rpc::{FilteredLogs, NodeUrl, RpcError, RpcSource};

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error("{0} can come only from a node; set RPC_URL")]
    NeedsNode(String),
}

type Result<T> = std::result::Result<T, SourceError>;

/// One chain: from the archive where that has the block, and from the node elsewhere. It has at least one of the two.
pub struct Source {
    profile: Profile,
    archive: Option<Archive>,
    node: Option<RpcSource>,
    metrics: OnceLock<Metrics>,
}

impl From<RpcSource> for Source {
    fn from(node: RpcSource) -> Self {
        Self { profile: node.profile().clone(), archive: None, node: Some(node), metrics: OnceLock::new() }
    }
}

impl From<Archive> for Source {
    fn from(archive: Archive) -> Self {
        Self { profile: archive.profile().clone(), archive: Some(archive), node: None, metrics: OnceLock::new() }
    }
}

impl Source {
    /// Holds the archive to the node's chain at the highest block that both know. Parent links carry that proof to
    /// every block before it.
    pub async fn joining(archive: Archive, node: RpcSource) -> Result<Self> {
        archive.tie_to(&node.name(), highest_known(&node, archive.blocks()).await?).await?;
        Ok(Self { archive: Some(archive), ..node.into() })
    }

    /// An archive's blocks are always verified in full.
    pub fn verifying(self, level: Level) -> Self {
        Self { node: self.node.map(|node| node.verifying(level)), ..self }
    }

    /// As [`RpcSource::adopt`]. An archive is held to every rule.
    pub fn adopt(&self, probe: Probe) {
        self.node.iter().for_each(|node| node.adopt(probe));
    }

    /// `None` without a node.
    pub fn verdicts(&self) -> Option<Probe> {
        self.node.as_ref().map(RpcSource::verdicts)
    }

    /// As [`RpcSource::probe_rules`]. It leaves out what the archive has, and finds nothing without a node.
    pub async fn probe_rules(&self, first: u64, tip: u64) -> Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        let archived = self.archived();
        Ok(node.probe_rules(if archived.contains(&first) { archived.end } else { first }, tip).await?)
    }

    pub fn node_if_any(&self) -> Option<&RpcSource> {
        self.node.as_ref()
    }

    /// For what no archive holds, which `wanted` names.
    pub fn node(&self, wanted: &str) -> Result<&RpcSource> {
        self.node.as_ref().ok_or_else(|| SourceError::NeedsNode(wanted.into()))
    }

    pub fn into_node(self) -> Option<RpcSource> {
        self.node
    }

    /// The blocks that come from files. All of them are final.
    pub fn archived(&self) -> Blocks {
        self.archive.as_ref().map_or(0..0, Archive::blocks)
    }

    pub fn report_to(&self, metrics: &Metrics) {
        self.node.iter().for_each(|node| node.report_to(metrics));
        self.metrics.get_or_init(|| metrics.clone());
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.get().cloned().unwrap_or_default()
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Without any key.
    pub fn name(&self) -> String {
        let names = self.archive.iter().map(Archive::name).chain(self.node.iter().map(RpcSource::name));
        names.collect::<Vec<_>>().join(" and ")
    }

    /// More fetches than this would only wait.
    pub fn most_fetches(&self) -> usize {
        let each = self.archive.iter().map(Archive::most_fetches).chain(self.node.iter().map(RpcSource::most_fetches));
        each.max().unwrap_or(1)
    }

    /// The most blocks from `first` on that one request can carry.
    pub fn blocks_per_request(&self, first: u64) -> u64 {
        let most = match self.archive_with(first) {
            Some(_) => u64::MAX,
            None => self.node.as_ref().map_or(1, RpcSource::blocks_per_request),
        };
        most.min(self.next_border(first) - first)
    }

    /// False once every endpoint has shown that it lacks `eth_getBlockReceipts`.
    pub fn has_block_receipts(&self) -> bool {
        self.node.as_ref().is_none_or(RpcSource::has_block_receipts)
    }

    pub async fn latest(&self) -> Result<Head> {
        match (&self.archive, &self.node) {
            (Some(archive), None) => Ok(archive.last()),
            _ => Ok(self.at_least_archived(self.node("the tip")?.latest().await?)),
        }
    }

    /// As [`RpcSource::highest_beside`].
    pub async fn highest_beside(&self, latest: Head) -> Head {
        match &self.node {
            Some(node) => node.highest_beside(latest).await,
            None => latest,
        }
    }

    /// `None` if there is no node that knows the tag.
    pub async fn finalized(&self) -> Result<Option<Head>> {
        let Some(node) = &self.node else { return Ok(None) };
        Ok(node.finalized().await?)
    }

    /// `None` if neither has the block.
    pub async fn header(&self, number: u64) -> Result<Option<Head>> {
        match (self.archive_with(number), &self.node) {
            (Some(archive), _) => Ok(Some(archive.head(number).await?)),
            (None, Some(node)) => Ok(node.header(number).await?),
            (None, None) => Ok(None),
        }
    }

    /// The lowest block from `lowest` on that can be had with its receipts; `tip + 1` if there is none.
    pub async fn oldest_available(&self, lowest: u64, tip: u64) -> Result<u64> {
        let archived = self.archived();
        let in_files = if lowest < archived.end { lowest.max(archived.start) } else { u64::MAX };
        match &self.node {
            Some(node) if in_files > lowest => Ok(node.oldest_available(lowest, tip).await?.min(in_files)),
            _ => Ok(in_files.min(tip + 1)),
        }
    }

    /// Every one of the `blocks`, in order. Their weight stays filled in the reservation.
    pub async fn fetch(&self, blocks: Blocks, reservation: &Reservation) -> Result<Vec<Verified>> {
        self.gather(blocks, reservation, Checksums::Honoured).await
    }

    /// As [`Self::fetch`], for blocks that will not be stored, and so are not worth reading a whole file for.
    pub async fn sample(&self, blocks: Blocks, reservation: &Reservation) -> Result<Vec<Verified>> {
        self.gather(blocks, reservation, Checksums::Skipped).await
    }

    /// The mean weight of these blocks, in bytes.
    pub async fn sample_weight(&self, numbers: &[u64]) -> Result<usize> {
        let (archived, others): (Vec<u64>, Vec<u64>) = numbers.iter().partition(|n| self.archived().contains(n));
        let reservation = Reservation::unbounded(0);
        for number in archived {
            self.sample(number..number + 1, &reservation).await?;
        }
        let mut bytes = reservation.filled();
        if let Some(node) = self.node.as_ref().filter(|_| !others.is_empty()) {
            bytes += node.sample_weight(&others).await? * others.len();
        }
        Ok(bytes / numbers.len().max(1))
    }

    /// As [`RpcSource::settled_end`].
    pub fn settled_end(&self, final_end: u64) -> u64 {
        self.node.as_ref().map_or(final_end, |node| node.settled_end(final_end))
    }

    /// As [`RpcSource::log_range`].
    pub fn log_range(&self) -> u64 {
        self.node.as_ref().map_or(1, RpcSource::log_range)
    }

    /// As [`RpcSource::logs`].
    pub async fn logs(
        &self,
        blocks: &Blocks,
        filters: &[LogFilter],
        is_settled: bool,
        reservation: &Reservation,
    ) -> Result<FilteredLogs> {
        Ok(self.node("the answers to eth_getLogs")?.logs(blocks, filters, is_settled, reservation).await?)
    }

    async fn gather(&self, mut rest: Blocks, reservation: &Reservation, checksums: Checksums) -> Result<Vec<Verified>> {
        let mut verified = Vec::new();
        while !rest.is_empty() {
            let part = rest.start..rest.end.min(self.next_border(rest.start));
            rest.start = part.end;
            let fetched = match self.archive_with(part.start) {
                Some(archive) => {
                    archive.fetch(part, reservation, checksums, &self.metrics()).await?.ok_or(RpcError::Heavy)?
                }
                None => {
                    let node = self.node(&format!("block {}, which is not in ERA_SOURCE,", part.start))?;
                    node.fetch(part, reservation).await?
                }
            };
            if verified.is_empty() { verified = fetched } else { verified.extend(fetched) }
        }
        Ok(verified)
    }

    fn archive_with(&self, number: u64) -> Option<&Archive> {
        self.archive.as_ref().filter(|archive| archive.blocks().contains(&number))
    }

    /// The first block above `number` that comes from another place: the next file, or the node.
    fn next_border(&self, number: u64) -> u64 {
        match self.archived() {
            Blocks { start, .. } if number < start => start,
            Blocks { end, .. } if number < end => end.min((number + 1).next_multiple_of(era::BLOCKS_PER_FILE)),
            _ => u64::MAX,
        }
    }

    /// A node that is still syncing may be behind the files.
    fn at_least_archived(&self, head: Head) -> Head {
        self.archive.as_ref().map(Archive::last).filter(|last| last.number > head.number).unwrap_or(head)
    }
}

/// The number and hash of the highest of these blocks that the node knows, or else of their parent.
async fn highest_known(node: &RpcSource, blocks: Blocks) -> Result<Option<(u64, B256)>> {
    if let Some(next) = node.header(blocks.end).await? {
        return Ok(Some((blocks.end - 1, next.parent_hash)));
    }
    // One that is syncing has those up to its tip, and one that is pruned may have kept genesis.
    for number in [node.latest().await?.number.min(blocks.end - 1), 0] {
        if number + 1 >= blocks.start
            && let Some(head) = node.header(number).await?
        {
            return Ok(Some((number, head.hash)));
        }
    }
    Ok(None)
}

/// Watches the tip, which stands still where there is no node.
pub struct Heads<'a> {
    source: &'a Source,
    of_node: Option<rpc::Heads<'a>>,
}

impl<'a> Heads<'a> {
    pub fn new(source: &'a Source, subscription: Option<&NodeUrl>) -> Self {
        Self { source, of_node: source.node.as_ref().map(|node| rpc::Heads::new(node, subscription)) }
    }

    /// As [`rpc::Heads::next`].
    pub async fn next(&mut self) -> Result<Head> {
        match &mut self.of_node {
            Some(heads) => Ok(self.source.at_least_archived(heads.next().await?)),
            None => self.source.latest().await,
        }
    }
}
