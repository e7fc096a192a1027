"""QuantizeLinear and DequantizeLinear themselves: between real floats and quantized tensors."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import Element, Tensor
from tosaport.ir import F32, I32, Op, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.slicing import take, with_size

_LARGE_WEIGHTS = 1024


def spread(b: Builder, parameter: Value, shape: Shape, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, so that it broadcasts against a tensor of `shape`."""
    if parameter.size == 1:
        return b.reshape(parameter, ())
    axis = axis_index(axis, len(shape))
    if block_size > 0 and parameter.shape == with_size(shape, axis, -(-shape[axis] // block_size)):
        return take(b, parameter, axis, np.arange(shape[axis]) // block_size)
    if block_size or parameter.shape != (shape[axis],):
        raise ModelError(
            f"a scale or zero point of the shape {parameter.shape} does not fit axis {axis} of {shape}"
        )
    return b.reshape(parameter, with_size([1] * len(shape), axis, -1))


def steps_of(b: Builder, x: Value, scale: Value) -> Value:
    """The f32 quotient, correctly rounded, so that ties are ties."""
    return divide(b, b.cast(x, F32), b.cast(scale, F32), exact=True)


def to_integers(b: Builder, steps: Value, zero_point: Value, element: Element) -> Tensor:
    """Rounds halves to even, then adds the held `zero_point`, then saturates. A NaN gives the least."""
    low, high = element.min - element.offset, element.max - element.offset
    shift = b.cast(zero_point, F32)
    safe = b.binary("maximum", steps, b.sub(low, shift), nan_mode="IGNORE")
    safe = b.minimum(safe, b.sub(high, shift))
    if shift.data is not None and not shift.data.any():
        return Tensor(b.cast(safe, element.held), element)
    return Tensor(b.cast(b.add(b.cast(safe, I32), b.cast(zero_point, I32)), element.held), element)


def to_floats(b: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    """In f32, from held integers or narrow floats."""
    if x.data is not None and x.size >= _LARGE_WEIGHTS:
        x = _unfolded(b, x)
    reals, shift = b.cast(x, F32), b.cast(zero_point, F32)
    if shift.data is None or shift.data.any():
        reals = b.sub(reals, shift)
    return b.mul(reals, b.cast(scale, F32))


def _unfolded(b: Builder, weights: Value) -> Value:
    """Hides a constant from folding. Most weights end up in an integer layer, and need no float copy."""
    b.graph.ops.append(Op("identity", [weights], [Value(weights.type)], origin=b.origin))
    return b.graph.ops[-1].output
