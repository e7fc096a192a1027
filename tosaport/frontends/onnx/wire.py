"""Takes a serialized model apart before it is parsed.

Parsing it whole would copy every weight, and hold all the nodes at once in the parser's roomy form.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from tosaport.errors import ModelError
from tosaport.frontends.onnx.messages import pb

SMALLEST_VIEW = 4096
"""Messages of fewer bytes are left to the parser."""

_FIELDS_IN_A_PIECE = 1024
_MAX_DEPTH = 100  # protobuf's own limit
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_WAYS_TO_TENSORS = {
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_RAW_FIELDS = (pb.TensorProto.RAW_DATA_FIELD_NUMBER, pb.TensorProto.FLOAT_DATA_FIELD_NUMBER)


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
    spans = [span for number, *span in _fields(data, start, end) if number in _RAW_FIELDS]
    if len(spans) != 1 or spans[0][2] - spans[0][1] < SMALLEST_VIEW // 2:
        return bytes(data[start:end])
    first, content, last = spans[0]
    # The empty location overrides one that is left from when the tensor was external.
    entries = {"location": "", "offset": content, "length": last - content}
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
