//! What each PostgreSQL type becomes in a file.

mod numeric;
mod overrides;
mod value;

use std::fmt;

pub use overrides::Overrides;
use tokio_postgres::types::{Kind as Category, Type};
pub(super) use value::{Sink, Value, integer, put_hex};

/// The most digits that Spark's and DuckDB's decimals hold, and BigQuery's before the point.
const DECIMAL_DIGITS: u8 = 38;

/// A type in the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Int32,
    Int64,
    Double,
    Decimal { precision: u8, scale: u8 },
    Timestamp,
    Binary,
    String,
    Json,
}

/// A binary form in which PostgreSQL is asked to send values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wire {
    Boolean,
    Integer,
    Float8,
    Numeric { scale: u8 },
    Timestamp,
    Bytea,
    Text,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    /// In the files.
    pub(super) name: String,
    /// Of the elements, in a list.
    pub(super) kind: Kind,
    pub(super) is_list: bool,
    /// Appended to the column's name in the query.
    pub(super) cast: &'static str,
    wire: Wire,
}

impl Column {
    /// `modifier` is the column's `atttypmod`. Any type without an exact counterpart goes as its text.
    pub(super) fn new(name: String, type_oid: u32, modifier: i32) -> Self {
        let declared = Type::from_oid(type_oid).unwrap_or(Type::UNKNOWN);
        let (element, is_list) = match declared.kind() {
            Category::Array(element) => (element.clone(), true),
            _ => (declared.clone(), false),
        };
        let (wire, kind) = match element {
            Type::BOOL => (Wire::Boolean, Kind::Boolean),
            Type::INT2 | Type::INT4 => (Wire::Integer, Kind::Int32),
            Type::INT8 => (Wire::Integer, Kind::Int64),
            Type::FLOAT8 => (Wire::Float8, Kind::Double),
            Type::NUMERIC => numeric_types(modifier),
            Type::TIMESTAMPTZ => (Wire::Timestamp, Kind::Timestamp),
            Type::BYTEA => (Wire::Bytea, Kind::Binary),
            Type::JSONB => (Wire::Text, Kind::Json),
            _ => (Wire::Text, Kind::String),
        };
        let cast = match (wire, is_list) {
            (Wire::Text, false) => "::text",
            (Wire::Text, true) => "::text[]",
            _ => "",
        };
        Self { name, kind, is_list, cast, wire }
    }
}

fn numeric_types(modifier: i32) -> (Wire, Kind) {
    // Four more than the precision in the upper half and the scale in the lower; negative where neither is declared.
    let declared = || Some((u8::try_from((modifier - 4) >> 16).ok()?, u8::try_from((modifier - 4) & 0xffff).ok()?));
    match declared().filter(|&(precision, scale)| scale <= precision.min(DECIMAL_DIGITS)) {
        Some((precision @ ..=DECIMAL_DIGITS, scale)) => (Wire::Numeric { scale }, Kind::Decimal { precision, scale }),
        wider => (Wire::Numeric { scale: wider.map_or(0, |(_, scale)| scale) }, Kind::String),
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Double => "double",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Timestamp => "timestamp",
            Self::Binary => "binary",
            Self::String => "string",
            Self::Json => "json",
        })
    }
}

/// As manifests have it.
impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.name, self.kind, if self.is_list { "[]" } else { "" })
    }
}
