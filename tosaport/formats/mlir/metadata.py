"""What our files hold beyond the program: the interface as attributes, and origins as locations."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tosaport.errors import ModelError
from tosaport.formats.mlir import literals
from tosaport.formats.mlir.syntax import Location, Number
from tosaport.ir import (
    F64,
    I64,
    Graph,
    Interface,
    Port,
    Quantization,
    SourceNode,
    SourceTensor,
    Value,
    numpy_dtype,
)
from tosaport.ir.annotations import annotate, annotation_of, check_interface, reading_metadata

FORMAT_VERSION = 1
_RECORD_START = '{"tosaport":'
_NAME_ATTRIBUTES = ("tosaport.name", "iree.abi.name", "ml_program.identifier", "onnx.name")


def module_attributes(stage: str) -> str:
    version = ("tosaport.version", literals.typed_number(FORMAT_VERSION, I64))
    return literals.dictionary([version, ("tosaport.stage", literals.string(stage))])


def port_attributes(interface: Interface, graph: Graph) -> Iterator[tuple[str, str]]:
    sides = {"arg_attrs": (interface.inputs, graph.inputs), "res_attrs": (interface.outputs, graph.outputs)}
    for name, (ports, values) in sides.items():
        if ports:
            yield name, "[" + ", ".join(map(literals.dictionary, map(_port_entries, ports, values))) + "]"


def _port_entries(port: Port, holder: Value) -> Iterator[tuple[str, str]]:
    yield "tosaport.name", literals.string(port.name)
    yield "tosaport.dtype", literals.string(port.dtype.name)
    if port.shape != holder.shape:
        yield "tosaport.shape", literals.array(I64, port.shape)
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


def location_of(origin: SourceNode | None, results: Sequence[Value]) -> str:
    """The source node's name, which MLIR shows in its messages, fused with a JSON record of the rest."""
    record: dict[str, Any] = {"node_type": origin.op_type} if origin and origin.op_type else {}
    annotations = [annotation_of(value) for value in results]
    if any(annotations):
        record |= {"types": [str(value.type) for value in results], "results": annotations}
    name = "" if origin is None else literals.string(origin.name)
    return f"fused<{_json_string({'tosaport': record})}>[{name or 'unknown'}]" if record else name


_encode_json = json.JSONEncoder(separators=(",", ":")).encode


def _json_string(data: Any) -> str:
    return literals.string(_encode_json(data))


def saved_stage(module_attrs: Mapping[str, Any]) -> str | None:
    """None for a file that another tool wrote."""
    version = module_attrs.get("tosaport.version")
    if version is None:
        return None
    if not isinstance(version, Number) or version.value != FORMAT_VERSION:
        found = version.value if isinstance(version, Number) else "that is not a number"
        raise ModelError(
            f"the file has format version {found}, not {FORMAT_VERSION}; upgrade tosaport to read it"
        )
    return "linalg" if module_attrs.get("tosaport.stage") == "linalg" else "tosa"


def interface_of(function_attrs: Mapping[str, Any], graph: Graph) -> Interface:
    plain = Interface.of(graph)
    with reading_metadata("the function's interface"):
        entry = function_attrs.get("tf.entry_function", {})
        interface = Interface(
            _ports(plain.inputs, function_attrs.get("arg_attrs"), entry.get("inputs", "")),
            _ports(plain.outputs, function_attrs.get("res_attrs"), entry.get("outputs", "")),
        )
    check_interface(interface, graph.inputs, graph.outputs)
    return interface


def _ports(
    plain: tuple[Port, ...], attrs: Sequence[Mapping[str, Any]] | None, joined: str
) -> tuple[Port, ...]:
    names = joined.split(",") if joined else []
    if len(names) == len(plain):
        ports = [replace(port, name=name) for port, name in zip(plain, names, strict=True)]
    else:
        ports = list(plain)
    if attrs is not None:
        ports = [_port(port, entries) for port, entries in zip(ports, attrs, strict=True)]
    taken: set[str] = set()
    for index, port in enumerate(ports):
        if port.name in taken:  # as when a model gives one tensor twice
            ports[index] = replace(port, name=f"{port.name}#{index}")
        taken.add(port.name)
    return tuple(ports)


def _port(plain: Port, entries: Mapping[str, Any]) -> Port:
    name = next((entries[key] for key in _NAME_ATTRIBUTES if isinstance(entries.get(key), str)), plain.name)
    if "tosaport.dtype" not in entries:
        return replace(plain, name=name)
    dtype, quantization, source = numpy_dtype(entries["tosaport.dtype"].lower()), None, None
    if "tosaport.scale" in entries:
        axis = int(entries["tosaport.axis"].value) if "tosaport.axis" in entries else None
        scales, zero_points = (
            list(map(float, entries[f"tosaport.{key}"])) for key in ("scale", "zero_point")
        )
        quantization = Quantization.of(scales, zero_points, axis)
    if "tosaport.source" in entries:
        source = SourceTensor.from_json(json.loads(entries["tosaport.source"]))
    return Port(
        name, tuple(map(int, entries.get("tosaport.shape", plain.shape))), dtype, quantization, source
    )


@lru_cache(maxsize=16)
def _record(text: str | None) -> Mapping[str, Any]:
    if text is None or not text.startswith(_RECORD_START):
        return {}
    with reading_metadata("a location"):
        return dict(json.loads(text)["tosaport"])


def origin_of(location: Location | None) -> SourceNode | None:
    if location is None or location.name is None:
        return None
    return SourceNode.of(location.name, _record(location.record).get("node_type", ""))


class Holders:
    """Gives the values of one block their origins and quantization.

    A pass hands an op's location to everything that it builds in the op's place. Of those, only the last
    that has the recorded type still holds the source tensor.
    """

    def __init__(self) -> None:
        self._latest: dict[Location, Sequence[Value]] = {}

    def annotate(self, values: Sequence[Value], location: Location | None) -> None:
        record = _record(location.record) if location else {}
        if location is None or not record.get("types") or record["types"] != [str(v.type) for v in values]:
            return
        for earlier in self._latest.get(location, ()):
            earlier.origins = ()
        self._latest[location] = values
        with reading_metadata("a location"):
            for value, annotation in zip(values, record["results"], strict=True):
                annotate(value, annotation)
