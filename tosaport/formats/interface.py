"""A program's interface for people and for firmware, which cannot get it from Vela's output."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tosaport.errors import ModelError, printable
from tosaport.ir import UNKNOWN, Interface, Port

INTERFACE_VERSION = 1
_NARROWED = {"int64": "int32", "uint64": "int32", "float64": "float32"}


def stored_dtype(port: Port) -> str:
    """What the saved graph's buffer for `port` holds."""
    return _NARROWED.get(port.dtype.name, port.dtype.name)


def describe_interface(interface: Interface) -> str:
    rows = [
        (role, printable(port.name), _shape_text(port), _type_text(port))
        for role, ports in (("input", interface.inputs), ("output", interface.outputs))
        for port in ports
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shape_text(port: Port) -> str:
    return "x".join("?" if dim == UNKNOWN else str(dim) for dim in port.shape) or "scalar"


def _type_text(port: Port) -> str:
    text = port.dtype.name
    if stored_dtype(port) != text:
        text += f", narrowed to {stored_dtype(port)} in the graph"
    quantization = port.quantization
    if quantization is None:
        return text
    if quantization.axis is not None:
        return f"{text}, {len(quantization.scales)} scales along axis {quantization.axis}"
    return f"{text}, scale {np.float32(quantization.scale)!s}, zero point {quantization.zero_point}"


def interface_text(interface: Interface, path: Path) -> str:
    """The content of the interface file `path`, whose extension picks JSON or C."""
    if path.suffix.lower() == ".h":
        return "\n".join(_header_lines(interface, path.stem)) + "\n"
    if path.suffix.lower() != ".json":
        raise ModelError(f"{path}: an interface file is .json or .h")
    sides = {"inputs": interface.inputs, "outputs": interface.outputs}
    entries = {side: [_json_entry(port) for port in ports] for side, ports in sides.items()}
    return json.dumps({"version": INTERFACE_VERSION, **entries}, indent=2) + "\n"


def _json_entry(port: Port) -> dict[str, object]:
    entry: dict[str, object] = {"name": port.name, "shape": port.shape, "dtype": stored_dtype(port)}
    entry |= {"source_dtype": port.dtype.name, "scale": None, "zero_point": None}
    if port.quantization is None:
        return entry
    if port.quantization.axis is None:
        return entry | {"scale": port.quantization.scale, "zero_point": port.quantization.zero_point}
    return entry | port.quantization.to_json()


def _header_lines(interface: Interface, stem: str) -> Iterator[str]:
    prefix = re.sub(r"^(?![A-Z])", "MODEL_", re.sub(r"[^A-Z0-9]+", "_", stem.upper()))
    yield "/* Written by tosaport. real value = SCALE * (stored value - ZERO_POINT) */"
    yield f"#ifndef {prefix}_INTERFACE_H\n#define {prefix}_INTERFACE_H\n"
    yield f"#define {prefix}_INTERFACE_VERSION {INTERFACE_VERSION}"
    for role, ports in (("INPUT", interface.inputs), ("OUTPUT", interface.outputs)):
        yield f"\n#define {prefix}_{role}_COUNT {len(ports)}"
        for index, port in enumerate(ports):
            yield ""
            yield from (f"#define {prefix}_{role}{index}_{key} {value}" for key, value in _macros(port))
    yield "\n#endif"


def _macros(port: Port) -> Iterator[tuple[str, object]]:
    yield "NAME", _c_string(port.name)
    yield "TYPE", _c_string(stored_dtype(port))
    yield "RANK", len(port.shape)
    yield "SHAPE", _c_list(port.shape or (1,))
    if UNKNOWN not in port.shape:
        yield "ELEMENTS", math.prod(port.shape)
    quantization = port.quantization
    if quantization is None:
        return
    scales = [f"{np.format_float_scientific(np.float32(scale), trim='0')}f" for scale in quantization.scales]
    if quantization.axis is None:
        yield "SCALE", scales[0]
        yield "ZERO_POINT", f"({quantization.zero_point})"
    else:
        yield "QUANTIZED_AXIS", quantization.axis
        yield "SCALES", _c_list(scales)
        yield "ZERO_POINTS", _c_list(quantization.zero_points)


def _c_list(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _c_string(text: str) -> str:
    """Octal escapes have a fixed length, so unlike hex ones they cannot swallow what follows."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
