//! A table's schema and external-table definition, for BigQuery.

use serde::Serialize;

use super::{
    Format,
    shape::{Column, Kind},
    source::Table,
};

#[derive(Serialize)]
struct Field<'a> {
    name: &'a str,
    r#type: &'static str,
    mode: &'static str,
}

/// As `bq load` and `bq mkdef` take it. The partition key is not in the files, and so not among these.
pub(super) fn schema(table: &Table, format: Format) -> String {
    let fields = table.columns.iter().map(|column| Field {
        name: &column.name,
        r#type: type_name(column, format),
        mode: if column.is_list { "REPEATED" } else { "NULLABLE" },
    });
    serde_json::to_string_pretty(&fields.collect::<Vec<_>>()).expect("fields have only text keys") + "\n"
}

/// `url` is that of the table's folder.
pub(super) fn ddl(table: &Table, format: Format, dataset: &str, url: &str) -> String {
    let declare = |column: &Column| {
        let (name, element) = (quoted(&column.name, '`'), type_name(column, format));
        if column.is_list { format!("  {name} ARRAY<{element}>") } else { format!("  {name} {element}") }
    };
    let options = match format {
        Format::Parquet => {
            "format = 'PARQUET',\n  enable_list_inference = true,\n  decimal_target_types = ['NUMERIC', 'BIGNUMERIC']"
        }
        Format::Jsonl => "format = 'NEWLINE_DELIMITED_JSON'",
    };
    let note = match url.starts_with("gs://") {
        true => "",
        false => "-- BigQuery reads from Cloud Storage: copy the folder there, and change the two addresses below.\n",
    };
    format!(
        "{note}CREATE OR REPLACE EXTERNAL TABLE {}.{} (\n{}\n)\nWITH PARTITION COLUMNS (dt DATE)\n\
         OPTIONS (\n  {options},\n  uris = [{}],\n  hive_partition_uri_prefix = {}\n);\n",
        quoted(dataset, '`'),
        quoted(&table.name, '`'),
        table.columns.iter().map(declare).collect::<Vec<_>>().join(",\n"),
        quoted(&format!("{url}/*.{}", format.name()), '\''),
        quoted(url, '\''),
    )
}

fn type_name(column: &Column, format: Format) -> &'static str {
    match (column.kind, format) {
        (Kind::Boolean, _) => "BOOL",
        (Kind::Int32 | Kind::Int64, _) => "INT64",
        (Kind::Double, _) => "FLOAT64",
        (Kind::Decimal { precision, scale }, _) if scale <= 9 && precision - scale <= 29 => "NUMERIC",
        (Kind::Decimal { .. }, _) => "BIGNUMERIC",
        (Kind::Timestamp, _) => "TIMESTAMP",
        (Kind::Binary, Format::Parquet) => "BYTES",
        (Kind::Json, Format::Jsonl) => "JSON",
        (Kind::String | Kind::Binary | Kind::Json, _) => "STRING",
    }
}

/// GoogleSQL escapes identifiers and strings alike.
fn quoted(text: &str, quote: char) -> String {
    let escape = |c: char| match c {
        _ if c == quote || c == '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_or_address_can_end_its_quotes() {
        assert_eq!(super::quoted("a`b\\'\n", '`'), r"`a\`b\\'\u000a`");
        assert_eq!(super::quoted("gs://it's", '\''), r"'gs://it\'s'");
    }
}
