"""For each TOSA op, draws the other operands and the attributes to go with a given first operand.

A drawer takes the growing graph, that operand and a row of `SIGNATURES`. It may draw something ill-formed,
which is then dropped.
"""

import math

import numpy as np

from tosaport.ir import BOOL, I4, I8, I16, I32, I48
from tosaport.tosa import OPS
from tosaport.tosa.accumulation import CONV_ACCUMULATORS, POOL_ACCUMULATORS

DRAWERS = {}


def random_array(rng, shape, dtype):
    """Floats are quarters, which every type holds. Wide integers leave room for a few sums. i4 has no -8."""
    if dtype is BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.is_float:
        return np.asarray(rng.integers(-8, 9, shape) / 4).astype(dtype.numpy)
    limit = 1 << min(dtype.bits - 1, int(rng.choice([3, 7, 15, 24])))
    return np.asarray(rng.integers(-limit + (dtype is I4), limit, shape), dtype.numpy)


def draws(names):
    return lambda drawer: DRAWERS.update(dict.fromkeys(names.split(), drawer))


def zero_point(g, dtype):
    return g.constant([g.number(-128, 127) if dtype is I8 and g.chance(0.6) else 0], dtype)


def nan_mode(g):
    return {"nan_mode": g.pick(["PROPAGATE", "PROPAGATE", "IGNORE"])}


def broadcasting(g, x, dtype):
    shape = [
        1 if g.chance(0.2) else g.number(1, 3) if size == 1 and g.chance(0.3) else size for size in x.shape
    ]
    return g.operand(shape, dtype)


@draws(
    "abs bitwise_not cast ceil clz cos erf exp floor identity log logical_not "
    "reciprocal rsqrt sigmoid sin tanh"
)
def _unary(g, x, row):
    return [x], {}


@draws(
    "add bitwise_and bitwise_or bitwise_xor equal greater greater_equal intdiv sub "
    "logical_and logical_or logical_xor"
)
def _binary(g, x, row):
    return [x, broadcasting(g, x, x.dtype)][:: g.pick([1, -1])], {}


@draws("maximum minimum")
def _extremum(g, x, row):
    return [x, broadcasting(g, x, x.dtype)], nan_mode(g)


@draws("pow")
def _pow(g, x, row):
    return [g.constant(np.abs(random_array(g.rng, x.shape, x.dtype)) + 1, x.dtype), x], {}


@draws("logical_left_shift logical_right_shift")
def _shift(g, x, row):
    shape = x.shape if g.chance(0.5) else (1,) * x.rank
    return [x, g.constant(g.rng.integers(0, g.pick([1, 3, x.dtype.bits]), shape), x.dtype)], {}


@draws("arithmetic_right_shift")
def _arithmetic_shift(g, x, row):
    amounts = g.rng.integers(0, g.pick([1, 3, x.dtype.bits]), x.shape)
    return [x, g.constant(amounts, x.dtype)], {"round": g.chance(0.5)}


@draws("mul")
def _mul(g, x, row):
    shift = g.number(0, 40) if x.dtype is I32 and g.chance(0.5) else 0
    return [x, broadcasting(g, x, x.dtype), g.constant([shift], I8)], {}


@draws("select")
def _select(g, x, row):
    return [broadcasting(g, x, BOOL), x, broadcasting(g, x, x.dtype)], {}


@draws("negate")
def _negate(g, x, row):
    return [x, zero_point(g, x.dtype), zero_point(g, x.dtype)], {}


@draws("clamp")
def _clamp(g, x, row):
    low, high = sorted(random_array(g.rng, (2,), x.dtype).tolist())
    least, most = (-math.inf, math.inf) if x.dtype.is_float else (x.dtype.min, x.dtype.max)
    return [x], {"min_val": g.pick([low, least]), "max_val": g.pick([high, most]), **nan_mode(g)}


@draws("table")
def _table(g, x, row):
    entries = g.rng.integers(-128, 128, 256) if x.dtype is I8 else g.rng.integers(-16000, 16000, 513)
    return [x, g.constant(entries, x.dtype)], {}


@draws("rescale")
def _rescale(g, x, row):
    per_channel, scale32, unsigned_side = x.rank > 0 and g.chance(0.4), row[1] is I32, g.number(0, 5)
    count, bits = x.shape[-1] if per_channel else 1, row[1].bits - 1
    multiplier = g.rng.integers(1 << bits - 1, 1 << bits, count)
    shift = bits + g.rng.integers(-2, max(x.dtype.bits - row[-1].bits, 0) // 2 + 5, count)
    if g.chance(0.2):
        multiplier, shift = np.full(count, 1 << bits - 1), np.full(count, bits - 1)
    narrow = {x.dtype, row[-1]} <= {I8, I16}
    return (
        [
            x,
            g.constant(multiplier, row[1]),
            g.constant(shift, I8),
            zero_point(g, x.dtype),
            zero_point(g, row[-1]),
        ],
        {
            "scale32": scale32,
            "rounding_mode": g.pick(["SINGLE_ROUND", "DOUBLE_ROUND"]) if scale32 else "SINGLE_ROUND",
            "per_channel": per_channel,
            "input_unsigned": narrow and unsigned_side == 0,
            "output_unsigned": narrow and unsigned_side == 1,
        },
    )


@draws("reduce_all reduce_any reduce_product reduce_sum reverse")
def _along_axis(g, x, row):
    return [x], {"axis": g.number(0, x.rank - 1)}


@draws("argmax reduce_max reduce_min")
def _extremum_along_axis(g, x, row):
    return [x], {"axis": g.number(0, x.rank - 1), **nan_mode(g)}


@draws("concat")
def _concat(g, x, row):
    axis = g.number(0, x.rank - 1)
    shapes = [(*x.shape[:axis], g.number(1, 3), *x.shape[axis + 1 :]) for _ in range(g.number(0, 2))]
    return [x, *(g.operand(shape, x.dtype) for shape in shapes)][:: g.pick([1, -1])], {"axis": axis}


@draws("pad")
def _pad(g, x, row):
    inner_only = x.rank == 4 and g.chance(0.7)
    padding = [
        0 if inner_only and side not in range(2, 6) else g.pick([0, 0, 1, 2]) for side in range(2 * x.rank)
    ]
    least = x.dtype.min if x.dtype.is_integer else 1
    return [x, g.constant([g.pick([0, 0, 1, least])], x.dtype)], {"padding": tuple(padding)}


@draws("reshape")
def _reshape(g, x, row):
    return [x], {"shape": g.factors(x.size, g.number(int(x.size > 1), max(x.rank, 4)))}


@draws("slice")
def _slice(g, x, row):
    size = tuple(dim if g.chance(0.5) else g.number(1, dim) for dim in x.shape)
    return [x], {
        "start": tuple(g.number(0, dim - n) for dim, n in zip(x.shape, size, strict=True)),
        "size": size,
    }


@draws("tile")
def _tile(g, x, row):
    return [x], {"multiples": tuple(g.pick([1, 1, 1, 2, 3]) for _ in x.shape)}


@draws("transpose")
def _transpose(g, x, row):
    return [x], {"perms": tuple(g.rng.permutation(x.rank).tolist())}


@draws("gather")
def _gather(g, x, row):
    return [x, g.constant(g.rng.integers(0, x.shape[1], (x.shape[0], g.number(1, 4))), I32)], {}


@draws("scatter")
def _scatter(g, x, row):
    (batch, rows, channels), count = x.shape, g.number(1, x.shape[1])
    indices = [g.rng.permutation(rows)[:count] for _ in range(batch)]
    return [x, g.constant(indices, I32), g.operand((batch, count, channels), x.dtype)], {}


def _window(g, spatial, dilates):
    """Kernel, stride, dilation and padding such that the strides divide exactly."""
    axes = []
    for size in spatial:
        taps, gap, before, after = (
            g.number(1, 3),
            g.number(1, 1 + dilates),
            g.pick([0, 0, 1]),
            g.pick([0, 0, 1]),
        )
        before, after = min(before, taps - 1), min(after, taps - 1)
        span = size + before + after - (taps - 1) * gap - 1
        taps, span = (taps, span) if span >= 0 else (1, size - 1)
        pad = (before, after) if taps > 1 else (0, 0)
        axes.append((taps, g.pick([step for step in (1, 2, 3) if span % step == 0]), gap, pad))
    kernel, stride, dilation, pads = zip(*axes, strict=True)
    return kernel, {"stride": stride, "pad": sum(pads, ())} | ({"dilation": dilation} if dilates else {})


@draws("max_pool2d")
def _max_pool(g, x, row):
    kernel, attrs = _window(g, x.shape[1:3], dilates=False)
    return [x], {"kernel": kernel, **attrs, **nan_mode(g)}


@draws("avg_pool2d")
def _avg_pool(g, x, row):
    kernel, attrs = _window(g, x.shape[1:3], dilates=False)
    attrs |= {"kernel": kernel, "acc_type": g.pick(POOL_ACCUMULATORS[x.dtype])}
    return [x, zero_point(g, x.dtype), zero_point(g, x.dtype)], attrs


def _convolution(g, x, row, weight_shape, outputs, attrs):
    bias = g.operand((g.pick([outputs, outputs, 1]),), row[2])
    inputs = [x, g.operand(weight_shape, row[1]), bias, zero_point(g, x.dtype), zero_point(g, row[1])]
    return inputs, {**attrs, "acc_type": g.pick(CONV_ACCUMULATORS[x.dtype]), "local_bound": g.chance(0.2)}


@draws("conv2d conv3d")
def _conv(g, x, row):
    (kernel, attrs), outputs = _window(g, x.shape[1:-1], dilates=True), g.number(1, 4)
    return _convolution(g, x, row, (outputs, *kernel, x.shape[-1]), outputs, attrs)


@draws("depthwise_conv2d")
def _depthwise(g, x, row):
    (kernel, attrs), multiplier = _window(g, x.shape[1:3], dilates=True), g.number(1, 2)
    return _convolution(g, x, row, (*kernel, x.shape[3], multiplier), x.shape[3] * multiplier, attrs)


@draws("transpose_conv2d")
def _transpose_conv(g, x, row):
    kernel, outputs = (g.number(1, 3), g.number(1, 3)), g.number(1, 3)
    out_pad = tuple(g.number(1 - kernel[side // 2], 1) for side in range(4))
    attrs = {"out_pad": out_pad, "stride": (g.number(1, 3), g.number(1, 2))}
    return _convolution(g, x, row, (outputs, *kernel, x.shape[3]), outputs, attrs)


@draws("matmul")
def _matmul(g, x, row):
    right = g.operand((x.shape[0], x.shape[2], g.number(1, 4)), x.dtype)
    return [x, right, zero_point(g, x.dtype), zero_point(g, x.dtype)], {}


@draws("fft2d")
def _fft(g, x, row):
    return [x, g.operand(x.shape, x.dtype)], {"inverse": g.chance(0.5)}


@draws("rfft2d")
def _rfft(g, x, row):
    return [x], {}


@draws("resize")
def _resize(g, x, row):
    scale, offset, border = (), (), ()
    for size in x.shape[1:3]:
        up, down = (g.number(1, 4), g.number(1, 3)) if g.chance(0.7) else (2, 2)
        start = g.pick([0, g.number(-up, up - 1)])
        scale, offset = (*scale, up, down), (*offset, start)
        border = (*border, -(((size - 1) * up - start) % down))
    modes = ["BILINEAR"] if row[-1] in (I32, I48) else ["NEAREST_NEIGHBOR", *["BILINEAR"] * x.dtype.is_float]
    return [x], {"scale": scale, "offset": offset, "border": border, "mode": g.pick(modes)}


assert set(DRAWERS) == {name for name, definition in OPS.items() if definition.kernel}
