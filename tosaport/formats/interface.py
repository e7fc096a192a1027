"""A program's interface for people and for firmware, which cannot get it from Vela's output."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tosaport.errors import printable
from tosaport.ir import UNKNOWN, Interface, Port, TensorType

INTERFACE_VERSION = 1


class _Program(Protocol):
    interface: Interface
    input_types: list[TensorType]
    output_types: list[TensorType]


def _sides(program: _Program) -> dict[str, list[tuple[Port, np.dtype[Any]]]]:
    """Each port, with what the saved graph's buffer for it holds."""
    sides = {
        "input": zip(program.interface.inputs, program.input_types, strict=True),
        "output": zip(program.interface.outputs, program.output_types, strict=True),
    }
    return {side: [(port, _stored(port, held)) for port, held in ports] for side, ports in sides.items()}


def _stored(port: Port, held: TensorType) -> np.dtype[Any]:
    has_same_bits = port.dtype.kind == "u" and held.dtype.bits == 8 * port.dtype.itemsize
    return port.dtype if has_same_bits or port.dtype.kind == "c" else held.dtype.numpy


def describe_interface(program: _Program) -> str:
    rows = [
        (side, printable(port.name), _shape_text(port), _type_text(port, stored))
        for side, ports in _sides(program).items()
        for port, stored in ports
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shape_text(port: Port) -> str:
    return "x".join("?" if dim == UNKNOWN else str(dim) for dim in port.shape) or "scalar"


def _type_text(port: Port, stored: np.dtype[Any]) -> str:
    text = port.dtype.name
    if stored != port.dtype:
        text += (
            f", {'narrowed to' if stored.itemsize < port.dtype.itemsize else 'held as'} {stored} in the graph"
        )
    quantization = port.quantization
    if quantization is None:
        return text
    if quantization.axis is not None:
        return f"{text}, {len(quantization.scales)} scales along axis {quantization.axis}"
    return f"{text}, scale {np.float32(quantization.scale)!s}, zero point {quantization.zero_point}"


def interface_text(program: _Program, path: Path) -> str:
    """The content of the interface file `path`, whose extension picks JSON or C."""
    if path.suffix.lower() == ".h":
        return "\n".join(_header_lines(program, path.stem)) + "\n"
    entries = {f"{side}s": [_json_entry(*pair) for pair in ports] for side, ports in _sides(program).items()}
    return json.dumps({"version": INTERFACE_VERSION, **entries}, indent=2) + "\n"


def _json_entry(port: Port, stored: np.dtype[Any]) -> dict[str, object]:
    entry: dict[str, object] = {"name": port.name, "shape": port.shape, "dtype": stored.name}
    entry |= {"source_dtype": port.dtype.name, "scale": None, "zero_point": None}
    if port.quantization is None:
        return entry
    if port.quantization.axis is None:
        return entry | {"scale": port.quantization.scale, "zero_point": port.quantization.zero_point}
    return entry | port.quantization.to_json()


def _header_lines(program: _Program, stem: str) -> Iterator[str]:
    words = re.findall(r"[A-Z0-9]+", stem.upper())
    prefix = "_".join(words if words and words[0][0].isalpha() else ["MODEL", *words])
    yield "/* Written by tosaport. real value = SCALE * (stored value - ZERO_POINT) */"
    yield f"#ifndef {prefix}_INTERFACE_H\n#define {prefix}_INTERFACE_H\n"
    yield f"#define {prefix}_INTERFACE_VERSION {INTERFACE_VERSION}"
    for side, ports in _sides(program).items():
        start = f"#define {prefix}_{side.upper()}"
        yield f"\n{start}_COUNT {len(ports)}"
        for index, (port, stored) in enumerate(ports):
            yield ""
            yield from (f"{start}{index}_{key} {value}" for key, value in _macros(port, stored))
    yield "\n#endif"


def _macros(port: Port, stored: np.dtype[Any]) -> Iterator[tuple[str, object]]:
    yield "NAME", _c_string(port.name)
    yield "TYPE", _c_string(stored.name)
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
    encoded = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], encoded)
    return f'"{escaped.decode()}"'
