"""Finds the files that hold an ONNX model's external data, without reading its weights."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError, Message

from tosaport.errors import ModelError
from tosaport.formats.files import map_file
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.weights import is_beside_model
from tosaport.frontends.onnx.wire import split_model


def external_data_files(model: Path) -> list[Path]:
    """Includes any that are missing, but none that the importer would refuse as outside the folder."""
    data = map_file(model)
    try:
        header, pieces = split_model(data)
        parts = [pb.ModelProto.FromString(header), *map(pb.GraphProto.FromString, pieces)]
    except (ModelError, DecodeError):
        return []  # whoever loads it says what is wrong
    locations = {Path(location) for part in parts for location in _locations(part)}
    relative = (path for path in sorted(locations) if not path.is_absolute() and ".." not in path.parts)
    return [model.parent / path for path in relative if is_beside_model(model.parent / path, model)]


def _locations(message: Message) -> Iterator[str]:
    if isinstance(message, pb.TensorProto):
        entries = message.external_data if message.data_location == pb.TensorProto.EXTERNAL else ()
        names = (entry.value for entry in entries if entry.key == "location")
        yield from (name for name in names if isinstance(name, str) and re.fullmatch(r"[^\0]+", name))
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _locations(inner)
