//! Reads each column type back from PostgreSQL's binary form. Anyone may have changed the value, so nothing is assumed.

use alloy_primitives::{B256, FixedBytes, U256};

use super::{Column, copy::*};

/// One value of one row; `None` is NULL.
pub(crate) type Cell<'a> = Option<&'a [u8]>;

pub(super) trait Parse<'a> {
    type Parsed;

    /// `None` for a value that the encoder cannot have written.
    fn parse(cell: Cell<'a>) -> Option<Self::Parsed>;
}

/// Parses a row's next cell.
#[inline]
pub(super) fn next<'a, F: Parse<'a>>(
    cells: &mut impl Iterator<Item = (&'static Column, Cell<'a>)>,
) -> Result<F::Parsed, Unfit> {
    let (column, cell) = cells.next().expect("a row has a cell for each column");
    F::parse(cell).ok_or(Unfit { column: column.name })
}

impl<'a, F: Parse<'a>> Parse<'a> for Nullable<F> {
    type Parsed = Option<F::Parsed>;

    #[inline]
    fn parse(cell: Cell<'a>) -> Option<Self::Parsed> {
        if cell.is_some() { F::parse(cell).map(Some) } else { Some(None) }
    }
}

impl<'a, const N: usize> Parse<'a> for Fixed<N> {
    type Parsed = FixedBytes<N>;

    #[inline]
    fn parse(cell: Cell<'a>) -> Option<Self::Parsed> {
        cell?.try_into().ok()
    }
}

macro_rules! parse {
    ($field:ty, |$bytes:ident| -> $parsed:ty $parse:block) => {
        impl<'a> Parse<'a> for $field {
            type Parsed = $parsed;

            #[inline]
            fn parse(cell: Cell<'a>) -> Option<$parsed> {
                let $bytes = cell?;
                $parse
            }
        }
    };
}

parse!(SmallInt, |bytes| -> u8 { i16::from_be_bytes(bytes.try_into().ok()?).try_into().ok() });
parse!(Integer, |bytes| -> usize { i32::from_be_bytes(bytes.try_into().ok()?).try_into().ok() });
parse!(BigInt, |bytes| -> u64 { i64::from_be_bytes(bytes.try_into().ok()?).try_into().ok() });
parse!(Uint64, |bytes| -> u64 { numeric(bytes)?.try_into().ok() });
parse!(Uint256, |bytes| -> U256 { numeric(bytes) });
parse!(Millionths, |bytes| -> u64 { (scaled(bytes, 6)? / U256::from(100)).try_into().ok() });
parse!(Bytea, |bytes| -> &'a [u8] { Some(bytes) });
parse!(Word, |bytes| -> U256 { B256::try_from(bytes).ok().map(Into::into) });
parse!(Timestamp, |bytes| -> u64 { seconds(i64::from_be_bytes(bytes.try_into().ok()?)) });
parse!(Hashes, |bytes| -> Vec<B256> { hashes(bytes) });
parse!(Jsonb, |bytes| -> &'a str { str::from_utf8(bytes.get(1..)?).ok() });

/// Takes a length and that many bytes off the front.
#[inline]
pub(crate) fn take_cell<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    let length = i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
    usize::try_from(length).map_or(Some(None), |length| bytes.split_off(..length).map(Some))
}

/// Infinity is no whole number of seconds either.
fn seconds(microseconds: i64) -> Option<u64> {
    (microseconds % 1_000_000 == 0).then(|| u64::try_from(microseconds / 1_000_000 + EPOCH).ok())?
}

fn numeric(bytes: &[u8]) -> Option<U256> {
    scaled(bytes, 0)
}

/// The digits of a number with this many decimals, with the point dropped. Only one that is not negative: NaN and the
/// infinities have signs of their own.
#[inline]
fn scaled(bytes: &[u8], decimals: u8) -> Option<U256> {
    let [_count, weight, [0, 0], [0, scale], digits @ ..] = bytes.as_chunks::<2>().0 else { return None };
    let weight = i32::from(i16::from_be_bytes(*weight)) + i32::from(decimals.div_ceil(4));
    let places = usize::try_from(weight).ok().filter(|_| *scale == decimals)? + 1;
    let digit = |place: usize| digits.get(place).map_or(0, |digit| u64::from(u16::from_be_bytes(*digit)));
    // Four digits at a time, so that most values take no 256-bit multiplication.
    let group = |start: usize| {
        (start..places.min(start + 4)).fold((0, 1), |(n, scale), at| (n * BASE + digit(at), scale * BASE))
    };
    (4..places).step_by(4).map(group).try_fold(U256::from(group(0).0), |value, (low, scale): (u64, u64)| {
        value.checked_mul(U256::from(scale))?.checked_add(U256::from(low))
    })
}

fn hashes(bytes: &[u8]) -> Option<Vec<B256>> {
    let mut elements = match bytes {
        [0, 0, 0, 0, ..] => &[],
        [0, 0, 0, 1, ..] => bytes.get(20..)?,
        _ => return None,
    };
    let mut hashes = Vec::new();
    while !elements.is_empty() {
        hashes.push(Fixed::<32>::parse(take_cell(&mut elements)?)?);
    }
    Some(hashes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_of_every_length_read_back_as_written() {
        let powers = (0..78).map(|exponent| U256::from(10).pow(U256::from(exponent)));
        for amount in powers.flat_map(|power| [power - U256::ONE, power, power + U256::ONE]).chain([U256::MAX]) {
            let mut bytes = Vec::new();
            Uint256::put(amount, &mut bytes).unwrap();
            assert_eq!(Uint256::parse(take_cell(&mut bytes.as_slice()).unwrap()), Some(amount));
        }
    }
}
