"""Where ops and values came from, in the terms of the user's model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tosaport.ir.types import Array, Shape, TensorType, numpy_dtype


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair per tensor or per index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> Quantization:
        scales, zero_points = np.ravel(scale), np.ravel(zero_point)
        if scales.size != zero_points.size:
            scales, zero_points = np.broadcast_arrays(scales, zero_points)
        return cls(
            tuple(scales.astype(np.float64).tolist()),
            tuple(zero_points.astype(np.int64).tolist()),
            axis if scales.size > 1 else None,
        )

    @property
    def scale(self) -> float:
        """The one scale of a tensor that is quantized as a whole."""
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        """The zero point that every channel shares."""
        (zero_point,) = set(self.zero_points)
        return zero_point

    def shifted(self, offset: int) -> Quantization:
        """The same real values, after adding `offset` to every stored one."""
        return replace(self, zero_points=tuple(zero_point + offset for zero_point in self.zero_points))

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """Scales and zero points, shaped to broadcast against a tensor of `rank`."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)

    def dequantize(self, stored: Array) -> Array:
        scales, zero_points = self.arrays(stored.ndim)
        return np.asarray((stored.astype(np.float64) - zero_points) * scales)

    def to_json(self) -> dict[str, Any]:
        return {"scale": list(self.scales), "zero_point": list(self.zero_points), "axis": self.axis}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Quantization:
        return cls.of(data["scale"], data["zero_point"], data.get("axis"))


def as_text(name: object) -> str:
    """A name from a file, in which bytes that are not UTF-8 and JSON's lone surrogates become escapes."""
    return str(name).encode(errors="backslashreplace").decode()


class SourceNode(NamedTuple):
    """The node of the source model that an op was built for."""

    name: str
    op_type: str = ""

    @classmethod
    def of(cls, name: object, op_type: object = "") -> SourceNode:
        """From what a saved file holds."""
        return cls(as_text(name), as_text(op_type))

    def __str__(self) -> str:
        return f'node "{self.name}"' + (f" ({self.op_type})" if self.op_type else "")


@dataclass(frozen=True, slots=True)
class SourceTensor:
    """A tensor of the source model, and the view that gets it back from a value that holds it.

    The view reshapes and transposes by each of `steps`, reshapes to `shape`, adds `offset` and casts,
    with wrapping, to `dtype`. So a value may be reshaped freely without touching its origins.
    `max_steps` is the proven bound where TOSA cannot repeat the source's integer kernel bit for bit.
    """

    name: str
    shape: Shape
    dtype: str
    quantization: Quantization | None = None
    steps: tuple[tuple[Shape, Shape], ...] = ()
    offset: int = 0
    max_steps: int = 0

    def before_transpose(self, shape: Shape, perms: Iterable[int]) -> SourceTensor:
        """This origin for a value of `shape` that, transposed by `perms`, is the present holder."""
        order = tuple(perms)
        steps = self.steps
        if steps and steps[0][0] == tuple(shape[axis] for axis in order):
            order, steps = tuple(order[axis] for axis in steps[0][1]), steps[1:]
        is_identity = order == tuple(range(len(order)))
        return replace(self, steps=steps if is_identity else ((shape, order), *steps))

    def from_value(self, array: Array) -> Array:
        for shape, perms in self.steps:
            array = array.reshape(shape).transpose(perms)
        array = array.reshape(self.shape)
        if self.offset:
            array = np.asarray(array.astype(np.int64) + self.offset)
        return array.astype(numpy_dtype(self.dtype), copy=False)

    def to_value(self, array: Array, holder: TensorType) -> Array:
        if self.offset:
            array = np.asarray(array.astype(np.int64) - self.offset)
        for shape, perms in reversed(self.steps):
            array = array.reshape([shape[axis] for axis in perms]).transpose(np.argsort(perms))
        return array.reshape(holder.shape).astype(holder.dtype.numpy, copy=False)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "quantization": self.quantization and self.quantization.to_json(),
            "steps": [[list(shape), list(perms)] for shape, perms in self.steps],
            "offset": self.offset,
            "max_steps": self.max_steps,
        }
        required = {"name": self.name, "shape": list(self.shape), "dtype": self.dtype}
        return required | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> SourceTensor:
        return cls(
            as_text(data["name"]),
            tuple(map(int, data["shape"])),
            numpy_dtype(data["dtype"]).name,
            Quantization.from_json(data["quantization"]) if "quantization" in data else None,
            tuple((tuple(map(int, shape)), tuple(map(int, perms))) for shape, perms in data.get("steps", ())),
            int(data.get("offset", 0)),
            int(data.get("max_steps", 0)),
        )
