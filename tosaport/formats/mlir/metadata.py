"""What our files hold beyond the program: the interface as attributes, and origins as locations."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tosaport.formats.mlir import literals
from tosaport.ir import F64, I64, Interface, Port, SourceNode, Value
from tosaport.ir.annotations import annotation_of

FORMAT_VERSION = 1


def module_attributes(stage: str) -> str:
    version = ("tosaport.version", literals.typed_number(FORMAT_VERSION, I64))
    return literals.dictionary([version, ("tosaport.stage", literals.string(stage))])


def port_attributes(interface: Interface) -> Iterator[tuple[str, str]]:
    for name, ports in (("arg_attrs", interface.inputs), ("res_attrs", interface.outputs)):
        if ports:
            yield name, "[" + ", ".join(literals.dictionary(_port_entries(port)) for port in ports) + "]"


def _port_entries(port: Port) -> Iterator[tuple[str, str]]:
    yield "tosaport.name", literals.string(port.name)
    yield "tosaport.dtype", literals.string(port.dtype.name)
    if port.quantization is not None:
        yield "tosaport.scale", literals.array(F64, port.quantization.scales)
        yield "tosaport.zero_point", literals.array(I64, port.quantization.zero_points)
        if port.quantization.axis is not None:
            yield "tosaport.axis", literals.typed_number(port.quantization.axis, I64)
    if port.source is not None:
        yield "tosaport.source", _json_string(port.source.to_json())


def entry_function(interface: Interface) -> str:
    """The names again, in the form that Arm's tools read. It has no way to hold a comma or a blank name."""
    sides = {"inputs": interface.inputs, "outputs": interface.outputs}
    if not all(
        ports and all(port.name and "," not in port.name for port in ports) for ports in sides.values()
    ):
        return ""
    names = ((side, literals.string(",".join(port.name for port in ports))) for side, ports in sides.items())
    return f"{{tf.entry_function = {literals.dictionary(names)}}} "


def location_of(op_name: str, origin: SourceNode | None, results: Sequence[Value]) -> str:
    """The source node's name, which MLIR shows in its messages, fused with a JSON record of the rest.

    The record names the op, since a pass hands an op's location to whatever it builds in its place.
    """
    record: dict[str, Any] = {}
    if origin is not None:
        record["node_type"] = origin.op_type
    annotations = [annotation_of(value) for value in results]
    if any(annotations):
        record |= {"op": op_name, "results": annotations}
    if not record:
        return ""
    return f"fused<{_json_string(record)}>[{'unknown' if origin is None else literals.string(origin.name)}]"


_encode_json = json.JSONEncoder(separators=(",", ":")).encode


def _json_string(data: Any) -> str:
    return literals.string(_encode_json(data))
