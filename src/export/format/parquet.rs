//! Gathers a row group's values column by column, and hands them to Parquet's column writers.

use std::{
    mem::{replace, take},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical},
    column::writer::{ColumnWriter, ColumnWriterImpl},
    data_type::{ByteArray, DataType},
    errors::Result as ParquetResult,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::Type,
};

use super::{Batch, Encoder};
use crate::export::{
    Result,
    shape::{Column, Kind, Sink, Value},
};

/// Before compression. This is what bounds memory.
const ROW_GROUP: usize = 32 << 20;
/// How many rows are converted for the writer at a time.
const BATCH: usize = 1024;
/// Parts of the names of byte columns whose values repeat. Hashing the others would only cost time.
const REPEATING: [&str; 4] = ["address", "topic0", "miner", "standard"];

/// Definition levels. Every column is optional, and so is each element of a list.
const NULL: i16 = 0;
const PRESENT: i16 = 1;
const NULL_ELEMENT: i16 = 2;
const ELEMENT: i16 = 3;

pub(super) struct Parquet {
    writer: Arc<Mutex<SerializedFileWriter<Vec<u8>>>>,
    columns: Vec<Gathered>,
    /// The repetition level of the next element, while a list is open.
    repetition: Option<i16>,
    size: usize,
}

#[derive(Default)]
struct Gathered {
    is_list: bool,
    definitions: Vec<i16>,
    /// For lists only.
    repetitions: Vec<i16>,
    /// Fixed-width values, a double as its bits; or where each value ends in `bytes`.
    words: Vec<i64>,
    bytes: Vec<u8>,
}

impl Parquet {
    pub(super) fn new(columns: &[Column]) -> Result<Self> {
        let fields = columns.iter().map(|column| field(column).map(Arc::new)).collect::<ParquetResult<_>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        for Column { name, kind, .. } in columns {
            let is_ordered = matches!(kind, Kind::Int32 | Kind::Int64 | Kind::Timestamp);
            if is_ordered {
                properties = properties.set_column_statistics_enabled(name.as_str().into(), EnabledStatistics::Chunk);
            }
            if is_ordered || REPEATING.iter().any(|part| name.contains(part)) {
                properties = properties.set_column_dictionary_enabled(name.as_str().into(), true);
            }
        }
        let writer = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())?;
        let columns = columns.iter().map(|column| Gathered { is_list: column.is_list, ..Gathered::default() });
        Ok(Self { writer: Arc::new(writer.into()), columns: columns.collect(), repetition: None, size: 0 })
    }
}

fn write_row_group(file: &mut SerializedFileWriter<Vec<u8>>, columns: Vec<Gathered>) -> ParquetResult<()> {
    let mut group = file.next_row_group()?;
    for column in columns {
        let mut writer = group.next_column()?.expect("the schema has each column");
        column.write_to(writer.untyped())?;
        writer.close()?;
    }
    group.close().map(drop)
}

fn field(column: &Column) -> ParquetResult<Type> {
    let name = if column.is_list { "element" } else { &column.name };
    let of = |physical| Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    let scalar = match column.kind {
        Kind::Boolean => of(Physical::BOOLEAN),
        Kind::Int32 => of(Physical::INT32),
        Kind::Int64 => of(Physical::INT64),
        Kind::Double => of(Physical::DOUBLE),
        Kind::Decimal { precision, scale } => of(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(16)
            .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into())))
            .with_precision(precision.into())
            .with_scale(scale.into()),
        Kind::Timestamp => of(Physical::INT64).with_logical_type(Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Kind::Binary => of(Physical::BYTE_ARRAY),
        Kind::String | Kind::Json => of(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)),
    };
    if !column.is_list {
        return scalar.build();
    }
    let around = |name, repetition, inner: Type| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![inner.into()])
    };
    let elements = around("list", Repetition::REPEATED, scalar.build()?).build()?;
    around(&column.name, Repetition::OPTIONAL, elements).with_logical_type(Some(LogicalType::List)).build()
}

impl Gathered {
    /// With room for about as many values.
    fn successor(&self) -> Self {
        fn like<T>(old: &[T]) -> Vec<T> {
            Vec::with_capacity(old.len() + old.len() / 8)
        }
        let Self { is_list, definitions, repetitions, words, bytes } = self;
        Self {
            is_list: *is_list,
            definitions: like(definitions),
            repetitions: like(repetitions),
            words: like(words),
            bytes: like(bytes),
        }
    }

    fn write_to(mut self, writer: &mut ColumnWriter<'_>) -> ParquetResult<()> {
        let (bytes, mut start) = (Bytes::from(take(&mut self.bytes)), 0);
        let mut slice = |end: i64| ByteArray::from(bytes.slice(replace(&mut start, end as usize)..end as usize));
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => self.write(writer, |word| word != 0),
            ColumnWriter::Int32ColumnWriter(writer) => self.write(writer, |word| word as i32),
            ColumnWriter::Int64ColumnWriter(writer) => self.write(writer, |word| word),
            ColumnWriter::DoubleColumnWriter(writer) => self.write(writer, |word| f64::from_bits(word.cast_unsigned())),
            ColumnWriter::ByteArrayColumnWriter(writer) => self.write(writer, slice),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => self.write(writer, |end| slice(end).into()),
            _ => unreachable!("no kind has another physical type"),
        }
    }

    fn write<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        convert: impl FnMut(i64) -> T::T,
    ) -> ParquetResult<()> {
        let mut values = self.words.iter().copied().map(convert);
        if self.is_list {
            // A batch may not end within a list, and lists are few.
            let values: Vec<_> = values.collect();
            return writer.write_batch(&values, Some(&self.definitions), Some(&self.repetitions)).map(drop);
        }
        let mut batch = Vec::with_capacity(BATCH);
        for definitions in self.definitions.chunks(BATCH) {
            batch.clear();
            batch.extend(values.by_ref().take(definitions.iter().filter(|&&level| level == PRESENT).count()));
            writer.write_batch(&batch, Some(definitions), None)?;
        }
        Ok(())
    }
}

impl Sink for Parquet {
    fn value(&mut self, column: usize, value: Value<'_>) {
        let column = &mut self.columns[column];
        let mut append = |bytes: &[u8]| {
            self.size += bytes.len();
            column.bytes.extend_from_slice(bytes);
            column.bytes.len().cast_signed() as i64
        };
        let word = match value {
            Value::Null => None,
            Value::Boolean(truth) => Some(truth.into()),
            Value::Integer(number) | Value::Timestamp(number) => Some(number),
            Value::Double(number) => Some(number.to_bits().cast_signed()),
            Value::Decimal { unscaled, .. } => Some(append(&unscaled.to_be_bytes())),
            Value::Bytes(bytes) => Some(append(bytes)),
        };
        column.words.extend(word);
        column.definitions.push(match (self.repetition, word) {
            (None, None) => NULL,
            (None, Some(_)) => PRESENT,
            (Some(_), None) => NULL_ELEMENT,
            (Some(_), Some(_)) => ELEMENT,
        });
        if column.is_list {
            column.repetitions.push(self.repetition.as_mut().map_or(0, |level| replace(level, 1)));
        }
        self.size += size_of::<i16>() + word.map_or(0, |word| size_of_val(&word));
    }

    fn begin_list(&mut self, _column: usize) {
        self.repetition = Some(0);
    }

    fn end_list(&mut self, column: usize) {
        let is_empty = self.repetition.take() == Some(0);
        if is_empty {
            self.columns[column].definitions.push(PRESENT);
            self.columns[column].repetitions.push(0);
        }
    }

    fn end_row(&mut self) {}
}

impl Encoder for Parquet {
    fn is_full(&self) -> bool {
        self.size >= ROW_GROUP
    }

    fn take_batch(&mut self, is_last: bool) -> Batch {
        let next = self.columns.iter().filter(|_| !is_last).map(Gathered::successor).collect();
        let (columns, size, writer) =
            (replace(&mut self.columns, next), take(&mut self.size), Arc::clone(&self.writer));
        Box::new(move || {
            let mut writer = writer.lock();
            if size > 0 {
                writer.inner_mut().reserve(size);
                write_row_group(&mut writer, columns)?;
            }
            if is_last {
                writer.finish()?;
            }
            // The writer counts its own offsets, so what it has written can be taken from under it.
            Ok(take(writer.inner_mut()))
        })
    }
}
