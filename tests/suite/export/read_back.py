"""Holds what DuckDB reads from an export to the rows that PostgreSQL gave on stdin. Prints each table's count."""

import json
import sys
from datetime import datetime, timezone
from decimal import Decimal

import duckdb

FROM_BIGQUERY = {
    "BOOL": "BOOLEAN", "INT64": "BIGINT", "FLOAT64": "DOUBLE", "NUMERIC": "DECIMAL(38,9)", "BIGNUMERIC": "DECIMAL(38,0)",
    "TIMESTAMP": "TIMESTAMPTZ", "STRING": "VARCHAR", "JSON": "JSON",
}


def plain(value, sql_type, is_ours):
    """One spelling for a value from either side."""
    if value is None:
        return None
    if sql_type.endswith("[]"):
        return [plain(item, sql_type[:-2], is_ours) for item in value]
    if sql_type == "bytea":
        return value if isinstance(value, bytes) else bytes.fromhex(value[2:])
    if sql_type.startswith("numeric"):
        assert not isinstance(value, float)
        return Decimal(value)
    if sql_type == "double precision":
        return float(value)
    if sql_type == "jsonb" and is_ours:
        return json.loads(value, parse_float=Decimal)
    if sql_type.startswith("timestamp"):
        return value.replace(tzinfo=timezone.utc) if is_ours else datetime.fromisoformat(value)
    return value


given = json.load(sys.stdin)
folder, extension, counts = given["folder"], given["format"], {}
database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.execute("SET TimeZone = 'UTC'")
for table, stored in given["tables"].items():
    with open(f"{folder}/_bigquery/{table}.schema.json") as file:
        fields = json.load(file)
    files = f"{folder}/{table}/*/*"
    if extension == "parquet":
        relation = database.read_parquet(files, hive_partitioning=True)
    else:
        columns = {f["name"]: FROM_BIGQUERY[f["type"]] + ("[]" if f["mode"] == "REPEATED" else "") for f in fields}
        relation = database.read_json(files, columns=columns, format="newline_delimited", hive_partitioning=True)
    assert relation.columns == [field["name"] for field in fields] + ["dt"], relation.columns
    selection = [f'"{field["name"]}"' + ("::TIMESTAMP" if field["type"] == "TIMESTAMP" else "") for field in fields]
    types = stored["types"] + ["text"]

    def spell(rows, is_ours):
        return [[plain(value, sql_type, is_ours) for value, sql_type in zip(row, types, strict=True)] for row in rows]

    ours = spell(relation.select(", ".join(selection + ["dt::VARCHAR"])).fetchall(), True)
    theirs = spell((json.loads(row, parse_float=Decimal).values() for row in stored["rows"]), False)
    for our_row, their_row in zip(ours, theirs, strict=True):
        assert our_row == their_row, (table, our_row, their_row)
    counts[table] = len(ours)
print(json.dumps(counts))
