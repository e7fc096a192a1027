"""What a value knows beyond its type (origins and quantization), as JSON for a saved file."""

from __future__ import annotations

import binascii
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir.graph import Value
from tosaport.ir.module import Interface, Port
from tosaport.ir.origins import Quantization, SourceTensor
from tosaport.ir.types import TensorType, numpy_dtype


def annotation_of(value: Value) -> dict[str, Any]:
    """Empty for a value that has nothing to save."""
    annotation: dict[str, Any] = {}
    if value.origins:
        annotation["origins"] = [origin.to_json() for origin in value.origins]
    if value.quantization is not None:
        annotation["quantization"] = _packed(value.quantization)
    return annotation


def _packed(quantization: Quantization) -> dict[str, Any]:
    """As decimal text, the scales of each channel would add a fifth to a file, and double its saving time."""
    scales, zero_points = quantization.scales, quantization.zero_points
    if len(scales) == 1:
        return quantization.to_json()
    return {
        "scale_f64": binascii.b2a_base64(struct.pack(f"<{len(scales)}d", *scales), newline=False).decode(),
        "zero_point": zero_points[:1] if len(set(zero_points)) == 1 else zero_points,
        "axis": quantization.axis,
    }


def _unpacked(saved: Mapping[str, Any]) -> Quantization:
    if "scale_f64" in saved:
        saved = {**saved, "scale": np.frombuffer(binascii.a2b_base64(saved["scale_f64"]), "<f8")}
    return Quantization.from_json(saved)


def annotate(value: Value, annotation: Mapping[str, Any]) -> None:
    """Undoes `annotation_of`. An origin that `value` cannot hold, as after another tool's pass, drops out."""
    origins = map(SourceTensor.from_json, annotation.get("origins", ()))
    value.origins = tuple(origin for origin in origins if _can_hold(value.type, origin))
    if "quantization" in annotation:
        value.quantization = _unpacked(annotation["quantization"])
        if not _is_sound(value.quantization):
            raise ValueError(f"a quantization needs scales, and an axis for several; found {annotation}")


def _is_sound(quantization: Quantization | None) -> bool:
    if quantization is None or len(quantization.scales) == 1:
        return True
    return len(quantization.scales) > 1 and isinstance(quantization.axis, int)


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "OSUMm" and not dtype.name.startswith("void")


def _can_hold(holder: TensorType, origin: SourceTensor) -> bool:
    shapes = [origin.shape, *(shape for shape, _ in origin.steps)]
    return (
        holder.is_static
        and _is_numeric(numpy_dtype(origin.dtype))
        and _is_sound(origin.quantization)
        and all(min(shape, default=0) >= 0 and math.prod(shape) == holder.size for shape in shapes)
        and all(sorted(perms) == list(range(len(shape))) for shape, perms in origin.steps)
    )


def check_interface(interface: Interface, inputs: list[Value], outputs: list[Value]) -> None:
    """Refuses a saved interface that does not describe the graph that it came with."""
    for kind, ports, values in (("input", interface.inputs, inputs), ("output", interface.outputs, outputs)):
        if len(ports) != len(values):
            raise ModelError(f"the saved interface has {len(ports)} {kind}s, and the graph {len(values)}")
        if len({port.name for port in ports}) != len(ports):
            raise ModelError(f"the saved interface gives two {kind}s the same name")
        for port, value in zip(ports, values, strict=True):
            if not _describes(port, value.type):
                raise ModelError(
                    f'{kind} "{port.name}" is saved as {port.dtype}{list(port.shape)}, not {value.type}'
                )


def _describes(port: Port, holder: TensorType) -> bool:
    if not (_is_numeric(port.dtype) and _is_sound(port.quantization)):
        return False
    shape = (*port.shape, 2) if port.dtype.kind == "c" else port.shape
    if min(shape, default=0) >= 0 and len(shape) > holder.rank and holder.is_static:
        return math.prod(shape) == holder.size  # merged axes, to fit a target's limit on rank
    return holder.admits_shape_of(holder.with_shape(shape))


@contextmanager
def reading_metadata(what: str) -> Iterator[None]:
    """Reports saved JSON of the wrong form, which the `from_json` methods trust, as a bad file."""
    try:
        with np.errstate(invalid="raise"):
            yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelError(f"{what} is damaged ({type(error).__name__}: {error})") from None
