//! Reads JSON objects in one pass, keeping the fields it does not know.

use std::{borrow::Cow, fmt};

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Value, value::RawValue};

use crate::chain::{Extra, ExtraField};

/// Declares how a JSON object becomes `$model`: each field is read into an `Option` of that name, and `build` sees them
/// all. serde's derive cannot keep unknown fields without buffering every value.
macro_rules! object {
    ($wire:ident($model:ty) is $what:literal {
        hex { $($hex:ident: $hex_type:ty = $hex_key:literal,)* }
        $(nested { $($nested:ident: $nested_type:ty = $nested_key:literal,)* })?
        $(ignored { $($ignored_key:literal),* })?
        $(unknown { $extra:ident })?
        build $build:block
    }) => {
        pub(in crate::source::rpc) struct $wire(pub(in crate::source::rpc) $model);

        impl $wire {
            fn read<'de, A: MapAccess<'de>>(mut map: A) -> Result<$model, A::Error> {
                $(let mut $hex: Option<$hex_type> = None;)*
                $($(let mut $nested: Option<$nested_type> = None;)*)?
                $(let mut $extra = Extra::new();)?
                while let Some(Key(key)) = map.next_key()? {
                    $(if *key == *$hex_key.as_bytes() {
                        $hex = map.next_value_seed(HexField::named($hex_key))?;
                        continue;
                    })*
                    $($(if *key == *$nested_key.as_bytes() {
                        $nested = map.next_value()?;
                        continue;
                    })*)?
                    let _ignored = false $($(|| *key == *$ignored_key.as_bytes())*)?;
                    $(if !_ignored {
                        keep_unknown(&key, &mut map, &mut $extra)?;
                        continue;
                    })?
                    map.next_value::<IgnoredAny>()?;
                }
                let build = || -> Result<$model, Absent> { Ok($build) };
                build().map_err(|Absent(key)| de::Error::custom(format_args!("{} has no `{key}`", $what)))
            }
        }

        impl<'de> Deserialize<'de> for $wire {
            fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
                struct Fields;

                impl<'de> Visitor<'de> for Fields {
                    type Value = $wire;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($what)
                    }

                    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<$wire, A::Error> {
                        $wire::read(map).map($wire)
                    }
                }

                json.deserialize_map(Fields)
            }
        }
    };
}
pub(super) use object;

/// The key of a required field that is missing or `null`.
pub(super) struct Absent(pub(super) &'static str);

pub(super) struct Key<'de>(pub(super) Cow<'de, [u8]>);

impl<'de> Deserialize<'de> for Key<'de> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl<'de> Visitor<'de> for Bytes {
            type Value = Key<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a key")
            }

            fn visit_borrowed_bytes<E>(self, key: &'de [u8]) -> Result<Key<'de>, E> {
                Ok(Key(Cow::Borrowed(key)))
            }

            fn visit_bytes<E>(self, key: &[u8]) -> Result<Key<'de>, E> {
                Ok(Key(Cow::Owned(key.to_vec())))
            }
        }

        json.deserialize_bytes(Bytes)
    }
}

const MOST_UNKNOWN_FIELDS: usize = 256;
const LARGEST_UNKNOWN_FIELD: usize = 4 << 20;

/// A value that `jsonb` would reject or round is kept as a string of its JSON text.
pub(super) fn keep_unknown<'de, A: MapAccess<'de>>(key: &[u8], map: &mut A, extra: &mut Extra) -> Result<(), A::Error> {
    let text = map.next_value::<&RawValue>()?.get();
    let name = String::from_utf8_lossy(key).replace('\0', "\\u0000");
    if extra.len() == MOST_UNKNOWN_FIELDS || text.len() > LARGEST_UNKNOWN_FIELD {
        return Err(de::Error::custom("an object has over 256 unknown fields, or one of over 4 MiB"));
    }
    let json = match serde_json::from_str(text) {
        Ok(Value::Null) => return Ok(()),
        Ok(value) if !text.contains("\\u0000") && !has_float(&value) => text.to_owned(),
        Err(error) if error.to_string().starts_with("recursion limit") => {
            return Err(de::Error::custom(format_args!("`{name:.40}` is nested more than 127 levels deep")));
        }
        _ => Value::from(text).to_string(),
    };
    extra.push(ExtraField { name, json });
    Ok(())
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64(),
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        _ => false,
    }
}
