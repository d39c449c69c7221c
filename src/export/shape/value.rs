//! Turns one cell of a binary `COPY` into values of its column's kind.

use std::io::Write;

use alloy_primitives::hex;

use super::{Column, Kind, Wire, numeric};
use crate::dataset::{Cell, copy::EPOCH, take_cell};

const MALFORMED: &str = "its value is malformed";

#[derive(Clone, Copy)]
pub(in crate::export) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Decimal {
        unscaled: i128,
        text: &'a str,
    },
    /// In microseconds since 1970.
    Timestamp(i64),
    /// Of a binary column; in the others, UTF-8.
    Bytes(&'a [u8]),
}

/// Takes rows, one column after the other. A list's elements come between its two ends; a list that is NULL has none.
pub(in crate::export) trait Sink {
    fn value(&mut self, column: usize, value: Value<'_>);
    fn begin_list(&mut self, column: usize);
    fn end_list(&mut self, column: usize);
    fn end_row(&mut self);
}

impl Column {
    /// `index` is this column's. `text` is only scratch space. The error says why the value cannot be exported.
    #[inline]
    pub(in crate::export) fn decode(
        &self,
        index: usize,
        cell: Cell<'_>,
        text: &mut Vec<u8>,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), String> {
        let Some(array) = cell.filter(|_| self.is_list) else {
            sink.value(index, self.scalar(cell, text)?);
            return Ok(());
        };
        let mut elements = match array {
            [0, 0, 0, 0, ..] => &[],
            [0, 0, 0, 1, ..] => array.get(20..).ok_or(MALFORMED)?,
            _ => return Err("its array has more than one dimension".into()),
        };
        sink.begin_list(index);
        while !elements.is_empty() {
            sink.value(index, self.scalar(take_cell(&mut elements).ok_or(MALFORMED)?, text)?);
        }
        sink.end_list(index);
        Ok(())
    }

    #[inline]
    fn scalar<'a>(&self, cell: Cell<'a>, text: &'a mut Vec<u8>) -> Result<Value<'a>, String> {
        let Some(bytes) = cell else { return Ok(Value::Null) };
        text.clear();
        Ok(match (self.wire, self.kind) {
            (Wire::Bytea, Kind::String) => {
                put_hex(text, bytes);
                Value::Bytes(text)
            }
            (Wire::Bytea | Wire::Text, _) => Value::Bytes(bytes),
            (Wire::Boolean, _) => Value::Boolean(bytes == [1]),
            (Wire::Float8, _) => Value::Double(f64::from_be_bytes(bytes.try_into().map_err(|_| MALFORMED)?)),
            (Wire::Timestamp, _) => {
                let microseconds = integer(bytes).ok_or(MALFORMED)?.saturating_add(EPOCH * 1_000_000);
                // The years 1 to 9999, beyond which BigQuery has none.
                let is_common = (-62_135_596_800..253_402_300_800).contains(&microseconds.div_euclid(1_000_000));
                is_common.then_some(Value::Timestamp(microseconds)).ok_or("its time is not in the years 1 to 9999")?
            }
            (Wire::Integer, Kind::Int32 | Kind::Int64) => Value::Integer(integer(bytes).ok_or(MALFORMED)?),
            (Wire::Integer, _) => {
                write!(text, "{}", integer(bytes).ok_or(MALFORMED)?).expect("a vector takes everything");
                self.number(text)?
            }
            (Wire::Numeric { .. }, _) => {
                numeric::write(bytes, text).ok_or(MALFORMED)?;
                self.number(text)?
            }
        })
    }

    fn number<'a>(&self, digits: &'a [u8]) -> Result<Value<'a>, String> {
        let text = || str::from_utf8(digits).expect("a number is ASCII");
        let value = match self.kind {
            Kind::Double => text().parse().ok().map(Value::Double),
            Kind::Int64 => numeric::unscaled(text(), 19, 0).and_then(|whole| whole.try_into().ok()).map(Value::Integer),
            Kind::Decimal { precision, scale } => {
                numeric::unscaled(text(), precision, scale).map(|unscaled| Value::Decimal { unscaled, text: text() })
            }
            _ => Some(Value::Bytes(digits)),
        };
        value.ok_or_else(|| {
            format!("{:.100} does not fit {}. Make it a string in EXPORT_TYPES, and use --rewrite.", text(), self.kind)
        })
    }
}

#[inline]
pub(in crate::export) fn put_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(b"0x");
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there is room for each digit");
}

/// Of any width.
#[inline]
pub(in crate::export) fn integer(bytes: &[u8]) -> Option<i64> {
    match bytes.len() {
        2 => Some(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        4 => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
    }
}
