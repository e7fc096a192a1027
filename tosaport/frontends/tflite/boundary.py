"""A model's inputs and outputs: their shapes, frozen values and ports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from tosaport.errors import ModelError, Refusal, unknown_name
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite.model import Tensor
from tosaport.frontends.tflite.tensors import (
    PACKED_BITS,
    Complex,
    Held,
    check_size,
    held_dtype,
    held_offset,
    held_quantization,
    origin_of,
    source_dtype,
)
from tosaport.ir import Array, Port, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import run_time_dtype
from tosaport.tosa_builder.recipes.rescale import flip_sign_bit

Given = TypeVar("Given")
BATCH = "batch"
"""TFLite does not name its dimensions, so this is the only one that --dim knows."""


def by_tensor(given: Mapping[str, Given], inputs: Mapping[str, Tensor]) -> dict[Tensor, Given]:
    """What the user gave for each input, under its port's name or its tensor's."""
    known = {tensor.name: tensor for tensor in inputs.values()} | dict(inputs)
    for name in given:
        if name not in known:
            raise unknown_name("input", name, inputs)
    return {known[name]: value for name, value in given.items()}


def input_shapes(inputs: Mapping[str, Tensor], options: LoadOptions, notes: list[str]) -> dict[Tensor, Shape]:
    dimensions = [BATCH] if any(0 in tensor.dynamic_axes for tensor in inputs.values()) else []
    for name in options.dims:
        if name not in dimensions:
            raise unknown_name("dimension", name, dimensions)
    frozen = by_tensor(options.constants, inputs)
    shapes = {t: array.shape for t, array in frozen.items() if t.dynamic_axes and array.ndim == len(t.shape)}
    shapes |= by_tensor(options.shapes, inputs)
    for name, tensor in inputs.items():
        shape = shapes[tensor] = shapes[tensor] if tensor in shapes else _pinned(name, tensor, options, notes)
        # A file that records no shape at all may be given any.
        if (tensor.shape and len(shape) != len(tensor.shape)) or min(shape, default=0) < 0:
            raise ModelError(f'input "{name}" needs {len(tensor.shape)} sizes, none negative; found {shape}')
    return shapes


def _pinned(name: str, tensor: Tensor, options: LoadOptions, notes: list[str]) -> Shape:
    if any(tensor.dynamic_axes):
        sizes = ["N" if axis in tensor.dynamic_axes else str(size) for axis, size in enumerate(tensor.shape)]
        raise ModelError(
            f'input "{name}" has sizes that the model leaves open; '
            f"add --shape {name}={','.join(sizes)} with a number for each N"
        )
    if not tensor.dynamic_axes:
        return tensor.shape
    if BATCH not in options.dims:
        notes.append(f'pinned the batch of input "{name}" to 1; change it with --dim {BATCH}=N')
    return options.dims.get(BATCH, 1), *tensor.shape[1:]


def frozen_array(name: str, tensor: Tensor, shape: Shape, given: Array) -> Array:
    """`given` in the input's own dtype and shape. Floats may be rounded; no other value may change."""
    dtype = source_dtype(tensor)
    if given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise ModelError(f'input "{name}" is {dtype}; found {given.dtype}')
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if dtype.kind in "biu" and (array != given).any():
        raise ModelError(f'input "{name}" is {dtype}, which cannot hold {given[array != given][0]}')
    if array.size == 1:
        return np.broadcast_to(array.reshape(()), shape)
    if array.shape != shape and array.shape != (np.prod(shape),):
        raise ModelError(f'input "{name}" has shape {shape}; found a constant of shape {array.shape}')
    return array.reshape(shape)


def port(name: str, tensor: Tensor, shape: Shape) -> Port:
    source = origin_of(tensor, shape) if name != tensor.name else None
    return Port(name, shape, source_dtype(tensor), tensor.quantization, source)


def enter(b: Builder, tensor: Tensor, shape: Shape) -> Value | Complex:
    """Adds a graph input, and returns it as the operators hold it."""
    dtype = run_time_dtype(held_dtype(tensor))
    check_size(shape)
    if tensor.type in PACKED_BITS or 0 in shape:
        raise Refusal(f"an input of type {tensor.type} and shape {shape}, which TOSA cannot take")
    if tensor.type.startswith("complex"):
        pairs = b.input((*shape, 2), dtype)
        return Complex(*(b.reshape(b.slice_axis(pairs, -1, part, 1), shape) for part in (0, 1)))
    value = b.input(shape, dtype)
    value.origins = (origin_of(tensor, shape),)
    if held_offset(tensor):
        value = flip_sign_bit(b, value, from_unsigned=True)
    value.quantization = held_quantization(tensor)
    return value


def leave(b: Builder, tensor: Tensor, held: Held) -> tuple[Value, Shape]:
    """The graph output for a tensor, and its port's shape."""
    held_dtype(tensor)
    assert not isinstance(held, str)
    if 0 in held.shape:
        raise Refusal(f"an output of shape {held.shape}; TOSA has no empty tensors")
    if isinstance(held, Complex):
        return b.concat([b.reshape(part, (*held.shape, 1)) for part in held], -1), held.shape
    return flip_sign_bit(b, held, from_unsigned=False) if held_offset(tensor) else held, held.shape
