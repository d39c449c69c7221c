//! JSON-RPC's hexadecimal strings, decoded straight from the reply's bytes.

use std::{fmt, marker::PhantomData};

use alloy_primitives::{Address, B256, Bloom, U256, hex};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

pub(super) trait FromHex: Sized {
    const EXPECTED: &'static str;

    fn from_digits(digits: &[u8]) -> Option<Self>;
}

impl FromHex for u64 {
    const EXPECTED: &'static str = "a hexadecimal number of at most 64 bits";

    fn from_digits(digits: &[u8]) -> Option<Self> {
        let push = |value: u64, &digit: &u8| Some(value.checked_mul(16)? | u64::from(char::from(digit).to_digit(16)?));
        digits.iter().try_fold(0, push)
    }
}

impl FromHex for u8 {
    const EXPECTED: &'static str = "a hexadecimal number of at most 8 bits";

    fn from_digits(digits: &[u8]) -> Option<Self> {
        u64::from_digits(digits)?.try_into().ok()
    }
}

impl FromHex for bool {
    const EXPECTED: &'static str = "0x0 or 0x1";

    fn from_digits(digits: &[u8]) -> Option<Self> {
        u64::from_digits(digits).filter(|&value| value <= 1).map(|value| value == 1)
    }
}

impl FromHex for U256 {
    const EXPECTED: &'static str = "a hexadecimal number of at most 256 bits";

    fn from_digits(digits: &[u8]) -> Option<Self> {
        if digits.len() <= 16 {
            return u64::from_digits(digits).map(Self::from);
        }
        let mut padded = [b'0'; 64];
        padded[64usize.checked_sub(digits.len())?..].copy_from_slice(digits);
        array::<32>(&padded).map(Self::from_be_bytes)
    }
}

/// The hex library would strip a second `0x`, which is no digit.
fn decode_into(digits: &[u8], bytes: &mut [u8]) -> Option<()> {
    (digits.len() == 2 * bytes.len()).then(|| hex::decode_to_slice(digits, bytes).ok())?
}

fn array<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    decode_into(digits, &mut bytes).map(|()| bytes)
}

macro_rules! fixed_bytes {
    ($($name:ty: $length:literal),*) => {$(
        impl FromHex for $name {
            const EXPECTED: &'static str = concat!($length, " bytes in hexadecimal");

            fn from_digits(digits: &[u8]) -> Option<Self> {
                array::<$length>(digits).map(Self::from)
            }
        }
    )*};
}
fixed_bytes!(Address: 20, B256: 32, Bloom: 256);

impl FromHex for Vec<u8> {
    const EXPECTED: &'static str = "bytes in hexadecimal";

    fn from_digits(digits: &[u8]) -> Option<Self> {
        let mut bytes = vec![0; digits.len() / 2];
        decode_into(digits, &mut bytes).map(|()| bytes)
    }
}

/// For a field that some nodes leave empty in place of `null`.
impl<T: FromHex> FromHex for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn from_digits(digits: &[u8]) -> Option<Self> {
        if digits.is_empty() { Some(None) } else { T::from_digits(digits).map(Some) }
    }
}

/// Reads the field of this name, which may be `null`.
pub(super) struct HexField<T>(&'static str, PhantomData<T>);

impl<T> HexField<T> {
    pub(super) fn named(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

impl<'de, T: FromHex> DeserializeSeed<'de> for HexField<T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Option<T>, D::Error> {
        json.deserialize_option(self)
    }
}

impl<'de, T: FromHex> Visitor<'de> for HexField<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for `{}`", T::EXPECTED, self.0)
    }

    fn visit_none<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    /// Asking for bytes skips UTF-8 validation, which decoding the digits makes redundant.
    fn visit_some<D: Deserializer<'de>>(self, json: D) -> Result<Option<T>, D::Error> {
        json.deserialize_bytes(self)
    }

    fn visit_bytes<E: de::Error>(self, text: &[u8]) -> Result<Option<T>, E> {
        let value = text.strip_prefix(b"0x").and_then(T::from_digits);
        value.map(Some).ok_or_else(|| E::custom(format_args!("`{}` is not {}", self.0, T::EXPECTED)))
    }
}

/// A value that is not a field, such as an item of a list.
pub(super) struct Hex<T>(pub(super) T);

impl<'de, T: FromHex> Deserialize<'de> for Hex<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let value = json.deserialize_bytes(HexField::named("value"))?;
        value.map(Self).ok_or_else(|| de::Error::custom("a value is null"))
    }
}
