//! Writes era1 and ere files, for the tests and the benches. It shares no code with the reader.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use alloy_primitives::{Address, B64, B256, Bloom, U256, hex, keccak256};
use alloy_rlp::{EMPTY_LIST_CODE, Encodable, PayloadView};
use rayon::prelude::*;
use snap::write::FrameEncoder;

use crate::chain::consensus::{EMPTY_ROOT, NO_UNCLES};

pub const BLOCKS_PER_FILE: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// With an accumulator of zero, since blockhaul does not read it.
    Era1,
    /// The profile `noproofs`.
    Ere,
    /// The profile `noproofs-noreceipts`.
    EreWithoutReceipts,
}

/// A block in RLP.
#[derive(Clone)]
pub struct RawBlock {
    pub header: Vec<u8>,
    pub body: Vec<u8>,
    /// EIP-2718 envelopes.
    pub receipts: Vec<Vec<u8>>,
    /// An ere file has it for every block or for none. In era1 it defaults to zero.
    pub total_difficulty: Option<U256>,
}

impl RawBlock {
    /// From the results of `debug_getRawBlock` and `debug_getRawReceipts`.
    pub fn new(block: &[u8], receipts: Vec<Vec<u8>>, total_difficulty: Option<U256>) -> io::Result<Self> {
        let parts = items(block)?;
        let (header, body) = parts.split_first().ok_or_else(|| io::Error::other("a block has no header"))?;
        Ok(Self { header: header.to_vec(), body: list(body), receipts, total_difficulty })
    }

    /// A chain without transactions from block 0 on, shaped like early mainnet.
    pub fn empty_chain() -> impl Iterator<Item = Self> {
        (0u64..).scan(B256::ZERO, |parent, number| {
            let (seed, difficulty) = (keccak256(*parent), 1u64 << 34);
            let (miner, mix_hash, nonce) = (Address::from_word(seed), keccak256(seed), B64::from_slice(&seed[..8]));
            let timestamp = 1_438_269_973 + 15 * number;
            #[rustfmt::skip]
            let fields: [&dyn Encodable; 15] = [
                &*parent, &NO_UNCLES, &miner, &seed, &EMPTY_ROOT, &EMPTY_ROOT, &Bloom::ZERO, &difficulty, &number,
                &5000u64, &0u64, &timestamp, &"blockhaul", &mix_hash, &nonce,
            ];
            let header = list(&fields.map(alloy_rlp::encode));
            *parent = keccak256(&header);
            let total_difficulty = Some(U256::from(difficulty) * U256::from(number + 1));
            Some(Self { header, body: list(&[[EMPTY_LIST_CODE]; 2]), receipts: Vec::new(), total_difficulty })
        })
    }

    /// In the order in which both formats have them.
    fn entries(&self, format: Format) -> io::Result<Vec<Vec<u8>>> {
        let mut entries = vec![compressed(0x03, &self.header)?, compressed(0x04, &self.body)?];
        let receipts = |encode: fn(&[u8]) -> io::Result<Vec<u8>>| -> io::Result<Vec<u8>> {
            Ok(list(&self.receipts.iter().map(|receipt| encode(receipt)).collect::<io::Result<Vec<_>>>()?))
        };
        match format {
            Format::Era1 => entries.push(compressed(0x05, &receipts(|receipt| Ok(full_receipt(receipt)))?)?),
            Format::Ere => entries.push(compressed(0x0a, &receipts(slim_receipt)?)?),
            Format::EreWithoutReceipts => {}
        }
        let total = self.total_difficulty.or((format == Format::Era1).then_some(U256::ZERO));
        entries.extend(total.map(|total| entry([0x06, 0], &total.to_le_bytes::<32>())));
        Ok(entries)
    }
}

/// Writes the file of one `era`, whose `blocks` are at least one. `network` is a chain's name, such as `chain_7357`.
pub fn write(folder: &Path, network: &str, era: usize, format: Format, blocks: &[RawBlock]) -> io::Result<PathBuf> {
    let entries: Vec<_> = blocks.par_iter().map(|block| block.entries(format)).collect::<io::Result<_>>()?;
    let columns = entries.iter().map(Vec::len).min().ok_or_else(|| io::Error::other("a file needs a block"))?;
    let mut file = entry(*b"e2", &[]);
    let mut append = |bytes: &[u8]| {
        file.extend_from_slice(bytes);
        file.len() - bytes.len()
    };
    let (kind, offsets, counts, ending) = if format == Format::Era1 {
        let offsets = entries.iter().map(|block| append(&block.concat())).collect();
        append(&entry([0x07, 0], &[0; 32]));
        (*b"f2", offsets, vec![blocks.len()], "00000000.era1".into())
    } else {
        let mut offsets = vec![0; blocks.len() * columns];
        for column in 0..columns {
            for (position, block) in entries.iter().enumerate() {
                offsets[position * columns + column] = append(&block[column]);
            }
        }
        let hash = hex::encode(&keccak256(&blocks[blocks.len() - 1].header)[..4]);
        let profile = if format == Format::Ere { "noproofs" } else { "noproofs-noreceipts" };
        (*b"g2", offsets, vec![columns, blocks.len()], format!("{hash}-{profile}.ere"))
    };
    let relative = offsets.into_iter().map(|offset| (offset as u64).wrapping_sub(file.len() as u64));
    let words = [(era * BLOCKS_PER_FILE) as u64].into_iter().chain(relative).chain(counts.iter().map(|&n| n as u64));
    let index: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    file.extend(entry(kind, &index));

    let path = folder.join(format!("{network}-{era:05}-{ending}"));
    fs::write(&path, file).map(|()| path)
}

fn entry(kind: [u8; 2], data: &[u8]) -> Vec<u8> {
    [&kind[..], &(data.len() as u64).to_le_bytes()[..6], data].concat()
}

fn compressed(kind: u8, data: &[u8]) -> io::Result<Vec<u8>> {
    let mut frames = FrameEncoder::new(Vec::new());
    frames.write_all(data)?;
    frames.flush()?;
    Ok(entry([kind, 0], frames.get_ref()))
}

fn full_receipt(envelope: &[u8]) -> Vec<u8> {
    match envelope {
        [0..EMPTY_LIST_CODE, ..] => alloy_rlp::encode(envelope),
        _ => envelope.to_vec(),
    }
}

fn slim_receipt(envelope: &[u8]) -> io::Result<Vec<u8>> {
    let (kind, fields) = match envelope {
        [kind @ 0..EMPTY_LIST_CODE, fields @ ..] => (*kind, fields),
        _ => (0, envelope),
    };
    match items(fields)?[..] {
        [outcome, gas, _bloom, logs] => Ok(list(&[&alloy_rlp::encode(kind)[..], outcome, gas, logs])),
        _ => Err(io::Error::other("a receipt does not have four fields")),
    }
}

/// Of items that are encoded already.
pub fn list(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::new();
    let payload_length = items.iter().map(|item| item.as_ref().len()).sum();
    alloy_rlp::Header { list: true, payload_length }.encode(&mut out);
    items.iter().for_each(|item| out.extend_from_slice(item.as_ref()));
    out
}

fn items(mut rlp: &[u8]) -> io::Result<Vec<&[u8]>> {
    match alloy_rlp::Header::decode_raw(&mut rlp).map_err(io::Error::other)? {
        PayloadView::List(items) => Ok(items),
        PayloadView::String(_) => Err(io::Error::other("expected an RLP list")),
    }
}
