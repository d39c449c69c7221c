//! PostgreSQL's binary COPY format, with one encoder for each column type.

use std::marker::PhantomData;

use alloy_primitives::{B256, U256};
use arrayvec::ArrayVec;
use tokio_postgres::types::Type;

use super::Rows;

/// The signature, no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = &(-1i16).to_be_bytes();

/// The year 2000, from which PostgreSQL counts time, in seconds since 1970.
pub(crate) const EPOCH: i64 = 946_684_800;
/// Of a `numeric`'s digits.
pub(super) const BASE: u64 = 10_000;

/// A value that its column cannot hold. Nothing is ever truncated or wrapped.
#[derive(Debug, PartialEq, Eq)]
pub struct Unfit {
    pub column: &'static str,
}

#[derive(Default)]
pub struct RowWriter {
    bytes: Vec<u8>,
    count: u64,
}

impl RowWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    pub fn start_row(&mut self, columns: usize) {
        self.count += 1;
        self.bytes.extend_from_slice(&(columns as u16).to_be_bytes());
    }

    #[inline]
    pub fn put<F: Field>(&mut self, column: &'static str, value: F::Value<'_>) -> Result<(), Unfit> {
        F::put(value, &mut self.bytes).ok_or(Unfit { column })
    }

    /// Adds the row that `cells` writes, or nothing if that fails.
    pub(super) fn try_row<E>(
        &mut self,
        columns: usize,
        cells: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (length, count) = (self.bytes.len(), self.count);
        self.start_row(columns);
        cells(&mut self.bytes).inspect_err(|_| {
            self.bytes.truncate(length);
            self.count = count;
        })
    }

    pub fn finish(self) -> Rows {
        Rows { bytes: self.bytes.into(), count: self.count }
    }
}

/// A column type.
pub trait Field {
    const SQL_TYPE: &'static str;
    const NULLABLE: bool = false;
    type Value<'a>;

    /// Appends the length and the value, or returns `None` if the type cannot hold it.
    fn put(value: Self::Value<'_>, out: &mut Vec<u8>) -> Option<()>;
}

#[inline]
pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(&i32::try_from(bytes.len()).ok()?.to_be_bytes());
    out.extend_from_slice(bytes);
    Some(())
}

pub struct Nullable<F>(PhantomData<F>);

impl<F: Field> Field for Nullable<F> {
    const SQL_TYPE: &'static str = F::SQL_TYPE;
    const NULLABLE: bool = true;
    type Value<'a> = Option<F::Value<'a>>;

    #[inline]
    fn put(value: Self::Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        match value {
            Some(value) => F::put(value, out)?,
            None => out.extend_from_slice(&(-1i32).to_be_bytes()),
        }
        Some(())
    }
}

macro_rules! field {
    ($(#[$doc:meta])* $name:ident, $sql_type:literal, |$value:ident: $value_type:ty, $out:ident| $put:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl Field for $name {
            const SQL_TYPE: &'static str = $sql_type;
            type Value<'a> = $value_type;

            #[inline]
            fn put($value: Self::Value<'_>, $out: &mut Vec<u8>) -> Option<()> {
                $put
            }
        }
    };
}

/// A hash, an address or a bloom: bytes of which only `N` read back.
pub struct Fixed<const N: usize>;

impl<const N: usize> Field for Fixed<N> {
    const SQL_TYPE: &'static str = Bytea::SQL_TYPE;
    type Value<'a> = &'a [u8];

    #[inline]
    fn put(value: Self::Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        put_bytes(value, out)
    }
}

field!(Boolean, "boolean", |value: bool, out| put_bytes(&[value.into()], out));
field!(SmallInt, "smallint", |value: u8, out| put_bytes(&i16::from(value).to_be_bytes(), out));
field!(Integer, "integer", |value: usize, out| put_bytes(&i32::try_from(value).ok()?.to_be_bytes(), out));
field!(BigInt, "bigint", |value: u64, out| put_bytes(&i64::try_from(value).ok()?.to_be_bytes(), out));
field!(Uint64, "numeric(20,0)", |value: u64, out| put_numeric(U256::from(value), false, out));
field!(Uint256, "numeric(78,0)", |value: U256, out| put_numeric(value, false, out));
field!(
    /// From a count of millionths.
    Millionths, "numeric(26,6)", |value: u64, out| put_millionths(value, out)
);
field!(Bytea, "bytea", |value: &'a [u8], out| put_bytes(value, out));
field!(
    /// A 256-bit value that is no amount, as 32 bytes.
    Word, "bytea", |value: U256, out| put_bytes(&value.to_be_bytes::<32>(), out)
);
field!(
    /// From seconds since 1970.
    Timestamp, "timestamp with time zone", |value: u64, out| put_bytes(&microseconds(value)?.to_be_bytes(), out)
);
field!(Hashes, "bytea[]", |value: &'a [B256], out| put_hashes(value, out));
field!(Integers, "integer[]", |value: &'a [usize], out| put_integers(value, out));
field!(Text, "text", |value: &'a str, out| put_bytes(value.as_bytes(), out));
field!(
    /// From JSON text.
    Jsonb, "jsonb", |value: &'a str, out| put_jsonb(value, out)
);

/// Since [`EPOCH`].
fn microseconds(unix_seconds: u64) -> Option<i64> {
    const END_OF_YEAR_294276: i64 = 9_223_371_331_200_000_000;
    let microseconds = (i64::try_from(unix_seconds).ok()? - EPOCH).checked_mul(1_000_000)?;
    (microseconds < END_OF_YEAR_294276).then_some(microseconds)
}

/// A digit count, the first digit's exponent, a sign and a scale; then digits in base 10,000, highest first.
pub(super) fn put_numeric(mut value: U256, is_negative: bool, out: &mut Vec<u8>) -> Option<()> {
    let mut lowest_first = ArrayVec::<u16, 20>::new();
    // One 256-bit division yields four digits, and most values need none.
    let mut small = loop {
        if let Ok(small) = u64::try_from(value) {
            break small;
        }
        let (quotient, remainder) = value.div_rem(U256::from(BASE.pow(4)));
        let remainder = remainder.as_limbs()[0];
        lowest_first.extend((0..4).map(|place| (remainder / BASE.pow(place) % BASE) as u16));
        value = quotient;
    };
    while small > 0 {
        lowest_first.push((small % BASE) as u16);
        small /= BASE;
    }
    let weight = lowest_first.len().saturating_sub(1) as u16;
    let digits = &lowest_first[lowest_first.iter().take_while(|&&digit| digit == 0).count()..];
    out.extend_from_slice(&(8 + 2 * digits.len() as u32).to_be_bytes());
    for word in [digits.len() as u16, weight, u16::from(is_negative) << 14, 0].iter().chain(digits.iter().rev()) {
        out.extend_from_slice(&word.to_be_bytes());
    }
    Some(())
}

/// Two digits in base 10,000 follow the point: the number is written whole, and its exponent lowered.
fn put_millionths(value: u64, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    put_numeric(U256::from(u128::from(value) * 100), false, out)?;
    let [_count, weight, _sign, scale, ..] = out[start + 4..].as_chunks_mut::<2>().0 else { return None };
    if value > 0 {
        *weight = (i16::from_be_bytes(*weight) - 2).to_be_bytes();
    }
    *scale = 6u16.to_be_bytes();
    Some(())
}

fn put_hashes(hashes: &[B256], out: &mut Vec<u8>) -> Option<()> {
    put_array(Type::BYTEA.oid(), hashes, out, |hash, out| put_bytes(hash.as_slice(), out))
}

fn put_integers(integers: &[usize], out: &mut Vec<u8>) -> Option<()> {
    put_array(Type::INT4.oid(), integers, out, |&integer, out| Integer::put(integer, out))
}

pub(super) fn put_array<T>(
    element_type: u32,
    items: &[T],
    out: &mut Vec<u8>,
    put: impl Fn(&T, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    let (start, count) = (out.len(), u32::try_from(items.len()).ok()?);
    // The length, dimensions, a has-nulls flag and the element type; then the dimension's length and lower bound.
    let header: &[u32] = if count == 0 { &[0, 0, 0, element_type] } else { &[0, 1, 0, element_type, count, 1] };
    header.iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
    items.iter().try_for_each(|item| put(item, out))?;
    let length = i32::try_from(out.len() - start - 4).ok()?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Some(())
}

fn put_jsonb(text: &str, out: &mut Vec<u8>) -> Option<()> {
    const VERSION: u8 = 1;
    out.extend_from_slice(&i32::try_from(text.len() + 1).ok()?.to_be_bytes());
    out.push(VERSION);
    out.extend_from_slice(text.as_bytes());
    Some(())
}
