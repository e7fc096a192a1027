"""Ops that move elements, and RESIZE."""

from __future__ import annotations

from tosaport.ir import F32, I32, Array, DType, Shape, Value
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers
from tosaport.lowering.linalg.scatter import Scatter, scatter_loop
from tosaport.tosa.resize import AxisSampling, samplings


@lowers("identity", unsigned=True)
def identity(b: Lowering, input: Value) -> Value:
    return input


@lowers("concat", unsigned=True)
def concat(b: Lowering, *inputs: Value, axis: int) -> Value:
    return b.concat([input for input in inputs if input.size], axis)


@lowers("pad", unsigned=True)
def pad(b: Lowering, input: Value, pad_const: Value, *, padding: Shape) -> Value:
    return b.pad(input, padding, b.only_element(pad_const))


@lowers("reshape", unsigned=True)
def reshape(b: Lowering, input: Value, *, shape: Shape) -> Value:
    return b.reshape(input, b.result.shape)


@lowers("reverse", unsigned=True)
def reverse(b: Lowering, input: Value, *, axis: int) -> Value:
    return b.reverse(input, (axis,))


@lowers("slice", unsigned=True)
def take_slice(b: Lowering, input: Value, *, start: Shape, size: Shape) -> Value:
    return b.slice(input, start, b.result.shape)


@lowers("transpose", unsigned=True)
def transpose(b: Lowering, input: Value, *, perms: Shape) -> Value:
    return b.transpose(input, perms)


@lowers("tile", unsigned=True)
def tile(b: Lowering, input: Value, *, multiples: Shape) -> Value:
    if b.result.shape == input.shape:
        return input
    axes = [
        (extent, is_copies)
        for copies, size in zip(multiples, input.shape, strict=True)
        for extent, is_copies in ((copies, True), (size, False))
        if extent > 1
    ]
    source = b.reshape(input, [size for size in input.shape if size > 1])
    init = b.empty([extent for extent, _ in axes], input.dtype)
    added = tuple(axis for axis, (_, is_copies) in enumerate(axes) if is_copies)
    return b.reshape(b.structured("linalg.broadcast", source, init, dimensions=added), b.result.shape)


@lowers("gather", unsigned=True)
def gather(b: Lowering, values: Value, indices: Value) -> Value:
    body = Body(b.result.shape)
    row = body.read_at(indices, body.loops[:2])
    return b.generic(body.extract(values, body.index(0), row, body.index(2)))


@lowers("scatter", unsigned=True)
def scatter(b: Lowering, values_in: Value, indices: Value, input: Value) -> Value:
    batch, height, channels = values_in.shape
    if indices.size == 0:
        return values_in

    def among_all_rows(index: Term) -> Term:
        """An index out of range stays so, and never lands in another batch."""
        return index.compare("ult", height).select(index + index.body.index(0).to(index.dtype) * height, -1)

    if batch > 1:
        indices = b.map(among_all_rows, indices)
    destination = b.reshape(values_in, (batch * height, channels))
    rows = b.reshape(input, (indices.size, channels))
    (result,) = b.append(scatter_loop(Scatter(destination, b.reshape(indices, (indices.size,)), rows)))
    return b.reshape(result, values_in.shape)


def _along(body: Body, axis: int, numbers: Array, dtype: DType) -> Term:
    return body.constant(numbers.reshape(-1, *[1] * (len(body.shape) - 1 - axis)), dtype)


def _interpolate(b: Lowering, image: Value, axis: int, sampling: AxisSampling, dtype: DType) -> Value:
    before, after, distance = sampling.neighbours(image.shape[axis])
    body = Body((*image.shape[:axis], len(distance), *image.shape[axis + 1 :]))
    indices = [body.index(loop) for loop in range(image.rank)]

    def sample(positions: Array) -> Term:
        at = _along(body, axis, positions, I32)
        return body.extract(image, *indices[:axis], at, *indices[axis + 1 :]).to(dtype)

    unit = 1 if dtype.is_float else sampling.numerator
    weight = _along(body, axis, distance * unit / sampling.numerator, dtype)
    return b.generic(sample(before) * (unit - weight) + sample(after) * weight)


@lowers("resize")
def resize(b: Lowering, input: Value, *, scale: Shape, offset: Shape, border: Shape, mode: str) -> Value:
    axes = list(enumerate(samplings(scale, offset, border), start=1))
    dtype = b.result.dtype
    if dtype.is_float and all(sampling.is_identity for _, sampling in axes):
        return input  # so that a NaN does not spread by its weight of 0
    if mode == "BILINEAR":
        for axis, sampling in axes:
            input = _interpolate(b, input, axis, sampling, F32 if dtype.is_float else dtype)
        return b.cast(input, dtype)
    body = Body(b.result.shape)
    nearest = [_along(body, axis, sampling.nearest(input.shape[axis]), I32) for axis, sampling in axes]
    return b.generic(body.extract(input, body.index(0), *nearest, body.index(3)).to(dtype))
