"""Takes the weights out of a serialized model, since parsing it whole would copy every one of them."""

from __future__ import annotations

from collections.abc import Iterator

from tosaport.errors import ModelError
from tosaport.frontends.onnx.messages import pb

SMALLEST_VIEW = 4096
"""Messages of fewer bytes are left to the parser."""

_MAX_DEPTH = 100  # protobuf's own limit
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_WAYS_TO_TENSORS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_RAW_FIELDS = (pb.TensorProto.RAW_DATA_FIELD_NUMBER, pb.TensorProto.FLOAT_DATA_FIELD_NUMBER)


def without_weights(data: memoryview) -> bytes:
    """The model, with each large tensor as external data that has no location: a span of `data` itself."""
    return _stripped(data, 0, len(data), "model", 0)


def _stripped(data: memoryview, start: int, end: int, message: str, depth: int) -> bytes:
    if message == "tensor":
        return _stripped_tensor(data, start, end)
    parts: list[bytes | memoryview] = []
    copied = start
    for number, first, content, last in _fields(data, start, end):
        inner = _WAYS_TO_TENSORS[message].get(number)
        if inner and last - content >= SMALLEST_VIEW and depth < _MAX_DEPTH:
            body = _stripped(data, content, last, inner, depth + 1)
            parts += [data[copied:first], _encoded(number << 3 | _DELIMITED), _encoded(len(body)), body]
            copied = last
    return b"".join([*parts, data[copied:end]])


def _stripped_tensor(data: memoryview, start: int, end: int) -> bytes:
    spans = [span for number, *span in _fields(data, start, end) if number in _RAW_FIELDS]
    if len(spans) != 1 or spans[0][2] - spans[0][1] < SMALLEST_VIEW // 2:
        return bytes(data[start:end])
    first, content, last = spans[0]
    entries = {"offset": content, "length": last - content}
    reference = pb.TensorProto(
        data_location=pb.TensorProto.EXTERNAL,
        external_data=[
            pb.StringStringEntryProto(key=key, value=str(value)) for key, value in entries.items()
        ],
    )
    return b"".join([data[start:first], data[last:end], reference.SerializeToString()])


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
