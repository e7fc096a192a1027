"""Which element types each op takes and gives, and the profile or extension that allows them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tosaport.ir import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, I4, I8, I16, I32, I48, DType, Op

Types: TypeAlias = tuple[DType, ...]

ANY_PROFILE = ""

SIGNATURES: dict[str, dict[Types, frozenset[str]]] = {}
"""For each op, the legal types of its tensor operands and then its results, with what each needs."""


def _allow(names: str, spread: Callable[..., Types], rows: Mapping[Any, str]) -> None:
    """A row gives the type or types that vary, which `spread` lays out over the operands and results."""
    for name in names.split():
        SIGNATURES.setdefault(name, {}).update(
            (spread(*row) if isinstance(row, tuple) else spread(row), frozenset(needs.split()))
            for row, needs in rows.items()
        )


_FLOATS = {F16: "FP", F32: "FP", BF16: "bf16"}
_FP8 = {F8E4M3: "fp8e4m3", F8E5M2: "fp8e5m2"}
_INTEGERS = {I8: "INT", I16: "INT", I32: "INT"}
_BOOLS = {BOOL: ANY_PROFILE}
_ORDERED = {I32: "INT", **_FLOATS}
_ACTIVATIONS = {I8: "INT", I16: "int16", **_FLOATS}
_INDEXED = {**_INTEGERS, **_FLOATS, **_FP8}
_MOVED = {**_BOOLS, **_INDEXED}
_HELD = {**_MOVED, **dict.fromkeys(_INTEGERS, ANY_PROFILE), I4: "int4", I48: "int16"}

TENSOR_NEEDS = {dtype: frozenset(needs.split()) for dtype, needs in _HELD.items()}
"""Every type that a TOSA 1.0 tensor may have, and what it needs merely to be held."""


def _unary(t: DType) -> Types:
    return t, t


def _binary(t: DType) -> Types:
    return t, t, t


_allow("ceil cos erf exp floor log reciprocal reduce_product rsqrt sigmoid sin tanh", _unary, _FLOATS)
_allow("abs reduce_sum", _unary, _ORDERED)
_allow("bitwise_not", _unary, _INTEGERS)
_allow("clz", _unary, {I32: "INT"})
_allow("logical_not reduce_all reduce_any", _unary, _BOOLS)
_allow("clamp", _unary, _ACTIVATIONS)
_allow("reduce_max reduce_min", _unary, {**_INTEGERS, **_FLOATS})
_allow("negate", lambda t: (t, t, t, t), {**_INTEGERS, **_FLOATS})
_allow("argmax", lambda t: (t, I32), {**_ACTIVATIONS, **_FP8})

_allow("add sub", _binary, {I32: ANY_PROFILE, **_FLOATS})
_allow("maximum minimum", _binary, _ORDERED)
_allow("intdiv", _binary, {I32: ANY_PROFILE})
_allow("pow", _binary, _FLOATS)
_allow("arithmetic_right_shift bitwise_and bitwise_or bitwise_xor", _binary, _INTEGERS)
_allow("logical_left_shift logical_right_shift", _binary, dict.fromkeys(_INTEGERS, ANY_PROFILE))
_allow("logical_and logical_or logical_xor", _binary, _BOOLS)
_allow("equal greater greater_equal", lambda t: (t, t, BOOL), _ORDERED)
_allow("mul", lambda t: (t, t, I8, t if t.is_float else I32), {**_INTEGERS, I32: ANY_PROFILE, **_FLOATS})
_allow("select", lambda t: (BOOL, t, t, t), {**_BOOLS, **_INTEGERS, **_FLOATS})
_allow("table", lambda t, result: (t, t, result), {(I8, I8): "INT", (I16, I32): "int16"})

_allow("identity", _unary, _HELD)
_allow("reshape reverse slice tile transpose", _unary, _MOVED)
_allow("concat", _unary, {**_MOVED, I16: "int16"})
_allow("pad", _binary, _MOVED)
_allow("gather", lambda t: (t, I32, t), _INDEXED)
_allow("scatter", lambda t: (t, I32, t, t), _INDEXED)

_allow("max_pool2d", _unary, {**_ACTIVATIONS, **_FP8})
_allow("avg_pool2d", lambda t: (t, t, t, t), {**_ACTIVATIONS, **_FP8})
_allow(
    "conv2d conv3d depthwise_conv2d transpose_conv2d",
    lambda input, weight, result: (input, weight, result, input, weight, result),
    {
        (I8, I8, I32): "INT",
        (I8, I4, I32): "int4",
        (I16, I8, I48): "int16",
        **{(t, t, t): needs for t, needs in _FLOATS.items()},
        **{(t, t, F16): needs for t, needs in _FP8.items()},
    },
)
_allow(
    "matmul",
    lambda t, result: (t, t, t, t, result),
    {
        (I8, I32): "INT",
        (I16, I48): "int16",
        (F16, F16): "FP",
        **{(t, F32): needs for t, needs in _FLOATS.items()},
        **{(t, F16): needs for t, needs in _FP8.items()},
    },
)
_allow("fft2d", lambda t: (t, t, t, t), {F32: "fft"})
_allow("rfft2d", _binary, {F32: "fft"})
_allow("resize", _unary, _ACTIVATIONS)
_allow("resize", lambda t, result: (t, result), {(I8, I32): "INT", (I16, I48): "int16"})

_CASTS: dict[Types, str] = {
    **{(a, b): "INT" for a in (BOOL, *_INTEGERS) for b in _INTEGERS if a is not b},
    **{(a, b): needs for a in (*_INTEGERS, F32) for b, needs in _FLOATS.items() if a is not b},
    **{(a, b): f"{first} {second}" for a, first in _FP8.items() for b, second in _FLOATS.items()},
}
_allow("cast", lambda a, b: (a, b), _CASTS)
_allow("cast", lambda a, b: (b, a), _CASTS)
_allow(
    "rescale",
    lambda input, multiplier, result: (input, multiplier, I8, input, result, result),
    {
        (input, multiplier, result): needs
        for input, needs in {**_INTEGERS, I48: "int16"}.items()
        for multiplier in (I16, I32)
        for result in _INTEGERS
    },
)

VARIABLE_NEEDS = {I8: "INT variable", F16: "FP variable", F32: "FP variable"}
_allow("variable_read variable_write", lambda t: (t,), VARIABLE_NEEDS)


def types_of(op: Op) -> Types:
    """The op's key in `SIGNATURES`. A list of operands that agree counts as one."""
    inputs = [value.type.dtype for value in op.inputs]
    return *(dict.fromkeys(inputs) if op.name == "concat" else inputs), *(v.type.dtype for v in op.outputs)
