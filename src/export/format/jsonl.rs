//! One JSON object for each row. Decimals are strings, because most readers of JSON round large numbers.

use chrono::{DateTime, SecondsFormat};
use serde::Serialize;

use super::{Batch, Encoder};
use crate::export::shape::{Column, Kind, Sink, Value, put_hex};

const BATCH: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Jsonl {
    /// Each column's kind, and its key with the colon.
    columns: Vec<(Kind, Vec<u8>)>,
    is_in_row: bool,
    is_in_list: bool,
    /// The last time, and its JSON. All the rows of a block have the same.
    last_time: (Option<i64>, Vec<u8>),
    out: Vec<u8>,
}

impl Jsonl {
    pub(super) fn new(columns: &[Column]) -> Self {
        let describe = |column: &Column| {
            let mut key = Vec::new();
            put(&mut key, &column.name);
            key.push(b':');
            (column.kind, key)
        };
        Self { columns: columns.iter().map(describe).collect(), ..Self::default() }
    }

    fn put_key(&mut self, column: usize) {
        self.out.push(if std::mem::replace(&mut self.is_in_row, true) { b',' } else { b'{' });
        self.out.extend_from_slice(&self.columns[column].1);
    }
}

fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a vector takes any plain value");
}

impl Sink for Jsonl {
    fn value(&mut self, column: usize, value: Value<'_>) {
        let kind = self.columns[column].0;
        if !self.is_in_list {
            // BigQuery would take `null` for JSON's null, which a `jsonb` can hold too.
            if matches!((kind, value), (Kind::Json, Value::Null)) {
                return;
            }
            self.put_key(column);
        } else if self.out.last() != Some(&b'[') {
            self.out.push(b',');
        }
        let out = &mut self.out;
        match value {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Boolean(truth) => put(out, &truth),
            Value::Integer(number) => put(out, &number),
            Value::Double(number) if number.is_finite() => put(out, &number),
            Value::Double(number) => put(out, &number.to_string().replace("inf", "Infinity")),
            Value::Decimal { text, .. } => put(out, text),
            Value::Timestamp(microseconds) => {
                let (last, json) = &mut self.last_time;
                if last.replace(microseconds) != Some(microseconds) {
                    let time = DateTime::from_timestamp_micros(microseconds).expect("its year was checked");
                    json.clear();
                    put(json, &time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
                }
                out.extend_from_slice(json);
            }
            Value::Bytes(bytes) => match kind {
                Kind::Binary => {
                    out.push(b'"');
                    put_hex(out, bytes);
                    out.push(b'"');
                }
                // The text of a `jsonb` is always one line.
                Kind::Json => out.extend_from_slice(bytes),
                _ => put(out, &String::from_utf8_lossy(bytes)),
            },
        }
    }

    fn begin_list(&mut self, column: usize) {
        self.put_key(column);
        self.out.push(b'[');
        self.is_in_list = true;
    }

    fn end_list(&mut self, _column: usize) {
        self.out.push(b']');
        self.is_in_list = false;
    }

    fn end_row(&mut self) {
        self.out.extend_from_slice(b"}\n");
        self.is_in_row = false;
    }
}

impl Encoder for Jsonl {
    fn is_full(&self) -> bool {
        self.out.len() >= BATCH
    }

    fn take_batch(&mut self, is_last: bool) -> Batch {
        let next = Vec::with_capacity(if is_last { 0 } else { BATCH + BATCH / 8 });
        let out = std::mem::replace(&mut self.out, next);
        Box::new(|| Ok(out))
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::types::Type;

    use super::*;

    #[test]
    fn a_null_jsonb_has_no_key_but_a_json_null_has() {
        let columns = [("extra", Type::JSONB), ("n", Type::INT8)];
        let mut jsonl = Jsonl::new(&columns.map(|(name, kind)| Column::new(name.into(), kind.oid(), -1)));
        for extra in [Value::Null, Value::Bytes(b"null")] {
            jsonl.value(0, extra);
            jsonl.value(1, Value::Null);
            jsonl.end_row();
        }
        assert_eq!(jsonl.take_batch(true)().unwrap(), b"{\"n\":null}\n{\"extra\":null,\"n\":null}\n");
    }
}
