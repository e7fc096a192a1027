"""What TOSA itself cannot say, kept as JSON in each operator's location text.

An operator's record has its source node, and the origins and quantization of its results. The first
record of a block adds those of the block's inputs, and in the main block the interface. An operator
marked `added` is there for other tools alone, and is dropped on reading.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from tosaport.errors import ModelError
from tosaport.ir import SourceNode, Value
from tosaport.ir.annotations import annotation_of

Record: TypeAlias = dict[str, Any]

VERSION = 1
_START = '{"tosaport":'
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def describe_op(origin: SourceNode | None, results: Iterable[Value]) -> Record:
    records = [annotation_of(value) for value in results]
    node = {"node": [origin.name, origin.op_type]} if origin else {}
    return node | ({"results": records} if any(records) else {})


def origin_of(record: Record) -> SourceNode | None:
    return SourceNode.of(*record["node"]) if "node" in record else None


def to_text(record: Record) -> str:
    return _encode({"tosaport": VERSION, **record})


def from_text(text: str) -> Record:
    """Another tool's text, such as an MLIR location, names the op in messages."""
    if not text.startswith(_START):
        if text in ("", "loc(unknown)"):
            return {}
        named = re.fullmatch(r'loc\("([^"\\]*)"(\(.*\))?\)', text)
        return {"node": [named[1] if named else text]}
    record: Record = json.loads(text)
    if record["tosaport"] != VERSION:
        raise ModelError(f"the file has tosaport's notes in version {record['tosaport']}; upgrade tosaport")
    return record
