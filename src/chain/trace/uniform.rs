//! Removes what tracers disagree on, so that the rows do not depend on which node answered.

use alloy_primitives::{Address, U256};

use super::{Frame, FrameKind};
use crate::chain::{Receipt, Transaction};

const REVERTED: &str = "execution reverted";

/// Each error, and how clients begin their words for it: in lower case, and without spaces.
const ERRORS: &[(&str, &[&str])] = &[
    (REVERTED, &["executionreverted", "revert"]),
    ("out of gas", &["outofgas", "gasuint64overflow", "contractcreationcodestorageoutofgas", "maxcodesizeexceeded"]),
    ("invalid opcode", &["invalidopcode", "badinstruction", "invalidfeopcode", "opcodenotfound"]),
    ("invalid jump destination", &["invalidjump", "badjump"]),
    ("stack underflow", &["stackunderflow"]),
    ("stack overflow", &["stackoverflow", "stacklimitreached", "outofstack"]),
    ("write protection", &["writeprotection", "mutablecallinstaticcontext", "statechangeduringstaticcall"]),
    ("return data out of bounds", &["returndataoutofbounds", "outofbounds", "outofoffset"]),
    ("insufficient balance", &["insufficientbalance", "outoffunds"]),
    ("max call depth exceeded", &["maxcalldepthexceeded", "calltoodeep"]),
    ("precompile failed", &["precompilefailed", "precompiledfailed", "built-infailed"]),
];

pub(super) fn make_uniform(mut frames: Vec<Frame>, tx: &Transaction, receipt: &Receipt) -> Vec<Frame> {
    frames.iter_mut().for_each(Frame::make_uniform);
    // Tracers differ on whether the intrinsic gas and the refund count.
    if let Some(root) = frames.first_mut() {
        (root.gas, root.gas_used) = (Some(tx.gas_limit), receipt.gas_used);
    }
    let next_depths: Vec<usize> = frames.iter().skip(1).map(|frame| frame.depth).collect();
    let mut next_depths = next_depths.into_iter();
    frames.retain(|frame| {
        let has_children = next_depths.next().is_some_and(|next| next > frame.depth);
        has_children || !frame.only_computes()
    });
    frames
}

impl Frame {
    fn make_uniform(&mut self) {
        match self.kind {
            // Some tracers repeat the caller's value, though nothing moves.
            FrameKind::DelegateCall | FrameKind::StaticCall => self.value = U256::ZERO,
            FrameKind::SelfDestruct => (self.gas, self.gas_used, self.output) = (None, None, None),
            FrameKind::Create if self.error.is_some() => self.to = None,
            _ => {}
        }
        self.error = self.error.take().map(common_wording);
        if self.error.as_ref().is_some_and(|error| error != REVERTED) {
            (self.gas_used, self.output) = (None, None);
        }
    }

    /// `trace_block` leaves out a contract's calls to precompiles, unless they carry value.
    fn only_computes(&self) -> bool {
        self.depth > 0
            && self.kind != FrameKind::SelfDestruct
            && self.value.is_zero()
            && self.to.is_some_and(is_precompile)
    }
}

/// Ethereum's, whatever the height: dropping more than a node does keeps the rows the same, and dropping fewer does not.
fn is_precompile(address: Address) -> bool {
    matches!(u16::try_from(U256::from_be_slice(&address[..])), Ok(0x01..=0x11 | 0x100))
}

fn common_wording(error: String) -> String {
    let plain = error.to_lowercase().replace(' ', "");
    let known = ERRORS.iter().find(|(_, beginnings)| beginnings.iter().any(|beginning| plain.starts_with(beginning)));
    known.map_or(error, |&(common, _)| common.into())
}
