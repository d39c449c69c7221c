//! Solidity's types as PostgreSQL's. alloy finds each value's bytes; what they mean, and whether the type allows them,
//! is settled here.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_json_abi::Param;
use alloy_primitives::{B256, I256, U256, hex};
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};
use tokio_postgres::types::Type;

use super::names;
use crate::dataset::copy::{Field, Jsonb, put_array, put_bytes, put_numeric};

pub(super) const WORD: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Word(Scalar),
    Bytes,
    String,
    /// With its length, if that is fixed.
    Array(Box<Self>, Option<usize>),
    Tuple(Vec<(String, Self)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Address,
    Bool,
    /// So many bits.
    Uint(usize),
    Int(usize),
    /// So many bytes.
    Fixed(usize),
}

enum Value<'a> {
    Bool(bool),
    Integer { magnitude: U256, is_negative: bool },
    Bytes(&'a [u8]),
}

impl Scalar {
    /// `None` if the word has bits that the type does not.
    fn read(self, word: &B256) -> Option<Value<'_>> {
        let (number, is_zero) = (|| U256::from_be_bytes(word.0), |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0));
        match self {
            Self::Address => is_zero(&word[..12]).then(|| Value::Bytes(&word[12..])),
            Self::Fixed(length) => is_zero(&word[length..]).then(|| Value::Bytes(&word[..length])),
            Self::Bool => (number() <= U256::ONE).then(|| Value::Bool(word[31] == 1)),
            Self::Uint(bits) => {
                (number().bit_len() <= bits).then(|| Value::Integer { magnitude: number(), is_negative: false })
            }
            Self::Int(bits) => {
                let signed = I256::from_raw(number());
                let (magnitude, is_negative) = (signed.unsigned_abs(), signed.is_negative());
                ((if is_negative { !number() } else { number() }).bit_len() < bits)
                    .then_some(Value::Integer { magnitude, is_negative })
            }
        }
    }

    /// An integer's bits, with one for the sign.
    fn width(self) -> Option<usize> {
        match self {
            Self::Uint(bits) => Some(bits + 1),
            Self::Int(bits) => Some(bits),
            _ => None,
        }
    }

    fn sql_type(self) -> (Type, String) {
        let (id, name) = match self.width() {
            None if self == Self::Bool => (Type::BOOL, "boolean"),
            None => (Type::BYTEA, "bytea"),
            Some(..=16) => (Type::INT2, "smallint"),
            Some(..=32) => (Type::INT4, "integer"),
            Some(..=64) => (Type::INT8, "bigint"),
            Some(width) => {
                return (Type::NUMERIC, format!("numeric({},0)", (U256::MAX >> (257 - width)).to_string().len()));
            }
        };
        (id, name.into())
    }

    #[inline]
    pub(super) fn put(self, word: &B256, out: &mut Vec<u8>) -> Option<()> {
        match (self.read(word)?, self.width()) {
            (Value::Bool(truth), _) => put_bytes(&[truth.into()], out),
            (Value::Bytes(bytes), _) => put_bytes(bytes, out),
            // The word is in two's complement already.
            (_, Some(width @ ..=64)) => put_bytes(&word[WORD - width.max(16).next_power_of_two() / 8..], out),
            (Value::Integer { magnitude, is_negative }, _) => put_numeric(magnitude, is_negative, out),
        }
    }
}

impl Shape {
    /// `components` name the members of the tuple that `solidity` is, or is an array of.
    pub(super) fn of(solidity: &DynSolType, components: &[Param]) -> Result<Self, String> {
        let array = |element, length| Ok(Self::Array(Box::new(Self::of(element, components)?), length));
        Ok(match solidity {
            _ if solidity.is_zst() => return Err(format!("the type {solidity} holds nothing")),
            DynSolType::Address => Self::Word(Scalar::Address),
            DynSolType::Bool => Self::Word(Scalar::Bool),
            DynSolType::Uint(bits) => Self::Word(Scalar::Uint(*bits)),
            DynSolType::Int(bits) => Self::Word(Scalar::Int(*bits)),
            DynSolType::FixedBytes(length) => Self::Word(Scalar::Fixed(*length)),
            DynSolType::Function => Self::Word(Scalar::Fixed(24)),
            DynSolType::Bytes => Self::Bytes,
            DynSolType::String => Self::String,
            DynSolType::Array(element) => return array(element, None),
            DynSolType::FixedArray(element, length) => return array(element, Some(*length)),
            DynSolType::Tuple(members) => {
                let given = (0..members.len()).map(|at| components.get(at).map_or("", |member| &member.name));
                let shapes = members
                    .iter()
                    .enumerate()
                    .map(|(at, member)| Self::of(member, components.get(at).map_or(&[], |member| &member.components)));
                Self::Tuple(names::keys(given).into_iter().zip(shapes.collect::<Result<Vec<_>, _>>()?).collect())
            }
        })
    }

    /// The same layout, of values that alloy leaves as they are. It would drop an address's stray bits unseen.
    pub(super) fn raw(&self) -> DynSolType {
        match self {
            Self::Word(_) => DynSolType::FixedBytes(WORD),
            Self::Bytes | Self::String => DynSolType::Bytes,
            Self::Array(element, None) => DynSolType::Array(Box::new(element.raw())),
            Self::Array(element, Some(length)) => DynSolType::FixedArray(Box::new(element.raw()), *length),
            Self::Tuple(members) => DynSolType::Tuple(members.iter().map(|(_, member)| member.raw()).collect()),
        }
    }

    /// `None` for what only `jsonb` can hold.
    fn plain_type(&self) -> Option<(Type, String)> {
        match self {
            Self::Word(scalar) => Some(scalar.sql_type()),
            Self::Bytes => Some((Type::BYTEA, "bytea".into())),
            Self::String => Some((Type::TEXT, "text".into())),
            Self::Array(..) | Self::Tuple(_) => None,
        }
    }

    pub(super) fn sql_type(&self) -> String {
        let plain = match self {
            Self::Array(element, _) => element.plain_type().map(|(_, name)| format!("{name}[]")),
            other => other.plain_type().map(|(_, name)| name),
        };
        plain.unwrap_or_else(|| Jsonb::SQL_TYPE.into())
    }

    /// `value` is of the type [`Self::raw`].
    pub(super) fn put(&self, value: &DynSolValue, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Word(scalar) => scalar.put(&value.as_word()?, out),
            Self::Bytes => put_bytes(value.as_bytes()?, out),
            Self::String => put_bytes(text(value.as_bytes()?).as_bytes(), out),
            Self::Array(element, _) if let Some((id, _)) = element.plain_type() => {
                put_array(id.oid(), items(value)?, out, |item, out| element.put(item, out))
            }
            Self::Array(..) | Self::Tuple(_) => Jsonb::put(&serde_json::to_string(&Json(self, value)).ok()?, out),
        }
    }
}

fn items(value: &DynSolValue) -> Option<&[DynSolValue]> {
    value.as_array().or_else(|| value.as_fixed_seq())
}

/// Neither `text` nor `jsonb` takes NUL or invalid UTF-8.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")
}

/// Integers are strings, because most readers of JSON round large numbers.
struct Json<'a>(&'a Shape, &'a DynSolValue);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let (&Self(shape, value), unfit) = (self, || S::Error::custom("unfit"));
        match shape {
            Shape::Word(scalar) => match scalar.read(&value.as_word().ok_or_else(unfit)?).ok_or_else(unfit)? {
                Value::Bool(truth) => json.serialize_bool(truth),
                Value::Bytes(bytes) => json.serialize_str(&hex::encode_prefixed(bytes)),
                Value::Integer { magnitude, is_negative } => {
                    json.collect_str(&format_args!("{}{magnitude}", if is_negative { "-" } else { "" }))
                }
            },
            Shape::Bytes => json.serialize_str(&hex::encode_prefixed(value.as_bytes().ok_or_else(unfit)?)),
            Shape::String => json.serialize_str(&text(value.as_bytes().ok_or_else(unfit)?)),
            Shape::Array(element, _) => {
                json.collect_seq(items(value).ok_or_else(unfit)?.iter().map(|item| Json(element, item)))
            }
            Shape::Tuple(members) => {
                let mut object = json.serialize_map(None)?;
                for ((key, member), item) in members.iter().zip(items(value).ok_or_else(unfit)?) {
                    object.serialize_entry(key, &Json(member, item))?;
                }
                object.end()
            }
        }
    }
}

/// Walks an encoding without building anything, and spends a word of `budget` for each word it visits. Offsets may all
/// point at the same bytes, so a small log can stand for gigabytes. `data` begins at the value itself.
pub(super) fn spend(layout: &DynSolType, data: &[u8], budget: &mut usize) -> Option<()> {
    let number = |data: &[u8], at: usize| usize::try_from(U256::from_be_slice(data.get(at..)?.get(..WORD)?)).ok();
    let mut members = |members: &mut dyn Iterator<Item = &DynSolType>, data: &[u8]| {
        let mut at = 0usize;
        for member in members {
            let words = if member.is_dynamic() { 1 } else { member.minimum_words() };
            *budget = budget.checked_sub(words)?;
            if member.is_dynamic() {
                spend(member, data.get(number(data, at)?..)?, budget)?;
            }
            at += WORD * words;
        }
        Some(())
    };
    match layout {
        DynSolType::Tuple(types) => members(&mut types.iter(), data),
        DynSolType::FixedArray(element, length) => members(&mut std::iter::repeat_n(&**element, *length), data),
        DynSolType::Array(element) => {
            members(&mut std::iter::repeat_n(&**element, number(data, 0)?), data.get(WORD..)?)
        }
        _ => budget.checked_sub(number(data, 0)?.div_ceil(WORD)).map(|left| *budget = left),
    }
}
