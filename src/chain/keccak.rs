//! Keccak-256 of many messages at once. Where the processor has vector units, four of them cost less than two alone.

use std::{cmp::Reverse, mem};

use alloy_primitives::{B256, keccak256};
use keccak::{Backend, BackendClosure, Keccak, ParState1600, State1600};

/// The bytes that one permutation takes in.
const RATE: usize = 136;
/// With fewer messages, most lanes would run empty.
const FEWEST_FOR_LANES: usize = 4;

pub(super) fn keccak256_each<M: AsRef<[u8]>>(messages: &[M]) -> Vec<B256> {
    // The permutation is generic, so it is compiled with this crate. Unoptimised, it is far slower than alloy's.
    if messages.len() < FEWEST_FOR_LANES || cfg!(debug_assertions) {
        return messages.iter().map(keccak256).collect();
    }
    in_lanes(messages)
}

fn in_lanes<M: AsRef<[u8]>>(messages: &[M]) -> Vec<B256> {
    let mut waiting: Vec<_> = messages.iter().map(AsRef::as_ref).enumerate().collect();
    // Longest first, so that the lanes end together.
    waiting.sort_unstable_by_key(|(_, message)| Reverse(message.len() / RATE));
    let mut hashes = vec![B256::ZERO; messages.len()];
    Keccak::new().with_backend(Lanes { waiting: &waiting, hashes: &mut hashes });
    hashes
}

struct Lanes<'a> {
    /// Each message, after the position of its hash.
    waiting: &'a [(usize, &'a [u8])],
    hashes: &'a mut [B256],
}

impl BackendClosure for Lanes<'_> {
    fn call_once<B: Backend>(self) {
        let (mut states, mut waiting) = (ParState1600::<B>::default(), self.waiting.iter().copied());
        let mut lanes: Vec<_> = states.iter().map(|_| waiting.next()).collect();
        while let busy @ 1.. = lanes.iter().flatten().count() {
            for (lane, state) in lanes.iter().zip(&mut states) {
                lane.inspect(|(_, rest)| absorb(state, rest));
            }
            match lanes.iter().position(Option::is_some) {
                Some(only) if busy == 1 => B::get_f1600()(&mut states[only]),
                _ => B::get_par_f1600()(&mut states),
            }
            for (lane, state) in lanes.iter_mut().zip(&mut states) {
                match lane {
                    Some((_, rest)) if rest.len() >= RATE => *rest = &rest[RATE..],
                    Some((position, _)) => {
                        self.hashes[*position] = squeeze(&mem::take(state));
                        *lane = waiting.next();
                    }
                    None => {}
                }
            }
        }
    }
}

/// Takes in the first block of `rest`, with padding if it is the last.
fn absorb(state: &mut State1600, rest: &[u8]) {
    let mut mix = |block: &[u8; RATE]| {
        state.iter_mut().zip(block.as_chunks().0).for_each(|(word, bytes)| *word ^= u64::from_le_bytes(*bytes));
    };
    if let Some(block) = rest.first_chunk() {
        return mix(block);
    }
    let mut last = [0; RATE];
    last[..rest.len()].copy_from_slice(rest);
    last[rest.len()] = 0x01;
    last[RATE - 1] |= 0x80;
    mix(&last);
}

fn squeeze(state: &State1600) -> B256 {
    B256::from_slice([state[0], state[1], state[2], state[3]].map(u64::to_le_bytes).as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_hashes_as_it_does_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let lengths = (0..=2 * RATE + 1).chain([40 * RATE, 9 * RATE - 1]);
        let mut messages: Vec<Vec<u8>> = lengths.map(|length| (0..length).map(|_| random.u8(..)).collect()).collect();
        for count in [messages.len(), 0, 1, 2, 3, 4, 5] {
            messages.rotate_right(3);
            let expected: Vec<_> = messages[..count].iter().map(keccak256).collect();
            assert_eq!(in_lanes(&messages[..count]), expected);
        }
    }
}
