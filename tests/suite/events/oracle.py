"""Decodes the logs on stdin with eth-abi, and holds each table to that. Prints how many rows each table has."""

import json
import sys
from typing import Any

from eth_abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils import collapse_if_tuple, event_abi_to_log_topic

Json = Any


def events_of(path: str) -> list[Json]:
    with open(path) as file:
        saved = json.load(file)
    if isinstance(saved, dict):
        saved = saved["abi"] if "abi" in saved else json.loads(saved["result"][0]["ABI"])
    return [item for item in saved if item["type"] == "event"]


def stored_form(parameter: Json, value: Any, in_json: bool = False) -> Json:
    """What row_to_json should show."""
    kind = parameter["type"]
    if kind.endswith("]"):
        element = {**parameter, "type": kind[: kind.rindex("[")]}
        return [stored_form(element, item, in_json or element["type"].endswith("]")) for item in value]
    if kind == "tuple":
        return {member["name"]: stored_form(member, item, True) for member, item in zip(parameter["components"], value)}
    if kind == "address" or kind.startswith("bytes"):
        return ("0x" if in_json else "\\x") + (value[2:].lower() if kind == "address" else value.hex())
    return str(value) if in_json and "int" in kind else value


def row(event: Json, topics: list[bytes], data: bytes) -> list[Json]:
    body = iter(decode([collapse_if_tuple(it) for it in event["inputs"] if not it["indexed"]], data))
    words = iter(topics[1:])
    return [stored_form(it, decode([it["type"]], next(words))[0] if it["indexed"] else next(body)) for it in event["inputs"]]


given = json.load(sys.stdin)
logs = [json.loads(text) for text in given["logs"]]
tables = {name.replace("_", ""): name for name in given["tables"]}
agreed = {}
for contract, path in given["abis"]:
    for event in events_of(path):
        topic, expected = "\\x" + event_abi_to_log_topic(event).hex(), []
        for log in (log for log in logs if log["topic0"] == topic):
            topics = [bytes.fromhex(log[f"topic{n}"][2:]) for n in range(4) if log[f"topic{n}"]]
            if len(topics) == 1 + sum(it["indexed"] for it in event["inputs"]):
                place = [log[key] for key in ("block_number", "block_timestamp", "log_index", "transaction_hash", "address")]
                try:
                    expected.append(place + row(event, topics, bytes.fromhex(log["data"][2:])))
                except DecodingError:
                    continue
        table = tables.pop((contract + event["name"]).replace("_", "").lower())
        assert [list(json.loads(text).values()) for text in given["tables"][table]] == expected, table
        agreed[table] = len(expected)
assert not tables, tables
print(json.dumps(agreed))
