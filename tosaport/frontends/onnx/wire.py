"""Takes a serialized model apart before it is parsed.

Parsing it whole would copy every weight, and hold all the nodes at once in the parser's roomy form.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from tosaport.errors import ModelError
from tosaport.frontends.onnx.messages import pb

SMALLEST_VIEW = 4096
"""Messages of fewer bytes are left to the parser."""

VARINTS = "varints"
"""A key of our own, for external data that needs `decoded_varints`."""

_Message = TypeVar("_Message", pb.ModelProto, pb.GraphProto, pb.TensorProto)
_FIELDS_IN_A_PIECE = 1024
_MAX_DEPTH = 100  # protobuf's own limit
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_WAYS_TO_TENSORS = {
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_Tensor = pb.TensorProto
_RAW_FIELDS = (
    _Tensor.RAW_DATA_FIELD_NUMBER,
    _Tensor.FLOAT_DATA_FIELD_NUMBER,
    _Tensor.DOUBLE_DATA_FIELD_NUMBER,
)
_VARINT_FIELDS = (_Tensor.INT32_DATA_FIELD_NUMBER, _Tensor.INT64_DATA_FIELD_NUMBER)
_SIX_BIT_FLOATS = (27, 28)  # the only types that the varint fields do not pack as the raw one does
_VARINTS_AT_ONCE = 1 << 20


def split_model(data: memoryview) -> tuple[bytes, Iterator[bytes]]:
    """The model without its graph, and the graph as pieces that protobuf's merging would join.

    In these, each large tensor is external data that has no location: a span of `data` itself.
    """
    rest, graphs = [], []
    for number, first, content, last in _fields(data, 0, len(data)):
        if number == pb.ModelProto.GRAPH_FIELD_NUMBER:
            graphs.append(_stripped_fields(data, content, last, "graph", 1))
        else:
            rest.append(data[first:last])
    fields = chain.from_iterable(graphs)
    return b"".join(rest), iter(lambda: b"".join(islice(fields, _FIELDS_IN_A_PIECE)), b"")


def _stripped_fields(
    data: memoryview, start: int, end: int, message: str, depth: int
) -> Iterator[bytes | memoryview]:
    for number, first, content, last in _fields(data, start, end):
        inner = _WAYS_TO_TENSORS[message].get(number)
        if not inner or last - content < SMALLEST_VIEW or depth >= _MAX_DEPTH:
            yield data[first:last]
            continue
        if inner == "tensor":
            body = _stripped_tensor(data, content, last)
        else:
            body = b"".join(_stripped_fields(data, content, last, inner, depth + 1))
        yield _encoded(number << 3 | _DELIMITED) + _encoded(len(body)) + body


def _stripped_tensor(data: memoryview, start: int, end: int) -> bytes:
    found = [field for field in _fields(data, start, end) if field[0] in (*_RAW_FIELDS, *_VARINT_FIELDS)]
    number, first, content, last = found[0] if len(found) == 1 else (0, 0, 0, 0)
    if last - content < SMALLEST_VIEW // 2:
        return bytes(data[start:end])
    tensor = parsed(pb.TensorProto, b"".join([data[start:first], data[last:end]]))
    if number in _VARINT_FIELDS and tensor.data_type in _SIX_BIT_FLOATS:
        return bytes(data[start:end])
    tensor.data_location = pb.TensorProto.EXTERNAL
    del tensor.external_data[:]  # some tools leave it from when the tensor was external
    for key, value in {"location": "", "offset": content, "length": last - content}.items():
        tensor.external_data.add(key=key, value=str(value))
    if number in _VARINT_FIELDS:
        tensor.external_data.add(key=VARINTS)
    return bytes(tensor.SerializeToString())


def decoded_varints(data: memoryview, width: int) -> memoryview:
    """The low `width` bytes of each. They are parsed in parts, since the parser's form is far larger."""
    raw = bytearray()
    while data:
        end = len(data)
        if end > _VARINTS_AT_ONCE:
            _, end = _varint(data, _VARINTS_AT_ONCE, end)
        key = _encoded(_Tensor.INT64_DATA_FIELD_NUMBER << 3 | _DELIMITED)
        numbers = parsed(pb.TensorProto, key + _encoded(end) + data[:end]).int64_data
        raw += np.array(numbers, np.int64).astype(f"<u{width}").tobytes()
        data = data[end:]
    return memoryview(raw).toreadonly()


def parsed(kind: type[_Message], data: bytes) -> _Message:
    try:
        message: _Message = kind.FromString(data)
    except DecodeError as error:
        raise ModelError(
            f"the file is not a valid ONNX model ({error}); download or export it again"
        ) from None
    return message


def _fields(data: memoryview, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its content starts and where it ends."""
    while position < end:
        first = position
        key, content = _varint(data, position, end)
        if key & 7 == _DELIMITED:
            length, content = _varint(data, content, end)
            position = content + length
        elif key & 7 == _VARINT:
            _, position = _varint(data, content, end)
        elif key & 7 in _FIXED_SIZES:
            position = content + _FIXED_SIZES[key & 7]
        else:
            raise ModelError(f"the file is not a valid ONNX model: it is damaged at byte {first}")
        if position > end:
            raise _cut_short(first)
        yield key >> 3, first, content, position


def _varint(data: memoryview, start: int, end: int) -> tuple[int, int]:
    if start < end and data[start] < 0x80:
        return data[start], start + 1
    number = 0
    for position in range(start, min(start + 10, end)):
        number |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return number, position + 1
    raise _cut_short(start)


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _cut_short(position: int) -> ModelError:
    return ModelError(
        f"the ONNX model is truncated or damaged: the field at byte {position} runs past its end; "
        "download or export it again"
    )
