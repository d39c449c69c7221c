//! The records that both formats are made of: a type, a length, and data that is mostly snappy-framed.

use std::io::Read;

use snap::read::FrameDecoder;

use super::Flaw;

pub(super) const PREFIX: usize = 8;
/// Compressed or not. Ethereum allows a block 10 MiB.
pub(super) const LARGEST: usize = 32 << 20;

pub(super) type Kind = [u8; 2];

pub(super) const VERSION: Kind = *b"e2";
pub(super) const HEADER: Kind = [0x03, 0];
pub(super) const BODY: Kind = [0x04, 0];
pub(super) const RECEIPTS: Kind = [0x05, 0];
pub(super) const TOTAL_DIFFICULTY: Kind = [0x06, 0];
pub(super) const SLIM_RECEIPTS: Kind = [0x0a, 0];
pub(super) const ERA1_INDEX: Kind = *b"f2";
pub(super) const ERE_INDEX: Kind = *b"g2";

/// Takes the first entry off `bytes`.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Result<(Kind, &'a [u8]), Flaw> {
    let Some((&[k0, k1, l0, l1, l2, l3, 0, 0], rest)) = bytes.split_first_chunk::<PREFIX>() else {
        return Err(Flaw::corrupt("an entry does not begin with a type and a length"));
    };
    let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    let too_long = || Flaw::corrupt(format_args!("an entry claims {length} bytes, where there are {}", rest.len()));
    let (data, rest) = rest.split_at_checked(length).ok_or_else(too_long)?;
    *bytes = rest;
    Ok(([k0, k1], data))
}

/// One block's entries, as stored.
#[derive(Default)]
pub(super) struct Parts<'a> {
    entries: [Option<&'a [u8]>; PARTS.len()],
}

/// The entries that blocks are made of. Proofs and the like are passed over.
pub(super) const PARTS: [Kind; 5] = [HEADER, BODY, RECEIPTS, SLIM_RECEIPTS, TOTAL_DIFFICULTY];

impl<'a> Parts<'a> {
    /// Notes each of the consecutive entries in `bytes`.
    pub(super) fn add(&mut self, mut bytes: &'a [u8]) -> Result<(), Flaw> {
        while !bytes.is_empty() {
            let (kind, data) = take(&mut bytes)?;
            if let Some(position) = PARTS.iter().position(|part| *part == kind) {
                self.entries[position].get_or_insert(data);
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, kind: Kind) -> Option<&'a [u8]> {
        self.entries[PARTS.iter().position(|part| *part == kind)?]
    }
}

/// Keeps its buffers from entry to entry, since making them costs more than a small block does.
pub(super) struct Inflater<'a> {
    frames: FrameDecoder<&'a [u8]>,
    plain: Vec<u8>,
}

impl Default for Inflater<'_> {
    fn default() -> Self {
        Self { frames: FrameDecoder::new(&[]), plain: Vec::new() }
    }
}

impl<'a> Inflater<'a> {
    /// Not to be used again after an error.
    pub(super) fn inflate(&mut self, compressed: &'a [u8]) -> Result<&[u8], Flaw> {
        // Streams that follow one another are one stream to the decoder.
        *self.frames.get_mut() = compressed;
        self.plain.clear();
        match (&mut self.frames).take(LARGEST as u64 + 1).read_to_end(&mut self.plain) {
            Ok(..=LARGEST) => Ok(&self.plain),
            Ok(_) => Err(Flaw::corrupt(format_args!("an entry expands past the limit of {} MiB", LARGEST >> 20))),
            Err(error) => Err(Flaw::corrupt(format_args!("an entry does not decompress ({error})"))),
        }
    }
}
