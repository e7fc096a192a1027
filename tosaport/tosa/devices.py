"""What Vela 5.2 cannot compile for an Ethos-U, though TOSA's INT profile has it. It has no CPU fallback."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tosaport.ir import BOOL, I8, I16, I32, Op
from tosaport.tosa.resize import AxisSampling, samplings

LONGEST_AXIS = 1 << 16
LONGEST_STRIDE = 3
LONGEST_ARGMAX = 127
LARGEST_PADDED_AVERAGE = 8
REPEATS = (2, 4, 8)

_CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d")
_ONLY_ON_U85 = {
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "gather", "intdiv", "logical_right_shift",
    "scatter",
}  # fmt: skip


def device_limits(op: Op, device: str) -> Iterator[str]:
    """Each thing about a legal op with static shapes that `device` cannot do."""
    if op.name == "custom":
        yield "a custom operator"
    if op.name in _CONVOLUTIONS:
        if op.inputs[0].shape[-1] > LONGEST_AXIS:
            yield f"a convolution over {op.inputs[0].shape[-1]} channels, more than {LONGEST_AXIS}"
        takes_inputs = device == "ethos-u85" and op.name in ("conv2d", "depthwise_conv2d")
        if not takes_inputs and any(value.data is None for value in op.inputs[1:3]):
            yield f"{op.name.upper()} with weights or a bias that are not constant"
    if device != "ethos-u85":
        yield from _u55_type_limits(op)
        yield from _u55_window_limits(op)
        yield from _u55_axis_limits(op)


def _u55_type_limits(op: Op) -> Iterator[str]:
    name = op.name.upper()
    if op.name in _ONLY_ON_U85:
        yield name
    if any(value.dtype is BOOL for value in (*op.inputs, *op.outputs)):
        yield f"{name} with booleans"
    refused = {
        "arithmetic_right_shift": (I8, I16), "logical_left_shift": (I8, I16), "argmax": (I16,),
        "matmul": (I16,), "transpose_conv2d": (I16,), "reduce_max": (I32,), "reduce_min": (I32,),
    }  # fmt: skip
    if op.name in refused and op.inputs[0].dtype in refused[op.name]:
        yield f"{name} of {op.inputs[0].dtype}"


def _u55_window_limits(op: Op) -> Iterator[str]:
    name, stride = op.name.upper(), op.attrs.get("stride", (1,))
    is_padded_pool = "kernel" in op.attrs and any(op.attrs["pad"])
    if max(stride) > LONGEST_STRIDE and (is_padded_pool or op.name == "depthwise_conv2d"):
        yield f"{name} with stride {stride}" + " and padding" * is_padded_pool
    if op.name == "avg_pool2d" and is_padded_pool and max(op.attrs["kernel"]) > LARGEST_PADDED_AVERAGE:
        yield f"{name} with padding and the kernel {op.attrs['kernel']}, above {LARGEST_PADDED_AVERAGE}"
    if op.name == "conv3d" and (op.inputs[1].shape[1] > 1 or op.inputs[0].dtype is I16):
        yield f"{name} of {op.inputs[0].dtype} with a kernel depth of {op.inputs[1].shape[1]}"
    if op.name == "transpose_conv2d" and stride not in ((1, 1), (2, 2)):
        flat = stride.index(1) + 1 if sorted(stride) == [1, 2] else None
        if flat is None or (op.inputs[0].shape[flat], op.inputs[1].shape[flat]) != (1, 1):
            yield f"{name} with stride {stride}"
    if op.name == "resize" and not _is_plain_repeat(op):
        yield f"{name} ({op.attrs['mode']}) with scale {op.attrs['scale']} and offset {op.attrs['offset']}"


def repeating(count: int) -> AxisSampling:
    """The one spelling of "each element `count` times" that Vela takes."""
    return AxisSampling(2 * count, 2, 1 - count, count - 1)


def _is_plain_repeat(op: Op) -> bool:
    axes = samplings(op.attrs["scale"], op.attrs["offset"], op.attrs["border"])
    is_nearest = op.attrs["mode"] == "NEAREST_NEIGHBOR" and op.inputs[0].shape[0] == 1
    return is_nearest and all(axis in map(repeating, REPEATS) for axis in axes)


def _u55_axis_limits(op: Op) -> Iterator[str]:
    if not op.inputs:
        return
    name, x = op.name.upper(), op.inputs[0]
    is_last = op.attrs.get("axis") == x.rank - 1
    if op.name == "reverse" and is_last:
        yield f"{name} along the last axis"
    if op.name == "argmax" and not (
        is_last and x.shape[-1] <= LONGEST_ARGMAX and math.prod(x.shape[:-3]) == 1
    ):
        yield f"{name} along axis {op.attrs['axis']} of {x.type}, not a last axis of up to {LONGEST_ARGMAX}"
    transposes = op.name in ("transpose", "matmul") or (op.name == "reduce_sum" and not is_last)
    if transposes and (longest := max(size for value in op.inputs for size in value.shape)) > LONGEST_AXIS:
        yield f"{name} with an axis of {longest}, more than {LONGEST_AXIS}"
