"""Cases for the operators that move elements."""

import numpy as np

from tests.frontends.tflite.cases import FLOAT, INTEGER, NUMERIC, QUANTIZED, case
from tests.support.tflite_models import Spec

MOVABLE = (*NUMERIC, "bool")
NO_INT16 = (*FLOAT, "int8", "uint8", *INTEGER)


def moved(d, shape, *more, **options):
    """The operator on one input of `shape`, then constant integer operands."""
    x = d.data(shape)
    return d.apply([x, *map(d.ints, more)], d.like(x), **options)


def replaced(shape, axis, size):
    return tuple(size if index == axis % len(shape) else dim for index, dim in enumerate(shape))


@case("RESHAPE", types=(*MOVABLE, "complex64"))
def reshape(d):
    shape = d.shape()
    wanted = list(replaced(shape[::-1], 0, d.choice(-1, shape[-1])))
    return moved(d, shape, wanted) if d.flag() else moved(d, shape, new_shape=wanted)


@case("SQUEEZE", types=MOVABLE)
def squeeze(d):
    return moved(d, (1, d.number(1, 3), 1, d.number(1, 3)), squeeze_dims=d.choice([], [0], [-2, 0]))


@case("EXPAND_DIMS", types=MOVABLE)
def expand_dims(d):
    shape = d.shape()
    return moved(d, shape, d.axis(len(shape) + 1))


@case("TRANSPOSE", types=MOVABLE)
def transpose(d):
    shape = d.shape(d.number(1, 6), 3)
    return moved(d, shape, d.rng.permutation(len(shape)))


@case("CONCATENATION", types=MOVABLE)
def concatenation(d):
    shape, spec = d.shape(), d.spec()
    axis = d.axis(len(shape))
    specs = [d.spec() if d.type == "uint8" else spec for _ in range(d.number(1, 4))]
    return d.apply([d.data(replaced(shape, axis, d.number(1, 9)), own) for own in specs], spec, axis=axis)


@case("PACK", types=NUMERIC)
def pack(d):
    shape, spec, count = d.shape(d.number(0, 3)), d.spec(), d.number(1, 4)
    return d.apply(
        [d.data(shape, spec) for _ in range(count)], spec, axis=d.axis(len(shape) + 1), values_count=count
    )


@case("UNPACK", types=(*FLOAT, *QUANTIZED, "int32", "bool"))
def unpack(d):
    shape, spec = d.shape(), d.spec()
    axis = d.axis(len(shape))
    return d.apply([d.data(shape, spec)], [spec] * shape[axis], axis=axis, num=shape[axis])


@case("SPLIT", types=NUMERIC)
def split(d):
    shape, spec, count = d.shape(), d.spec(), d.number(1, 3)
    axis = d.axis(len(shape))
    x = d.data(replaced(shape, axis, count * shape[axis]), spec)
    return d.apply([d.ints(axis), x], [spec] * count, num_splits=count)


@case("SPLIT_V", types=NUMERIC)
def split_v(d):
    shape, spec, sizes = d.shape(), d.spec(), d.shape()
    axis = d.axis(len(shape))
    inputs = [
        d.data(replaced(shape, axis, sum(sizes)), spec),
        d.ints(replaced(sizes, -1, d.choice(-1, sizes[-1]))),
        d.ints(axis),
    ]
    return d.apply(inputs, [spec] * len(sizes), num_splits=len(sizes))


@case("SLICE", types=MOVABLE)
def slice_op(d):
    shape = d.shape()
    begin = np.int32([d.number(0, size - 1) for size in shape])
    sizes = [d.number(1, size - first) for size, first in zip(shape, begin, strict=True)]
    x = d.data(shape)
    if d.flag():
        return d.apply([x, d.given(begin), d.ints(sizes)], d.like(x))
    return d.apply([x, d.ints(begin), d.ints([d.choice(size, -1) for size in sizes])], d.like(x))


def nonempty_bounds(d, size):
    while True:
        first, last, step = (
            d.number(-size - 1, size),
            d.number(-size - 2, size + 1),
            d.choice(1, 1, 2, 3, -1, -2),
        )
        if range(size)[first:last:step] and -size <= first < size:
            return first, last, step


@case("STRIDED_SLICE", types=MOVABLE)
def strided_slice(d):
    shape = d.shape(largest=6)
    begin, end, strides = np.transpose([nonempty_bounds(d, size) for size in shape])
    masks = {
        f"{name}_mask": d.number(0, (1 << len(shape)) - 1) & d.number(0, 15)
        for name in ("begin", "end", "shrink_axis")
    }
    strides = [1 if masks["shrink_axis_mask"] >> axis & 1 else step for axis, step in enumerate(strides)]
    return moved(d, shape, begin, end, strides, **masks)


@case("STRIDED_SLICE", types=FLOAT, variant="ellipsis")
def strided_slice_with_ellipsis(d):
    """Some of x[first:, None, ..., None, last:], in any order that keeps the two slices at the ends."""
    shape = d.shape(d.number(3, 4), 6)
    middle = list(d.rng.permutation(["ellipsis", *["new_axis"] * d.number(0, 2)]))
    kinds = [*["slice"] * d.number(0, 1), *middle, *["slice"] * d.number(0, 1)]
    sizes = {0: shape[0], len(kinds) - 1: shape[-1]}
    bounds = [nonempty_bounds(d, sizes[i]) if kind == "slice" else (0, 0, 1) for i, kind in enumerate(kinds)]
    masks = {
        f"{name}_mask": sum(1 << i for i, kind in enumerate(kinds) if kind == name)
        for name in ("ellipsis", "new_axis")
    }
    return moved(d, shape, *np.transpose(bounds), **masks)


@case("STRIDED_SLICE", types=FLOAT, variant="offset")
def strided_slice_by_length(d):
    shape = d.shape(largest=6)
    begin = [d.number(0, size - 1) for size in shape]
    lengths = [d.number(1, size - first) for size, first in zip(shape, begin, strict=True)]
    starts = d.either(np.int32([first - d.choice(0, size) for size, first in zip(shape, begin, strict=True)]))
    return d.apply(
        [d.data(shape), starts, d.ints(lengths), d.ints(d.shape(len(shape), 2))], Spec(), offset=True
    )


@case("STRIDED_SLICE", types=FLOAT, variant="run-time index")
def strided_slice_at_an_index(d):
    """x[1:, i], as a converter writes it."""
    shape, index = (d.number(2, 5), *d.shape(2)), Spec("int32")
    first = d.data((), index, -shape[1], shape[1] - 1)
    last = d.op("ADD", [first, d.ints(1)], index)
    begin, end = (
        d.op("PACK", [d.ints(1), i], Spec("int32", shape=(2,)), values_count=2) for i in (first, last)
    )
    return d.apply([d.data(shape), begin, end, d.ints([1, 1])], Spec(), end_mask=1, shrink_axis_mask=2)


@case("TILE", types=(*NO_INT16, "bool"))
def tile(d):
    shape = d.shape()
    return moved(d, shape, d.shape(len(shape), 3))


@case("BROADCAST_TO", types=MOVABLE)
def broadcast_to(d):
    left, right = d.broadcastable()
    return moved(d, left, np.broadcast_shapes(left, right, (1,)))


@case("BROADCAST_ARGS", types=["int32"])
def broadcast_args(d):
    left, right = ([1, *shape] for shape in d.broadcastable())
    return d.op("BROADCAST_TO", [d.data((), Spec()), d.apply([d.ints(left), d.ints(right)], Spec("int32"))])


@case("FILL", types=(*FLOAT, "int8", "int16", *INTEGER, "bool"))
def fill(d):
    x = d.data(())
    return d.apply([d.ints(d.shape()), x], d.like(x))


@case("ZEROS_LIKE", types=(*FLOAT, *INTEGER))
def zeros_like(d):
    return moved(d, d.shape())


@case("SHAPE", "RANK", types=(*FLOAT, "int8"))
def shape_or_rank(d):
    return d.apply([d.data(d.shape())], Spec("int32"), **({"out_type": 2} if d.operator == "SHAPE" else {}))


@case("RANGE", types=(*FLOAT, *INTEGER))
def arange(d):
    start, step = d.values(()), d.choice(1, -3, 2) * (0.37 if d.type == "float32" else 1)
    bounds = [
        d.constant(number, d.type) for number in (start, start + step * d.number(1, 30) + np.sign(step), step)
    ]
    return d.op("ADD", [d.data(()), d.apply(bounds, d.spec())], d.spec())


@case("REVERSE_V2", types=MOVABLE)
def reverse(d):
    shape = d.shape()
    first = d.number(0, len(shape) - 1)
    return moved(d, shape, range(first, d.number(first + 1, len(shape))))


@case("REVERSE_SEQUENCE", types=(*FLOAT, "uint8", "int16", *INTEGER))
def reverse_sequence(d):
    shape = d.shape(d.number(2, 4))
    time, batch = d.rng.permutation(len(shape))[:2].tolist()
    x = d.data(shape)
    lengths = d.either(d.values((shape[batch],), "int32", 0, shape[time]))
    return d.apply([x, lengths], d.like(x), seq_dim=time, batch_dim=batch)


@case("PAD", "PADV2", types=NUMERIC)
def pad(d):
    shape = d.shape()
    x = d.data(shape)
    value = [d.either(d.values((1,)), d.like(x))] if d.operator == "PADV2" else []
    return d.apply([x, d.ints(d.values((len(shape), 2), "int32", 0, 2)), *value], d.like(x))


@case("MIRROR_PAD", types=NUMERIC)
def mirror_pad(d):
    shape, mode = d.shape(), d.number(0, 1)
    return moved(d, shape, [[d.number(0, size - 1 + mode) for _ in range(2)] for size in shape], mode=mode)


@case("SPACE_TO_DEPTH", types=NO_INT16)
def space_to_depth(d):
    (batch, height, width, depth), block = d.shape(4, 3), d.number(1, 3)
    return moved(d, (batch, height * block, width * block, depth), block_size=block)


@case("DEPTH_TO_SPACE", types=NO_INT16)
def depth_to_space(d):
    block = d.number(1, 3)
    return moved(d, (*d.shape(3, 3), d.number(1, 3) * block * block), block_size=block)


@case("SPACE_TO_BATCH_ND", types=NUMERIC)
def space_to_batch_nd(d):
    shape = d.shape(d.number(3, 4))
    block, before = d.shape(len(shape) - 2, 3), d.shape(len(shape) - 2, 2)
    paddings = [
        (first, -(size + first) % step) for size, first, step in zip(shape[1:-1], before, block, strict=True)
    ]
    return moved(d, shape, block, paddings)


@case("BATCH_TO_SPACE_ND", types=NUMERIC)
def batch_to_space_nd(d):
    block = d.shape(d.number(1, 2), 3)
    shape = (d.number(1, 2) * int(np.prod(block)), *(d.number(3, 5) for _ in block), d.number(1, 3))
    return moved(d, shape, block, d.values((len(block), 2), "int32", 0, 1))


@case("GATHER", types=MOVABLE)
def gather(d):
    shape = d.shape()
    axis = d.number(0, len(shape) - 1)
    batch_dims, x = d.number(0, axis), d.data(shape)
    indices = d.values(
        (*shape[:batch_dims], *d.shape(d.number(0, 2))), d.choice(*INTEGER[: 2 - d.micro]), 0, shape[axis] - 1
    )
    return d.apply(
        [x, d.either(indices)], d.like(x), axis=axis - d.choice(0, len(shape)), batch_dims=batch_dims
    )


def coordinates(d, shape, outer):
    return np.stack([d.values(outer, "int32", 0, size - 1) for size in shape], axis=-1)


@case("GATHER_ND", types=MOVABLE)
def gather_nd(d):
    shape = d.shape()
    x = d.data(shape)
    return d.apply(
        [x, d.either(coordinates(d, shape[: d.number(1, len(shape))], d.shape(d.number(0, 2))))], d.like(x)
    )


@case("SCATTER_ND", types=(*NO_INT16, "bool"))
def scatter_nd(d):
    shape, outer, spec = d.shape(), d.shape(d.number(1, 2)), Spec(d.type)
    depth = d.number(1, len(shape))
    return d.apply(
        [
            d.either(coordinates(d, shape[:depth], outer)),
            d.data((*outer, *shape[depth:]), spec),
            d.ints(shape),
        ],
        spec,
    )


@case("SPARSE_TO_DENSE", types=NO_INT16)
def sparse_to_dense(d):
    shape, count, spec = d.shape(), d.number(1, 6), Spec(d.type)
    inputs = [
        d.either(coordinates(d, shape, (count,))),
        d.ints(shape),
        d.data(d.choice((), (count,)), spec),
        d.data((), spec),
    ]
    return d.apply(inputs, spec)


@case("EMBEDDING_LOOKUP", types=(*FLOAT, "int8"))
def embedding_lookup(d):
    shape, spec = d.shape(d.number(2, 3)), Spec(d.type, (0.1, 0) if d.type == "int8" else None)
    table = d.constant(d.values(shape), quantization=spec.quantization)
    return d.apply([d.data(d.shape(1), Spec("int32"), 0, shape[0] - 1), table], spec)


@case("EMBEDDING_LOOKUP", types=["int4", "int2"], variant="blockwise")
def blockwise_embedding_lookup(d):
    (rows, blocks), limit = d.shape(2), 1 << int(d.type[-1]) - 1
    scales = d.values((rows, blocks), "float16", 0.01, 1)
    table = d.blockwise(d.values((rows, 32 * blocks), "int8", -limit, limit - 1), d.type, scales)
    return d.apply([d.data(d.shape(1), Spec("int32"), 0, rows - 1), table], Spec())


@case("EMBEDDING_LOOKUP", types=["int8", "int4"], variant="hybrid")
def hybrid_embedding_lookup(d):
    shape = (d.number(2, 5), 2 * d.number(1, 4))
    scales = [d.scale() for _ in range(d.choice(1, shape[0]))]
    table = d.constant(d.values(shape, "int8", -8, 7), d.type, (scales, 0))
    return d.apply([d.data(d.shape(1), Spec("int32"), 0, shape[0] - 1), table], Spec())


@case("SEGMENT_SUM", types=(*FLOAT, "int32"))
def segment_sum(d):
    shape = d.shape()
    return moved(d, shape, np.cumsum([0, *d.values((shape[0] - 1,), "int32", 0, 1)]))


@case(*(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), types=(*FLOAT, "int32"))
def unsorted_segment(d):
    shape, count = d.shape(largest=4), d.number(1, 4)
    segments = d.either(d.values(shape[: d.number(1, min(len(shape), 2))], "int32", -1, count - 1))
    return d.apply([d.data(shape, None, -2, 2), segments, d.ints(count)], d.spec())


@case("DYNAMIC_UPDATE_SLICE", types=(*FLOAT, "int8", *INTEGER, "bool"))
def dynamic_update_slice(d):
    shape, spec = d.shape(), d.spec()
    update = d.data([d.number(1, size) for size in shape], spec)
    return d.apply([d.data(shape, spec), update, d.either(d.values((len(shape),), "int32", -1, 5))], spec)


@case("ONE_HOT", types=(*NO_INT16, "bool"))
def one_hot(d):
    shape, depth, spec = d.shape(d.number(0, 3)), d.number(1, 5), Spec(d.type)
    inputs = [
        d.data(shape, Spec(d.choice(*INTEGER)), -1, depth),
        d.ints(depth),
        d.either(d.values(())),
        d.either(d.values(())),
    ]
    return d.apply(inputs, spec, axis=d.number(-1, len(shape)))


@case("SELECT", "SELECT_V2", types=MOVABLE)
def select(d):
    (left, right), spec = d.broadcastable(), d.spec()
    if d.operator == "SELECT":
        return d.apply(
            [d.data(d.choice(left, left[:1], ()), Spec("bool")), d.data(left, spec), d.data(left, spec)], spec
        )
    return d.apply(
        [d.data(d.choice(left, right), Spec("bool")), d.data(left, spec), d.data(right, spec)], spec
    )


@case("MATRIX_DIAG", types=NUMERIC)
def matrix_diag(d):
    return moved(d, d.shape(d.number(1, 3)))


@case("MATRIX_SET_DIAG", types=NUMERIC)
def matrix_set_diag(d):
    shape, spec = d.shape(d.number(2, 4)), d.spec()
    return d.apply([d.data(shape, spec), d.data((*shape[:-2], min(shape[-2:])), spec)], spec)
